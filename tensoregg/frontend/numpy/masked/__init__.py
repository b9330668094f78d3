"""NumPy's functions on `x[mask]`: they are applied to all of `x`, and the mask is carried along."""
