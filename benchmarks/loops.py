"""Functions with loops, beside NumPy, and beside Numba if it is installed. They take turns.

python -m benchmarks.loops [CASE ...] [--threads N]
"""

import argparse
import importlib
import importlib.util
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensoregg
from benchmarks.contest import check, milliseconds, print_header, print_row

ROUNDS = 5
Array = np.ndarray


def diffusion(u: Array, steps: int) -> Array:
    """A stencil whose grid outgrows the private caches."""
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        u[1:-1, 1:-1] = (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:]) / 4
    return u


def distances(points: Array) -> Array:
    """Independent steps, which become axes."""
    result = np.zeros((len(points), len(points)))
    for i in range(len(points)):
        for j in range(len(points)):
            result[i, j] = np.sqrt(np.sum((points[i] - points[j]) ** 2))
    return result


def outer_products(rows: Array) -> Array:
    """A running sum, which becomes a matmul."""
    total = np.zeros((rows.shape[1], rows.shape[1]))
    for i in range(len(rows)):
        total += np.outer(rows[i], rows[i])
    return total


def reservoir(inputs: Array, w: Array, u: Array) -> Array:
    """A recurrence, of which the inputs' product moves out."""
    state = np.zeros(len(u))
    for t in range(len(inputs)):
        state = np.tanh(inputs[t] @ w / 16 + state @ u / 16)
    return state


def smoothing(signals: Array) -> Array:
    """A recurrence along the rows."""
    for t in range(1, signals.shape[1]):
        signals[:, t] = 0.9 * signals[:, t - 1] + 0.1 * signals[:, t]
    return signals


def warping(a: Array, b: Array) -> Array:
    """A table of scalars, each of which needs its neighbours."""
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, 1:]


def segment_peaks(values: Array, starts: Array) -> Array:
    """Slices whose bounds are data."""
    peaks = np.zeros(len(starts) - 1)
    for i in range(len(peaks)):
        peaks[i] = np.abs(values[starts[i] : starts[i + 1]]).max()
    return peaks


def drawn(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape)


CASES: dict[Callable[..., Array], Callable[[], Sequence[Any]]] = {
    diffusion: lambda: (drawn(1000, 1000), 20),
    distances: lambda: (drawn(200, 16),),
    outer_products: lambda: (drawn(2000, 96),),
    reservoir: lambda: (drawn(2000, 512), drawn(512, 64), drawn(64, 64)),
    smoothing: lambda: (drawn(2000, 500),),
    warping: lambda: (drawn(300), drawn(400)),
    segment_peaks: lambda: (drawn(200_000), np.arange(0, 200_001, 20)),
}


def timed(function: Callable[..., Array], arguments: Sequence[Any]) -> tuple[float, Array]:
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    started = time.perf_counter()
    result = function(*copies)
    return time.perf_counter() - started, result


def main() -> None:
    names = {function.__name__: function for function in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)}")
    parser.add_argument("--threads", type=int, help="by default, one for each core")
    settings = parser.parse_args()
    compilers: dict[str, Callable[..., Any]] = {"NumPy": lambda function: function}
    if importlib.util.find_spec("numba"):
        compilers["Numba"] = importlib.import_module("numba").njit(cache=True)
    compilers["tensoregg"] = lambda function: tensoregg.jit(function, threads=settings.threads)
    print_header("Case", *compilers, "Ratio")
    for name in settings.cases or names:
        arguments = CASES[names[name]]()
        functions = [compiler(names[name]) for compiler in compilers.values()]
        want, *others = (timed(function, arguments)[1] for function in functions)
        check(others, [want] * len(others), 1e-9)
        rounds = [[timed(f, arguments)[0] for f in functions] for _ in range(ROUNDS)]
        *peers, ours = np.min(rounds, 0)
        print_row(name, *map(milliseconds, (*peers, ours)), f"{min(peers) / ours:.2f}")


if __name__ == "__main__":
    main()
