"""NumPy's functions on `x[mask]`: they are applied to all of `x`, and the mask is carried along."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensoregg.frontend.numpy.functions.reductions import no_identity
from tensoregg.frontend.numpy.functions.table import TABLE, name_of
from tensoregg.frontend.numpy.functions.ufuncs import meaning_of
from tensoregg.frontend.numpy.recording import apply, check
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import leaves, static, substitute
from tensoregg.ir import Fn, build
from tensoregg.ir.types import BOOL

_ELEMENTWISE = (
    *(np.where, np.clip, np.ndarray.clip, np.round, np.around, np.ndarray.round, np.nan_to_num),
    *(np.ndarray.astype, np.astype, np.copy, np.ndarray.copy, np.array, np.asarray, np.isclose),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.sinc, np.fix, np.real),
)
_EXTREMES = {
    **dict.fromkeys([np.max, np.amax, np.ndarray.max], Fn.MAX),
    **dict.fromkeys([np.min, np.amin, np.ndarray.min], Fn.MIN),
}


class _SizeShows(Exception):
    """The function cannot be applied without knowing how many elements are selected."""


def call_on_selections(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call's result. If the selections' size would show, the program specialises on it."""
    try:
        return _call(function, args, kwargs)
    except _SizeShows:
        need = name_of(function) if function is not operator.getitem else "this subscript"
        args, kwargs = substitute(
            (args, kwargs), lambda x: x.resolved(need) if isinstance(x, Selection) else x
        )
        return apply(function, *args, **kwargs)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _ELEMENTWISE or (isinstance(function, np.ufunc) and meaning_of(function)):
        return _elementwise(function, args, kwargs)
    if function in _SPECIAL:
        return _SPECIAL[function](*args, **kwargs)
    entry = TABLE.get(function)
    if entry and {"a", "axis", "where"} <= entry.signature.parameters.keys():
        return _reduction(function, entry.bind(*args, **kwargs).arguments)
    raise _SizeShows


def _elementwise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out = kwargs.pop("out", None)
    first = next((x for x in leaves((args, kwargs)) if isinstance(x, Selection)), None)
    if first is None or not isinstance(out, Selection | None):
        kwargs["out"] = out
        raise _SizeShows
    hidden = first.axis - first.ndim

    def whole(x: Any) -> Any:
        if isinstance(x, Selection) and x.keep is first.keep and x.axis - x.ndim == hidden:
            # What is not selected must raise no error, as a negative integer exponent would.
            is_exponent = function is np.power and x is args[1] and x.dtype.kind == "i"
            return Traced.array(build.where(x.mask, x.whole, 1) if is_exponent else x.whole)
        is_array = isinstance(x, np.ndarray | list | tuple)
        if isinstance(x, Selection) or (
            is_array and np.shape(x)[::-1][-hidden - 1 : -hidden] not in ((), (1,))
        ):
            raise _SizeShows
        return x

    operands, options = list(map(whole, args)), {name: whole(x) for name, x in kwargs.items()}
    if out is not None:
        out.whole = apply(function, *operands, **options, out=whole(out)).term
        return out
    found = apply(function, *operands, **options)
    return substitute(found, lambda x: Selection(x.term, first.keep, x.ndim + hidden))


def _reduction(function: Any, arguments: dict[str, Any]) -> Any:
    x = arguments.pop("a")
    if not isinstance(x, Selection) or any(isinstance(v, Selection) for v in leaves(arguments)):
        raise _SizeShows
    axis = static(arguments.get("axis"), "an axis")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if x.axis not in axes:
        found = apply(function, Traced.array(x.whole), **arguments).term
        dropped = 0 if arguments.get("keepdims") else sum(axis < x.axis for axis in axes)
        return Selection(found, x.keep, x.axis - dropped - (found.ndim > x.ndim))
    if "where" in arguments:
        raise _SizeShows
    if function in _EXTREMES and "initial" not in arguments:
        fn = _EXTREMES[function]
        check(x.keep.reduce(Fn.OR), no_identity(fn.ufunc.__name__))
        arguments["initial"] = fn is Fn.MIN if x.dtype == BOOL else fn.identity(x.dtype)
    return TABLE[function](Traced.array(x.whole), **arguments, where=Traced.array(x.mask))


def _getitem(x: Any, key: Any) -> Any:
    if not isinstance(x, Selection):
        return TABLE[operator.getitem](x, key)
    raise _SizeShows


def _setitem(x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Selection):
        return TABLE[operator.setitem](x, key, value)
    raise _SizeShows


_SPECIAL: dict[Any, Callable[..., Any]] = {
    operator.getitem: _getitem,
    operator.setitem: _setitem,
    np.ufunc.at: lambda *args: TABLE[np.ufunc.at](*args),
}
