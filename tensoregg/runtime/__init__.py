"""Compiling, caching, loading and calling generated C."""
