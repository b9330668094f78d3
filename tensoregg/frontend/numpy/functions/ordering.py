"""Sorting and searching."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError
from tensoregg.frontend.numpy.functions.reductions import along
from tensoregg.frontend.numpy.functions.table import Extents, Operand, implements, refuse
from tensoregg.frontend.numpy.functions.ufuncs import is_nan
from tensoregg.frontend.numpy.recording import apply, check, current, require
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.selection import Selection, positions_of
from tensoregg.frontend.positions import padded
from tensoregg.ir import Fn, Term, build, dims, scalar
from tensoregg.ir import apply as map_
from tensoregg.ir.complex import imag, real
from tensoregg.ir.dtypes import FLOAT64, INT64, is_complex, is_float
from tensoregg.ir.spans import Span

# Against so few candidates, comparing with each beats a search, whose gathers are slow.
_MAX_COMPARED = 16
# Slices are ordered by one sort for each of their elements, and each sort is a kernel to compile.
_MAX_KEYS = 16
# A search has a step for each bit of the table's length. An open one gets the first that will do.
_SEARCH_BITS = (12, 24, 36)
# To sort one element in this many adds little to a partition.
_FEW = 12


@implements(np.sort)
def sort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Term:
    x, axis = along(a, axis)
    if is_complex(x.dtype):
        z = Traced.array(x)
        return as_term(apply(np.take_along_axis, z, Traced.array(argsort(z, axis)), axis))
    return build.sort(x, axis)


@implements(np.ndarray.sort)
def sort_in_place(a: Traced, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.store(sort(a, axis))


@implements(np.argsort, np.ndarray.argsort)
def argsort(a: Traced, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Term:
    x, axis = along(a, axis)
    if is_complex(x.dtype):
        return as_term(lexsort([*map(Traced.array, (imag(x), real(x), is_nan(x)))], axis))
    return build.sort(x, axis, positions=True)


@implements(np.partition, positions=False)
@implements(np.argpartition, np.ndarray.argpartition, positions=True)
def partition(
    a: Traced, kth: Extents, axis: int | None = -1, kind: Any = None, *, positions: bool
) -> Term:
    x, axis = along(a, axis)
    extent, ranks = x.shape[axis], np.array(kth, object).ravel()
    if not all(isinstance(k, int | np.integer | dims.Dim) for k in ranks):
        raise DTypeError(f"kth must be integers, not {kth!r}")
    places = [k + extent if k < 0 else k for k in map(dims.extent, ranks)]
    for k, place in zip(ranks, places, strict=True) if x.size != 0 else ():
        complaint = ArgumentError(f"kth={k} is outside an axis of extent {extent}")
        require(place >= 0, complaint)
        require(place < extent, complaint)
    return build.partition(x, axis, [_ordered_for(k, extent) for k in places], positions=positions)


@implements(np.ndarray.partition)
def partition_in_place(a: Traced, kth: Extents, axis: int = -1, kind: Any = None) -> None:
    a.store(partition(a, kth, axis, positions=False))


def _ordered_for(k: int, extent: int) -> tuple[int, int]:
    """The places to get right. A few at one end all are, so that a rule may select those alone."""
    is_first, is_last = (dims.likely(_FEW * n <= extent) for n in (k + 1, extent - k))
    return 0 if is_first else k, extent if is_last else k + 1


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

    if not table.type.is_static:
        return _bisected(table, x, goes_before)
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


def _bisected(table: Term, x: Term, goes_before: Callable[[Term, Term], Term]) -> Term:
    """For a table of symbolic length: the answer's bits, from the highest that it can have."""
    length, sizes = table.size, current().sizes
    roomy = (bits for bits in _SEARCH_BITS if sizes.assured(length < 2**bits))
    spare, found = padded(table, 0, 0, 1), scalar(0, INT64, x.shape)
    for bit in reversed(range(next(roomy, dims.greatest(length).bit_length()))):
        probe = build.minimum(found + 2**bit - 1, length)
        is_before = (probe < length) & goes_before(build.gather(spare, probe), x)
        found = build.where(is_before, probe + 1, found)
    return found


def _precedes(a: Term, b: Term) -> Term:
    """The order of `np.sort`, in which NaN comes last."""
    return (a < b) | (is_nan(b) & ~is_nan(a)) if is_float(a.dtype) else a < b


