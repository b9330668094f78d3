"""Arrays laid end to end, repeated, rolled and padded: slices and concatenations, never gathers."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensoregg.errors import ArgumentError, ShapeError
from tensoregg.frontend.numpy.functions.bounds import position_of
from tensoregg.frontend.numpy.functions.reductions import along
from tensoregg.frontend.numpy.functions.table import (
    Extents,
    Operand,
    Out,
    check_cast,
    implements,
    refuse,
)
from tensoregg.frontend.numpy.functions.views import as_shape
from tensoregg.frontend.numpy.recording import apply, check, current, require
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.frontend.numpy.values.symbolic import leaves, static
from tensoregg.frontend.positions import padded, repeated, sliced, tiled
from tensoregg.ir import Fn, Term, build, dims, scalar
from tensoregg.ir.dtypes import INT64, is_integer
from tensoregg.ir.spans import Span
from tensoregg.ir.types import ceil_div, replaced, without


def joined(parts: Sequence[Term], axis: int) -> Term:
    """The concatenation of those of `parts` that add anything to it."""
    others = without(parts[0].shape, (axis,))
    for i, x in enumerate(parts := list(parts)):
        if x.ndim == parts[0].ndim and same_shape(without(x.shape, (axis,)), others):
            parts[i] = x.reshape(replaced(parts[0].shape, axis, x.shape[axis]))
    if len(parts) > 1:
        build.concatenate(parts, axis)  # the empty ones too must fit
    return build.concatenate([x for x in parts if x.shape[axis] != 0] or parts[:1], axis)


@implements(np.concatenate)
def concatenate(
    arrays: list[Traced],
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Term:
    if not arrays:
        raise ArgumentError("there must be at least one array to join")
    common = np.result_type(*{a.dtype for a in arrays}) if dtype is None else np.dtype(dtype)
    for a in arrays:
        check_cast(a.dtype, common, casting)
    parts = [a.term.astype(common).reshape([a.size] if axis is None else a.shape) for a in arrays]
    if not all(x.ndim for x in parts):
        raise ShapeError("arrays with no axes cannot be concatenated. Use np.stack or np.hstack.")
    return joined(parts, normalize_axis_index(axis or 0, parts[0].ndim))


@implements(np.stack)
def stack(arrays: list[Traced], axis: int = 0, out: Out = None, *, dtype: Any = None) -> Term:
    shapes = dict.fromkeys(a.extents for a in arrays)
    if not all(same_shape(shape, arrays[0].extents) for shape in shapes):
        raise ShapeError(f"np.stack needs one shape, but got {' and '.join(map(str, shapes))}")
    return concatenate([apply(np.expand_dims, a, axis) for a in arrays], axis, dtype=dtype)


@implements(np.hstack)
def hstack(tup: list[Traced], *, dtype: Any = None) -> Term:
    arrays = [apply(np.atleast_1d, a) for a in tup]
    return concatenate(arrays, int(bool(arrays) and arrays[0].ndim > 1), dtype=dtype)


@implements(np.vstack)
def vstack(tup: list[Traced], *, dtype: Any = None) -> Term:
    return concatenate([apply(np.atleast_2d, a) for a in tup], 0, dtype=dtype)


@implements(np.dstack)
def dstack(tup: list[Traced]) -> Term:
    return concatenate([apply(np.atleast_3d, a) for a in tup], 2)


@implements(np.column_stack)
def column_stack(tup: list[Traced]) -> Term:
    return concatenate(list(map(_as_columns, tup)), 1)


@implements(np.block)
def block(arrays: Operand) -> Term:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if isinstance(item, list) else asarray(item).ndim

    def assembled(item: Any) -> Traced:
        if not isinstance(item, list):
            return apply(np.array, item, ndmin=max(depth(arrays), rank(arrays)))
        return Traced.array(concatenate(list(map(assembled, item)), -depth(item)))

    return assembled(arrays).term


def _as_columns(a: Traced) -> Traced:
    return a if a.ndim > 1 else a.reshape(a.size, 1)


@implements(np.r_.__getitem__, prepare=np.atleast_1d, axis=0)
@implements(np.c_.__getitem__, prepare=_as_columns, axis=-1)
def bracketed(key: Operand, *, prepare: Callable[[Any], Any], axis: int) -> Term:
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        raise refuse("a string in np.r_ or np.c_", "Use np.concatenate.")
    items = [
        apply(np.r_.__getitem__, static(x, "a range")) if isinstance(x, slice) else x for x in items
    ]
    dtype = result_type(*items)
    return concatenate([prepare(Traced.array(as_term(x, dtype))) for x in items], axis)


@implements(np.append)
def append(arr: Traced, values: Traced, axis: int | None = None) -> Term:
    return concatenate([arr, values], axis)


@implements(np.delete)
def delete(arr: Traced, obj: Operand, axis: int | None = None) -> Any:
    x, axis = along(arr, axis)
    extent = x.shape[axis]
    if dims.is_static([extent]) and all(leaf.is_known for leaf in leaves(obj)):
        return _rearranged(x, axis, np.delete(np.arange(extent), static(obj, "")))
    if type(obj) is int and not isinstance(place := position_of(obj, extent), Traced):
        spans = Span(place), Span(extent - place - 1, place + 1)
        return joined([_taken(x, axis, span) for span in spans], axis)
    keep = apply(np.ones, extent, bool)
    keep[obj] = False
    return apply(np.compress, keep, Traced.array(x), axis)


@implements(np.insert)
def insert(arr: Traced, obj: Any, values: Operand, axis: int | None = None) -> Term:
    x, axis = along(arr, axis)
    new = as_term(values, x.dtype)
    new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
    extent = x.shape[axis]
    count = np.arange(extent)[obj].size if isinstance(obj, slice) else np.size(obj)
    if count == 1:
        new = new if isinstance(obj, slice) or np.ndim(obj) else new.moveaxis(0, axis)
        count = new.shape[axis]
    both = joined([x, new.broadcast_to(replaced(x.shape, axis, count))], axis)
    return _rearranged(both, axis, np.insert(np.arange(extent), obj, extent + np.arange(count)))


# Known indices that fall into more runs than this are gathered.
_MAX_RUNS = 8


def _rearranged(x: Term, axis: int, indices: np.ndarray) -> Term:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) > _MAX_RUNS or not len(indices):
        return build.gather(x, as_term(indices), axis)
    return joined([sliced(x, axis, slice(run[0], run[-1] + 1)) for run in runs], axis)


@implements(np.tile)
def tile(A: Traced, reps: Extents) -> Traced:
    counts = list(as_shape(reps))
    return Traced.array(tiled(A.term, [1] * (A.ndim - len(counts)) + counts))


@implements(np.repeat, np.ndarray.repeat)
def repeat(a: Traced, repeats: Operand, axis: int | None = None) -> Term:
    x, axis = along(a, axis)
    if not np.ndim(repeats):
        return repeated(x, axis, dims.extent(repeats))
    counts, extent = asarray(repeats), x.shape[axis]
    if counts.extents == (1,):
        return repeated(x, axis, dims.extent(counts[0]))
    if counts.is_known:
        return _rearranged(x, axis, np.repeat(np.arange(int(extent)), static(counts, "")))
    check_cast(counts.dtype, INT64, "safe")
    each = as_term(counts, INT64).broadcast_to([extent])
    check((each >= 0).reduce(Fn.AND), ArgumentError("np.repeat got a negative count"))
    each = build.maximum(each, 0)
    total = dims.extent(Traced.python(each.sum()))
    # The source of a position is the number of runs that end at it or before it.
    ends, ones = build.scan(Fn.ADD, each, 0), scalar(1, INT64, [extent])
    endings = build.scatter(scalar(0, INT64, [total + 1]), ends, ones, Fn.ADD)
    return build.gather(x, build.scan(Fn.ADD, endings[:-1], 0), axis)


@implements(np.resize)
def resize(a: Traced, new_shape: Extents) -> Traced:
    shape = as_shape(new_shape)
    size, count = math.prod(shape), a.layout.size
    if not dims.is_static((size, count)) and size != count:
        # The zero after the elements is all that an empty array has to give.
        spare = padded(a.term.reshape([count]), 0, 0, 1)
        return Traced.array(build.gather(spare, build.iota(size) % count).reshape(shape))
    if size == count or count == 0:
        return Traced.array(a.term.reshape(shape) if size == count else scalar(0, a.dtype, shape))
    copies = tiled(a.term.reshape([a.size]), [ceil_div(size, count)])
    return Traced.array(copies[:size].reshape(shape))


@implements(np.roll)
def roll(a: Traced, shift: Operand, axis: Any = None) -> Traced:
    if axis is None:
        return Traced.array(roll(a.flatten(), shift, 0).term.reshape(a.shape))
    x = a.term
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    shifts = list(shift) if isinstance(shift, list | tuple) or np.ndim(shift) else [shift]
    for i, j in np.broadcast(range(len(axes)), range(len(shifts))):
        x = _rolled(x, axes[i], shifts[j]) if x.size != 0 else x
    return Traced.array(x)


def _rolled(x: Term, axis: int, shift: Any) -> Term:
    extent = x.shape[axis]
    is_known = all(leaf.is_known for leaf in leaves(shift))
    if is_known and dims.is_static([extent]):
        cut = -int(shift) % extent
    elif is_known and current().sizes.assured(extent >= abs(int(shift))):
        cut = extent - int(shift) if shift > 0 else -int(shift)
    else:
        return build.gather(x, (build.iota(extent) - as_term(shift, np.int64)) % extent, axis)
    spans = Span(extent - cut, cut), Span(cut)
    return joined([_taken(x, axis, span) for span in spans], axis)


def _taken(x: Term, axis: int, span: Span) -> Term:
    return x.select(span if a == axis else Span(n) for a, n in enumerate(x.shape))


@implements(np.pad)
def pad(
    array: Traced,
    pad_width: Extents,
    mode: str = "constant",
    *,
    constant_values: Operand = 0,
    reflect_type: str = "even",
) -> Traced:
    if isinstance(pad_width, dict):
        named = {axis % array.ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(named.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(np.array(pad_width, object), (array.ndim, 2))
    if not all(isinstance(n, int | np.integer | dims.Dim) and n >= 0 for n in widths.flat):
        raise ArgumentError(f"np.pad needs widths that are integers >= 0, not {pad_width}")
    x = array.term
    fills = as_term(constant_values).astype(x.dtype)
    if mode in ("constant", "empty") and not fills.ndim:
        return Traced.array(build.pad(x, widths[:, 0], widths[:, 1], fills))
    for axis, (low, high) in enumerate(widths.tolist()):
        if mode == "constant":
            before, after = (fills.broadcast_to(widths.shape)[axis, side] for side in (0, 1))
        elif not low and not high:
            continue
        else:
            complaint = ShapeError(f"axis {axis} is empty, and can be padded only with a constant")
            require(x.shape[axis] > 0, complaint)
            before, after = _borders(x, axis, low, high, mode, reflect_type)
        before = before.broadcast_to(replaced(x.shape, axis, low))
        x = joined([before, x, after.broadcast_to(replaced(x.shape, axis, high))], axis)
    return Traced.array(x)


def _borders(
    x: Term, axis: int, low: int, high: int, mode: str, reflect_type: str
) -> tuple[Term, Term]:
    """What goes before and after `x`, or one slice of it, to be repeated."""
    extent = x.shape[axis]
    if mode == "edge":
        return _taken(x, axis, Span(1)), _taken(x, axis, Span(1, extent - 1))
    if mode in ("maximum", "minimum", "mean", "median"):
        name = mode[:3] if mode.endswith("imum") else mode
        statistic = getattr(np, name)(Traced.array(x), axis, keepdims=True)
        border = as_term(statistic if not is_integer(x.dtype) else statistic.round(), x.dtype)
        return border, border
    if mode not in ("wrap", "reflect", "symmetric") or reflect_type != "even":
        raise refuse(f"np.pad with mode={mode!r} and reflect_type={reflect_type!r}")
    edge = int(mode == "reflect")
    if all(current().sizes.assured(width + edge <= extent) for width in (low, high)):
        spans = Span(low, low - 1 + edge, -1), Span(high, extent - 1 - edge, -1)
        before, after = (Span(low, extent - low), Span(high)) if mode == "wrap" else spans
        return _taken(x, axis, before), _taken(x, axis, after)
    extent, low, high = map(operator.index, (extent, low, high))
    sources = np.pad(np.arange(extent), (low, high), mode)  # type: ignore[call-overload]
    key, whole = [slice(None)] * axis, Traced.array(x)
    return whole[(*key, sources[:low])].term, whole[(*key, sources[low + extent :])].term
