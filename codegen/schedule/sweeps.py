"""Schedules the nests with inner loops for each result: reductions, scans, scatters, sorts.

The order in which a sum takes its elements follows from the shapes alone, never from the threads.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var
from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.statements import (
    Assign,
    Body,
    FindExtreme,
    FindTrue,
    Row,
    Scheduled,
    SortRow,
    Statement,
    Store,
    loops,
)
from tensoregg.codegen.loops.values import (
    Across,
    Buffer,
    Load,
    Register,
    Substitution,
    Value,
    literal,
    where,
    within,
)
from tensoregg.codegen.lower.elements import folded
from tensoregg.codegen.lower.nests import (
    Accumulation,
    Finding,
    Nest,
    Ordering,
    Reduction,
    Scan,
    Searching,
    Sorting,
)
from tensoregg.codegen.schedule.cascade import cascaded, in_pairs
from tensoregg.codegen.schedule.jamming import jammed, sharing_turns, side_by_side
from tensoregg.codegen.schedule.maps import stores_at
from tensoregg.codegen.schedule.threads import shared
from tensoregg.codegen.schedule.tiling import Tiling, tiled, with_borders
from tensoregg.codegen.schedule.turning import turned, turned_axis
from tensoregg.ir import Fn
from tensoregg.ir.dims import greatest, is_static, possible
from tensoregg.ir.dtypes import INT64, is_float
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine

# Independent sums, which hide the latency of each. Side by side they also read longer runs.
ACCUMULATORS_ALONG, ACCUMULATORS_ABREAST = 4, 8
# A longer body has parallelism enough of its own.
MAX_COPIED_VALUES = 240
# A window's row is written out if it is this short, and each tap has this few values.
MAX_UNROLLED_TAPS, MAX_TAP_VALUES = 11, 60

_RowOf = Callable[[Load | Store], Row]


def schedule_sweep(nest: Nest, part: Var, machine: Machine) -> Body:
    if isinstance(nest, Searching):
        return _searches(nest, part)
    if isinstance(nest, Reduction) and nest.lane in nest.inner:
        rows = side_by_side(nest, machine.vector_registers)
        tilings = with_borders([Tiling(axis, copies=rows.get(axis, 1)) for axis in nest.axes], nest)
        return tiled(shared(tilings, part), partial(_along, nest, math.prod(rows.values())))
    copies = jammed(nest, tap) if (tap := _unrolled_tap(nest)) else sharing_turns(nest)
    if nest.lane and not copies:
        parts = greatest(part.extent) if len(nest.axes) == 1 else 1
        copies = {nest.lane: _copies(nest, ACCUMULATORS_ABREAST, parts)}
    tilings = [
        Tiling(axis, nest.width if axis is nest.lane else 1, copies.get(axis, 1))
        for axis in nest.axes
    ]
    tilings = shared(with_borders(tilings, nest), part)
    return tiled(tilings, lambda positions: _abreast(nest, positions))


def schedule_sort(nest: Sorting, part: Var) -> Scheduled:
    (source,), length = nest.loads, _length(nest)
    found = {store.value: store for store in nest.stores}
    spare = Row(Buffer(INT64 if nest.position in found else source.dtype, length), Index.of(0))

    def sort(row: _RowOf) -> SortRow:
        keys, positions = (row(found[x]) if x in found else None for x in (nest.key, nest.position))
        return SortRow(row(source), keys, positions, spare, length, nest.wanted)

    return Scheduled(_row_by_row(nest, part, sort), (spare.buffer,))


def _searches(nest: Searching, part: Var) -> Body:
    (source,), (store,) = nest.loads, nest.stores
    return _row_by_row(
        nest, part, lambda row: FindExtreme(nest.fn, row(source), row(store), _length(nest))
    )


def _row_by_row(nest: Ordering, part: Var, call: Callable[[_RowOf], Statement]) -> Body:
    def body(at: list[Bindings]) -> Body:
        first = {**at[0], **dict.fromkeys(nest.inner, Index.of(0))}
        return (call(lambda access: Row(access.buffer, access.index.substitute(first))),)

    return tiled(shared([Tiling(axis) for axis in nest.axes], part), body)


def _length(nest: Nest) -> int:
    return math.prod(var.extent for var in nest.inner)


def schedule_finding(nest: Finding) -> Scheduled:
    (mask,) = nest.reads
    return Scheduled((FindTrue(mask, nest.result),))


def _copies(nest: Nest, most: int, parts: int = 1) -> int:
    if nest.lane is None or turned_axis(nest):
        return 1
    vectors = ceil_div(ample(nest.lane.extent), nest.width * parts)
    return max(1, min(most, vectors, MAX_COPIED_VALUES // len(nest.values)))


def _unrolled_tap(nest: Nest) -> Var | None:
    """The last of several inner loops, if it is as short as a window's row."""
    is_window = isinstance(nest, Reduction) and len(nest.inner) > 1 and nest.lane in nest.axes
    is_short = (
        is_window and is_static([taps := nest.inner[-1].extent]) and taps <= MAX_UNROLLED_TAPS
    )
    is_light = is_short and len(nest.values) <= MAX_TAP_VALUES and not turned_axis(nest)
    return nest.inner[-1] if is_light else None


