"""Runs the loops of `codegen/probes.py`, and times them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensoregg.codegen.generate import FLAGS
from tensoregg.codegen.probes import FILLER, probes
from tensoregg.ir import TensorType
from tensoregg.ir.dtypes import INT64, UINT8
from tensoregg.machine.layout import Layout
from tensoregg.machine.target import Target
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.executable import Executable
from tensoregg.runtime.memory import allocate
from tensoregg.runtime.toolchain import Toolchain


class Trial(NamedTuple):
    run: Callable[[], object]
    amount: int
    prepare: Callable[[], object] = lambda: None


class Prober:
    """The probes of a target, loaded, with up to `nbytes` for each thread to read."""

    def __init__(self, target: Target, threads: int, nbytes: int = 0) -> None:
        self.probes, self._threads = probes(target), threads
        library = cached_library([self.probes.source], (*target.flags, *FLAGS), threads)
        self._data = allocate(threads * self._whole(nbytes))
        self._data.fill(FILLER)
        inputs = {"request": TensorType(INT64, (3,)), "data": TensorType(UINT8, self._data.shape)}
        sink = TensorType(UINT8, (threads, target.vector_bytes))
        self._run = Executable(library, Layout((sink,), (), 0, 0, threads), inputs, [])

    def computing(self, name: str, repeats: int, operations: int) -> Trial:
        """A repeat of that probe has so many `operations`."""
        return Trial(self._call(name, repeats, 0), self._threads * repeats * operations)

    def reading(self, nbytes: int, total: int) -> Trial:
        """Each thread reads its `nbytes` again and again, until it has read about `total`."""
        nbytes = self._whole(nbytes)
        repeats = max(1, total // nbytes)
        return Trial(self._call("read", repeats, nbytes), self._threads * repeats * nbytes)

    def reading_evicted(self, nbytes: int) -> Trial:
        """They are put out of the caches first, which only x86 lets every process do."""
        return self.reading(nbytes, 0)._replace(prepare=self._call("evict", 1, self._whole(nbytes)))

    def _call(self, name: str, repeats: int, nbytes: int) -> Callable[[], object]:
        request = np.array([self.probes.names.index(name), repeats, nbytes], INT64)
        return partial(self._run, request, self._data)

    def _whole(self, nbytes: int) -> int:
        return max(1, nbytes // self.probes.granule) * self.probes.granule


def best_rates(trials: Sequence[Trial], rounds: int, turn_seconds: float) -> list[float]:
    """The amount a second in each one's fastest run. On a busy machine some go undisturbed."""
    rates = [0.0] * len(trials)
    for _ in range(rounds):
        for i, trial in enumerate(trials):
            deadline = (ended := time.perf_counter()) + turn_seconds
            while ended < deadline:
                trial.prepare()
                started = time.perf_counter()
                trial.run()
                rates[i] = max(rates[i], trial.amount / ((ended := time.perf_counter()) - started))
    return rates


def cached_library(units: Sequence[str], flags: Sequence[str], threads: int) -> Path:
    toolchain, openmp = Toolchain.find(), threads > 1

    def produce(folder: Path) -> None:
        toolchain.build(units, flags, folder / "timed.so", openmp=openmp)

    key = repr((units, flags, toolchain.identity, openmp))
    return Cache.default().entry(key, produce) / "timed.so"
