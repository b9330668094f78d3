"""NumPy's functions on `x[mask]`: they are applied to all of `x`, and the mask is carried along."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensoregg.errors import ArgumentError, OutOfRangeError
from tensoregg.frontend.numpy.functions import ordering, products, signals, statistics
from tensoregg.frontend.numpy.functions.creation import TYPE_QUESTIONS
from tensoregg.frontend.numpy.functions.reductions import no_identity
from tensoregg.frontend.numpy.functions.table import TABLE, name_of, refuse
from tensoregg.frontend.numpy.functions.ufuncs import meaning_of
from tensoregg.frontend.numpy.recording import apply, check
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import leaves, static, substitute
from tensoregg.ir import Fn, Term, build, scalar
from tensoregg.ir.types import BOOL, INT64

_ELEMENTWISE = (
    *(np.where, np.clip, np.ndarray.clip, np.round, np.around, np.ndarray.round, np.nan_to_num),
    *(np.ndarray.astype, np.astype, np.copy, np.ndarray.copy, np.array, np.asarray, np.isclose),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.sinc, np.fix, np.real),
)
# Elementwise in one argument, whose position is given. The others are tables.
_LOOKUPS = {np.interp: 0, np.digitize: 0, np.isin: 0, np.polyval: 1, np.searchsorted: 1}
_EXTREMES = {
    **dict.fromkeys([np.max, np.amax, np.ndarray.max, np.nanmax], Fn.MAX),
    **dict.fromkeys([np.min, np.amin, np.ndarray.min, np.nanmin], Fn.MIN),
}


class _SizeShows(Exception):
    """The function cannot be applied without knowing how many elements are selected."""


def call_on_selections(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call's result. If the selections' size would show, the program specialises on it."""
    try:
        _require(not all(x.is_resolved for x in _selections(args, kwargs)))
        return _call(function, args, dict(kwargs))
    except _SizeShows:
        pass
    need = "this subscript" if function is operator.getitem else name_of(function)
    args, kwargs = substitute(
        (args, kwargs), lambda x: x.resolved(need) if isinstance(x, Selection) else x
    )
    return apply(function, *args, **kwargs)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function is np.where and len(args) == 1:
        function = np.nonzero
    if function in _ELEMENTWISE or (isinstance(function, np.ufunc) and meaning_of(function)):
        return _elementwise(function, *args, **kwargs)
    if function in _LOOKUPS and len(args) > (i := _LOOKUPS[function]):
        _require(not _selections(args[:i], args[i + 1 :], kwargs))
        return _elementwise(
            lambda x: apply(function, *args[:i], x, *args[i + 1 :], **kwargs), args[i]
        )
    if function in _SPECIAL:
        return _SPECIAL[function](*args, **kwargs)
    entry = TABLE.get(function)
    if entry and (function is np.ufunc.at or function in TYPE_QUESTIONS):
        return entry(*args, **kwargs)
    if entry and "where" in entry.signature.parameters and function is not np.copyto:
        return _reduction(function, entry.bind(*args, **kwargs).arguments)
    raise _SizeShows


def _require(holds: bool) -> None:
    if not holds:
        raise _SizeShows


def _selections(*values: Any) -> list[Selection]:
    return [x for x in leaves(values) if isinstance(x, Selection)]


def _filled(x: Selection, fill: Any) -> Traced:
    """The whole array, with `fill` wherever nothing is selected."""
    return Traced.array(build.where(x.mask, x.whole, fill))


def _worst(fn: Fn, dtype: np.dtype) -> Any:
    """What never beats another element to being the greatest (`MAX`) or the least (`MIN`)."""
    return fn is Fn.MIN if dtype == BOOL else fn.identity(dtype)