def _inner_tilings(nest: Nest) -> list[Tiling]:
    tap = _unrolled_tap(nest)
    copies: dict[Var | None, int] = {tap: tap.extent} if tap else {turned_axis(nest): nest.width}
    return [Tiling(var, copies=copies.get(var, 1)) for var in nest.inner if var is not nest.lane]


def _abreast(nest: Nest, positions: list[Bindings]) -> Body:
    """Each lane has a result of its own."""
    if not isinstance(nest, Accumulation):
        return loops(nest.inner, stores_at(nest, [Substitution(at) for at in positions]))
    totals = [Register.fresh(nest.total.dtype, nest.width if nest.lane else 1) for _ in positions]

    def stores(places: list[Bindings]) -> Body:
        pairs = zip(places, totals, strict=True)
        return stores_at(nest, [Substitution(at, {nest.total: total}) for at, total in pairs])

    def step(places: list[Bindings]) -> Body:
        preparation, views = turned(nest, places, len(totals))
        each = len(views) // len(totals)
        updates = (
            Assign(total, _taken_in(nest, total, views[i * each + j]))
            for j in range(each)
            for i, total in enumerate(totals)
        )
        return (*preparation, *updates, *(stores(places) if isinstance(nest, Scan) else ()))

    return (
        *_accumulated(nest, [[total] for total in totals], _inner_tilings(nest), step, positions),
        *(() if isinstance(nest, Scan) else stores(positions)),
    )


def _along(nest: Reduction, most: int, positions: list[Bindings]) -> Body:
    """The lanes share a result, and are summed at the end. A whole tile has `most` results."""
    lane = nest.lane
    assert lane is not None
    copies = _copies(nest, min(ACCUMULATORS_ALONG, ceil_div(ACCUMULATORS_ABREAST, most)))
    count = ACCUMULATORS_ALONG if turned_axis(nest) else copies
    sums = [[Register.fresh(nest.total.dtype, nest.width) for _ in range(count)] for _ in positions]

    def step(places: list[Bindings]) -> Body:
        preparation, views = turned(nest, places)
        each = len(places) // len(sums)
        totals = (total for parts in sums for total in islice(cycle(parts), each))
        updates = (
            Assign(total, where([_active(at[lane])], _taken_in(nest, total, view), total))
            for at, view, total in zip(places, views, totals, strict=True)
        )
        return (*preparation, *updates)

    tilings = with_borders([*_inner_tilings(nest), Tiling(lane, nest.width, copies)], nest)
    views = [
        Substitution(at, {nest.total: Across(nest.fn, in_pairs(parts, nest.fn))})
        for at, parts in zip(positions, sums, strict=True)
    ]
    return *_accumulated(nest, sums, tilings, step, positions), *stores_at(nest, views)


def _accumulated(
    nest: Accumulation,
    sums: Sequence[Sequence[Register]],
    tilings: Sequence[Tiling],
    step: Callable[[list[Bindings]], Body],
    positions: Sequence[Bindings],
) -> Body:
    """`step` over all the tiles. A window's sum is short, and has no registers to spare."""
    body = tiled(tilings, step, positions)
    is_sum = isinstance(nest, Reduction) and nest.fn is Fn.ADD and is_float(nest.total.dtype)
    steps = _length(nest)
    if is_sum and possible(steps > (MAX_UNROLLED_TAPS**2 if _unrolled_tap(nest) else 0)):
        body = cascaded(body, sums)
    return *(Assign(total, _identity(nest)) for parts in sums for total in parts), *body


def _taken_in(nest: Accumulation, total: Register, view: Substitution) -> Value:
    return folded(nest.fn, total, [view(operand) for operand in nest.operands])


def _identity(nest: Accumulation) -> Value:
    dtype = nest.total.dtype
    if isinstance(nest, Scan) and nest.fn is Fn.ADD and is_float(dtype):
        return literal(-0.0, dtype)  # so that the first result is the first element, even -0.0
    return literal(nest.fn.identity(dtype), dtype)


def _active(position: Index) -> Value:
    """Whether each lane of a vector at `position` lies within the axis."""
    lane = position.lane
    assert lane is not None
    return within(Lane.first(lane.width, lane.width).index, 0, lane.extent)
