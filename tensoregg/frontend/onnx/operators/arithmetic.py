"""Elementwise arithmetic, logic and casts."""

from functools import partial, reduce
from typing import Literal

import numpy as np

from tensoregg.errors import DTypeError, UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.table import Flag, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.frontend.onnx.tiny import FORMATS, Coded, Format, kind_of, values_of
from tensoregg.ir import Fn, Term, apply, build
from tensoregg.ir.dtypes import FLOAT64, INT64, is_float

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor Log Log1p Neg Not"
_UNARY = {
    **{name: Fn[name.upper()] for name in f"{_SAME_NAME} Sign Sin Sinh Sqrt Tan Tanh".split()},
    "BitwiseNot": Fn.NOT,
    "Round": Fn.RINT,
}
_BINARY = {
    **{name: Fn[name.upper()] for name in ("Add", "Sub", "Mul", "And", "Or", "Xor")},
    **{f"Bitwise{name}": Fn[name.upper()] for name in ("And", "Or", "Xor")},
    "Equal": Fn.EQ,
    "Less": Fn.LT,
    "LessOrEqual": Fn.LE,
}
_VARIADIC = {"Max": Fn.MAX, "Min": Fn.MIN, "Sum": Fn.ADD}


def _mapped(fn: Fn, *operands: Term) -> Term:
    return apply(fn, *operands)


def _folded(fn: Fn, *operands: Term) -> Term:
    return reduce(partial(apply, fn), operands)


for _name, _fn in (_UNARY | _BINARY).items():
    operator(_name)(partial(_mapped, _fn))
for _name, _fn in _VARIADIC.items():
    operator(_name)(partial(_folded, _fn))


def in_floats(x: Term) -> Term:
    """`x` in the dtype that a real function of it is computed in."""
    return layers.widened(x) if is_float(x.dtype) else x.astype(FLOAT64)


@operator("Greater")
def greater(a: Term, b: Term) -> Term:
    return a > b


@operator("GreaterOrEqual")
def greater_or_equal(a: Term, b: Term) -> Term:
    return a >= b


@operator("Div")
def div(a: Term, b: Term) -> Term:
    return apply(Fn.DIV if is_float(a.dtype) else Fn.TRUNC_DIV, a, b)


@operator("Mod")
def mod(a: Term, b: Term, *, fmod: Flag) -> Term:
    return apply(Fn.FMOD if fmod else Fn.MOD, a, b)


@operator("Pow")
def power(x: Term, exponent: Term) -> Term:
    if x.dtype == exponent.dtype:
        dtype = x.dtype
    elif is_float(exponent.dtype):
        dtype = np.promote_types(in_floats(x).dtype, exponent.dtype)
    else:
        dtype = in_floats(x).dtype if is_float(x.dtype) else INT64
    return (x.astype(dtype) ** exponent.astype(dtype)).astype(x.dtype)


@operator("Reciprocal")
def reciprocal(x: Term) -> Term:
    return 1 / x


@operator("Erf")
def erf(x: Term) -> Term:
    return apply(Fn.ERF, in_floats(x)).astype(x.dtype)


@operator("Mean")
def mean(*operands: Term) -> Term:
    total = _folded(Fn.ADD, *map(layers.widened, operands))
    return (total / len(operands)).astype(operands[0].dtype)


@operator("BitShift")
def bit_shift(x: Term, count: Term, *, direction: Literal["LEFT", "RIGHT"]) -> Term:
    return x << count if direction == "LEFT" else x >> count


@operator("IsNaN")
def is_nan(x: Term) -> Term:
    return apply(Fn.NE, x, x)


@operator("IsInf")
def is_inf(x: Term, *, detect_negative: Flag, detect_positive: Flag) -> Term:
    above, below = apply(Fn.EQ, x, np.inf), apply(Fn.EQ, x, -np.inf)
    return (above & bool(detect_positive)) | (below & bool(detect_negative))


@operator("Where")
def where(condition: Term, then: Term, otherwise: Term) -> Term:
    return build.where(condition, then, otherwise)


@operator("Clip")
def clip_by_attributes(x: Term, *, min: float, max: float) -> Term:
    return layers.clip(x, min, max)


@operator("Clip", since=11)
def clip(x: Term, min: Term | None = None, max: Term | None = None) -> Term:
    low, high = (None if bound is None else bound.reshape(()) for bound in (min, max))
    return layers.clip(x, low, high)


# `round_mode` has a meaning only for float8e8m0, which we refuse.
@operator("Cast")
def cast(x: Coded, *, to: int, saturate: Flag = 1, round_mode: str = "up") -> Coded:
    return _converted(values_of(x), FORMATS.get(to) or dtype_of(to), saturate)


@operator("CastLike")
def cast_like(x: Coded, like: Coded, *, saturate: Flag = 1, round_mode: str = "up") -> Coded:
    return _converted(values_of(x), kind_of(like), saturate)


def _converted(x: Term, to: Format | np.dtype, saturate: int) -> Coded:
    if isinstance(to, Format):
        return to.converted(x, saturate=bool(saturate) and is_float(to.carrier))
    return x.astype(to)


@operator("BitCast", note="Not between floats and integers.")
def bit_cast(x: Term, *, to: int) -> Term:
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise DTypeError(f"the bits of {x.type} cannot be read as {dtype}, which has another width")
    if (is_float(dtype)) != (is_float(x.dtype)):
        raise UnsupportedError(f"reading the bits of {x.dtype} as {dtype} is not supported")
    return x.astype(dtype)
