"""A graph as the source of a NumPy function."""
