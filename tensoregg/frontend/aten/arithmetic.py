"""ATen's elementwise operators and reductions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from tensoregg.frontend import layers
from tensoregg.frontend.aten.arrays import as_tensor
from tensoregg.ir import Fn, TensorType, Term, apply, build, dims, scalar
from tensoregg.ir.dtypes import BOOL, computed_in, is_float, is_integer
from tensoregg.ir.elementwise import logic_on_bools
from tensoregg.ir.term import Operand

Dims = Sequence[int] | int | None

_ROUNDINGS = (Fn.FLOOR, Fn.CEIL, Fn.TRUNC, Fn.RINT)


def as_term(x: Operand, dtype: np.dtype) -> Term:
    if isinstance(x, Term):
        return x.astype(dtype)
    if isinstance(x, dims.Dim):
        return scalar(x, dtype)
    return scalar(np.asarray(x).astype(dtype).item() if is_integer(dtype) else x, dtype)


def _computed(result: TensorType, *operands: Operand) -> list[Term]:
    return [as_term(x, computed_in(result.dtype)) for x in operands]


def _map(fn: Fn, *operands: Operand, result: TensorType) -> Term:
    terms = _computed(result, *operands)
    if fn in _ROUNDINGS and not is_float(result.dtype):
        return terms[0]
    return apply(logic_on_bools(fn, result.dtype), *terms)


def _unary(function: Callable[[Term], Term]) -> Callable[..., Term]:
    return lambda x, *, result: function(*_computed(result, x))


def _scaled(fn: Fn, a: Operand, b: Operand, alpha: float = 1, *, result: TensorType) -> Term:
    return _map(fn, a, b if alpha == 1 else _map(Fn.MUL, b, alpha, result=result), result=result)


def _divide(
    a: Operand, b: Operand, *, rounding_mode: str | None = None, result: TensorType
) -> Term:
    x, y = _computed(result, a, b)
    if rounding_mode == "trunc":
        return apply(Fn.TRUNC, x / y) if is_float(x.dtype) else apply(Fn.TRUNC_DIV, x, y)
    return x // y if rounding_mode == "floor" else x / y


def _clamp(
    x: Term,
    low: Term | float | None = None,
    high: Term | float | None = None,
    *,
    result: TensorType,
) -> Term:
    x = x if low is None else _map(Fn.MAX, x, low, result=result)
    return x if high is None else _map(Fn.MIN, x, high, result=result)


def _sign(x: Term) -> Term:
    """Zero for a NaN, unlike NumPy's."""
    return x if x.dtype == BOOL else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _compare(fn: Fn, a: Operand, b: Operand, *, swap: bool = False) -> Term:
    stand_ins = (
        as_tensor(np.empty((0,) * x.ndim, x.dtype)) if isinstance(x, Term) else dims.hint(x)  # type: ignore[arg-type]
        for x in (a, b)
    )
    dtype = np.dtype(str(torch.result_type(*stand_ins)).removeprefix("torch."))
    return apply(fn, *(as_term(x, dtype) for x in ((b, a) if swap else (a, b))))


def _axes(x: Term, dim: Dims) -> tuple[int, ...]:
    """To PyTorch, an empty list is every axis, and a 0-d tensor has an axis 0."""
    return x.axes(None if dim == [] or x.ndim == 0 else dim)


def _reduce(
    fn: Fn, x: Term, dim: Dims = None, keepdim: bool = False, *, result: TensorType
) -> Term:
    return x.astype(result.dtype).reduce(logic_on_bools(fn, result.dtype), _axes(x, dim))


def _truth(fn: Fn, x: Term, dim: Dims = None, keepdim: bool = False) -> Term:
    return x.astype(BOOL).reduce(fn, () if dim == [] else _axes(x, dim))


def _mean(x: Term, dim: Dims = None, keepdim: bool = False, *, result: TensorType) -> Term:
    return layers.mean(x.astype(result.dtype), _axes(x, dim))


