"""Subscripts, assignment, and the functions that take or put by index."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensoregg.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from tensoregg.frontend.numpy.functions.places import Place, locate
from tensoregg.frontend.numpy.functions.reductions import along, reducer_of
from tensoregg.frontend.numpy.functions.table import (
    Extents,
    Operand,
    Out,
    check_cast,
    destination,
    implements,
    refuse,
)
from tensoregg.frontend.numpy.functions.views import as_shape
from tensoregg.frontend.numpy.recording import apply, check, current
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray, is_weak
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer
from tensoregg.frontend.numpy.values.layout import letter_of
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.positions import padded
from tensoregg.ir import Fn, Term, build, dims
from tensoregg.ir import apply as map_
from tensoregg.ir.dtypes import BOOL, INT64, is_float, is_integer
from tensoregg.ir.types import replaced


@implements(operator.getitem)
def getitem(x: Traced, key: Operand) -> Any:
    place = locate(x, key)
    has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
    if not place.axes:
        return place.view if place.view.ndim or has_ellipsis else place.view.term
    if place.keep is not None:
        return Selection(place.read(), place.keep, place.position)
    if place.is_view and (place.shape or has_ellipsis):
        return Traced(DerivedBuffer(place.read, place.write))
    return Traced.array(place.read()) if has_ellipsis else place.read()


@implements(operator.setitem)
def setitem(x: Operand, key: Operand, value: Operand) -> None:
    is_uniform = not isinstance(value, Selection) and not np.ndim(value)
    place = locate(destination(x), key, keep_mask=is_uniform, is_stored=True)
    if place.axes:
        place.write(_values_for(place, value, x.dtype))
    elif not _is_same_view(place.view, value):  # as when Python finishes `x[1:] += 1`
        place.view.store(as_term(value, x.dtype))


def _is_same_view(a: Traced, b: object) -> bool:
    return isinstance(b, Traced) and a.writeable and (a.buffer, a.layout) == (b.buffer, b.layout)


def _values_for(place: Place, value: Any, dtype: np.dtype) -> Term:
    """`value`, with an element for each of the place's, kept or not."""
    hidden = place.position - len(place.shape)
    if isinstance(value, Selection) and (value.keep, value.axis - value.ndim) == (
        place.keep,
        hidden,
    ):
        return _fitted(value.whole.astype(dtype), place)
    values = as_term(value, dtype)
    if place.keep is not None and values.ndim >= -hidden and _is_several(n := values.shape[hidden]):
        # Consecutive values go to the places that are kept.
        counts = place.keep.astype(INT64)
        complaint = ShapeError(f"{n} values are assigned through a mask that keeps another number")
        check(map_(Fn.EQ, counts.sum(), n), complaint)
        if not current().sizes.assured(n > 0):
            values = padded(values, hidden, 0, 1)  # so that there is one to read
        ranks = build.minimum(build.scan(Fn.ADD, counts, 0), n) - 1
        values = build.gather(values, ranks, hidden)
    return _fitted(values, place)


def _is_several(extent: int) -> bool:
    """Whether an axis of values does not broadcast."""
    return not current().sizes.are_given(extent) or bool(dims.differ(extent, 1))


