"""Loads that run across the lanes: read in square tiles along their own axis, and transposed."""

from tensoregg.codegen.loops.affine import Bindings, Lane, Var
from tensoregg.codegen.loops.ragged import lane_positions
from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.statements import Body, Reserve, Statement, StoreTransposed
from tensoregg.codegen.loops.values import Buffer, Load, Substitution, Value, load
from tensoregg.codegen.lower.nests import Nest, Reduction
from tensoregg.ir.dims import Dim

# A transposed tile repeats the nest's body for each of its rows.
MAX_TURNED_VALUES = 80
# The C compiler takes minutes over a wider tile whose every row is masked.
MAX_GUARDED_WIDTH = 16
# Vectors at these strides are loaded as they lie, with a shuffle at most.
DIRECT_STRIDES = (0, 1, -1, 2)


def crosswise(nest: Nest, read: Load) -> Var | None:
    """The loop along which a load is contiguous, if a tile could turn it to run along the lanes."""
    if nest.lane is None or read.index.stride(nest.lane) in DIRECT_STRIDES:
        return None
    if nest.guards and nest.width > MAX_GUARDED_WIDTH:
        return None
    loops = nest.axes if type(nest) is Nest else nest.inner if isinstance(nest, Reduction) else ()
    long = (var for var in loops if 2 * ample(var.extent) >= nest.width > 1)
    along = next((var for var in long if read.index.stride(var) == 1), None)
    return along if len(nest.values) <= MAX_TURNED_VALUES else None


def turned_axis(nest: Nest) -> Var | None:
    """The loop to tile by the vector width, so that `turned` finds square tiles."""
    return next(filter(None, (crosswise(nest, read) for read in nest.loads)), None)


def turned(nest: Nest, positions: list[Bindings]) -> tuple[Body, list[Substitution]]:
    """The statements that transpose a tile, and for each position the view that reads from it."""
    across = turned_axis(nest)
    if across is None or (len(positions) == 1 and isinstance(across.extent, Dim)):
        return (), [Substitution(position) for position in positions]
    assert nest.lane is not None
    corner, width = positions[0], nest.width
    lane = corner[nest.lane].lane
    assert lane is not None
    row = {**corner, across: corner[across] + Lane.first(len(positions), width).index}
    starts = (corner[nest.lane].substitute({lane: at}) for at in lane_positions(lane))
    rows = [Substitution({**row, nest.lane: start}) for start in starts]
    reads = (read for read in nest.loads if crosswise(nest, read) is across)
    tiles = {read: Buffer(read.dtype, width * width) for read in reads}
    body: list[Statement] = []
    for read, tile in tiles.items():
        body += [Reserve(tile), StoreTransposed(tile, tuple(at(read) for at in rows), width)]

    def from_tiles(i: int) -> dict[Value, Value]:
        index = Lane.first(width, width).index + i * width
        return {read: load(tile, index) for read, tile in tiles.items()}

    return tuple(body), [Substitution(at, from_tiles(i)) for i, at in enumerate(positions)]
