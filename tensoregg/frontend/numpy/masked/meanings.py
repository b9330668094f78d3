"""The reductions of selections that take no `where=`, and the questions that need no element."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.functions import products
from tensoregg.frontend.numpy.masked.basics import (
    SizeShows,
    filled,
    require,
)
from tensoregg.frontend.numpy.masked.subscripts import get_item, set_item
from tensoregg.frontend.numpy.recording import apply
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.ir.dtypes import is_float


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
        np.matmul: _matmul,
        np.dot: _matmul,
        np.linalg.norm: _norm,
        np.average: _average,
        np.ptp: lambda x, axis=None: x.max(axis) - x.min(axis),
        np.count_nonzero: _count_nonzero,
        np.size: lambda x: x.size,
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
    }
)