def _fitted(values: Term, place: Place) -> Term:
    target = Traced.array(place.read().astype(values.dtype))
    target.store(values)
    return target.term


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Operand, indices: Operand, b: Operand = None) -> None:
    place = locate(destination(a), indices, is_stored=True)
    if place.indices is None:  # with no index arrays, no element is named twice
        a[indices] = apply(ufunc, a[indices], *([] if b is None else [b]))
        return
    if ufunc is np.subtract:
        wide = np.result_type(a.dtype, b.dtype) if isinstance(b, Selection) else result_type(a, b)
        ufunc, b = (
            np.add,
            -(b.astype(wide) if isinstance(b, Selection) else Traced.array(as_term(b, wide))),
        )
    if (fn := reducer_of(ufunc, a.dtype)) is None or (
        ufunc.__name__.startswith("logical_") and a.dtype != BOOL
    ):
        raise refuse(f"np.{ufunc.__name__}.at", "add, subtract, multiply, maximum and minimum are.")
    dtype = b.dtype if isinstance(b, Selection) else result_type(a, b)
    # Narrowing commutes with the sums and products of integers, and with little else.
    commutes = is_integer(dtype) and is_integer(a.dtype) and fn in (Fn.ADD, Fn.MUL)
    if not (commutes or is_float(a.dtype) or np.can_cast(dtype, a.dtype)):
        raise refuse(f"np.{ufunc.__name__}.at of {dtype} into {a.dtype}", "Convert one of them.")
    place.write(_values_for(place, b, a.dtype), fn)


@implements(np.ndarray.fill)
def fill(a: Traced, value: Operand) -> None:
    a[...] = value


@implements(np.copyto)
def copyto(dst: Operand, src: Operand, casting: str = "same_kind", where: Operand = True) -> None:
    target = destination(dst)
    dtype = result_type(target, src) if is_weak(src) else asarray(src).dtype
    check_cast(dtype, target.dtype, casting)
    values = as_term(src, dtype).astype(target.dtype)
    target.store(values if where is True else build.where(as_term(where), values, target.term))


@implements(np.putmask)
def putmask(a: Operand, mask: Traced, values: Operand) -> None:
    repeated = np.resize(Traced.array(as_term(values, a.dtype)), a.shape)
    copyto(a, repeated, where=mask.astype(bool).reshape(a.shape))


@implements(np.place)
def place_(arr: Operand, mask: Traced, vals: Operand) -> None:
    ranks = mask.astype(bool).cumsum().reshape(arr.shape) - 1
    putmask(arr, mask, np.take(Traced.array(as_term(vals, arr.dtype)), ranks, mode="wrap"))


@implements(np.fill_diagonal)
def fill_diagonal(a: Operand, val: Operand) -> None:
    if a.ndim < 2 or (a.ndim > 2 and any(n != a.shape[0] for n in a.shape)):
        raise ShapeError(f"an array of shape {a.shape} has no main diagonal")
    length, values = functools.reduce(dims.minimum, a.extents), Traced.array(as_term(val, a.dtype))
    setitem(
        a,
        (apply(np.arange, length),) * a.ndim,
        np.resize(values, length) if values.ndim else values,
    )