def _variance(
    x: Term, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> Term:
    x, axes = layers.widened(x), _axes(x, dim)
    deviation = x - layers.mean(x, axes, keepdims=True)
    count, lost = math.prod(x.shape[axis] for axis in axes), 1 if correction is None else correction
    return (deviation * deviation).sum(axes) / max(
        count - (int(lost) if lost % 1 == 0 else lost), 0
    )


def _variance_and_mean(x: Term, dim: Dims = None, **settings: Any) -> tuple[Term, Term]:
    return _variance(x, dim, **settings), layers.mean(x, _axes(x, dim))


def _arg(fn: Fn, x: Term, dim: int | None = None, keepdim: bool = False) -> Term:
    return build.arg_reduce(fn, x.reshape((x.size,)) if dim is None or not x.ndim else x, dim or 0)


def _extreme(
    fn: Fn, x: Term, dim: int | None = None, keepdim: bool = False, *, result: TensorType
) -> Term | tuple[Term, Term]:
    values = _reduce(fn, x, dim, result=result)
    return values if dim is None else (values, _arg(fn, x, dim))


def _scan(fn: Fn, x: Term, dim: int, *, result: TensorType) -> Term:
    (x,) = _computed(result, x)
    # On a CPU, torch keeps the running total of floats in double precision.
    wide = x.astype(np.float64) if is_float(x.dtype) else x
    return build.scan(fn, wide, dim).astype(x.dtype) if x.ndim else x


_MAPS = {
    "abs": Fn.ABS, "acos": Fn.ACOS, "acosh": Fn.ACOSH, "asin": Fn.ASIN, "asinh": Fn.ASINH,
    "atan": Fn.ATAN, "atan2": Fn.ATAN2, "atanh": Fn.ATANH, "bitwise_and": Fn.AND,
    "bitwise_not": Fn.NOT, "bitwise_or": Fn.OR, "bitwise_xor": Fn.XOR, "ceil": Fn.CEIL,
    "copysign": Fn.COPYSIGN, "cos": Fn.COS, "cosh": Fn.COSH, "erf": Fn.ERF, "exp": Fn.EXP,
    "exp2": Fn.EXP2, "expm1": Fn.EXPM1, "floor": Fn.FLOOR, "floor_divide": Fn.FLOOR_DIV,
    "fmod": Fn.FMOD, "hypot": Fn.HYPOT, "log": Fn.LOG, "log10": Fn.LOG10, "log1p": Fn.LOG1P,
    "log2": Fn.LOG2, "logical_and": Fn.AND, "logical_not": Fn.NOT, "logical_or": Fn.OR,
    "logical_xor": Fn.XOR, "maximum": Fn.MAX, "minimum": Fn.MIN, "mul": Fn.MUL, "neg": Fn.NEG,
    "pow": Fn.POW, "remainder": Fn.MOD, "sin": Fn.SIN, "sinh": Fn.SINH, "sqrt": Fn.SQRT,
    "tan": Fn.TAN, "tanh": Fn.TANH, "trunc": Fn.TRUNC, "__lshift__": Fn.SHL, "__rshift__": Fn.SHR,
    "bitwise_left_shift": Fn.SHL, "bitwise_right_shift": Fn.SHR,
}  # fmt: skip

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(_map, fn) for name, fn in _MAPS.items()},
    "add": partial(_scaled, Fn.ADD),
    "sub": partial(_scaled, Fn.SUB),
    **dict.fromkeys(("div", "true_divide"), _divide),
    "clamp": _clamp,
    "round": lambda x, *, result: _map(Fn.RINT, x, result=result),
    "sign": _sign,
    "reciprocal": _unary(lambda x: 1 / x),
    "rsqrt": _unary(lambda x: 1 / apply(Fn.SQRT, x)),
    "relu": layers.relu,
    "sigmoid": _unary(layers.sigmoid),
    "where": lambda condition, a, b, *, result: build.where(condition, *_computed(result, a, b)),
    "isnan": lambda x: apply(Fn.NE, x, x),
    "isinf": lambda x: apply(Fn.EQ, apply(Fn.ABS, x.astype(np.float64)), math.inf),
    "eq": partial(_compare, Fn.EQ),
    "ne": partial(_compare, Fn.NE),
    "lt": partial(_compare, Fn.LT),
    "le": partial(_compare, Fn.LE),
    "gt": partial(_compare, Fn.LT, swap=True),
    "ge": partial(_compare, Fn.LE, swap=True),
    # The importer reshapes each result to its known shape, which takes care of `keepdim`.
    "sum": partial(_reduce, Fn.ADD),
    "prod": partial(_reduce, Fn.MUL),
    "amax": partial(_reduce, Fn.MAX),
    "amin": partial(_reduce, Fn.MIN),
    "any": partial(_truth, Fn.OR),
    "all": partial(_truth, Fn.AND),
    "max": partial(_extreme, Fn.MAX),
    "min": partial(_extreme, Fn.MIN),
    "argmax": partial(_arg, Fn.MAX),
    "argmin": partial(_arg, Fn.MIN),
    "mean": _mean,
    "var": _variance,
    "var_mean": _variance_and_mean,
    "cumsum": partial(_scan, Fn.ADD),
    "cumprod": partial(_scan, Fn.MUL),
}
