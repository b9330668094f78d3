"""Poisson's equation by conjugate gradients. The whole solver is one program, loop and all."""

import time

import numpy as np

import tensoregg


def laplacian(u):
    """Minus the Laplacian, on a grid whose border is held at zero."""
    result = np.zeros_like(u)
    result[1:-1, 1:-1] = 4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
    return result


def solve(b, tolerance, max_steps):
    if not np.isfinite(b).all():
        raise ValueError("the right-hand side is not finite")
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error = np.sum(residual**2)
    for step in range(max_steps):
        if np.sqrt(error) < tolerance:
            return x, step
        image = laplacian(direction)
        length = error / np.sum(direction * image)
        x += length * direction
        residual -= length * image
        previous, error = error, np.sum(residual**2)
        direction = residual + error / previous * direction
    raise RuntimeError(f"the residual is still {np.sqrt(error):.2g} after {max_steps} steps")


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


b = np.pad(np.random.default_rng(0).normal(size=(62, 62)), 1)
compiled = tensoregg.jit(solve)

x, steps = compiled(b, 1e-8, 1000)
np.testing.assert_allclose(laplacian(x), b, atol=1e-7)
ratio = seconds(solve, b, 1e-8, 1000) / seconds(compiled, b, 1e-8, 1000)
print(f"Converged in {steps} steps, at {ratio:.1f} times the speed of NumPy")

# Another limit needs no new program, and the exception is the function's own.
try:
    compiled(b, 1e-8, 20)
except RuntimeError as error:
    print(error)
