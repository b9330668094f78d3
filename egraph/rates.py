"""How fast a machine is. Every measured number of the cost model's is in this file.

They were measured on Zen 5, and scale with the `Machine`'s threads, vectors and caches. Nothing is
timed while compiling, so that the same input always gives the same program.
"""

from dataclasses import dataclass

from tensoregg.ir.machine import Machine

CYCLE = 1 / 4.0e9
# Vector instructions that a core completes in a cycle: in a register tile, and in any other loop.
FMAS_PER_CYCLE, INSTRUCTIONS_PER_CYCLE = 1.8, 2.0
# Bytes a second that one core moves to or from each level.
L2_BANDWIDTH, L3_BANDWIDTH, MEMORY_BANDWIDTH = 150e9, 70e9, 30e9
# Beyond this many cores, main memory gets no faster.
MEMORY_CORES = 8
# Seconds to call a kernel, and to gather the threads at its end.
CALL, BARRIER = 20e-9, 400e-9
# The share of a cache that one array can count on.
CACHE_SHARE = 0.5


@dataclass(frozen=True)
class Rates:
    machine: Machine
    fma: float
    """Seconds for a vector multiply-add in a register tile, on one core."""
    instruction: float
    """Seconds for any other vector instruction, on one core."""
    weight_bytes: int
    """All the program's constants. A call reads each once, so they stay cached only together."""

    @classmethod
    def of(cls, machine: Machine, weight_bytes: int) -> "Rates":
        return cls(machine, CYCLE / FMAS_PER_CYCLE, CYCLE / INSTRUCTIONS_PER_CYCLE, weight_bytes)

    def lanes(self, itemsize: int) -> int:
        return max(1, self.machine.vector_bytes // itemsize)

    def shared(self, seconds: float) -> float:
        """The time for one core's work of `seconds`, spread over the threads."""
        return seconds / self.machine.threads

    def load(self, nbytes: int, *, constant: bool) -> float:
        return nbytes / self._bandwidth(max(nbytes, self.weight_bytes) if constant else nbytes)

    def store(self, nbytes: int) -> float:
        moving = nbytes / self._bandwidth(nbytes)
        return CALL + moving + (min(BARRIER, moving) if self.machine.threads > 1 else 0.0)

    def _bandwidth(self, footprint: int) -> float:
        """Bytes a second for data that is next read after `footprint` bytes have gone by."""
        machine = self.machine
        levels = (
            (machine.l2_bytes * machine.threads, L2_BANDWIDTH * machine.threads),
            (machine.l3_bytes, L3_BANDWIDTH * machine.threads),
        )
        seconds, missing = 0.0, 1.0
        for capacity, bandwidth in levels:
            # Hits fade out gradually, so that no rewrite gains by slipping under a threshold.
            hits = min(missing, missing * (CACHE_SHARE * capacity / max(footprint, 1)) ** 2)
            seconds, missing = seconds + hits / bandwidth, missing - hits
        return 1 / (seconds + missing / (MEMORY_BANDWIDTH * min(machine.threads, MEMORY_CORES)))
