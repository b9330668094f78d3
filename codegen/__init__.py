"""Code generation: from a graph of terms to C."""
