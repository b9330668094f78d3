"""The operators of the language, and the functions that `.call` can name."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tensoregg.errors import DTypeError, ModelError
from tensoregg.frontend import layers
from tensoregg.frontend.index.values import Value, cast, common_dtype, elementwise
from tensoregg.ir import Fn, Term, apply
from tensoregg.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, INT64, is_float
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.labelled import Labelled


@dataclass(frozen=True)
class _Function:
    build: Callable[..., Term]
    arity: int
    computed_in: Callable[[np.dtype], np.dtype]
    """The dtype that operands are converted to, from their common one."""


def call(name: str, operands: Sequence[Value]) -> Value:
    """The function's value. That of bare numbers is a bare number."""
    if name not in _FUNCTIONS:
        known = ", ".join(sorted(filter(str.isalnum, _FUNCTIONS)))
        raise ModelError(f"there is no function {name}. The functions are {known}.")
    function = _FUNCTIONS[name]
    if name in ("max", "min") and len(operands) > 2:
        return reduce(lambda a, b: call(name, (a, b)), operands)
    if len(operands) != function.arity:
        remedy = "Write x.call(`exp`) for one, and x.call(`pow`, [y]) for two."
        raise ModelError(
            f"{name} takes {function.arity} operand(s), but has {len(operands)}. {remedy}"
        )
    if function.computed_in is _truth:
        operands = list(map(truth, operands))
    dtype = function.computed_in(common_dtype(*operands))
    if any(isinstance(x, Labelled) for x in operands):
        return elementwise(function.build, *(cast(x, dtype) for x in operands))
    wide = FLOAT64 if is_float(dtype) else INT64
    return value_of(function.build(*(cast(x, wide).term for x in operands))).item()


def truth(x: Value) -> Labelled:
    """`x` as a condition. Antares holds its booleans in int8, so any int8 but zero is true."""
    if isinstance(x, Labelled):
        if x.term.dtype in (BOOL, INT8):
            return cast(x, BOOL)
    elif x in (0, 1):
        return cast(x, BOOL)
    shown = x.term.dtype if isinstance(x, Labelled) else x
    raise DTypeError(f"{shown} is no condition. Compare it with something, as in `(x[N] != 0)`.")


def number(dtype: np.dtype) -> np.dtype:
    """The dtype of arithmetic, in which a boolean counts as an int32."""
    return INT32 if dtype == BOOL else dtype


def _float(dtype: np.dtype) -> np.dtype:
    return dtype if is_float(dtype) else FLOAT32


def _truth(dtype: np.dtype) -> np.dtype:
    return BOOL


def _divide(a: Term, b: Term) -> Term:
    return a / b if is_float(a.dtype) else a // b


def _to_integer(fn: Fn, x: Term) -> Term:
    if not is_float(x.dtype):
        return x
    return apply(fn, x).astype(INT64 if x.dtype == FLOAT64 else INT32)


def _normal_cdf(x: Term) -> Term:
    return (apply(Fn.ERF, x * math.sqrt(0.5)) + 1) * 0.5


def _primitive(fn: Fn) -> _Function:
    return _Function(partial(apply, fn), fn.arity, _float if fn.kinds == "f" else number)


_OPERATORS = {
    "+": Fn.ADD, "-": Fn.SUB, "*": Fn.MUL, "//": Fn.FLOOR_DIV, "%": Fn.MOD, "<<": Fn.SHL,
    ">>": Fn.SHR, "<": Fn.LT, "<=": Fn.LE, "==": Fn.EQ, "!=": Fn.NE,
    "rfloor": Fn.FLOOR, "rceil": Fn.CEIL, "fabs": Fn.ABS,
}  # fmt: skip
_NAMED = (
    Fn.NEG, Fn.ABS, Fn.SIGN, Fn.MAX, Fn.MIN, Fn.POW, Fn.FMOD, Fn.TRUNC, Fn.RINT, Fn.COPYSIGN,
    Fn.SQRT, Fn.CBRT, Fn.HYPOT, Fn.EXP, Fn.EXP2, Fn.EXPM1, Fn.LOG, Fn.LOG2, Fn.LOG10, Fn.LOG1P,
    Fn.SIN, Fn.COS, Fn.TAN, Fn.ASIN, Fn.ACOS, Fn.ATAN, Fn.ATAN2,
    Fn.SINH, Fn.COSH, Fn.TANH, Fn.ASINH, Fn.ACOSH, Fn.ATANH, Fn.ERF,
)  # fmt: skip
_FUNCTIONS = {
    **{name: _primitive(fn) for name, fn in _OPERATORS.items()},
    **{repr(fn): _primitive(fn) for fn in _NAMED},
    "/": _Function(_divide, 2, number),
    ">": _Function(operator.gt, 2, number),
    ">=": _Function(operator.ge, 2, number),
    "&": _Function(operator.and_, 2, _truth),
    "|": _Function(operator.or_, 2, _truth),
    "~": _Function(operator.invert, 1, _truth),
    "floor": _Function(partial(_to_integer, Fn.FLOOR), 1, number),
    "ceil": _Function(partial(_to_integer, Fn.CEIL), 1, number),
    "remainder": _Function(lambda x: x - apply(Fn.FLOOR, x), 1, _float),
    "rsqrt": _Function(lambda x: 1 / apply(Fn.SQRT, x), 1, _float),
    "sigmoid": _Function(layers.sigmoid, 1, _float),
    "normcdf": _Function(_normal_cdf, 1, _float),
}
