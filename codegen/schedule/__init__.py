"""From nests to kernels: loops reshaped, vectorised, tiled, shared among threads and fused."""
