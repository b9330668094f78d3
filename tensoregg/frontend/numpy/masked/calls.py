"""A call with a selection among its arguments. Maps and reductions need no meaning of their own."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensoregg.frontend.numpy.functions.creation import TYPE_QUESTIONS
from tensoregg.frontend.numpy.functions.reductions import no_identity
from tensoregg.frontend.numpy.functions.table import TABLE
from tensoregg.frontend.numpy.functions.ufuncs import meaning_of
from tensoregg.frontend.numpy.masked.basics import (
    SizeShows,
    filled,
    require,
    selections_in,
    worst,
)
from tensoregg.frontend.numpy.masked.meanings import SPECIAL
from tensoregg.frontend.numpy.recording import apply, check
from tensoregg.frontend.numpy.values.array import Traced, asarray
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import static, substitute
from tensoregg.ir import Fn
from tensoregg.ir.dtypes import is_float, is_signed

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


def call_on_selections(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The call's result. If it cannot be had with the masks in place, the selections are packed."""
    try:
        require(not all(x.is_packed for x in selections_in(args, kwargs)))
        return _call(function, args, dict(kwargs))
    except SizeShows:
        pass
    args, kwargs = substitute(
        (args, kwargs), lambda x: x.packed() if isinstance(x, Selection) else x
    )
    return apply(function, *args, **kwargs)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    require(function is not np.where or len(args) > 1)
    if function in _ELEMENTWISE or (isinstance(function, np.ufunc) and meaning_of(function)):
        return _elementwise(function, *args, **kwargs)
    if function in _LOOKUPS and len(args) > (i := _LOOKUPS[function]):
        require(not selections_in(args[:i], args[i + 1 :], kwargs))
        return _elementwise(
            lambda x: apply(function, *args[:i], x, *args[i + 1 :], **kwargs), args[i]
        )
    if function in SPECIAL:
        return SPECIAL[function](*args, **kwargs)
    entry = TABLE.get(function)
    if entry and (function is np.ufunc.at or function in TYPE_QUESTIONS):
        return entry(*args, **kwargs)
    if entry and "where" in entry.signature.parameters and function is not np.copyto:
        return _reduction(function, entry.bind(*args, **kwargs).arguments)
    raise SizeShows


def _elementwise(function: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    require(isinstance(out, Selection | None) and "ndmin" not in kwargs and "shape" not in kwargs)
    first = selections_in(args, kwargs, out)[0]
    hidden = first.axis - first.ndim

    def whole(x: Any) -> Any:
        if not isinstance(x, Selection):
            is_array = isinstance(x, np.ndarray | list | tuple)
            require(not selections_in(x))
            require(not is_array or np.ndim(x) < -hidden or asarray(x).extents[hidden] == 1)
            return x
        require(x.keep is first.keep and x.axis - x.ndim == hidden)
        # What is not selected must raise no error, as a negative integer exponent would.
        is_exponent = function is np.power and x is args[1] and is_signed(x.dtype)
        return filled(x, 1) if is_exponent else x.array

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
    require(isinstance(x, Selection))
    if isinstance(weights := arguments.get("weights"), Selection) and weights.keep is x.keep:
        arguments["weights"] = filled(weights, 0)
    else:
        require(weights is None)
    require(not selections_in(arguments) and "where" not in arguments)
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
        skips_nan = function in (np.nanmax, np.nanmin) and is_float(x.dtype)
        arguments["initial"] = np.nan if skips_nan else worst(fn, x.dtype)
    return TABLE[function](x.array, **arguments, where=Traced.array(x.mask))
