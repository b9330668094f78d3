"""Reductions and running totals, and the ufunc methods that they are short for."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensoregg.errors import ArgumentError, DTypeError, ShapeError
from tensoregg.frontend.layers import log_sum_exp
from tensoregg.frontend.numpy.functions import complex_order
from tensoregg.frontend.numpy.functions.table import Axis, Operand, Out, implements, refuse
from tensoregg.frontend.numpy.functions.ufuncs import call_ufunc, is_nan, meaning_of
from tensoregg.frontend.numpy.recording import check, require
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.positions import merged, padded, sliced, stacked
from tensoregg.ir import Axes, Fn, Shape, Term, apply, build, scalar
from tensoregg.ir.dtypes import BOOL, computed_in, is_complex, is_float, is_inexact
from tensoregg.ir.elementwise import REDUCERS, logic_on_bools
from tensoregg.ir.types import without

# A ufunc that is no reducer of the IR is applied slice by slice, along at most so many slices.
MAX_UNROLLED = 1024

# Before NumPy 2.3, count_nonzero gave a Python integer.
_COUNTS_ARE_PYTHON = np.lib.NumpyVersion(np.__version__) < "2.3.0"

_REDUCERS = {fn.ufunc: fn for fn in REDUCERS}
_REDUCERS |= {np.logical_and: Fn.AND, np.logical_or: Fn.OR, np.logical_xor: Fn.XOR}


def reducer_of(ufunc: np.ufunc, dtype: np.dtype) -> Fn | None:
    fn = _REDUCERS.get(ufunc)
    return fn and logic_on_bools(fn, dtype)


def axes_of(x: Term | Traced, axis: Axis) -> Axes:
    if axis is None or (not x.ndim and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def kept(shape: Shape, axes: Axes, keepdims: bool = True) -> Shape:
    """The shape of a reduction's result."""
    if keepdims:
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return without(shape, axes)


def along(a: Traced, axis: int | None) -> tuple[Term, int]:
    """For a function that runs along one axis, or with none, along the flattened array."""
    x = a.term.reshape([a.size]) if axis is None or not a.ndim else a.term
    return x, normalize_axis_index(axis or 0, x.ndim)


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Traced,
    axis: Axis = 0,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Term:
    x, axes = _accumulated(ufunc, array, dtype, out), axes_of(array, axis)
    mask = None if where is True else as_term(where, BOOL).broadcast_to(x.shape)
    if ufunc.identity is None and initial is None:
        if mask is not None:
            raise ArgumentError(f"np.{ufunc.__name__} has no identity: pass initial= with where=")
        for size in (x.shape[a] for a in axes):
            require(size > 0, no_identity(ufunc.__name__))
    start = None if initial is None else as_term(initial, x.dtype)
    fn = reducer_of(ufunc, x.dtype)
    if fn and fn in (Fn.MAX, Fn.MIN) and is_complex(x.dtype):
        total = complex_order.extreme(fn, _masked(x, mask, start), axes)
        total = total if start is None else _step(ufunc, start, total)
    elif fn:
        total = _masked(x, mask, fn.identity(x.dtype)).reduce(fn, axes)
        total = total if start is None else apply(fn, start, total)
    elif ufunc in _COMPOSITE and is_float(x.dtype):
        neutral, composite = _COMPOSITE[ufunc]
        total = composite(_masked(x, mask, neutral).astype(computed_in(x.dtype)), axes)
        total = total.astype(x.dtype)
        total = total if start is None else _step(ufunc, start, total)
    elif ufunc in (np.fmax, np.fmin) and not is_complex(x.dtype):
        plain = np.maximum if ufunc is np.fmax else np.minimum
        return reduce(plain, array, axis, dtype, out, keepdims, initial, where)
    else:
        total = _fold(ufunc, x, axes, start, mask)
    return total.reshape(kept(x.shape, axes, keepdims))


def no_identity(name: str) -> ShapeError:
    return ShapeError(
        f"zero-size array to reduction operation {name} which has no identity. Pass initial=."
    )


