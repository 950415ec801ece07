"""Front ends and microphones in C: each one's tables, the memory that it needs, and its templates."""
