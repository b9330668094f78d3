"""Conversions between numbers, with the meaning of `elementwise.convert`, and between masks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensoregg.codegen.simd.instructions import instruction, spelling, syntax
from tensoregg.codegen.simd.primitives import each_lane, join, shuffle, splat, split
from tensoregg.codegen.simd.templates import call
from tensoregg.codegen.simd.vector import Helper, Vector
from tensoregg.ir.dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    is_float,
    is_narrow,
    is_signed,
    widened,
)

# Each narrow float has two templates in `c/float.h`, named `from_` and `to_` this.
_NARROW_FLOATS = {"f16": "half", "bf16": "bfloat"}


def cast(v: Vector, dtype: np.dtype, x: str) -> str:
    """`x`, a `v`, as `dtype`. Neither is bool."""
    to = v.of(dtype)
    if v.dtype == dtype:
        return x
    if direct := instruction(f"{to.code}_from", v, to=to):
        return direct(x)
    if is_narrow(v.dtype) or is_narrow(dtype):
        return _cast_narrow_float(v, to, x)
    if is_float(v.dtype) and not is_float(dtype):
        return _truncate(v, to, x)
    if v.lanes == 1:
        return _cast_scalar(v, to, x)
    if not is_float(dtype):
        return _resize(v, to, x)
    if v.bits < 32:
        return _through(INT32, v, to, x)
    if v.bits == to.bits:
        return f"__builtin_convertvector({x}, {to})"
    if not is_float(v.dtype) and v.bits < to.bits and v.target.converts_int64:
        return _through(INT64, v, to, x)
    loop = each_lane(v, f"r[l] = {cast(replace(v, lanes=1), dtype, 'x[l]')};")
    return _converter(v, to, f"{to} r = {{0}};", *loop, "return r;")(x)


def cast_mask(v: Vector, to: Vector, mask: str) -> str:
    """A `v.mask` as a `to.mask`."""
    if v.lanes == 1 or v.mask == to.mask:
        return mask
    return f"(({to.mask}){mask})" if v.has_bit_mask else _resize(v.signed, to.signed, mask)


def computed_in(
    dtype: np.dtype, verb: str, compute: Callable[..., str], v: Vector, to: Vector, *args: str
) -> str:
    """`compute(vector of dtype, *args)`, for arguments of type `v` and a result of type `to`.

    If a register cannot hold that many lanes of `dtype`, helpers named `verb` take half at a time.
    """
    wide = v.of(dtype)
    if wide.nbytes <= v.target.vector_bytes:
        return cast(wide, to.dtype, compute(wide, *(cast(v, dtype, x) for x in args)))
    names = "ab"[: len(args)]
    halves = zip(*(split(v, name) for name in names), strict=True)
    parts = [computed_in(dtype, verb, compute, v.half, to.half, *half) for half in halves]
    parameters = ", ".join(f"{v} {name}" for name in names)
    return v.helper(f"{verb}_by_halves", to, parameters, f"return {join(to, *parts)};")(*args)


def _through(dtype: np.dtype, v: Vector, to: Vector, x: str) -> str:
    return computed_in(dtype, f"to_{to.code}", lambda _, converted: converted, v, to, x)


def _converter(v: Vector, to: Vector, *body: str) -> Helper:
    return v.helper(f"{to.code}_from", to, f"{v} x", *body)


def _cast_scalar(v: Vector, to: Vector, x: str) -> str:
    if not (text := spelling(f"{to.code}_from_scalar", v)):
        return f"(({to}){x})"
    statement = f'__asm__("{text}" : "={syntax(v).vector}"(r) : "r"(x));'
    return _converter(v, to, f"{to} r;", statement, "return r;")(x)


def _cast_narrow_float(v: Vector, to: Vector, x: str) -> str:
    if FLOAT32 not in (v.dtype, to.dtype):
        # NumPy rounds to float16 once, and an integer that float32 would round is an infinity in
        # it either way. ml_dtypes rounds to float32 first.
        rounds_once = (v.dtype, to.dtype) == (FLOAT64, FLOAT16)
        return _through(FLOAT32, v, to, call("round_to_odd", v, x) if rounds_once else x)
    if v.lanes == 1:
        pair = replace(v, lanes=2)
        return _converter(v, to, f"return {cast(pair, to.dtype, splat(pair, 'x'))}[0];")(x)
    if is_narrow(v.dtype):
        return call(f"from_{_NARROW_FLOATS[v.code]}", to, _resize(v.unsigned, to.unsigned, x))
    return _resize(v.unsigned, to.unsigned, call(f"to_{_NARROW_FLOATS[to.code]}", v, x))


def _truncate(v: Vector, to: Vector, x: str) -> str:
    carrier = INT64 if to.dtype in (INT64, UINT32, UINT64) else INT32
    if to.dtype != carrier:
        return _through(carrier, v, to, call("wrap_to_int64", v, x) if to.dtype == UINT64 else x)
    if v.lanes > 1 and v.bits < to.bits:
        return _through(FLOAT64, v, to, x)
    fitting = call(f"fit_int{to.bits}", v, x)
    if v.lanes == 1:
        return f"(({to}){fitting})"
    return cast(v.signed, to.dtype, f"__builtin_convertvector({fitting}, {v.signed})")


def _resize(v: Vector, to: Vector, x: str) -> str:
    """Extend or wrap a vector of integers."""
    if v.bits == to.bits:
        return f"(({to}){x})"
    if direct := instruction(f"{to.code}_from", v, to=to):
        return direct(x)
    if to.bits < v.bits:
        return _narrow(v, to)(x)
    if to.bits > 2 * v.bits:
        return _through(widened(v.dtype), v, to, x)
    high = f"({v})(x < 0)" if is_signed(v.dtype) else f"({v}){{0}}"
    picks = [lane + side for lane in range(v.slots // 2) for side in (0, v.slots)]
    return _converter(v, to, f"return ({to}){shuffle(v, 'x', high, picks)};")(x)


def _narrow(v: Vector, to: Vector) -> Helper:
    pieces = replace(to, lanes=v.nbytes // to.dtype.itemsize)
    ratio = v.bits // to.bits
    low_pieces = shuffle(pieces, "p", "p", (i * ratio % pieces.slots for i in range(pieces.slots)))
    return _converter(
        v,
        to,
        f"{pieces} p = ({pieces})x;",
        f"union {{ {pieces} all; {to} low; }} r = {{{low_pieces}}};",
        "return r.low;",
    )
