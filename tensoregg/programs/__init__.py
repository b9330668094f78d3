"""What `compile`, `jit` and `load` return: a program of each kind of source, and its variants."""