def _elementwise(function: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    _require(isinstance(out, Selection | None) and "ndmin" not in kwargs and "shape" not in kwargs)
    first = _selections(args, kwargs, out)[0]
    hidden = first.axis - first.ndim

    def whole(x: Any) -> Any:
        if not isinstance(x, Selection):
            is_array = isinstance(x, np.ndarray | list | tuple)
            _require(not _selections(x))
            _require(not is_array or np.ndim(x) < -hidden or np.shape(x)[hidden] == 1)
            return x
        _require(x.keep is first.keep and x.axis - x.ndim == hidden)
        # What is not selected must raise no error, as a negative integer exponent would.
        is_exponent = function is np.power and x is args[1] and x.dtype.kind == "i"
        return _filled(x, 1) if is_exponent else x.array

    operands, options = list(map(whole, args)), {name: whole(x) for name, x in kwargs.items()}
    call = functools.partial(apply, function) if function in _ELEMENTWISE else function
    if out is not None:
        call(*operands, **options, out=whole(out))
        return out
    found = call(*operands, **options)
    return substitute(found, lambda x: Selection(x, first.keep, x.ndim + hidden))


def _reduction(function: Any, arguments: dict[str, Any]) -> Any:
    """For a function that takes `where=`."""
    x = arguments.pop(next(iter(arguments)))
    _require(isinstance(x, Selection))
    if isinstance(weights := arguments.get("weights"), Selection) and weights.keep is x.keep:
        arguments["weights"] = _filled(weights, 0)
    else:
        _require(weights is None)
    _require(not _selections(arguments) and "where" not in arguments)
    axis = static(arguments.get("axis"), "an axis")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if x.axis not in axes:
        found = apply(function, x.array, **arguments).term
        after = sum(
            a > x.axis and (arguments.get("keepdims") or a not in axes) for a in range(x.ndim)
        )
        return Selection(found, x.keep, found.ndim - 1 - after)
    if function in _EXTREMES and "initial" not in arguments:
        fn = _EXTREMES[function]
        check(x.keep.reduce(Fn.OR), no_identity(fn.ufunc.__name__))
        skips_nan = function in (np.nanmax, np.nanmin) and x.dtype.kind == "f"
        arguments["initial"] = np.nan if skips_nan else _worst(fn, x.dtype)
    return TABLE[function](x.array, **arguments, where=Traced.array(x.mask))


def _getitem(x: Any, key: Any) -> Any:
    if not isinstance(x, Selection):
        return TABLE[operator.getitem](x, key)
    if isinstance(key, Selection) and key.dtype == BOOL and key.ndim == 1 and not x.axis:
        _require(key.keep is x.keep)
        return Selection(x.whole, x.keep & key.whole)
    before, own, after = _around(x, key)
    item = own[0] if own else slice(None)
    if isinstance(item, slice):
        part = _sliced(x, static(item, "a slice's bound"))
        rest = part.array[(*before, slice(None), *after)]
        return Selection(rest, part.keep, sum(k is None or isinstance(k, slice) for k in before))
    _require(not _selections(item) and not np.ndim(item))
    index, count = as_term(item, INT64), x.count
    complaint = OutOfRangeError("an index is out of range for the elements that the mask selects")
    check((index >= -count) & (index < count), complaint)
    _require(x.keep.size > 0)
    rank = build.where(index < 0, index + count, index)
    position = build.arg_reduce(Fn.MAX, build.scan(Fn.ADD, x.keep.astype(INT64), 0) > rank, 0)
    return x.array[(*before, Traced.result(position), *after)]


def _around(x: Selection, key: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """The items of a subscript that stand before the selected axis, for it, and after it."""
    items = list(key) if isinstance(key, tuple) else [key]
    named = [item for item in items if item is not None and item is not ...]
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [slice(None)] * (x.ndim - len(named))
    own = [i for i, item in enumerate(items) if item is not None][x.axis]
    others = items[:own] + items[own + 1 :]
    _require(all(k is None or isinstance(k, slice | int | np.integer) for k in others))
    return items[:own], items[own : own + 1], items[own + 1 :]


def _sliced(x: Selection, part: slice) -> Selection:
    if part == slice(None):
        return x
    start, stop = part.start or 0, part.stop
    if part == slice(None, None, -1):
        return Selection(x.array[(*[slice(None)] * x.axis, part)], x.keep[::-1], x.axis)
    _require(part.step in (None, 1) and start >= 0)
    whole = _unwritable(lambda: _packed(x)[(*[slice(None)] * x.axis, part)])
    length = x.count - (start - min(stop or 0, 0))
    return Selection(whole, build.iota(whole.shape[x.axis]) < length, x.axis)


def _unwritable(load: Callable[[], Term]) -> Traced:
    """What NumPy gives as a view of a selection, and a write to which could not be passed on."""

    def store(_: Term) -> None:
        raise refuse("writing to a slice of x[mask]", "Assign to x[mask] as a whole.")

    return Traced(DerivedBuffer(load, store))


def _packed(x: Selection) -> Term:
    """The whole array, with the selected slices moved to the front."""
    return build.gather(x.whole, build.sort(~x.keep, 0, positions=True), x.axis)


def _setitem(x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Selection):
        return TABLE[operator.setitem](x, key, value)
    whole = x.array
    if isinstance(key, Selection) and key.dtype == BOOL and key.keep is x.keep and not x.axis:
        _require(key.ndim == 1)
        whole[Traced.array(x.keep & key.whole)] = value
    else:
        before, own, after = _around(x, key)
        _require(isinstance(own[0], slice) and own[0] == slice(None))
        _require(value.keep is x.keep if isinstance(value, Selection) else not np.ndim(value))
        whole[(*before, *own, *after)] = value.array if isinstance(value, Selection) else value
    return None


def _position(fn: Fn) -> Callable[..., Any]:
    def position(x: Selection, axis: int | None = None) -> Any:
        _require(x.ndim == 1 or axis is not None)
        axis = normalize_axis_index(axis or 0, x.ndim)
        if axis != x.axis:
            return Selection(build.arg_reduce(fn, x.whole, axis), x.keep, x.axis - (axis < x.axis))
        check(x.keep.reduce(Fn.OR), ArgumentError(f"arg{fn!r} of an empty selection"))
        front = Selection(_packed(x), build.iota(x.keep.size) < x.count, x.axis)
        return Traced.result(build.arg_reduce(fn, _filled(front, _worst(fn, x.dtype)).term, axis))

    return position


def _sort(x: Selection, axis: int = -1, kind: Any = None) -> Selection:
    _require(x.ndim == 1)
    last = np.nan if x.dtype.kind == "f" else _worst(Fn.MIN, x.dtype)
    return Selection(ordering.sort(_filled(x, last)), build.iota(x.keep.size) < x.count)


def _unique(x: Selection, **options: Any) -> Selection:
    _require(not options)
    ordered = _sort(_flatten(x))
    return Selection(ordered.whole, ordering.first_of_equals(ordered.whole) & ordered.keep)


def _flatten(x: Selection) -> Selection:
    keep = x.mask.broadcast_to(x.whole.shape).reshape([x.whole.size])
    return Selection(x.array.flatten(), keep)


def _cumsum(x: Selection, axis: int | None = None, dtype: Any = None) -> Selection:
    x = _flatten(x) if axis is None else x
    return Selection(_filled(x, 0).cumsum(axis, dtype).term, x.keep, x.axis)


def _diff(x: Selection, *args: Any, **kwargs: Any) -> Any:
    _require(x.ndim == 1 and not args and not kwargs)
    differences = signals.diff(Traced.array(_packed(x))).term
    return Selection(differences, build.iota(differences.size) < x.count - 1)


def _matmul(a: Any, b: Any) -> Any:
    _require(0 < np.ndim(a) <= 2 and 0 < np.ndim(b) <= 2)
    if isinstance(a, Selection) and isinstance(b, Selection):
        _require(a.keep is b.keep and a.axis == a.ndim - 1 and b.axis == 0)
        return Traced.result(products.matmul(_filled(a, 0), _filled(b, 0)))
    _require(isinstance(a, Selection) and a.axis == a.ndim - 2)
    return Selection(as_term(a.array @ b), a.keep)


def _norm(x: Selection, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    _require(ord is None or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))))
    x = x if x.dtype.kind == "f" else x.astype(float)
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


