"""Order statistics without a whole sort."""

import math

import numpy as np

from tensoregg.rules.conditions import is_float, unrepeated
from tensoregg.rules.dsl import *

# The first k of n are selected by blocks if n is at least this many times k.
MIN_SELECTIVITY = 12
# Comparing with every element is the faster way to count among fewer than this, or for fewer.
MIN_SEARCHED = 128
# A float32 counts exactly up to here.
MAX_FLOAT_COUNT = 2**24


def _argsort(x: Tensor, axis: int = 1) -> Tensor:
    return apply(ops.Sort(axis, positions=True), x)


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("m9", lambda x: _argsort(x)[:, :2]),
        Example("mn", lambda x: _argsort(x)[:, -1:]),
        Example("9m", lambda x: apply(ops.Sort(0, positions=False), x)[:-4:-1]),
    ],
)
def select_before_sort(op: ops.Slice, sort: ops.Sort, x: Tensor) -> Rewrite:
    """The first k of a sort lie in the k blocks with the least minima, and the first is an argmin.

    So with the last k and the greatest.
    """

    return apply(op, apply(sort, x)), lambda: _selected(op, sort, x)


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("m9", lambda x: apply(ops.Partition(1, True, (0,), (3,)), x)[:, :2]),
        Example("9m", lambda x: apply(ops.Partition(0, False, (7,), (2,)), x)[-2:]),
    ],
)
def select_before_partition(op: ops.Slice, partition: ops.Partition, x: Tensor) -> Rewrite:
    """The same for the places at which a partition is in order."""

    def selected() -> Tensor:
        span = op.spans[partition.axis]
        inside = (proved(i <= span.least) and proved(span.greatest < j) for i, j in partition.spans)
        require(any(inside), "what is read may be out of order")
        return _selected(op, partition.whole, x)

    return apply(op, apply(partition, x)), selected


@rule(numerics="exact")
def reduce_before_sort(fn: Fn, sort: ops.Sort, x: Tensor, axes: Axes) -> Rewrite:
    """A reduction along an axis does not depend on its order."""

    def unsorted() -> Tensor:
        require(sort.axis in axes and not sort.positions, "the sorted values are not reduced")
        return x.reduce(fn, axes)

    return apply(sort, x).reduce(fn, axes), unsorted


@rule(numerics="exact", examples=[Example("mn", lambda x: _argsort(_argsort(x, 0), 0))])
def sort_of_sort(outer: ops.Sort, inner: ops.Sort, x: Tensor) -> Rewrite:
    """sort(sort(x)) = sort(x), and the ranks argsort(argsort(x)) invert a permutation."""

    def once() -> Tensor:
        require(outer == inner, "they are not the same kind of sort")
        if not inner.positions:
            return apply(inner, x)
        order = apply(inner, x).moveaxis(inner.axis, -1)
        n, size = order.shape[-1], order.size
        starts = (_iota(math.prod(order.shape[:-1])) * n).reshape((*order.shape[:-1], 1))
        places, numbers = (
            y.reshape((size,)) for y in (starts + order, _iota(n).broadcast_to(order.shape))
        )
        ranks = apply(ops.Scatter(None), scalar(0, "int64", (size,)), places, numbers)
        return ranks.reshape(order.shape).moveaxis(-1, inner.axis)

    return apply(outer, apply(inner, x)), once


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("n m", lambda x, t: (x <= t[:, None]).astype("int64").sum(1)),
        Example("n mk", lambda x, t: (t < x[:, None, None]).astype("float32").sum(0)),
        Example("n m", lambda x, t: apply(Fn.EQ, t[:, None], x).astype("int32").sum(1)),
    ],
)
def count_by_search(fn: Fn, a: Tensor, b: Tensor, dtype: np.dtype, axes: Axes) -> Rewrite:
    """How many of x are below each t, or equal to it, follows from its place in the sorted x."""

    def searched() -> Tensor:
        counts = _counted(fn, a, b, axes)
        is_small = dtype.itemsize >= 4 and a.shape[axes[0]] <= MAX_FLOAT_COUNT
        require(dtype.kind in "iu" or is_small, "the count may be rounded")
        return counts.astype(dtype).broadcast_to(without(a.shape, axes))

    return apply(fn, a, b).astype(dtype).sum(axes), searched


@rule(
    numerics="exact",
    phase="plan",
    examples=[Example("n m", lambda x, t: apply(Fn.EQ, x, t[:, None]).reduce(Fn.OR, 1))],
)
def find_by_search(a: Tensor, b: Tensor, axes: Axes) -> Rewrite:
    """Whether each t is among x is found in the sorted x."""

    def searched() -> Tensor:
        return (_counted(Fn.EQ, a, b, axes) > 0).broadcast_to(without(a.shape, axes))

    return apply(Fn.EQ, a, b).reduce(Fn.OR, axes), searched


