"""NumPy's functions on `x[mask]`: maps and reductions go over all of `x`, and move nothing."""
