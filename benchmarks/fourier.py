"""Fourier transforms beside NumPy's. Both run on one thread, and take turns.

python -m benchmarks.fourier [CASE ...]
"""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tensoregg
from benchmarks.contest import print_header, print_row

ROUNDS = 15

# The function, and the dtype and the shapes of its arguments.
CASES: dict[str, tuple[Callable[..., Any], str, list[tuple[int, ...]]]] = {
    "short": (np.fft.fft, "complex128", [(256,)]),
    "cached": (np.fft.fft, "complex128", [(32768,)]),
    "long": (np.fft.ifft, "complex128", [(2**20,)]),
    "decimal": (np.fft.fft, "complex128", [(100_000,)]),
    "prime": (np.fft.fft, "complex128", [(10_007,)]),
    "rows": (np.fft.fft, "complex128", [(1000, 64)]),
    "image": (np.fft.fft2, "complex64", [(500, 360)]),
    "real": (np.fft.rfft, "float64", [(32768,)]),
    "real_odd": (np.fft.rfft, "float64", [(10_125,)]),
    "frames": (np.fft.rfft, "float32", [(300, 400)]),
    "real_inverse": (np.fft.irfft, "complex128", [(200, 257)]),
    "convolution": (np.convolve, "float64", [(24_000,), (6000,)]),
}


def drawn(dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if dtype.startswith("complex") else real).astype(dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    print_header("Case", "Arguments", "NumPy, us", "tensoregg, us", "Speed-up", "Error")
    for name in parser.parse_args().cases or CASES:
        function, dtype, shapes = CASES[name]
        args = [drawn(dtype, shape) for shape in shapes]
        calls = [partial(f, *args) for f in (function, tensoregg.jit(function, threads=1))]
        want, got = (call() for call in calls)
        rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(ROUNDS)]
        theirs, ours = np.min(rounds, 0) * 1e6
        error = abs(got - want).max() / abs(want).max()
        figures = f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}", f"{error:.0e}"
        print_row(name, f"{dtype} {' '.join(map(str, shapes))}", *figures)


if __name__ == "__main__":
    main()