def _accumulated(ufunc: np.ufunc, array: Traced, dtype: Any, out: Any) -> Term:
    """`array`, in the dtype in which NumPy would reduce it."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ArgumentError(f"np.{ufunc.__name__} cannot reduce: it is not a binary function")
    if dtype is not None:
        return array.term.astype(dtype)
    given = (None if out is None else out.dtype, array.dtype, None)
    try:
        return array.term.astype(ufunc.resolve_dtypes(given, reduction=True, casting="unsafe")[0])
    except TypeError as error:
        raise DTypeError(f"{error}. Convert the array first, with .astype(...).") from None


def _masked(x: Term, mask: Term | None, fill: Any) -> Term:
    return x if mask is None else build.where(mask, x, fill)


def _ignoring_nan(fn: Fn, x: Term, axes: Axes) -> Term:
    best = _without_nan(x, fn).reduce(fn, axes)
    return build.where(is_nan(x).reduce(Fn.AND, axes), math.nan, best)


# The element that changes nothing, and the reduction.
_COMPOSITE: dict[np.ufunc, tuple[float, Callable[[Term, Axes], Term]]] = {
    np.logaddexp: (-math.inf, log_sum_exp),
    np.logaddexp2: (-math.inf, functools.partial(log_sum_exp, exp=Fn.EXP2, log=Fn.LOG2)),
    np.fmax: (math.nan, functools.partial(_ignoring_nan, Fn.MAX)),
    np.fmin: (math.nan, functools.partial(_ignoring_nan, Fn.MIN)),
}


def _step(ufunc: np.ufunc, a: Term, b: Term) -> Term:
    if (meaning := meaning_of(ufunc)) is None:
        raise refuse(f"the ufunc {ufunc.__name__}")
    return meaning(a, b)


def _slices(ufunc: np.ufunc, x: Term, axis: int) -> list[Term]:
    if x.shape[axis] > MAX_UNROLLED:
        raise refuse(f"running np.{ufunc.__name__} along more than {MAX_UNROLLED} elements")
    return [sliced(x, axis, i) for i in range(x.shape[axis])]


def _fold(ufunc: np.ufunc, x: Term, axes: Axes, start: Term | None, mask: Term | None) -> Term:
    if mask is not None:
        raise refuse(f"np.{ufunc.__name__}.reduce with where=")
    rows = merged(x, axes, 0)
    if start is None and ufunc.identity is not None:
        start = scalar(ufunc.identity, x.dtype)
    first = [] if start is None else [start.broadcast_to(rows.shape[1:])]
    return functools.reduce(functools.partial(_step, ufunc), first + _slices(ufunc, rows, 0))


@implements(np.ufunc.accumulate)
def accumulate(
    ufunc: np.ufunc, array: Traced, axis: int = 0, dtype: Any = None, out: Out = None
) -> Term:
    x, axis = _accumulated(ufunc, array, dtype, out), normalize_axis_index(axis, array.ndim)
    if fn := reducer_of(ufunc, x.dtype):
        return build.scan(fn, x, axis)
    if ufunc in (np.fmax, np.fmin):
        fn = Fn.MAX if ufunc is np.fmax else Fn.MIN
        best = build.scan(logic_on_bools(fn, x.dtype), _without_nan(x, fn), axis)
        return build.where(build.scan(Fn.AND, is_nan(x), axis), x, best)
    totals = list(itertools.accumulate(_slices(ufunc, x, axis), functools.partial(_step, ufunc)))
    return stacked(totals, axis) if totals else x


def _without_nan(x: Term, fn: Fn) -> Term:
    """`x`, with `fn`'s identity in place of each NaN."""
    return build.where(is_nan(x), fn.identity(x.dtype), x) if is_inexact(x.dtype) else x


@implements(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc, array: Traced, indices: Any, axis: int = 0, dtype: Any = None, out: Out = None
) -> Term:
    axis, starts = normalize_axis_index(axis, array.ndim), [int(i) for i in indices]
    if not all(0 <= start < array.shape[axis] for start in starts):
        raise IndexError(f"an index of reduceat is outside [0, {array.shape[axis]})")
    stops = [max(b, a + 1) for a, b in itertools.pairwise([*starts, array.shape[axis]])]
    parts = (array[(*[slice(None)] * axis, part)] for part in map(slice, starts, stops))
    return build.concatenate([reduce(ufunc, x, axis, dtype, out, True) for x in parts], axis)


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Traced, b: Traced, **options: Operand) -> Any:
    return call_ufunc(ufunc, a[(..., *[None] * b.ndim)], b, **options)


