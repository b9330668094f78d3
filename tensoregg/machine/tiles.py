"""The shape of a contraction's register tile, from the machine's registers and ports."""

from dataclasses import dataclass
from functools import cache

from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine

# What a recent x86 or Arm core issues each cycle, and the cycles until a sum is ready.
FMAS_PER_CYCLE, LOADS_PER_CYCLE, FMA_LATENCY = 2, 2, 4
# Each row needs a general register for its address.
MAX_ROWS = 8
MAX_VECTORS = 8
# Loads that are free on paper still wait for the second-level cache: a tie goes to fewer of them.
LOAD_PENALTY = 0.04
# A narrower last panel doubles the code, and leaves threads with unequal shares.
RAGGED_PENALTY = 1.02


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width


def choose_tile(rows: int, columns: int, width: int, registers: int) -> Tile:
    """The tile that covers a result of `rows` by `columns` in the fewest cycles."""
    needed = ceil_div(columns, width)

    def cycles(tile: Tile) -> float:
        panels, rest = divmod(needed, tile.vectors)
        whole = panels * panel_cycles(rows, tile.rows, tile.vectors)
        return (whole + panel_cycles(rows, tile.rows, rest)) * RAGGED_PENALTY if rest else whole

    counts = range(min(needed, MAX_VECTORS, registers // 2 - 1), 0, -1)
    return min((Tile(tile_rows(rows, n, registers), n, width) for n in counts), key=cycles)


@cache
def tile_rows(rows: int, vectors: int, registers: int) -> int:
    """The best height for tiles of `vectors`: a register for each sum and vector, and a row's."""
    most = max(1, min((registers - vectors - 1) // vectors, MAX_ROWS, rows))
    return min(range(most, 0, -1), key=lambda height: panel_cycles(rows, height, vectors))


def panel_cycles(rows: int, height: int, vectors: int) -> float:
    """The cycles of one step in depth, over all the tiles of one panel."""

    def step(n: int) -> float:
        loads = n + vectors
        busiest = max(n * vectors / FMAS_PER_CYCLE, loads / LOADS_PER_CYCLE, FMA_LATENCY)
        return busiest + LOAD_PENALTY * loads

    whole, rest = divmod(rows, height)
    return whole * step(height) + (step(rest) if rest else 0)


def vector_width(extent: int, itemsize: int, machine: Machine) -> int:
    """The lanes of a full vector, or of the shortest vector that holds `extent` elements."""
    return min(machine.vector_bytes // itemsize, 1 << (extent - 1).bit_length())
