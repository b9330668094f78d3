"""Times contestants on one workload, fairly.

Each has a process of its own, so that no two thread pools meet. They take short turns, so that a
slow spell of the machine falls on all alike, and each is frozen between its turns, since an idle
thread pool spins. A contestant whose results are wrong gets no time.
"""

import argparse
import math
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.contestants import Contestant, Run
from benchmarks.workloads import Workload, cores

# Long enough to warm the caches and wake the threads, and short enough for many rounds.
TURN_SECONDS = 0.15

_run: Run  # in a contestant's process: the call that is timed


@dataclass(frozen=True)
class Timing:
    seconds: float
    """A call: the median of the turns' medians."""
    first_seconds: float
    """From the workload to the first result, imports and compilation included."""


def contest(
    workload: Workload, contestants: Mapping[str, Contestant], settings: argparse.Namespace
) -> dict[str, Timing | Exception]:
    """Each contestant's timing, or what went wrong with it."""
    expected = workload.reference()
    if any(np.isnan(result).any() for result in expected):
        raise SystemExit(f"{workload.name} gives NaN on these inputs. Pass others with --inputs.")
    limit_blas(settings.threads)
    outcomes: dict[str, Timing | Exception] = {}
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        ready: dict[str, tuple[Process, float, list[float]]] = {}
        for name, contestant in contestants.items():
            process = stack.enter_context(closing(Process()))
            try:
                first, results = process.ask(_start, contestant, workload, settings.threads, cache)
                check(results, expected, settings.tolerance)
                ready[name] = process, first, []
            except Exception as error:
                outcomes[name] = error
        for _ in range(settings.rounds):
            for process, _, turns in ready.values():
                turns.append(process.ask(take_turn))
    outcomes |= {name: Timing(statistics.median(t), first) for name, (_, first, t) in ready.items()}
    return {name: outcomes[name] for name in contestants}


def limit_blas(threads: int) -> None:
    """For the processes that start from now on, since that is when it reads its settings."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they ask for an older CPU's kernels
        os.environ.pop(name, None)
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)


def check(results: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float) -> None:
    """Raises unless floats are right in norm, to `tolerance`, and all else is exactly right."""
    for got, want in zip(results, expected, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise ValueError(f"gave {got.dtype}{got.shape} for {want.dtype}{want.shape}")
        if np.array_equal(got, want):
            continue
        distance = np.linalg.norm(np.subtract(got, want, dtype=float))
        error = distance / max(np.linalg.norm(want.astype(float)), math.ulp(0))
        if want.dtype.kind != "f" or not error <= tolerance:
            raise ValueError(f"gave a wrong result, with a relative error of {error:.1e}")


def milliseconds(seconds: float) -> str:
    return np.format_float_positional(seconds * 1e3, 3, fractional=False, trim="-") + " ms"


def row(*cells: str) -> str:
    """A row of a Markdown table, padded so that it also reads well as text."""
    return f"| {' | '.join(f'{cell:16}' for cell in cells)} |"


def header(*titles: str) -> str:
    return row(*titles) + "\n" + row(*("-" * max(len(title), 16) for title in titles))


def print_row(*cells: str) -> None:
    print(row(*cells), flush=True)


def print_header(*titles: str) -> None:
    print(header(*titles), flush=True)


class Process:
    """A process that runs only while it is being asked something."""

    def __init__(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid).result()

    def ask(self, function: Callable, *args: Any) -> Any:
        self._signal(signal.SIGCONT)
        try:
            return self._pool.submit(function, *args).result()
        finally:
            self._signal(signal.SIGSTOP)

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        self._pool.shutdown()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):  # it crashed, which the pool reports
            os.kill(self._pid, number)


def _start(
    contestant: Contestant, workload: Workload, threads: int, cache: str
) -> tuple[float, list[np.ndarray]]:
    global _run
    if hasattr(os, "sched_setaffinity"):  # JAX has no other way to be told
        os.sched_setaffinity(0, cores()[:threads])
    os.environ["TENSOREGG_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    started = time.perf_counter()
    _run = contestant(workload, threads)
    results = _run()
    return time.perf_counter() - started, [np.array(result) for result in results]


def enter(run: Run) -> None:
    """Makes this the call that the process times."""
    global _run
    _run = run


def take_turn() -> float:
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < TURN_SECONDS:
        _run()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))
