"""Schedules the nests that run along inner loops for each result: reductions, scans, scatters, sorts.

The order in which a sum takes its elements follows from the shapes alone, never from the threads.
"""

from functools import reduce

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var, flatten
from tensoregg.codegen.loops.statements import Assign, Body, Scheduled, SortRow, Store, loops
from tensoregg.codegen.loops.values import (
    Across,
    Buffer,
    IndexValue,
    Register,
    Substitution,
    Value,
    apply,
    literal,
    load,
    where,
    within,
)
from tensoregg.codegen.lower.elements import folded
from tensoregg.codegen.lower.nests import Accumulation, Nest, Reduction, Scan, Sorting
from tensoregg.codegen.schedule.maps import stores_at
from tensoregg.codegen.schedule.threads import shared
from tensoregg.codegen.schedule.tiling import Tiling, tiled, with_borders
from tensoregg.ir import Fn
from tensoregg.ir.types import INT64, ceil_div

# Independent sums, which hide the latency of each. Side by side they also read longer runs.
ACCUMULATORS_ALONG, ACCUMULATORS_ABREAST = 4, 8
# A longer body has parallelism enough of its own.
MAX_COPIED_VALUES = 240


def schedule_sweep(nest: Nest, part: Var) -> Body:
    if isinstance(nest, Reduction) and nest.lane in nest.inner:
        tilings = with_borders([Tiling(axis) for axis in nest.axes], nest.values)
        return tiled(shared(tilings, part), lambda positions: _along(nest, positions[0]))
    copies = _copies(nest, ACCUMULATORS_ABREAST, part.extent if len(nest.axes) == 1 else 1)
    tilings = [
        Tiling(axis, nest.width, copies) if axis is nest.lane else Tiling(axis)
        for axis in nest.axes
    ]
    tilings = shared(with_borders(tilings, nest.values), part)
    return tiled(tilings, lambda positions: _abreast(nest, positions))


def schedule_sort(nest: Sorting, part: Var) -> Scheduled:
    extents = [var.extent for var in nest.inner]
    length, step = max(extents, default=1), flatten([var.index for var in nest.inner], extents)
    keys, positions = Buffer(nest.key.dtype, 2 * length), Buffer(INT64, 2 * length)
    found: dict[Value, Value] = {nest.key: load(keys, step), nest.position: load(positions, step)}

    def row(at: list[Bindings]) -> Body:
        key = Substitution(at[0])(nest.operands[0])
        fill = (Store(keys, step, key), Store(positions, step, IndexValue(step)))
        drain = stores_at(nest, [Substitution(at[0], found)])
        return (*loops(nest.inner, fill), SortRow(keys, positions), *loops(nest.inner, drain))

    body = tiled(shared([Tiling(axis) for axis in nest.axes], part), row)
    return Scheduled(body, scratch=(keys, positions))


def _copies(nest: Nest, most: int, parts: int = 1) -> int:
    vectors = ceil_div(nest.lane.extent, nest.width * parts) if nest.lane else 1
    return max(1, min(most, vectors, MAX_COPIED_VALUES // len(nest.values)))


def _abreast(nest: Nest, positions: list[Bindings]) -> Body:
    """Each lane has a result of its own."""
    if not isinstance(nest, Accumulation):
        return loops(nest.inner, stores_at(nest, [Substitution(at) for at in positions]))
    totals = [Register.fresh(nest.total.dtype, nest.width if nest.lane else 1) for _ in positions]
    views = [Substitution(at, {nest.total: t}) for at, t in zip(positions, totals, strict=True)]
    start = tuple(Assign(total, _identity(nest)) for total in totals)
    step = tuple(
        Assign(total, folded(nest.fn, total, [view(operand) for operand in nest.operands]))
        for total, view in zip(totals, views, strict=True)
    )
    if isinstance(nest, Scan):
        return (*start, *loops(nest.inner, (*step, *stores_at(nest, views))))
    return (*start, *loops(nest.inner, step), *stores_at(nest, views))


def _along(nest: Reduction, position: Bindings) -> Body:
    """The lanes share one result, and are summed at the end."""
    assert nest.lane is not None
    copies = _copies(nest, ACCUMULATORS_ALONG)
    totals = [Register.fresh(nest.total.dtype, nest.width) for _ in range(copies)]

    def step(positions: list[Bindings]) -> Body:
        updates = []
        for total, at in zip(totals, positions, strict=False):
            view = Substitution(at)
            updated = folded(nest.fn, total, [view(operand) for operand in nest.operands])
            updates.append(Assign(total, where([_active(at[nest.lane])], updated, total)))
        return tuple(updates)

    tilings = [Tiling(var) for var in nest.inner if var is not nest.lane]
    tilings = with_borders([*tilings, Tiling(nest.lane, nest.width, copies)], nest.values)
    total = Across(nest.fn, reduce(lambda a, b: apply(nest.fn, a, b), totals[1:], totals[0]))
    return (
        *(Assign(register, _identity(nest)) for register in totals),
        *tiled(tilings, step, [position]),
        *stores_at(nest, [Substitution(position, {nest.total: total})]),
    )


def _identity(nest: Accumulation) -> Value:
    dtype = nest.total.dtype
    if isinstance(nest, Scan) and nest.fn is Fn.ADD and dtype.kind == "f":
        return literal(-0.0, dtype)  # so that the first result is the first element, even -0.0
    return literal(nest.fn.identity(dtype), dtype)


def _active(position: Index) -> Value:
    """Whether each lane of a vector at `position` lies within the axis."""
    lane = position.lane
    assert lane is not None
    return within(Lane.first(lane.width, lane.width).index, 0, lane.extent)
