"""C as text: literals, templates, and the constants and functions of one file."""
