"""Loops, branches and checks: from a graph that has them to a tree of kernels."""
