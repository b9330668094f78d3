"""From kernels to C text. Every identifier is generated: no name of a user's reaches C."""
