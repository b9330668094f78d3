"""The most that this machine can compute and read in a second, as measured."""

import json
import math
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensoregg.codegen.generate import FLAGS
from tensoregg.codegen.probes import FILLER, Probes, probes
from tensoregg.driver.pipeline import own_digest
from tensoregg.ir import TensorType
from tensoregg.ir.dtypes import INT64, UINT8
from tensoregg.machine.layout import Layout
from tensoregg.machine.target import Target
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.executable import Executable
from tensoregg.runtime.memory import allocate
from tensoregg.runtime.toolchain import Toolchain

# One run of a probe takes about a third of a millisecond: long beside starting the threads, and
# short enough that on a busy machine some runs go undisturbed. The fastest run counts.
REPEATS, BYTES_READ = 100_000, 32 << 20
ROUNDS, TURN_SECONDS = 4, 0.015
# A cache is measured half full, and main memory on several times what the caches hold.
CACHE_FILL, MEMORY_FILL, MAX_BYTES = 1 / 2, 6, 1 << 30
# Peak rates this far apart are another state of the machine, which has a roofline of its own.
PACE_STEP = 1.15


@dataclass(frozen=True)
class Roofline:
    """Rates of all the threads together."""

    target: str
    threads: int
    peaks: Mapping[str, float]
    """Operations a second for "float32", "float64" and "int8". A multiply-add is two."""
    bandwidths: Mapping[str, float]
    """Bytes a second from "L1", "L2", "L3" and "memory"."""
    capacities: Mapping[str, int]
    """The bytes that each cache holds, together with those before it."""

    def computing(self, operations: Mapping[str, float]) -> float:
        """The fewest seconds for so many operations of each kind."""
        return sum(count / self.peaks[kind] for kind, count in operations.items())

    def moving(self, nbytes: int, footprint: int) -> float:
        """The fewest seconds to move `nbytes` of data that is used in turn with `footprint`.

        A cache serves all of a footprint that fits, and none of one twice its size: by the time
        that a line is wanted again, it has been evicted.
        """
        seconds, held, footprint = 0.0, 0.0, max(footprint, 1)
        for level, bandwidth in self.bandwidths.items():
            share = min(1.0, max(0.0, 2 - footprint / self.capacities.get(level, footprint)))
            seconds, held = seconds + nbytes * (share - held) / bandwidth, share
        return seconds


def roofline(target: Target, threads: int) -> Roofline:
    """`measure`, remembered on disk for this machine at about its present pace.

    What was measured while other work held the cores must not be the roof for ever.
    """

    def produce(folder: Path) -> None:
        (folder / "roofline.json").write_text(json.dumps(asdict(measure(target, threads))))

    machine = (platform.node(), target.machine(threads), target.flags)
    key = repr(
        ("roofline", own_digest(), machine, _pace(target, threads), Toolchain.find().identity)
    )
    folder = Cache.default().entry(key, produce)
    return Roofline(**json.loads((folder / "roofline.json").read_text()))


def measure(target: Target, threads: int) -> Roofline:
    l1, l2 = target.l1_bytes * threads, target.l2_bytes * threads
    capacities = {"L1": l1, "L2": l1 + l2, "L3": l1 + l2 + target.l3_bytes}
    footprints = {level: size * CACHE_FILL for level, size in capacities.items()}
    footprints["memory"] = capacities["L3"] * MEMORY_FILL
    program = probes(target)
    shares = {
        level: max(1, int(min(size, MAX_BYTES)) // threads // program.granule) * program.granule
        for level, size in footprints.items()
    }
    run = _loaded(program, target, threads, threads * max(shares.values()))
    trials = [
        _Trial(partial(run, number, REPEATS, 0), threads * REPEATS * operations)
        for number, operations in enumerate(program.operations.values(), start=1)
    ]
    for share in shares.values():
        repeats = max(1, BYTES_READ // share)
        trials.append(_Trial(partial(run, 0, repeats, share), threads * repeats * share))
    rates = dict(zip([*program.operations, *shares], _best_rates(trials, ROUNDS), strict=True))
    peaks, bandwidths = ({name: rates[name] for name in x} for x in (program.operations, shares))
    return Roofline(target.name, threads, peaks, bandwidths, capacities)


class _Trial(NamedTuple):
    run: Callable[[], object]
    amount: int


def _pace(target: Target, threads: int) -> int:
    """The float32 peak at this moment, in steps of `PACE_STEP`."""
    program = probes(target)
    run = _loaded(program, target, threads, program.granule)
    trial = _Trial(partial(run, 1, REPEATS, 0), threads * REPEATS * program.operations["float32"])
    (rate,) = _best_rates([trial], rounds=2)
    return round(math.log(rate, PACE_STEP))


def _best_rates(trials: Sequence[_Trial], rounds: int) -> list[float]:
    rates = [0.0] * len(trials)
    for _ in range(rounds):
        for i, trial in enumerate(trials):
            deadline = time.perf_counter() + TURN_SECONDS
            while (started := time.perf_counter()) < deadline or not rates[i]:
                trial.run()
                rates[i] = max(rates[i], trial.amount / (time.perf_counter() - started))
    return rates


def cached_library(units: Sequence[str], flags: Sequence[str], threads: int) -> Path:
    toolchain, openmp = Toolchain.find(), threads > 1

    def produce(folder: Path) -> None:
        toolchain.build(units, flags, folder / "timed.so", openmp=openmp)

    key = repr((units, flags, toolchain.identity, openmp))
    return Cache.default().entry(key, produce) / "timed.so"


def _loaded(
    program: Probes, target: Target, threads: int, nbytes: int
) -> Callable[[int, int, int], object]:
    library = cached_library([program.source], (*target.flags, *FLAGS), threads)
    data = allocate(nbytes)
    data.fill(FILLER)
    inputs = {"request": TensorType(INT64, (3,)), "data": TensorType(UINT8, data.shape)}
    sink = TensorType(UINT8, (threads, target.vector_bytes))
    executable = Executable(library, Layout((sink,), (), 0, 0, threads), inputs, [])
    return lambda *request: executable(np.array(request, INT64), data)