@implements(np.sum, np.ndarray.sum, ufunc=np.add, skip_nan=False)
@implements(np.prod, np.ndarray.prod, ufunc=np.multiply, skip_nan=False)
@implements(np.nansum, ufunc=np.add, skip_nan=True)
@implements(np.nanprod, ufunc=np.multiply, skip_nan=True)
def total(
    a: Traced,
    axis: Axis = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
    *,
    ufunc: np.ufunc,
    skip_nan: bool,
) -> Term:
    a = Traced.array(_without_nan(a.term, _REDUCERS[ufunc])) if skip_nan else a
    return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


@implements(np.max, np.amax, np.ndarray.max, ufunc=np.maximum)
@implements(np.min, np.amin, np.ndarray.min, ufunc=np.minimum)
@implements(np.nanmax, ufunc=np.fmax)
@implements(np.nanmin, ufunc=np.fmin)
@implements(np.all, np.ndarray.all, ufunc=np.logical_and)
@implements(np.any, np.ndarray.any, ufunc=np.logical_or)
def extreme(
    a: Traced,
    axis: Axis = None,
    out: Out = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
    *,
    ufunc: np.ufunc,
) -> Term:
    return reduce(ufunc, a, axis, None, None, keepdims, initial, where)


@implements(np.cumsum, np.ndarray.cumsum, ufunc=np.add, skip_nan=False)
@implements(np.cumprod, np.ndarray.cumprod, ufunc=np.multiply, skip_nan=False)
@implements(np.nancumsum, ufunc=np.add, skip_nan=True)
@implements(np.nancumprod, ufunc=np.multiply, skip_nan=True)
def running(
    a: Traced,
    axis: int | None = None,
    dtype: Any = None,
    out: Out = None,
    *,
    ufunc: np.ufunc,
    skip_nan: bool,
) -> Term:
    x, axis = along(a, axis)
    x = _without_nan(x, _REDUCERS[ufunc]) if skip_nan else x
    return accumulate(ufunc, Traced.array(x), axis, dtype, out)


@implements(np.cumulative_sum, ufunc=np.add)
@implements(np.cumulative_prod, ufunc=np.multiply)
def cumulative(
    x: Traced,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Out = None,
    include_initial: bool = False,
    ufunc: np.ufunc,
) -> Term:
    if axis is None and x.ndim > 1:
        raise ArgumentError("an array of more than one axis needs axis=")
    totals = running(x, axis, dtype, out, ufunc=ufunc, skip_nan=False)
    return padded(totals, axis or 0, int(include_initial), 0, ufunc.identity)


@implements(np.argmax, np.ndarray.argmax, fn=Fn.MAX, skip_nan=False)
@implements(np.argmin, np.ndarray.argmin, fn=Fn.MIN, skip_nan=False)
@implements(np.nanargmax, fn=Fn.MAX, skip_nan=True)
@implements(np.nanargmin, fn=Fn.MIN, skip_nan=True)
def position(
    a: Traced,
    axis: int | None = None,
    out: Out = None,
    *,
    keepdims: bool = False,
    fn: Fn,
    skip_nan: bool,
) -> Term:
    x, searched = along(a, axis)
    if skip_nan and is_inexact(x.dtype):
        has_numbers = (~is_nan(x)).reduce(Fn.OR, searched).reduce(Fn.AND)
        check(has_numbers, ArgumentError("All-NaN slice encountered"))
        x = _without_nan(x, fn)
    require(x.shape[searched] > 0, ShapeError(f"arg{fn!r} of an empty sequence"))
    found = (complex_order.position if is_complex(x.dtype) else build.arg_reduce)(fn, x, searched)
    return found.reshape(kept(a.shape, axes_of(a, axis), keepdims))


@implements(np.ptp)
def ptp(a: Traced, axis: Axis = None, out: Out = None, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Traced, axis: Axis = None, *, keepdims: bool = False) -> Any:
    count = asarray(a.astype(bool)).sum(axis, keepdims=keepdims)
    is_python = axis is None and not keepdims and _COUNTS_ARE_PYTHON
    return Traced.python(count.term) if is_python else count
