"""What ONNX has no operator for, in terms that it has."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.positions import coordinates, raveled, rows
from tensoregg.ir import Fn, Term, apply, build, ops, scalar
from tensoregg.ir.dtypes import BOOL, INT32, INT64, is_float, is_signed


def _is_negative(x: Term) -> Term:
    return (x < 0) | (1 / x < 0)


def _copysign(x: Term, sign: Term) -> Term:
    return apply(Fn.ABS, x) * build.where(_is_negative(sign), scalar(-1, x.dtype), 1)


def _is_off(a: Term, b: Term) -> Term:
    """Whether the remainder that truncation leaves has the wrong sign for a floor."""
    rest = apply(Fn.FMOD, a, b)
    return ~apply(Fn.EQ, rest, 0) & apply(Fn.XOR, rest < 0, b < 0)


def _floor_divide(a: Term, b: Term) -> Term:
    if is_float(a.dtype):
        whole = apply(Fn.RINT, (a - apply(Fn.FMOD, a, b)) / b)
        whole = build.where(apply(Fn.EQ, b, 0), a / b, whole)
    else:
        whole = apply(Fn.TRUNC_DIV, a, b)
    return whole - _is_off(a, b).astype(a.dtype)


def _log1p(x: Term) -> Term:
    """Kahan's: the error in 1 + x cancels in the quotient."""
    u = x + 1
    corrected = build.where(x < 1, apply(Fn.LOG, u) * (x / (u - 1)), apply(Fn.LOG, u))
    return build.where(apply(Fn.EQ, u, 1), x, corrected)


def _hypot(a: Term, b: Term) -> Term:
    large = build.maximum(apply(Fn.ABS, a), apply(Fn.ABS, b))
    unit = build.where((large > 0) & (large < math.inf), large, 1)
    return apply(Fn.SQRT, (a / unit) * (a / unit) + (b / unit) * (b / unit)) * unit


def _atan2(y: Term, x: Term) -> Term:
    slope = build.where(apply(Fn.EQ, y, 0), y, apply(Fn.ATAN, y / x))
    return build.where(_is_negative(x), slope + _copysign(scalar(math.pi, x.dtype), y), slope)


_FUNCTIONS: dict[Fn, Callable[..., Term]] = {
    Fn.ROUNDED: lambda x: x,
    Fn.NE: lambda a, b: ~apply(Fn.EQ, a, b),
    Fn.FLOOR_DIV: _floor_divide,
    Fn.MOD: lambda a, b: apply(Fn.FMOD, a, b) + build.where(_is_off(a, b), b, 0),
    Fn.COPYSIGN: _copysign,
    Fn.TRUNC: lambda x: build.where(x < 0, apply(Fn.CEIL, x), apply(Fn.FLOOR, x)),
    Fn.CBRT: lambda x: _copysign(apply(Fn.ABS, x) ** (1 / 3), x),
    Fn.HYPOT: _hypot,
    Fn.EXP2: lambda x: apply(Fn.POW, 2, x),
    Fn.EXPM1: lambda x: apply(Fn.TANH, x / 2) * (apply(Fn.EXP, x) + 1),
    Fn.LOG2: lambda x: apply(Fn.LOG, x) / math.log(2),
    Fn.LOG10: lambda x: apply(Fn.LOG, x) / math.log(10),
    Fn.LOG1P: _log1p,
    Fn.ATAN2: _atan2,
}

_AT_ANY_WIDTH = (Fn.AND, Fn.OR, Fn.XOR, Fn.NOT, Fn.SHL, Fn.SHR)
_NEEDING_WIDTH = (ops.Reduce, ops.ArgReduce, ops.Scan, ops.Sort, ops.MatMul, ops.Pad)


