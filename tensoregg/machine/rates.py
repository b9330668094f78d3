"""How fast a machine is.

The numbers were measured on Zen 5, and scale with the `Machine`'s threads, vectors and caches.
Nothing is timed while compiling, so that the same input always gives the same program.
"""

from dataclasses import dataclass

from tensoregg.machine.machine import Machine

# Seconds, on one core, for a vector multiply-add in a register tile and for any other instruction.
FMA, INSTRUCTION = 0.15e-9, 0.11e-9
# Bytes a second that one core moves to or from each level.
L2_BANDWIDTH, L3_BANDWIDTH, MEMORY_BANDWIDTH = 200e9, 85e9, 22e9
# Beyond this many cores, main memory gets no faster.
MEMORY_CORES = 8
# Seconds to call a kernel, and to gather the threads at its end.
CALL, BARRIER = 20e-9, 800e-9
# The share of a cache that one working set can count on.
CACHE_SHARE = 0.5
# Stages that run block by block pass a large result on in cache. About this share of them do.
BLOCKED_SHARE = 0.5


@dataclass(frozen=True)
class Rates:
    """The speeds that the cost model multiplies its counts by."""

    machine: Machine
    weight_bytes: int
    """All the program's constants. A call reads each once, so they stay cached only together."""
    fma: float = FMA
    """Seconds for a vector multiply-add in a register tile, on one core."""
    instruction: float = INSTRUCTION
    """Seconds for any other vector instruction, on one core."""

    def lanes(self, itemsize: int) -> int:
        return max(1, self.machine.vector_bytes // itemsize)

    def load(self, nbytes: int) -> float:
        """Seconds to read an argument, or an earlier stage's result."""
        in_blocks = self._seconds_per_byte(min(nbytes, self.machine.l3_bytes // 8))
        whole = self._seconds_per_byte(nbytes)
        return nbytes * (BLOCKED_SHARE * in_blocks + (1 - BLOCKED_SHARE) * whole)

    def load_weights(self, nbytes: int) -> float:
        return nbytes * self._seconds_per_byte(max(nbytes, self.weight_bytes))

    def store(self, nbytes: int) -> float:
        moving = self.load(nbytes)
        return CALL + moving + (min(BARRIER, moving) if self.machine.threads > 1 else 0.0)

    def _seconds_per_byte(self, footprint: int) -> float:
        """For data that is next read after `footprint` bytes have gone by."""
        machine = self.machine
        levels = (
            (machine.l2_bytes * machine.threads, L2_BANDWIDTH * machine.threads),
            (machine.l3_bytes, L3_BANDWIDTH * machine.threads),
        )
        seconds, missing = 0.0, 1.0
        for capacity, bandwidth in levels:
            # Hits fade out gradually, so that no rewrite gains by slipping under a threshold.
            hits = missing * min(1.0, CACHE_SHARE * capacity / max(footprint, 1)) ** 2
            seconds, missing = seconds + hits / bandwidth, missing - hits
        return seconds + missing / (MEMORY_BANDWIDTH * min(machine.threads, MEMORY_CORES))
