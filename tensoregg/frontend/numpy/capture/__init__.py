"""The border between a trace and the Python objects around it."""
