"""Functions that call a function of the user's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensoregg.errors import ArgumentError
from tensoregg.frontend.numpy.functions.reductions import MAX_UNROLLED
from tensoregg.frontend.numpy.functions.table import Operand, implements, refuse
from tensoregg.frontend.numpy.recording import apply
from tensoregg.frontend.numpy.values.array import Traced, as_term


@implements(np.apply_along_axis, eager=False)
def apply_along_axis(
    func1d: Operand, axis: int, arr: Traced, *args: Operand, **kwargs: Operand
) -> Any:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = apply(np.moveaxis, arr, axis, -1)
    if not rows.size:
        raise ArgumentError(f"np.apply_along_axis has nothing to apply to in {arr!r}")
    if not arr.is_known and rows.size // rows.shape[-1] > MAX_UNROLLED:
        raise refuse(f"np.apply_along_axis over more than {MAX_UNROLLED} rows", "Pass axis=.")
    found = [func1d(rows[i], *args, **kwargs) for i in np.ndindex(rows.shape[:-1])]
    first = as_term(found[0])
    stacked = apply(np.array, found, first.dtype).reshape(rows.shape[:-1] + first.shape)
    return apply(np.moveaxis, stacked, range(-first.ndim, 0), range(axis, axis + first.ndim))


@implements(np.fromfunction, eager=False)
def fromfunction(function: Operand, shape: Any, *, dtype: Any = float, **kwargs: Operand) -> Any:
    return function(*apply(np.indices, shape, dtype), **kwargs)


@implements(np.piecewise, eager=False)
def piecewise(
    x: Traced, condlist: Operand, funclist: Operand, *args: Operand, **kwargs: Operand
) -> Traced:
    is_one = (x.ndim > 0 and np.ndim(condlist[0]) < x.ndim) or not np.iterable(condlist)
    conditions = [apply(np.asarray, c, bool) for c in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~apply(np.any, conditions, 0))
    if len(funclist) != len(conditions):
        raise ArgumentError(
            "np.piecewise needs a function for each condition, and one more at most"
        )
    y = apply(np.zeros_like, x)
    piece: Callable[..., Any] | float
    for condition, piece in zip(conditions, funclist, strict=True):
        y[condition] = piece(x[condition], *args, **kwargs) if callable(piece) else piece
    return y
