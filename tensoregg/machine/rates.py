"""A machine's speeds as a cost model sees them: in seconds, for one program."""

import math
from dataclasses import dataclass, field

from tensoregg.machine.machine import Machine

# A result within this share of the last cache costs much the same, whole or block by block.
MODEST_SHARE = 0.125
# From this share of a cache's capacity on, hits fade out gradually, so that no rewrite gains by
# slipping under a threshold. About half are left at its capacity.
FADING_SHARE = 2 / 3


@dataclass(frozen=True)
class Rates:
    """The speeds that the cost model multiplies its counts by."""

    machine: Machine
    weight_bytes: int
    """All the program's constants. A call reads each once, so they stay cached only together."""
    fma: float = math.nan
    """Seconds for a vector multiply-add in a register tile. By default, one core's."""
    instruction: float = math.nan
    """Seconds for any other vector instruction. By default, one core's."""
    bodies: dict[object, float] = field(default_factory=dict, compare=False, repr=False)
    """The seconds of each body of a loop or a branch that has been priced so far."""

    def __post_init__(self) -> None:
        speeds = self.machine.speeds
        per_cycle = {"fma": speeds.fmas_per_cycle, "instruction": speeds.instructions_per_cycle}
        for name, count in per_cycle.items():
            if math.isnan(getattr(self, name)):
                object.__setattr__(self, name, speeds.cycle_seconds / count)

    def lanes(self, itemsize: int) -> int:
        return max(1, self.machine.vector_bytes // itemsize)

    def load(self, nbytes: int) -> float:
        """Seconds to read an argument, or an earlier stage's result."""
        return nbytes * self._seconds_per_byte(nbytes)

    def spared(self, nbytes: int) -> float:
        """The seconds by which a load or a store is shorter, if it is done block by block."""
        modest = min(nbytes, int(MODEST_SHARE * self.machine.l3_bytes))
        return self.load(nbytes) - nbytes * self._seconds_per_byte(modest)

    def load_weights(self, nbytes: int) -> float:
        return nbytes * self._seconds_per_byte(max(nbytes, self.weight_bytes))

    def store(self, nbytes: int) -> float:
        speeds, moving = self.machine.speeds, self.load(nbytes)
        barrier = speeds.barrier * speeds.cycle_seconds if self.machine.threads > 1 else 0.0
        return speeds.call * speeds.cycle_seconds + moving + min(barrier, moving)

    def _seconds_per_byte(self, footprint: int) -> float:
        """For data that is next read after `footprint` bytes have gone by."""
        machine = self.machine
        cycles, missing, own = 0.0, 1.0, max(footprint, 1) / machine.threads
        for level in machine.levels[1:]:  # the first cache keeps nothing between kernels
            hits = missing * min(1.0, FADING_SHARE * level.capacity / own) ** 2
            cycles, missing = cycles + hits / level.bytes_per_cycle, missing - hits
        return cycles * machine.speeds.cycle_seconds / machine.threads
