"""The installable package of torch modules that DCASE 2025 asks for, made from the audited .tflite files."""
