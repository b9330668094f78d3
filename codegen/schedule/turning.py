"""Loads that run across the lanes: read in square tiles along their own axis, and transposed."""

from tensoregg.codegen.loops.affine import Bindings, Lane, Var
from tensoregg.codegen.loops.ragged import clamped, lane_positions
from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.statements import (
    Body,
    Prefetch,
    Reserve,
    Statement,
    Store,
    StoreTransposed,
    loops,
)
from tensoregg.codegen.loops.values import Buffer, Load, Substitution, Value, load, walk
from tensoregg.codegen.lower.factors import can_turn
from tensoregg.codegen.lower.nests import Contraction, Nest, Reduction
from tensoregg.ir.dims import Dim

# A transposed tile repeats the nest's body for each of its rows.
MAX_TURNED_VALUES = 80
# The C compiler takes minutes over a wider tile whose every row is masked.
MAX_GUARDED_WIDTH = 16
# Vectors at these strides are loaded as they lie, with a shuffle at most.
DIRECT_STRIDES = (0, 1, -1, 2)
# A square takes a little of many columns, which no prefetcher follows. So it asks this far ahead.
COLUMNS_AHEAD = 32


def crosswise(nest: Nest, read: Load) -> Var | None:
    """The loop along which a load is contiguous, if a tile could turn it to run along the lanes."""
    if nest.lane is None or read.index.stride(nest.lane) in DIRECT_STRIDES:
        return None
    if nest.guards and nest.width > MAX_GUARDED_WIDTH:
        return None
    runs = nest.axes if type(nest) is Nest else nest.inner if isinstance(nest, Reduction) else ()
    long = (var for var in runs if 2 * ample(var.extent) >= nest.width > 1)
    along = next((var for var in long if read.index.stride(var) == 1), None)
    return along if len(nest.values) <= MAX_TURNED_VALUES else None


def turned_axis(nest: Nest) -> Var | None:
    """The loop to tile by the vector width, so that `turned` finds square tiles."""
    return next(filter(None, (crosswise(nest, read) for read in nest.loads)), None)


def turned(
    nest: Nest, positions: list[Bindings], sharers: int = 1
) -> tuple[Body, list[Substitution]]:
    """The statements that transpose a tile, and for each position the view that reads from it.

    The positions come in a run for each of `sharers`, which all read the same tile.
    """
    across, each = turned_axis(nest), len(positions) // sharers
    if across is None or (each == 1 and isinstance(across.extent, Dim)):
        return (), [Substitution(position) for position in positions]
    assert nest.lane is not None
    corner, width = positions[0], nest.width
    lane = corner[nest.lane].lane
    assert lane is not None
    row = {**corner, across: corner[across] + Lane.first(each, width).index}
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

    return tuple(body), [Substitution(at, from_tiles(i % each)) for i, at in enumerate(positions)]


def turns_panels(nest: Contraction) -> bool:
    """Whether its second factor is left where it lies, along the depth."""
    return not nest.packed and can_turn(nest.operands[1], nest.inner, nest.axes[-1], nest.width)


def turned_panel(nest: Contraction, columns: list[Bindings], stage: Buffer) -> Body:
    """Fills `stage` with the second factors at `columns`, a row for each step of the depth."""
    (depth,), axis, second, width = nest.inner, nest.axes[-1], nest.operands[1], nest.width
    vector, square = Var.fresh(len(columns)), Var.fresh(depth.extent // width)
    lanes, first = Lane.first(width, width).index, columns[0][axis].first_lane
    along = {**columns[0], depth: square.index * width + lanes}
    places = [first + vector.index * width + i for i in range(width)]
    last = columns[-1][axis].lane
    is_whole = last is not None and last.extent == width
    inside = places if is_whole else [clamped(place, axis.extent - 1) for place in places]
    rows = tuple(Substitution({**along, axis: place})(second) for place in inside)
    moving = [x for x in walk([second]) if isinstance(x, Load) and x.index.stride(axis)]
    ahead = [{**along, axis: place + COLUMNS_AHEAD} for place in places if is_whole]
    fetches = (
        Prefetch(x.buffer, x.index.substitute(at).first_lane) for x in moving for at in ahead
    )
    tile, pitch = Buffer(second.dtype, width * width), len(columns) * width
    corner = square.index * (width * pitch) + vector.index * width + lanes
    stores = (Store(stage, corner + i * pitch, load(tile, lanes + i * width)) for i in range(width))
    body: Body = *fetches, Reserve(tile), StoreTransposed(tile, rows, width), *stores
    return loops([vector, square], body)
