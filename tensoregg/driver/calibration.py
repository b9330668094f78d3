"""The speeds of this CPU: measured once, rounded coarsely, and kept in the cache.

A probe runs alone, so it is faster than a real kernel. The default `Speeds` were fitted to real
kernels on one CPU, and each is scaled by how its probe here compares with the same probe there.
"""

import functools
import json
import math
import platform
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from tensoregg.errors import CompilerError
from tensoregg.machine.machine import Speeds
from tensoregg.machine.target import Target
from tensoregg.runtime.cache import Cache

# What `readings` gives on Zen 5, in instructions or bytes a second.
REFERENCE = {
    "chain": 0.76e9,
    "fma": 5.9e9,
    "mix": 9e9,
    "L1": 5.9e9,
    "L2": 172e9,
    "L3": 80e9,
    "memory": 37e9,
}
# So that noise seldom changes a program, speeds go by factors of two. The clock changes only
# predictions, and no choice, so its steps are finer.
STEP, CLOCK_STEP = 2, math.sqrt(2)
# Noise only ever slows a probe, so a reading gains this share of a step before it is rounded.
BENEFIT = 0.15
# A reading that is more steps than these from the reference is an emulator's, or an accident.
MAX_STEPS = 2
# A run takes about 50 microseconds, which even a busy machine often leaves undisturbed.
INSTRUCTIONS, BYTES_READ = 250_000, 8 << 20
ROUNDS, TURN_SECONDS = 4, 0.001
# The third cache and main memory are read on this many times what the second cache holds.
PAST_L2 = 4


def calibrated(target: Target) -> Target:
    """With the speeds of this CPU, if the target runs here."""
    if not target.runs_here:
        return target
    return replace(target, speeds=_speeds(target.name, Cache.default()))


@functools.cache
def _speeds(name: str, cache: Cache) -> Speeds:
    target = Target.named(name)
    for extension in target.in_use:  # the compiler may not know it
        target = target.without(extension)

    def produce(folder: Path) -> None:
        (folder / "speeds.json").write_text(json.dumps(asdict(speeds_from(readings(target)))))

    try:
        folder = cache.entry(repr(("speeds", REFERENCE, target)), produce)
    except CompilerError:  # a search needs no compiler, and a build will say what is wrong
        return Speeds()
    fields = json.loads((folder / "speeds.json").read_text())
    return Speeds(**fields | {"bytes_per_cycle": tuple(fields["bytes_per_cycle"])})


def readings(target: Target) -> dict[str, float]:
    """Of one thread."""
    from tensoregg.codegen.probes import CHAIN  # slow to import, and a cache hit needs neither
    from tensoregg.driver.probing import Prober, best_rates

    far = PAST_L2 * target.l2_bytes
    prober = Prober(target, 1, far)
    fmas = prober.probes.operations["float32"] // (target.vector_bytes // 2)
    trials = {
        "chain": prober.computing("chain", INSTRUCTIONS // CHAIN // 4, CHAIN),
        "fma": prober.computing("float32", INSTRUCTIONS // fmas, fmas),
        "mix": prober.computing("mix", 2 * INSTRUCTIONS // CHAIN, CHAIN),
        "L1": prober.reading(target.l1_bytes // 2, 2 * BYTES_READ),
        "L2": prober.reading(target.l2_bytes // 2, BYTES_READ),
        "L3": prober.reading(far, BYTES_READ),
    }
    if platform.machine() == "x86_64":
        trials["memory"] = prober.reading_evicted(far)
    rates = dict(zip(trials, best_rates([*trials.values()], ROUNDS, TURN_SECONDS), strict=True))
    return rates | {"L1": rates["L1"] / target.vector_bytes}


def speeds_from(rates: Mapping[str, float]) -> Speeds:
    """A cycle is taken to be a quarter of a multiply-add's latency, as on nearly every CPU."""
    clock, usual = rates["chain"] / REFERENCE["chain"], Speeds()

    def scaled(speed: float, name: str) -> float:
        ratio = rates[name] / REFERENCE[name] / clock if name in rates else 1
        return speed * _rounded(ratio, STEP)

    l2, l3, memory = map(scaled, usual.bytes_per_cycle, ("L2", "L3", "memory"))
    return replace(
        usual,
        cycle_seconds=usual.cycle_seconds / _rounded(clock, CLOCK_STEP),
        fmas_per_cycle=scaled(usual.fmas_per_cycle, "fma"),
        loads_per_cycle=scaled(usual.loads_per_cycle, "L1"),
        instructions_per_cycle=scaled(usual.instructions_per_cycle, "mix"),
        bytes_per_cycle=(l2, min(l3, l2), min(memory, l3, l2)),
    )


def _rounded(ratio: float, step: float) -> float:
    return step ** min(max(round(math.log(ratio, step) + BENEFIT), -MAX_STEPS), MAX_STEPS)