def _count_nonzero(x: Selection, axis: int | None = None) -> Any:
    return np.count_nonzero(_filled(x, 0)) if axis is None else x.astype(bool).sum(axis)


def _average(a: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    _require(isinstance(a, Selection) and isinstance(weights, Selection) and a.keep is weights.keep)
    _require(axis in (None, a.axis))
    return apply(np.average, _filled(a, 0), axis, _filled(weights, 0))


def _concatenate(arrays: Any, axis: int = 0) -> Selection:
    _require(axis == 0 and not isinstance(arrays, Selection))
    parts = [x if isinstance(x, Selection) else _all_of(as_term(x)) for x in arrays]
    _require(not any(x.axis for x in parts))
    whole = apply(np.concatenate, [x.array for x in parts])
    return Selection(whole.term, build.concatenate([x.keep for x in parts], 0))


def _aligned(arrays: Any) -> list[Selection]:
    """`arrays`, which must all be selections of rows by one mask."""
    _require(not isinstance(arrays, Selection))
    _require(all(isinstance(x, Selection) and not x.axis for x in arrays))
    _require(all(x.keep is arrays[0].keep for x in arrays))
    return list(arrays)


def _stack(arrays: Any, axis: int = 0) -> Selection:
    whole = apply(np.stack, [x.array for x in _aligned(arrays)], axis)
    return Selection(whole, arrays[0].keep, int(axis % whole.ndim == 0))


def _column_stack(tup: Any) -> Selection:
    return Selection(apply(np.column_stack, [x.array for x in _aligned(tup)]), tup[0].keep)


def _cross(a: Any, b: Any) -> Selection:
    _require(np.ndim(a) == np.ndim(b) > 1)
    return Selection(apply(np.cross, *(x.array for x in _aligned([a, b]))), a.keep)


def _cov(m: Any, y: Any = None, rowvar: bool = True, ddof: int = 1) -> Traced:
    _require(isinstance(m, Selection) and (y is None or m.ndim == np.ndim(y) == 1))
    x = _stack([m] if y is None else [m, y]) if m.ndim == 1 else m if rowvar else m.T
    _require(x.ndim == 2 and x.axis == 1)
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
            raise _SizeShows from None
        return meaning(*args, **kwargs)

    return call


_SPECIAL = _with_methods(
    {
        operator.getitem: _getitem,
        operator.setitem: _setitem,
        np.argmax: _position(Fn.MAX),
        np.argmin: _position(Fn.MIN),
        np.ravel: lambda x: Selection(_unwritable(lambda: _flatten(x).whole), _flatten(x).keep),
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