def _counted(fn: Fn, a: Tensor, b: Tensor, axes: Axes) -> Tensor:
    """How often `fn(a, b)` holds along an axis, along which only one of them varies."""
    require(fn in (Fn.LT, Fn.LE, Fn.EQ) and len(axes) == 1, "it is no count along one axis")
    (axis,), cores = axes, [unrepeated(x) for x in (a, b)]
    n, is_above = int(a.shape[axis]), cores[0].shape[axis] == 1
    x, t = reversed(cores) if is_above else cores
    require(x.size == x.shape[axis] == n > t.shape[axis] == 1, "it compares no two vectors")
    prefer(min(n, hint(t.size)) >= MIN_SEARCHED, "there are few comparisons")
    if is_above:
        x, t = (-y if is_float(y) else ~y for y in (x, t))
    table = apply(ops.Sort(0, positions=False), x.reshape((n,)))
    t = t.reshape(without(t.shape, axes))
    if fn is Fn.EQ:
        return _bisected(Fn.LE, table, t) - _bisected(Fn.LT, table, t)
    return _bisected(fn, table, t)


def _selected(op: ops.Slice, sort: ops.Sort, x: Tensor) -> Tensor:
    n, spans = x.shape[sort.axis], op.spans
    span = spans[sort.axis]
    require(x.dtype != bool, "it sorts truth values")
    reaches = span.greatest + 1, n - span.least
    from_end = hint(reaches[1]) < hint(reaches[0])
    k = hint(reaches[from_end])
    require(k > 0 and proved(reaches[from_end] <= k), "no fixed number is selected")
    is_one = k == 1 and proved(n > 0)
    prefer(n >= (2 if is_one else MIN_SELECTIVITY * k), "much of the sort is used")
    spans[sort.axis] = Span(n)
    lines = x.select(spans).moveaxis(sort.axis, -1)
    rows = lines.reshape((math.prod(lines.shape[:-1]), n))
    found = (_extreme if is_one else _extremes)(rows, k, sort.positions, from_end)
    wanted = Span(span.count, span.start - from_end * (n - found.shape[1]), span.step)
    taken = found.select([Span(rows.shape[0]), wanted])
    return taken.reshape((*lines.shape[:-1], span.count)).moveaxis(-1, sort.axis)


def _bisected(fn: Fn, table: Tensor, t: Tensor) -> Tensor:
    """The number of leading entries for which `fn(entry, t)` holds. It holds for no NaN."""
    low, size = scalar(0, "int64", t.shape), table.size
    while size > 1:
        middle = low + size // 2
        low, size = where(apply(fn, gather(table, middle), t), middle, low), size - size // 2
    return low + apply(fn, gather(table, low), t).astype("int64")


def _iota(n: int) -> Tensor:
    return apply(ops.Iota(n))


def _taken(rows: Tensor, places: Tensor) -> Tensor:
    """rows[i, places[i, j]]"""
    count, n, *rest = rows.shape
    return gather(rows.reshape((count * n, *rest)), _iota(count)[:, None] * n + places)


def _is_nan(x: Tensor) -> Tensor:
    return apply(Fn.NE, x, x)


def _least(x: Tensor) -> Tensor:
    """Along the last axis, the least that is no NaN, or else infinity."""
    return where(_is_nan(x), math.inf, x).min(-1) if is_float(x) else x.min(-1)


def _extreme(rows: Tensor, k: int, positions: bool, from_end: bool) -> Tensor:
    """The first or the last of each row's stable sort, in which NaN comes last."""
    n = rows.shape[1]
    places = _iota(n).astype("int32" if proved(n < 2**31) else "int64")
    if from_end:
        is_found = apply(Fn.EQ, rows, rows.max(1, keepdims=True)) | _is_nan(rows)
        place = where(is_found, places, 0).max(1, keepdims=True)
    else:
        is_found = apply(Fn.EQ, rows, _least(rows)[:, None])
        place = where(is_found, places, n).min(1, keepdims=True)
        place = where(place < n, place, 0)
    place = place.astype("int64")
    return place if positions else _taken(rows, place)


def _extremes(rows: Tensor, k: int, positions: bool, from_end: bool) -> Tensor:
    """A shorter sort that begins, or ends, with the same k."""
    count, n = rows.shape
    length = 2 ** max(1, round(math.log2(max(hint(n), 1) / k) / 2))
    blocks = -(-n // length)
    require(hint(blocks) > k, "there are too few blocks")
    blocks += 0 if proved(blocks >= k) else k
    # The padding sorts after every element, or before every one.
    spare, dtype = blocks * length - n, rows.dtype
    if from_end:
        split = pad(rows, (0, spare), (0, 0), Fn.MAX.identity(dtype))
    else:
        split = pad(
            rows, (0, 0), (0, spare), math.nan if is_float(rows) else Fn.MIN.identity(dtype)
        )
    split = split.reshape((count, blocks, length))
    best = split.max(-1) if from_end else _least(split)
    if is_float(rows) and not from_end:
        # Among infinities, a block that has only NaNs must come last.
        best = where(_is_nan(split).reduce(Fn.AND, -1), math.nan, best)
    chosen = _argsort(best)[:, -k:] if from_end else _argsort(best)[:, :k]
    chosen = apply(ops.Sort(1, positions=False), chosen)  # so that ties keep their order
    result = apply(ops.Sort(1, positions), _taken(split, chosen).reshape((count, k * length)))
    result = result[:, -k:] if from_end else result[:, :k]
    if not positions:
        return result
    shift = length.bit_length() - 1
    return (_taken(chosen, result >> shift) << shift) + (result & (length - 1)) - from_end * spare