def _bounded(indices: Traced, extent: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if is_float(indices.dtype) and indices.layout.size != 0:
        raise DTypeError(f"indices must be integers, not {indices.dtype}")
    wide = indices.astype(INT64)
    if mode == "raise":
        return wide
    return wide % extent if mode == "wrap" else wide.clip(0, extent - 1)


@implements(np.take, np.ndarray.take)
def take(
    a: Traced, indices: Traced, axis: int | None = None, out: Out = None, mode: str = "raise"
) -> Term:
    x, axis = along(a, axis)
    key = (*[slice(None)] * axis, _bounded(indices, x.shape[axis], mode))
    return as_term(Traced.array(x)[key])


@implements(np.put, np.ndarray.put)
def put(a: Operand, ind: Traced, v: Operand, mode: str = "raise") -> None:
    values = np.resize(Traced.array(as_term(v, a.dtype)), ind.size)
    destination(a).flat[_bounded(ind.ravel(), a.size, mode)] = values


def _along_axis(arr: Traced, indices: Traced, axis: int) -> tuple[Any, ...]:
    if indices.ndim != arr.ndim:
        raise ShapeError(f"indices of shape {indices.shape} need the rank of shape {arr.shape}")
    if not is_integer(indices.dtype):
        raise OutOfRangeError(f"indices must be integers, not {indices.dtype}")
    axis = normalize_axis_index(axis, arr.ndim)
    grid = apply(np.indices, replaced(arr.shape, axis, 1), sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Traced, indices: Traced, axis: int | None = -1) -> Any:
    arr = arr.flatten() if axis is None else arr
    return arr[_along_axis(arr, indices, axis or 0)]


@implements(np.put_along_axis)
def put_along_axis(arr: Operand, indices: Traced, values: Operand, axis: int | None) -> None:
    target = destination(arr).flat if axis is None else destination(arr)
    target[_along_axis(target, indices, axis or 0)] = values


@implements(np.choose, np.ndarray.choose)
def choose(a: Traced, choices: Operand, out: Out = None, mode: str = "raise") -> Term:
    dtype, index = result_type(*choices), as_term(_bounded(a, len(choices), mode))
    if mode == "raise":
        in_range = ((index >= 0) & (index < len(choices))).reduce(Fn.AND)
        check(in_range, ArgumentError(f"np.choose got an index outside its {len(choices)} choices"))
    chosen = as_term(choices[0], dtype)
    for number, choice in enumerate(choices):
        chosen = build.where(map_(Fn.EQ, index, number), as_term(choice, dtype), chosen)
    return chosen


@implements(np.ix_)
def ix_(*args: Traced) -> tuple[Traced, ...]:
    vectors = [np.flatnonzero(a) if a.dtype == BOOL else a for a in args]
    return tuple(
        asarray(v).reshape(replaced((1,) * len(args), axis, -1)) for axis, v in enumerate(vectors)
    )


@implements(np.unravel_index)
def unravel_index(indices: Traced, shape: Extents, order: str = "C") -> tuple[Term, ...]:
    extents, order = as_shape(shape), letter_of(order, "CF")
    rest, coordinates = indices.term.astype(INT64), []
    in_range = ((rest >= 0) & (rest < math.prod(extents))).reduce(Fn.AND)
    check(in_range, ArgumentError(f"np.unravel_index got an index outside shape {shape}"))
    for extent in extents if order == "F" else extents[::-1]:
        coordinates.append(rest % extent)
        rest = rest // extent
    return tuple(coordinates if order == "F" else coordinates[::-1])


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: list[Traced], dims: Extents, mode: str = "raise", order: str = "C"
) -> Any:
    pairs, linear = list(zip(multi_index, dims, strict=True)), 0
    for index, extent in pairs[::-1] if letter_of(order, "CF") == "F" else pairs:
        bounded = _bounded(index, extent, mode)
        in_range = as_term((bounded >= 0) & (bounded < extent)).reduce(Fn.AND)
        check(in_range, ArgumentError(f"np.ravel_multi_index got a coordinate outside {dims}"))
        linear = linear * extent + bounded
    return linear


@implements(np.nonzero, np.ndarray.nonzero)
def nonzero(a: Traced) -> tuple[Selection, ...]:
    if not a.ndim:
        raise ShapeError("np.nonzero needs an array with an axis. Use np.atleast_1d first.")
    keep = a.term.astype(BOOL).reshape([a.size])
    grids = (
        as_term(grid).broadcast_to(a.shape) for grid in apply(np.indices, a.shape, sparse=True)
    )
    return tuple(Selection(grid.reshape([a.size]), keep) for grid in grids)


@implements(np.flatnonzero)
def flatnonzero(a: Traced) -> Selection:
    return nonzero(a.flatten())[0]


@implements(np.argwhere)
def argwhere(a: Traced) -> Selection:
    columns = nonzero(a)
    return Selection(build.concatenate([c.whole[:, None] for c in columns], 1), columns[0].keep)


@implements(np.compress)
def compress(condition: Traced, a: Traced, axis: int | None = None) -> Any:
    x, axis = along(a, axis)
    before = [slice(None)] * axis
    return Traced.array(x)[(*before, slice(condition.shape[0]))][(*before, condition.astype(bool))]


@implements(np.extract)
def extract(condition: Traced, arr: Traced) -> Any:
    return compress(condition.flatten(), arr)
