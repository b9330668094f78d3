"""The loop IR: affine indices, the values computed from them, and statements."""
