"""What the cost model, the code generator and the profiler all know about a CPU."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


@dataclass(frozen=True)
class Speeds:
    """How fast one core is, in cycles. Every estimate of time derives from these.

    The defaults were fitted on Zen 5. `driver/calibration.py` scales them to the host.
    """

    cycle_seconds: float = 0.3e-9
    fmas_per_cycle: float = 2
    """Vector multiply-adds in a register tile."""
    loads_per_cycle: float = 2
    instructions_per_cycle: float = 2.7
    """Vector instructions outside a register tile."""
    fma_latency: float = 4
    bytes_per_cycle: tuple[float, float, float] = (60, 25.5, 6.6)
    """To or from the second cache, the third, and main memory. The first keeps up with the core."""
    memory_cores: int = 8
    """Beyond this many cores, main memory gets no faster."""
    cache_share: float = 0.75
    """The share of a cache that a working set may fill, and still be mostly found there."""
    call: float = 70
    """To call a kernel, or to start a nest's loops once more."""
    barrier: float = 2700
    """To gather the threads at a kernel's end, with the wait for the slowest."""
    least_part: float = 3000
    """A thread's share that is shorter costs more in barriers and cache misses than it saves."""
    team: float = 25_000
    """To assemble a team of threads."""


class Level(NamedTuple):
    capacity: float
    """The largest working set that it serves, in bytes."""
    bytes_per_cycle: float


@dataclass(frozen=True)
class Machine:
    threads: int
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    """Data cache of one core."""
    l2_bytes: int
    """Private cache of one core."""
    l3_bytes: int
    """Cache that the cores share."""
    byte_dots: tuple[str, ...] = ()
    """The kinds of 8-bit factors, such as "ui", whose products one instruction sums by fours."""
    speeds: Speeds = Speeds()
    resident_bytes: int = 0
    """In a loop, an operand of up to this size is still in cache from the step before."""
    sums_byte_pairs: bool = False
    """Whether one instruction sums products of unsigned and signed bytes by twos, into an int16."""

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        """The three caches and main memory, as each thread finds them when all are at work."""
        share, (l2, l3, memory) = self.speeds.cache_share, self.speeds.bytes_per_cycle
        return (
            Level(share * self.l1_bytes, math.inf),
            Level(share * self.l2_bytes, l2),
            Level(share * self.l3_bytes / self.threads, l3),
            Level(math.inf, memory * min(1.0, self.speeds.memory_cores / self.threads)),
        )
