"""What the cost model and the code generator both know about a CPU."""

from dataclasses import dataclass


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
