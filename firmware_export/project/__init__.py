"""The application around a network: its front end, self-test and build files, and the TFLite Micro route."""
