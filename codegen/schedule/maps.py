"""Schedules a plain map."""

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var
from tensoregg.codegen.loops.statements import (
    Body,
    Reserve,
    Statement,
    Store,
    StoreTransposed,
    values_in,
)
from tensoregg.codegen.loops.values import Buffer, Load, Substitution, Value, load
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.lanes import crosswise
from tensoregg.codegen.schedule.threads import shared
from tensoregg.codegen.schedule.tiling import Tiling, tiled, with_borders

# Neighbours along an axis are computed together if that spares this share of their loads.
MIN_SHARED_LOADS = 0.2
JAMMED_COPIES = (4, 7, 5, 6)
MAX_JAMMED_VALUES = 500


def schedule_map(nest: Nest, part: Var) -> Body:
    turned = {
        a: axis for a in nest.accesses if isinstance(a, Load) and (axis := crosswise(nest, a))
    }
    across = next(iter(turned.values()), None)
    copies = {across: nest.width} if across else _jammed(nest)
    tilings = [
        Tiling(axis, nest.width) if axis is nest.lane else Tiling(axis, copies=copies.get(axis, 1))
        for axis in nest.axes
    ]

    def tile(positions: list[Bindings]) -> Body:
        loads = [read for read, axis in turned.items() if axis is across]
        if across is None:
            return stores_at(nest, [Substitution(position) for position in positions])
        return _transposed_tile(nest, loads, across, positions)

    return tiled(shared(with_borders(tilings, nest.values), part), tile)


def stores_at(nest: Nest, substitutions: list[Substitution]) -> tuple[Store, ...]:
    return tuple(
        new for s in substitutions for store in nest.stores for new in store.substituted(s)
    )


def _jammed(nest: Nest) -> dict[Var, int]:
    """The axis along which neighbours share the most loads, as a stencil's do, and how many to take."""

    def loads(axis: Var, copies: int) -> int:
        shifted = [Substitution({axis: axis.index + i}) for i in range(copies)]
        values = values_in(stores_at(nest, shifted))
        return len(
            {(v.buffer, v.index) for v in values if isinstance(v, Load) and _counts(v, nest)}
        )

    candidates = [axis for axis in reversed(nest.axes) if axis is not nest.lane]
    if not candidates or len(nest.values) * JAMMED_COPIES[0] > MAX_JAMMED_VALUES:
        return {}
    alone, best = loads(candidates[0], 1), min(candidates, key=lambda axis: loads(axis, 2))
    if alone < 4 or loads(best, 2) > 2 * alone * (1 - MIN_SHARED_LOADS):
        return {}
    exact = (n for n in JAMMED_COPIES if best.extent % n == 0)
    return {best: next(exact, JAMMED_COPIES[0])}


def _counts(read: Load, nest: Nest) -> bool:
    """Whether a load is repeated for each vector, and not once for a whole row of them."""
    return nest.lane in read.index.variables


def _transposed_tile(nest: Nest, loads: list[Load], across: Var, positions: list[Bindings]) -> Body:
    """Reads `loads` in vectors along `across`, and turns each such tile before the body uses it."""
    assert nest.lane is not None
    corner, width = positions[0], nest.width
    lane = corner[nest.lane].lane
    assert lane is not None
    row = {**corner, across: corner[across] + Lane.first(len(positions), width).index}
    starts = (corner[nest.lane].substitute({lane: Index.of(i)}) for i in range(lane.extent))
    rows = [Substitution({**row, nest.lane: start}) for start in starts]
    tiles = {read: Buffer(read.dtype, width * width) for read in loads}
    body: list[Statement] = []
    for read, tile in tiles.items():
        body += [Reserve(tile), StoreTransposed(tile, tuple(at(read) for at in rows), width)]
    every_lane = Lane.first(width, width).index
    for i, position in enumerate(positions):
        turned: dict[Value, Value] = {
            read: load(tile, every_lane + i * width) for read, tile in tiles.items()
        }
        body += stores_at(nest, [Substitution(position, turned)])
    return tuple(body)
