"""The checker of rules: random matches, awkward values, and the smallest counterexample."""