def expanded(term: Term) -> Term:
    """`term` in other operators, or itself."""
    x = term.args[0] if term.args else term
    match op := term.op:
        case ops.Transpose() | ops.Slice() | ops.Pad() if not term.ndim:
            return x
        case ops.Map(Fn.SHR) if is_signed(term.dtype):
            return _shifted_right(*term.args)
        case ops.Map(Fn.SHL) if is_signed(term.dtype):
            return apply(Fn.SHL, *(y.astype(np.uint64) for y in term.args)).astype(term.dtype)
        case ops.Map(Fn.POW) if not is_float(term.dtype):
            return _integer_power(*term.args)
        case ops.Map(fn) if fn in _FUNCTIONS:
            return _FUNCTIONS[fn](*term.args)
        case ops.Map(Fn.WHERE) if term.dtype == BOOL:
            return (x & term.args[1]) | (~x & term.args[2])
        case ops.Reduce(Fn.AND | Fn.OR as fn, axes) if term.dtype == BOOL:
            return (
                ~((~x).astype(INT32).sum(axes) > 0)
                if fn is Fn.AND
                else x.astype(INT32).sum(axes) > 0
            )
        case ops.Partition():
            return Term(op.whole, x)
        case ops.Position(extent):  # a gather that fails where the index does
            return build.gather(build.iota(extent), x.astype(INT64))
        case ops.FFT(0):  # to ONNX, the first axis is a batch
            return Term(replace(op, axis=1), x[None])[0]
        case ops.FFT(inverse=True):  # ONNX's inverse also divides
            return Term(replace(op, inverse=False), x[..., ::-1])[..., ::-1]
        case ops.Combine(axis, matrix):
            weights = build.constant(np.transpose(matrix), x.dtype)
            return (x.moveaxis(axis, -1) @ weights).moveaxis(-1, axis)
        case ops.Windows():
            return _gathered(term, op)
        case ops.Update(starts, steps):
            patch = term.args[1]
            runs = zip(coordinates(patch.shape), steps, starts, strict=True)
            at = [i * step + start for i, step, start in runs] or [scalar(0, INT64)]
            places = raveled(at, x.shape or (1,)).broadcast_to(patch.shape)
            flat, places, patch = (rows(part, part.ndim) for part in (x, places, patch))
            return build.scatter(flat, places, patch).reshape(x.shape)
    return _widened(term)


def _shifted_right(x: Term, count: Term) -> Term:
    """ONNX shifts only unsigned integers, so a negative one is shifted as its complement."""
    flips = build.where(x < 0, scalar(-1, x.dtype), 0)
    magnitude = apply(Fn.XOR, x, flips).astype(np.uint64)
    return apply(Fn.XOR, apply(Fn.SHR, magnitude, count.astype(np.uint64)).astype(x.dtype), flips)


def _integer_power(x: Term, exponent: Term) -> Term:
    """By squaring, since runtimes take a power in floats, which neither wrap nor keep 64 bits."""
    if not isinstance(exponent.op, ops.Scalar) or (count := int(exponent.op.value)) < 0:
        raise UnsupportedError("an integer to a power that varies has no counterpart in ONNX")
    result = scalar(1, x.dtype).broadcast_to(x.shape)
    for digit in f"{count:b}":
        result = result * result * x if digit == "1" else result * result
    return result


def _widened(term: Term) -> Term:
    """Runtimes do arithmetic on few types of integer. int64 wraps as the narrower ones do."""
    op, dtype = term.op, term.args[-1].dtype if term.args else INT64
    is_arithmetic = isinstance(op, ops.Map) and op.fn not in _AT_ANY_WIDTH
    if is_float(dtype) or dtype in (INT32, INT64, np.uint64):
        return term
    if not is_arithmetic and not isinstance(op, _NEEDING_WIDTH):
        return term
    is_where = isinstance(op, ops.Map) and op.fn is Fn.WHERE
    operands = (x if is_where and not i else x.astype(INT64) for i, x in enumerate(term.args))
    return Term(op, *operands).astype(term.dtype)


def by_gathers(x: Term, op: ops.Slice) -> Term:
    """ONNX's slice clamps a start that lies before an empty run, and so takes an element."""
    for axis, (start, step, count) in enumerate(zip(op.starts, op.steps, op.shape, strict=True)):
        x = build.gather(x, build.iota(count) * step + start, axis)
    return x


def _gathered(term: Term, op: ops.Windows) -> Term:
    x = term.args[0]
    for axis, size, stride, gap in zip(op.axes, op.sizes, op.strides, op.dilations, strict=True):
        places = build.iota(term.shape[axis])[:, None] * stride + build.iota(size) * gap
        x = build.gather(x, places, axis).moveaxis(axis + 1, -1)
    return x
