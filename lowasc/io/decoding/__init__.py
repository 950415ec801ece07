"""Decoders. Each hears all of a file, or refuses it with the cause."""
