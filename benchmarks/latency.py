"""Measure what a jitted function costs beside its kernels: each call, and the first one.

    python -m benchmarks.latency [calls] [first] [loop]

`calls` times whole calls of functions whose kernels take next to nothing. `first` starts fresh
interpreters, with an empty cache and then with the one that this leaves. `loop` compiles a time
loop of many stencil steps.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensoregg

CALLS, ROUNDS = 20_000, 5
STEPS = 1000

FIRST_RESULT = """
import time
start = time.perf_counter()
import numpy as np, tensoregg
imported = time.perf_counter()

@tensoregg.jit
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)

softmax(np.ones((64, 100), np.float32))
print(imported - start, time.perf_counter() - start)
"""

OFFSET = np.ones(8)


@dataclass
class Particles:
    position: np.ndarray
    velocity: np.ndarray


def move(state: Particles, dt: float) -> None:
    state.position += dt * state.velocity


def heat(u: np.ndarray, alpha: float) -> None:
    for _ in range(STEPS):
        inner = u[1:-1, 1:-1]
        inner += alpha * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner)


def time_calls() -> None:
    x, y = np.ones(8), np.ones(8)
    cases: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
        "one array": (lambda a: np.abs(a), (x,)),
        "four arrays": (lambda a, b, c, d: a * b + c * d, (x, y, x, y)),
        "a float and a captured array": (lambda a, dt: a * dt + OFFSET, (x, 0.5)),
        "two scalar results": (lambda a: (a.sum(), a.max()), (x,)),
        "a dataclass, changed in place": (move, (Particles(x, y), 0.5)),
    }
    for name, (function, args) in cases.items():
        names = {"f": tensoregg.jit(function), "args": args}
        timeit.timeit("f(*args)", number=1, globals=names)
        seconds = min(timeit.repeat("f(*args)", number=CALLS, repeat=ROUNDS, globals=names))
        print(f"a call, {name}: {seconds / CALLS * 1e6:.1f} microseconds")


def time_first_result() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for name in ("an empty cache", "the cache"):
            environment = os.environ | {"TENSOREGG_CACHE": cache}
            printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULT], env=environment)
            imports, total = map(float, printed.split())
            print(f"the first result, from {name}: {total:.2f} s, of which imports {imports:.2f} s")


def time_loop() -> None:
    u = np.random.default_rng(0).random((256, 256))
    expected = u.copy()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENSOREGG_CACHE"] = cache
        start = time.perf_counter()
        program = tensoregg.compile(heat, u, 0.2)
        compiling = time.perf_counter() - start
    ours = timeit.timeit(lambda: program(u, 0.2), number=3) / 3
    numpys = timeit.timeit(lambda: heat(expected, 0.2), number=3) / 3
    np.testing.assert_allclose(u, expected)
    print(
        f"{STEPS} stencil steps: compiled in {compiling:.1f} s to "
        f"{len({kernel.name for kernel in program.kernels})} distinct kernels; "
        f"a call takes {ours * 1e3:.0f} ms, and NumPy {numpys * 1e3:.0f} ms"
    )


PARTS = {"calls": time_calls, "first": time_first_result, "loop": time_loop}


def main(command_line: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), help="by default, all")
    chosen = parser.parse_args(command_line).parts or list(PARTS)
    if unknown := [name for name in chosen if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}")
    for name in chosen:
        PARTS[name]()


if __name__ == "__main__":
    main()
