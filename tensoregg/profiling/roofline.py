"""The most that this machine can compute and read in a second, as measured."""

import json
import math
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tensoregg.driver.pipeline import own_digest
from tensoregg.driver.probing import Prober, best_rates
from tensoregg.machine.target import Target
from tensoregg.runtime.cache import Cache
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

    def remembered() -> Roofline:
        folder = Cache.default().entry(key, produce)
        return Roofline(**json.loads((folder / "roofline.json").read_text()))

    machine, pace = (platform.node(), target.machine(threads), target.flags), _pace(target, threads)
    key = repr(("roofline", own_digest(), machine, pace, Toolchain.find().identity))
    if (roof := remembered()).peaks["float32"] >= PACE_STEP ** (pace - 2):
        return roof
    Cache.default().forget(key)  # other work came between the probe of the pace and the rest
    return remembered()


def measure(target: Target, threads: int) -> Roofline:
    l1, l2 = target.l1_bytes * threads, target.l2_bytes * threads
    capacities = {"L1": l1, "L2": l1 + l2, "L3": l1 + l2 + target.l3_bytes}
    footprints = {level: size * CACHE_FILL for level, size in capacities.items()}
    footprints["memory"] = capacities["L3"] * MEMORY_FILL
    shares = {level: int(min(size, MAX_BYTES)) // threads for level, size in footprints.items()}
    prober = Prober(target, threads, max(shares.values()))
    operations = prober.probes.operations
    trials = [prober.computing(name, REPEATS, count) for name, count in operations.items()]
    trials += (prober.reading(share, BYTES_READ) for share in shares.values())
    best = best_rates(trials, ROUNDS, TURN_SECONDS)
    rates = dict(zip([*operations, *shares], best, strict=True))
    peaks, bandwidths = ({name: rates[name] for name in x} for x in (operations, shares))
    return Roofline(target.name, threads, peaks, bandwidths, capacities)


def _pace(target: Target, threads: int) -> int:
    """The float32 peak at this moment, in steps of `PACE_STEP`."""
    prober = Prober(target, threads)
    trial = prober.computing("float32", REPEATS, prober.probes.operations["float32"])
    (rate,) = best_rates([trial], 2, TURN_SECONDS)
    return round(math.log(rate, PACE_STEP))
