"""The functions that have a meaning of their own on selections."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensoregg.errors import ArgumentError
from tensoregg.frontend.numpy.functions import ordering, products, signals, statistics
from tensoregg.frontend.numpy.masked.basics import (
    SizeShows,
    filled,
    packed,
    require,
    unwritable,
    worst,
)
from tensoregg.frontend.numpy.masked.subscripts import get_item, set_item
from tensoregg.frontend.numpy.recording import apply, check
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.ir import Fn, Term, build, scalar
from tensoregg.ir.dtypes import BOOL, is_float


def _position(fn: Fn) -> Callable[..., Any]:
    def position(x: Selection, axis: int | None = None) -> Any:
        require(x.ndim == 1 or axis is not None)
        axis = normalize_axis_index(axis or 0, x.ndim)
        if axis != x.axis:
            return Selection(build.arg_reduce(fn, x.whole, axis), x.keep, x.axis - (axis < x.axis))
        check(x.keep.reduce(Fn.OR), ArgumentError(f"arg{fn!r} of an empty selection"))
        front = Selection(packed(x), build.iota(x.keep.size) < x.count, x.axis)
        return Traced.result(build.arg_reduce(fn, filled(front, worst(fn, x.dtype)).term, axis))

    return position


def _sort(x: Selection, axis: int = -1, kind: Any = None) -> Selection:
    require(x.ndim == 1)
    last = np.nan if is_float(x.dtype) else worst(Fn.MIN, x.dtype)
    return Selection(ordering.sort(filled(x, last)), build.iota(x.keep.size) < x.count)


def _unique(x: Selection, **options: Any) -> Selection:
    require(not options)
    ordered = _sort(_flatten(x))
    return Selection(ordered.whole, ordering.first_of_equals(ordered.whole) & ordered.keep)


def _flatten(x: Selection) -> Selection:
    keep = x.mask.broadcast_to(x.whole.shape).reshape([x.whole.size])
    return Selection(x.array.flatten(), keep)


def _cumsum(x: Selection, axis: int | None = None, dtype: Any = None) -> Selection:
    x = _flatten(x) if axis is None else x
    return Selection(filled(x, 0).cumsum(axis, dtype).term, x.keep, x.axis)


def _diff(x: Selection, *args: Any, **kwargs: Any) -> Any:
    require(x.ndim == 1 and not args and not kwargs)
    differences = signals.diff(Traced.array(packed(x))).term
    return Selection(differences, build.iota(differences.size) < x.count - 1)


def _matmul(a: Any, b: Any) -> Any:
    require(0 < np.ndim(a) <= 2 and 0 < np.ndim(b) <= 2)
    if isinstance(a, Selection) and isinstance(b, Selection):
        require(a.keep is b.keep and a.axis == a.ndim - 1 and b.axis == 0)
        return Traced.result(products.matmul(filled(a, 0), filled(b, 0)))
    require(isinstance(a, Selection) and a.axis == a.ndim - 2)
    return Selection(as_term(a.array @ b), a.keep)


def _norm(x: Selection, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    require(ord is None or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))))
    x = x if is_float(x.dtype) else x.astype(float)
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


def _count_nonzero(x: Selection, axis: int | None = None) -> Any:
    return np.count_nonzero(filled(x, 0)) if axis is None else x.astype(bool).sum(axis)


def _average(a: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    require(isinstance(a, Selection) and isinstance(weights, Selection) and a.keep is weights.keep)
    require(axis in (None, a.axis))
    return apply(np.average, filled(a, 0), axis, filled(weights, 0))


def _concatenate(arrays: Any, axis: int = 0) -> Selection:
    require(axis == 0 and not isinstance(arrays, Selection))
    parts = [x if isinstance(x, Selection) else _all_of(as_term(x)) for x in arrays]
    require(not any(x.axis for x in parts))
    whole = apply(np.concatenate, [x.array for x in parts])
    return Selection(whole.term, build.concatenate([x.keep for x in parts], 0))


def _aligned(arrays: Any) -> list[Selection]:
    """`arrays`, which must all be selections of rows by one mask."""
    require(not isinstance(arrays, Selection))
    require(all(isinstance(x, Selection) and not x.axis for x in arrays))
    require(all(x.keep is arrays[0].keep for x in arrays))
    return list(arrays)


def padded(tables: Any) -> list[Traced]:
    """Selections of one mask, filled up with their last row. That changes no interpolation."""
    first = _aligned(tables)[0]
    check(first.keep.reduce(Fn.OR), ArgumentError("the mask selects no sample points"))
    rows = build.minimum(build.iota(first.keep.size), first.count - 1)
    return [Traced.array(build.gather(packed(x), rows)) for x in tables]


def _stack(arrays: Any, axis: int = 0) -> Selection:
    whole = apply(np.stack, [x.array for x in _aligned(arrays)], axis)
    return Selection(whole, arrays[0].keep, int(axis % whole.ndim == 0))


def _column_stack(tup: Any) -> Selection:
    return Selection(apply(np.column_stack, [x.array for x in _aligned(tup)]), tup[0].keep)


def _cross(a: Any, b: Any) -> Selection:
    require(np.ndim(a) == np.ndim(b) > 1)
    return Selection(apply(np.cross, *(x.array for x in _aligned([a, b]))), a.keep)


def _cov(m: Any, y: Any = None, rowvar: bool = True, ddof: int = 1) -> Traced:
    require(isinstance(m, Selection) and (y is None or m.ndim == np.ndim(y) == 1))
    x = _stack([m] if y is None else [m, y]) if m.ndim == 1 else m if rowvar else m.T
    require(x.ndim == 2 and x.axis == 1)
    centred = x.astype(float) - x.mean(1, float, keepdims=True)
    freedom = Traced.python(build.maximum(x.count - ddof, 0))
    return (centred @ centred.T / freedom).squeeze()


def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    return statistics.normalised(_cov(x, y, rowvar))


def _all_of(x: Term) -> Selection:
    return Selection(x, scalar(True, BOOL, x.shape[:1]))


def _with_methods(table: dict[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    methods = {getattr(np.ndarray, f.__name__, f): meaning for f, meaning in table.items()}
    return {function: _checked(meaning) for function, meaning in (table | methods).items()}


def _checked(meaning: Callable[..., Any]) -> Callable[..., Any]:
    """`meaning`, for the calls whose arguments it takes."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            inspect.signature(meaning).bind(*args, **kwargs)
        except TypeError:
            raise SizeShows from None
        return meaning(*args, **kwargs)

    return call


SPECIAL = _with_methods(
    {
        operator.getitem: get_item,
        operator.setitem: set_item,
        np.argmax: _position(Fn.MAX),
        np.argmin: _position(Fn.MIN),
        np.ravel: lambda x: Selection(unwritable(lambda: _flatten(x).whole), _flatten(x).keep),
        np.ndarray.flatten: _flatten,
        np.cumsum: _cumsum,
        np.diff: _diff,
        np.unique: _unique,
        np.matmul: _matmul,
        np.dot: _matmul,
        np.linalg.norm: _norm,
        np.take: lambda a, indices: apply(np.ravel, a)[indices],
        np.average: _average,
        np.stack: _stack,
        np.column_stack: _column_stack,
        np.cross: _cross,
        np.cov: _cov,
        np.corrcoef: _corrcoef,
        np.concatenate: _concatenate,
        np.ptp: lambda x, axis=None: x.max(axis) - x.min(axis),
        np.count_nonzero: _count_nonzero,
        np.size: lambda x: x.size,
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
    }
) | {np.sort: _checked(_sort)}
