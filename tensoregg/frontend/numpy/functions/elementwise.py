"""Elementwise functions that are not ufuncs."""

from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError
from tensoregg.frontend.numpy.functions.table import Operand, Out, implements
from tensoregg.frontend.numpy.functions.ufuncs import UFUNCS, is_infinite, is_nan
from tensoregg.frontend.numpy.recording import apply as call
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray, is_weak
from tensoregg.frontend.numpy.values.buffer import spread
from tensoregg.frontend.numpy.values.number import compute
from tensoregg.frontend.numpy.values.operands import operand, result_type
from tensoregg.frontend.numpy.values.orders import common_order
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.complex import conjugate, from_parts
from tensoregg.ir.dtypes import BOOL, FLOAT64, is_complex, is_float, is_integer
from tensoregg.ir.term import common_shape


@implements(np.where)
def where(condition: Traced, *choices: Operand) -> Any:
    if not choices:
        return call(np.nonzero, condition)
    if len(choices) != 2:
        raise ArgumentError("np.where takes both of x and y, or neither")
    dtype = result_type(*choices)
    # Unlike a ufunc, np.where wraps a Python integer that is out of range.
    x, y = (as_term(c).astype(dtype) if is_integer(dtype) else as_term(c, dtype) for c in choices)
    shape = common_shape(condition.extents, x.shape, y.shape)
    chosen = build.where(condition.term.astype(BOOL), spread(x, shape), spread(y, shape))
    return Traced.array(chosen, common_order(chosen.shape, condition, *choices))


@implements(np.clip, np.ndarray.clip)
def clip(
    a: Traced,
    a_min: Operand = None,
    a_max: Operand = None,
    out: Out = None,
    *,
    min: Operand = None,
    max: Operand = None,
    dtype: Any = None,
) -> Traced:
    bounds = {
        np.maximum: min if a_min is None else a_min,
        np.minimum: max if a_max is None else a_max,
    }
    given = {
        fn: _attainable(bound, a.dtype, fn) for fn, bound in bounds.items() if bound is not None
    }
    dtype = result_type(a, *given.values()) if dtype is None else np.dtype(dtype)
    clipped = a.astype(dtype, casting="same_kind")
    for fn, bound in given.items():
        clipped = fn(clipped, bound, dtype=dtype)
    return clipped if clipped.ndim else clipped[()]


def _attainable(bound: Any, dtype: np.dtype, fn: np.ufunc) -> Any:
    """A Python integer beyond the dtype's range bounds nothing."""
    if not is_integer(dtype) or bound.__class__ is not int or isinstance(bound, Traced):
        return bound
    limits = np.iinfo(dtype)
    return compute(max, bound, limits.min) if fn is np.maximum else compute(min, bound, limits.max)


@implements(np.round, np.around, np.ndarray.round)
def round_(a: Traced, decimals: int = 0, out: Out = None) -> Term:
    if is_complex(a.dtype):
        return from_parts(*(round_(a.part(i), decimals) for i in range(2)))
    if is_integer(a.dtype) and decimals >= 0:
        return a.term
    if not decimals:
        return as_term(np.rint(a))
    if a.dtype == BOOL:
        raise DTypeError("bools have no decimals to round to. Convert them with .astype(...).")
    x, scale = a.term if is_float(a.dtype) else a.term.astype(FLOAT64), 10.0 ** abs(decimals)
    if decimals < 0:
        return (apply(Fn.RINT, x / scale) * scale).astype(a.dtype)
    return apply(Fn.RINT, x * scale) / scale


@implements(np.fix)
def fix(x: Traced, out: Out = None) -> Any:
    return np.trunc(x)


@implements(np.nan_to_num)
def nan_to_num(
    x: Traced, copy: bool = True, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Any:
    y = x.term
    if is_complex(x.dtype):
        y = from_parts(*(nan_to_num(x.part(i), True, nan, posinf, neginf).term for i in range(2)))
    elif is_float(x.dtype):
        limits = np.finfo(x.dtype)
        high = as_term(limits.max if posinf is None else posinf, x.dtype)
        low = as_term(limits.min if neginf is None else neginf, x.dtype)
        bounded = build.where(is_infinite(y), build.where(y > 0, high, low), y)
        y = build.where(is_nan(y), as_term(nan, x.dtype), bounded)
    if copy or not x.ndim:
        return Traced.result(y, x.layout.order)
    x.store(y)
    return x


@implements(np.isposinf)
def isposinf(x: Traced, out: Out = None) -> Any:
    return np.isinf(x) & (x > 0)


@implements(np.isneginf)
def isneginf(x: Traced, out: Out = None) -> Any:
    return np.isinf(x) & (x < 0)


@implements(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Any:
    x, y = operand(a), b * 1.0 if is_weak(b) else asarray(b) * 1.0
    close = call(np.less_equal, abs(x - y), atol + rtol * abs(y)) & call(np.isfinite, y) | (x == y)
    return close | (call(np.isnan, x) & call(np.isnan, y)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Traced:
    return Traced.python(as_term(isclose(a, b, rtol, atol, equal_nan)).reduce(Fn.AND))


@implements(np.array_equal)
def array_equal(a1: Traced, a2: Traced, equal_nan: bool = False) -> Traced | bool:
    if a1.shape != a2.shape:
        return False
    equal = (a1 == a2) | (np.isnan(a1) & np.isnan(a2)) if equal_nan else a1 == a2
    return Traced.python(as_term(equal).reduce(Fn.AND))


@implements(np.select)
def select(condlist: list[Traced], choicelist: Operand, default: Operand = 0) -> Traced:
    if not condlist or len(condlist) != len(choicelist):
        raise ArgumentError("np.select needs at least one condition, and a choice for each")
    dtype = result_type(*choicelist, default)
    chosen = as_term(default).astype(dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = build.where(condition.term, as_term(choice).astype(dtype), chosen)
    return Traced.array(chosen)


@implements(np.sinc)
def sinc(x: Traced) -> Any:
    angle = (np.pi * x).term
    return build.where(apply(Fn.EQ, angle, 0), 1, UFUNCS[np.sin](angle) / angle)


@implements(np.real)
def real(val: Operand) -> Any:
    return asarray(val).part(0) if is_complex(result_type(val)) else operand(val)


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conj(a: Traced) -> Any:
    if not is_complex(a.dtype):
        return a
    return Traced.python(conjugate(a.term)) if is_weak(a) else np.conjugate(a)


@implements(np.imag)
def imag(val: Traced) -> Any:
    return val.part(1) if is_complex(val.dtype) else scalar(0, val.dtype, val.shape)


@implements(np.angle)
def angle(z: Traced, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real) if is_complex(z.dtype) else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@implements(np.iscomplex, relation=Fn.NE)
@implements(np.isreal, relation=Fn.EQ)
def is_off_the_real_axis(x: Traced, *, relation: Fn) -> Term:
    return apply(relation, as_term(x.imag), 0)


@implements(np.polyval)
def polyval(p: Traced, x: Traced) -> Any:
    y = np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y
