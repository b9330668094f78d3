"""A contraction's register tile, and whether its second operand is packed."""

from dataclasses import dataclass
from functools import lru_cache

from tensoregg.ir.dims import Dim, greatest
from tensoregg.ir.encodings import IN_PAIRS
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine, Speeds

# Each row needs a general register for its address.
MAX_ROWS = 8
MAX_VECTORS = 8
# Loads that are free on paper still wait for the second-level cache: a tie goes to fewer of them.
LOAD_PENALTY = 0.04
# The cycles that a step loses to small delays, if it has only just enough sums to hide its latency.
LATENCY_SLACK = 0.5
# A narrower last panel doubles the code, and leaves threads with unequal shares.
RAGGED_PENALTY = 1.02
# Where no one instruction multiplies bytes, the halves that they are split into need registers.
SPLIT_BYTE_REGISTERS = 5
# Where it sums them in pairs, so do those sums, and the ones that widen them.
PAIRED_BYTE_REGISTERS = 2
# Packing reads an operand, writes it and reads it again: as much as this many row tiles do.
MAX_UNPACKED_TILES = 3
# Packing `w.T` transposes it, which takes as long as dot products with this many rows.
MAX_DOT_PRODUCT_ROWS = 8
# A matrix within this share of the first cache stays there, beside the rows, however it lies.
UNPACKED_SHARE = 0.5
# A vector that is read in place straddles two lines. A wider tile has no loads to spare for that.
MAX_UNALIGNED_VECTORS = 4
# A matrix beyond this share of the second cache, with rows of so many bytes, is read in order...
STREAMED_SHARE, MIN_STREAMED_ROW = 0.5, 1024
# ...and for up to this many rows of the other operand, that is faster than to pack it.
MAX_STREAMED_ROWS = 64
# A symbolic extent is tiled as this many rows or vectors, which every size of tile divides.
MANY = 840


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    width: int
    registers: int
    """How many it was free to use."""
    cycles: float
    """Of one step in depth, over the whole result."""

    @property
    def columns(self) -> int:
        return self.vectors * self.width


@lru_cache(maxsize=4096)
def choose_tile(
    rows: int,
    columns: int,
    itemsize: int,
    machine: Machine,
    *,
    spare: int = 0,
    in_blocks: bool = False,
) -> Tile:
    """The tile that covers a result of `rows` by `columns` in the fewest cycles.

    Where either is symbolic no hint is asked, so all schedules of a program pack a weight alike.
    A product `in_blocks` has two sums for each result: the block's, and the total.
    """
    speeds, width = machine.speeds, vector_width(columns, itemsize, machine)
    registers = machine.vector_registers - spare
    registers //= 2 if in_blocks else 1
    rows = MANY if isinstance(rows, Dim) else rows
    needed = ceil_div(
        min(greatest(columns), MANY * width) if isinstance(columns, Dim) else columns, width
    )

    def tile(vectors: int) -> Tile:
        height = tile_rows(rows, vectors, registers, speeds)
        panels, rest = divmod(needed, vectors)
        cycles = panels * panel_cycles(rows, height, vectors, speeds)
        if rest:
            cycles = (cycles + panel_cycles(rows, height, rest, speeds)) * RAGGED_PENALTY
        return Tile(height, vectors, width, registers, cycles)

    counts = range(min(needed, MAX_VECTORS, max(registers // 2 - 1, 1)), 0, -1)
    # Lengths are often powers of two, which such panels then cover without a tail.
    suitable = (n for n in counts if n.bit_count() == 1 or not isinstance(columns, Dim))
    return min(map(tile, suitable), key=lambda option: option.cycles)


def splits_bytes(kinds: str | None, machine: Machine) -> bool:
    """Whether bytes of these kinds must be widened to be multiplied. Small ones never are."""
    return kinds is not None and "s" not in kinds and kinds not in machine.byte_dots


def sums_in_pairs(kinds: str | None, machine: Machine) -> bool:
    """Whether known weights of these kinds can be arranged so that they need not be widened."""
    return kinds == "ui" and machine.sums_byte_pairs and splits_bytes(kinds, machine)


def spare_registers(kinds: str | None, machine: Machine) -> int:
    """The registers that a tile must leave free, to multiply bytes of these kinds."""
    if kinds == IN_PAIRS:
        return PAIRED_BYTE_REGISTERS
    return SPLIT_BYTE_REGISTERS if splits_bytes(kinds, machine) else 0


def pays_to_pack(
    rows: int, depth: int, columns: int, pitch: int, itemsize: int, tile: Tile, machine: Machine
) -> bool:
    """Whether to copy a matrix whose rows are `pitch` apart, or have each tile read it in place."""
    if rows <= MAX_UNPACKED_TILES * tile.rows:
        return False
    if columns <= tile.columns and tile.vectors <= MAX_UNALIGNED_VECTORS:
        # It is a panel already, unless its rows lie so far apart that they crowd a cache's sets.
        return pitch > 2 * columns and is_streamed(depth, pitch * itemsize, machine)
    if is_streamed(depth, columns * itemsize, machine):
        return rows > MAX_STREAMED_ROWS
    return depth * columns * itemsize > UNPACKED_SHARE * machine.l1_bytes


def is_streamed(depth: int, row_bytes: int, machine: Machine) -> bool:
    """Whether a matrix is too large to read in place a panel at a time, down all of its rows."""
    return row_bytes >= MIN_STREAMED_ROW and depth * row_bytes > STREAMED_SHARE * machine.l2_bytes


@lru_cache(maxsize=4096)
def tile_rows(rows: int, vectors: int, registers: int, speeds: Speeds) -> int:
    """The best height for tiles of `vectors`: a register for each sum and vector, and a row's."""
    rows = min(greatest(rows), MANY) if isinstance(rows, Dim) else rows
    most = max(1, min((registers - vectors - 1) // vectors, MAX_ROWS, rows))
    return min(range(most, 0, -1), key=lambda height: panel_cycles(rows, height, vectors, speeds))


def panel_cycles(rows: int, height: int, vectors: int, speeds: Speeds) -> float:
    """The cycles of one step in depth, over all the tiles of one panel."""

    def step(n: int) -> float:
        loads = n + vectors
        busiest = max(n * vectors / speeds.fmas_per_cycle, loads / speeds.loads_per_cycle)
        return max(busiest, speeds.fma_latency + LATENCY_SLACK) + LOAD_PENALTY * loads

    whole, rest = divmod(rows, height)
    return whole * step(height) + (step(rest) if rest else 0)


def vector_width(extent: int, itemsize: int, machine: Machine) -> int:
    """The lanes of a full vector, or of the shortest vector that holds `extent` elements."""
    return min(machine.vector_bytes // itemsize, 1 << (greatest(extent) - 1).bit_length())
