"""Sorting, searching, and the statistics that come from them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, ShapeError
from tensoregg.frontend.numpy.functions.reductions import along, axes_of, kept
from tensoregg.frontend.numpy.functions.table import Axis, Operand, Out, implements, refuse
from tensoregg.frontend.numpy.functions.ufuncs import is_nan
from tensoregg.frontend.numpy.recording import apply, check
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray, is_weak, result_type
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.ir import Axes, Fn, Term, build, scalar
from tensoregg.ir import apply as map_
from tensoregg.ir.types import BOOL, FLOAT64, INT64, without

# Against so few candidates, comparing with each beats a search, whose gathers are slow.
_MAX_COMPARED = 16


@implements(np.sort)
def sort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Term:
    return build.sort(*along(a, axis))


@implements(np.ndarray.sort)
def sort_in_place(a: Traced, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.store(sort(a, axis))


@implements(np.argsort, np.ndarray.argsort)
def argsort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Term:
    return build.sort(*along(a, axis), positions=True)


def _partition(sorter: Callable[..., Any]) -> Callable[..., Any]:
    def partition(a: Traced, kth: Any, axis: int | None = -1, kind: Any = None) -> Any:
        """A sorted array is partitioned around each of its elements."""
        x, searched = along(a, axis)
        for k in np.ravel(kth) if x.size else ():
            if not -x.shape[searched] <= k < x.shape[searched]:
                raise ArgumentError(f"kth={k} is outside an axis of extent {x.shape[searched]}")
        return sorter(a, axis)

    return partition


implements(np.partition)(_partition(sort))
implements(np.ndarray.partition)(_partition(sort_in_place))
implements(np.argpartition, np.ndarray.argpartition)(_partition(argsort))


@implements(np.lexsort)
def lexsort(keys: list[Traced], axis: int = -1) -> Any:
    order = Traced.array(argsort(keys[0], axis))
    for key in keys[1:]:
        finer = Traced.array(argsort(apply(np.take_along_axis, key, order, axis), axis))
        order = apply(np.take_along_axis, order, finer, axis)
    return order


@implements(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(a: Traced, v: Traced, side: str = "left", sorter: Traced | None = None) -> Term:
    if a.ndim != 1 or side not in ("left", "right"):
        raise ArgumentError(f"np.searchsorted needs a vector and a side, not {a!r} and {side!r}")
    dtype = np.result_type(a.dtype, v.dtype)
    table, x = as_term(a if sorter is None else a[sorter], dtype), v.term.astype(dtype)

    def goes_before(entry: Term, value: Term) -> Term:
        return _precedes(entry, value) if side == "left" else ~_precedes(value, entry)

    if table.size <= _MAX_COMPARED:
        before = (goes_before(table[i], x).astype(INT64) for i in range(table.size))
        return sum(before, scalar(0, INT64, x.shape))
    # The answer lies in [low, low + size]; each step halves the size, whatever the data.
    low, size = scalar(0, INT64, x.shape), table.size
    while size > 1:
        middle = low + size // 2
        low = build.where(goes_before(build.gather(table, middle), x), middle, low)
        size -= size // 2
    return low + goes_before(build.gather(table, low), x).astype(INT64)


def _precedes(a: Term, b: Term) -> Term:
    """The order of `np.sort`, in which NaN comes last."""
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.dtype.kind == "f" else a < b


@implements(np.digitize)
def digitize(x: Traced, bins: Traced, right: bool = False) -> Any:
    side = "left" if right else "right"
    rises, falls = (bins[:-1] <= bins[1:]).all(), (bins[:-1] >= bins[1:]).all()
    check(as_term(rises | falls), ArgumentError("the bins must rise or fall monotonically"))
    if bins.is_known and rises:
        return searchsorted(bins, x, side)
    found = searchsorted(apply(np.where, rises, bins, bins[::-1]), x, side)
    return build.where(as_term(rises), found, len(bins) - found)


@implements(np.interp)
def interp(
    x: Traced,
    xp: Traced,
    fp: Traced,
    left: Operand = None,
    right: Operand = None,
    period: Operand = None,
) -> Term:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"np.interp needs xp and fp of one length, not {xp.shape} and {fp.shape}")
    x, xp, fp = (asarray(values.astype(float)) for values in (x, xp, fp))
    if period is not None:
        x, order = x % abs(period), np.argsort(xp % abs(period))
        xp, fp = (xp % abs(period))[order], fp[order]
        xp = apply(np.concatenate, [xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp, left, right = apply(np.concatenate, [fp[-1:], fp, fp[:1]]), None, None
    at, xs, ys = x.term, xp.term, fp.term
    inside = ys[0]
    if len(xp) > 1:
        j = searchsorted(xp[1:-1], x, "right")
        x0, x1, y0, y1 = (build.gather(v, j) for v in (xs[:-1], xs[1:], ys[:-1], ys[1:]))
        slope = build.gather((ys[1:] - ys[:-1]) / (xs[1:] - xs[:-1]), j)
        # An infinity at one end gives NaN from that end, and then the other is tried.
        inside = slope * (at - x0) + y0
        inside = build.where(is_nan(inside), slope * (at - x1) + y1, inside)
        inside = build.where(
            map_(Fn.EQ, at, x0) | (is_nan(inside) & map_(Fn.EQ, y0, y1)), y0, inside
        )
        inside = build.where(is_nan(at), at, build.where(map_(Fn.EQ, at, xs[-1]), ys[-1], inside))
    below = ys[0] if left is None else as_term(left, FLOAT64)
    above = ys[-1] if right is None else as_term(right, FLOAT64)
    return build.where(at < xs[0], below, build.where(at > xs[-1], above, inside))


@implements(np.isin)
def isin(
    element: Traced, test_elements: Traced, assume_unique: bool = False, invert: bool = False
) -> Traced:
    candidates = test_elements.flatten()
    if candidates.size <= _MAX_COMPARED:
        found = (element[..., None] == candidates).any(-1)
    else:
        table = asarray(np.sort(candidates))
        found = table[Traced.array(searchsorted(table[:-1], element))] == element
    return Traced.array(as_term(~found if invert else found))


@implements(np.unique)
def unique(ar: Traced, return_counts: bool = False) -> Any:
    x = sort(ar, None)
    starts = first_of_equals(x)
    if not return_counts:
        return Selection(x, starts)
    ends = searchsorted(Traced.array(x), Traced.array(x), "right")
    return Selection(x, starts), Selection(ends - build.iota(x.size), starts)


def first_of_equals(ordered: Term) -> Term:
    """Which elements of a sorted vector differ from the one before."""
    return build.pad(_precedes(ordered[:-1], ordered[1:]), [1], [0], True)[: ordered.size]


class _Ranked:
    """Each slice of an array over some axes, sorted, with the elements that count in front."""

    def __init__(self, a: Traced, axis: Axis, mask: Term | None, *, skip_nan: bool) -> None:
        self.axes: Axes = axes_of(a, axis)
        self.rest = without(a.shape, self.axes)
        self.extent = math.prod(a.shape[axis] for axis in self.axes)
        x, is_float = self._rows(a.term), a.dtype.kind == "f"
        counted = None if mask is None else self._rows(mask.broadcast_to(a.shape))
        self.spoilt = scalar(not self.extent, BOOL)
        """Whether a slice has a NaN that counts, or no element that does."""
        if is_float and skip_nan:
            counted = ~is_nan(x) if counted is None else counted & ~is_nan(x)
        elif is_float:
            self.spoilt |= (is_nan(x) if counted is None else is_nan(x) & counted).reduce(Fn.OR, -1)
        self.count: Any = self.extent
        if counted is not None:
            x = build.where(counted, x, True if x.dtype == BOOL else Fn.MIN.identity(x.dtype))
            self.count = Traced.result(counted.astype(INT64).sum(-1))
            self.spoilt |= ~counted.reduce(Fn.OR, -1)
        self.sorted = Traced.array(
            build.sort(x, -1) if self.extent else scalar(0, x.dtype, (*self.rest, 1))
        )

    def _rows(self, x: Term) -> Term:
        order = (*without(tuple(range(x.ndim)), self.axes), *self.axes)
        return x.transpose(order).reshape((*self.rest, self.extent))

    def at(self, rank: Any) -> Any:
        """The element of each slice at `rank`, which may have axes of its own in front."""
        rank = apply(np.maximum, rank, 0)
        return self.sorted[(*np.indices(self.rest, sparse=True), rank)]

    def delivered(self, statistic: Any, shape: tuple[int, ...]) -> Term:
        found = as_term(statistic)
        if found.dtype.kind == "f":
            found = build.where(self.spoilt, math.nan, found)
        return found.reshape((*found.shape[: found.ndim - len(self.rest)], *shape))


def median_of(a: Traced, axis: Axis, keepdims: bool, mask: Term | None, *, skip_nan: bool) -> Term:
    ranked = _Ranked(a, axis, mask, skip_nan=skip_nan)
    dtype = a.dtype if a.dtype.kind == "f" else FLOAT64
    wide = np.promote_types(dtype, np.float32)
    low, high = (ranked.at(rank // 2).astype(wide) for rank in (ranked.count - 1, ranked.count))
    middle = apply(np.where, ranked.count % 2 == 1, low, (low + high) / 2).astype(dtype)
    return ranked.delivered(middle, kept(a.shape, ranked.axes, keepdims))


def quantile_of(
    a: Traced,
    q: Any,
    axis: Axis,
    method: str,
    keepdims: bool,
    mask: Term | None,
    *,
    skip_nan: bool,
) -> Term:
    in_range = as_term(apply(np.all, apply(np.logical_and, q >= 0, q <= 1)))
    check(in_range, ArgumentError("quantiles must lie in [0, 1], and percentiles in [0, 100]"))
    ranked = _Ranked(a, axis, mask, skip_nan=skip_nan)
    shares = Traced.array(as_term(q, FLOAT64))
    place = shares[(..., *[None] * len(ranked.rest))] * (ranked.count - 1)
    shape = kept(a.shape, ranked.axes, keepdims)
    roundings = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
    if method in roundings:
        return ranked.delivered(ranked.at(roundings[method](place).astype(int)), shape)
    if method not in ("linear", "midpoint"):
        raise refuse(f"the method {method!r}", f"'linear', 'midpoint' and {list(roundings)} are.")
    dtype = result_type(a, q if is_weak(q) else asarray(q), 1.0)
    below = np.floor(place)
    above = np.minimum(below + 1, ranked.count - 1)
    low, high = (ranked.at(rank.astype(int)).astype(result_type(a, 1.0)) for rank in (below, above))
    share = (place - below if method == "linear" else (place > below) / 2).astype(dtype)
    between = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return ranked.delivered(between, shape)


def _median(*, skip_nan: bool) -> Callable[..., Term]:
    def median(
        a: Traced,
        axis: Axis = None,
        out: Out = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
        *,
        where: Traced | None = None,
    ) -> Term:
        mask = None if where is None else where.term
        return median_of(a, axis, keepdims, mask, skip_nan=skip_nan)

    return median


def _quantile(whole: int, *, skip_nan: bool) -> Callable[..., Term]:
    def quantile(
        a: Traced,
        q: Operand,
        axis: Axis = None,
        out: Out = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        where: Traced | None = None,
    ) -> Term:
        share = (q if is_weak(q) else asarray(q)) / whole
        mask = None if where is None else where.term
        return quantile_of(a, share, axis, method, keepdims, mask, skip_nan=skip_nan)

    return quantile


implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))
implements(np.quantile)(_quantile(1, skip_nan=False))
implements(np.nanquantile)(_quantile(1, skip_nan=True))
implements(np.percentile)(_quantile(100, skip_nan=False))
implements(np.nanpercentile)(_quantile(100, skip_nan=True))
