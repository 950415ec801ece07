"""Users' files in, results out: audio, tables, arrays, class lists, safe outputs, versioned JSON and workers."""
