"""Schedules a plain map."""

from collections.abc import Sequence

from tensoregg.codegen.loops.affine import Bindings, Var
from tensoregg.codegen.loops.statements import Body, Store, values_in
from tensoregg.codegen.loops.values import Load, Substitution
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.threads import shared
from tensoregg.codegen.schedule.tiling import Tiling, tiled, with_borders
from tensoregg.codegen.schedule.turning import turned, turned_axis

# Neighbours along an axis are computed together if that spares this share of their loads.
MIN_SHARED_LOADS = 0.2
JAMMED_COPIES = (4, 7, 5, 6)
MAX_JAMMED_VALUES = 500
# Beyond the private caches, prefetchers get going only on runs of about a kilobyte.
LARGE_BYTES, LONG_RUN_BYTES, RUNS_TOGETHER = 1 << 19, 1024, 4


def schedule_map(nest: Nest, part: Var) -> Body:
    across = turned_axis(nest)
    axes, copies = (nest.axes, {across: nest.width}) if across else _in_reading_order(nest)
    tilings = [
        Tiling(axis, nest.width) if axis is nest.lane else Tiling(axis, copies=copies.get(axis, 1))
        for axis in axes
    ]

    def tile(positions: list[Bindings]) -> Body:
        preparation, views = turned(nest, positions)
        return (*preparation, *stores_at(nest, views))

    return tiled(shared(with_borders(tilings, nest), part), tile)


def stores_at(nest: Nest, substitutions: list[Substitution]) -> tuple[Store, ...]:
    return tuple(
        new for s in substitutions for store in nest.stores for new in store.substituted(s)
    )


def _in_reading_order(nest: Nest) -> tuple[Sequence[Var], dict[Var, int]]:
    """The order of the loops, and which of them take several positions at once.

    Where a map only rearranges short runs of a large array, as packing does, it writes a few runs
    together and then follows the reads, so that both sides move through memory in long strides.
    """
    if len(nest.axes) > 2 and len(nest.loads) == 1 and nest.result.nbytes > LARGE_BYTES:
        (*outer, written_next, run), (source,) = nest.axes, nest.loads
        read_next = next((axis for axis in outer if source.index.stride(axis) == run.extent), None)
        if read_next and run is nest.lane and run.extent * source.dtype.itemsize < LONG_RUN_BYTES:
            outer.remove(read_next)
            return (*outer, written_next, read_next, run), {written_next: RUNS_TOGETHER}
    return nest.axes, _jammed(nest)


def _jammed(nest: Nest) -> dict[Var, int]:
    """The axis along which neighbours share most loads, as in a stencil, and how many to take."""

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