@implements(np.digitize)
def digitize(x: Traced, bins: Traced, right: bool = False) -> Any:
    side = "left" if right else "right"
    rises, falls = (bins[:-1] <= bins[1:]).all(), (bins[:-1] >= bins[1:]).all()
    check(as_term(rises | falls), ArgumentError("the bins must rise or fall monotonically"))
    if bins.is_known and rises:
        return searchsorted(bins, x, side)
    found = searchsorted(apply(np.where, rises, bins, bins[::-1]), x, side)
    return build.where(as_term(rises), found, bins.extents[0] - found)


@implements(np.interp)
def interp(
    x: Traced,
    xp: Traced,
    fp: Traced,
    left: Operand = None,
    right: Operand = None,
    period: Operand = None,
) -> Term:
    complaint = ShapeError(f"np.interp needs xp and fp of one length, not {xp!r} and {fp!r}")
    if xp.ndim != 1 or not same_shape(xp.extents, fp.extents):
        raise complaint
    require(xp.extents[0] > 0, complaint)
    x, xp, fp = (asarray(values.astype(float)) for values in (x, xp, fp))
    if period is not None:
        x, order = x % abs(period), np.argsort(xp % abs(period))
        xp, fp = (xp % abs(period))[order], fp[order]
        xp = apply(np.concatenate, [xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp, left, right = apply(np.concatenate, [fp[-1:], fp, fp[:1]]), None, None
    at, xs, ys = x.term, xp.term, fp.term.reshape(xp.extents)
    if not xs.type.is_static:
        # The last point twice more changes no value, and makes sure of an interval.
        rows = build.minimum(build.iota(xs.size + 2), xs.size - 1)
        xs, ys = (build.gather(padded(v, 0, 1, 0), rows + 1) for v in (xs, ys))
    inside = ys[0]
    if xs.size > 1:
        j = searchsorted(Traced.array(xs[1:-1]), x, "right")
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
    if candidates.layout.is_static and candidates.size <= _MAX_COMPARED:
        found = (element[..., None] == candidates).any(-1)
    else:
        # int64 and uint64 promote to floats, so they are searched by their bits.
        dtype = np.result_type(element.dtype, candidates.dtype)
        is_exact = is_float(element.dtype) or is_float(candidates.dtype) or not is_float(dtype)
        table, keys = (x if is_exact else x.astype(INT64) for x in (candidates, element))
        table = asarray(np.sort(table))
        place = searchsorted(table, keys)
        nearest = Traced.array(build.gather(padded(table.term, 0, 0, 1), place))
        is_inside = Traced.array(place < table.term.size)
        found = is_inside & (nearest.astype(candidates.dtype) == element)
    return Traced.array(as_term(~found if invert else found))


@implements(np.unique)
def unique(
    ar: Traced,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if axis is None or ar.ndim == 1:
        order, rows = argsort(ar, None), sort(ar, None)
        differs = _precedes(rows[:-1], rows[1:]) | (False if equal_nan else is_nan(rows[1:]))
    else:
        rows = ar.term.moveaxis(axis, 0)
        columns = Traced.array(rows.reshape([rows.shape[0], math.prod(rows.shape[1:])]).mT)
        if int(columns.extents[0]) > _MAX_KEYS:
            raise refuse(f"np.unique of slices that have more than {_MAX_KEYS} elements")
        keys = list(columns[::-1])
        order = as_term(lexsort(keys)) if keys else build.iota(rows.shape[0])
        rows = build.gather(rows, order)
        differs = map_(Fn.NE, rows[:-1], rows[1:]).reduce(Fn.OR, range(1, rows.ndim))
    count = order.size
    starts = padded(differs, 0, 1, 0, True).select([Span(count)])
    place = 0 if axis is None else ar.term.axis(axis)
    found: list[Any] = [Selection(rows.moveaxis(0, place), starts, place)]
    if return_index:
        found.append(Selection(order, starts))
    if return_inverse:
        ranks = build.scan(Fn.ADD, starts.astype(INT64), 0) - 1
        inverse = build.scatter(scalar(0, INT64, [count]), order, ranks)
        found.append(inverse.reshape(ar.extents) if axis is None else inverse)
    if return_counts:
        edges = padded(positions_of(starts), 0, 0, 1, build.size(count))
        found.append(edges[1:] - edges[:-1])
    return found[0] if len(found) == 1 else tuple(found)
