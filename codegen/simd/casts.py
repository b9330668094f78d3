"""Conversions between numbers, with the meaning of `elementwise.convert`, and between masks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensoregg.codegen.simd.instructions import assembly, lane_suffix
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
    is_signed,
)

# x86 converts a NaN, or a float out of range, to the integer's minimum, which is our meaning too.
_X86 = {
    ("f16", "f32"): "vcvtph2ps %1, %0",
    ("f32", "f16"): "vcvtps2ph $0, %1, %0",
    ("f32", "f64"): "vcvtps2pd %1, %0",
    ("f64", "f32"): "vcvtpd2ps %1, %0",
    ("f32", "i32"): "vcvttps2dq %1, %0",
    ("f64", "i32"): "vcvttpd2dq %1, %0",
    ("i32", "f64"): "vcvtdq2pd %1, %0",
}
_CONVERSIONS = {
    "avx512": {
        **_X86,
        ("f32", "i64"): "vcvttps2qq %1, %0",
        ("f64", "i64"): "vcvttpd2qq %1, %0",
        ("i64", "f32"): "vcvtqq2ps %1, %0",
        ("u64", "f32"): "vcvtuqq2ps %1, %0",
        ("u32", "f64"): "vcvtudq2pd %1, %0",
    },
    "avx2": _X86,
    "neon": {
        ("f16", "f32"): "fcvtl %0.4s, %1.4h",
        ("f32", "f16"): "fcvtn %0.4h, %1.4s",
        ("f32", "f64"): "fcvtl %0.2d, %1.2s",
        ("f64", "f32"): "fcvtn %0.2s, %1.2d",
    },
    "portable": {},
}


def cast(v: Vector, dtype: np.dtype, x: str) -> str:
    """`x`, a `v`, as `dtype`. Neither is bool."""
    to = v.of(dtype)
    if v.dtype == dtype:
        return x
    if v.lanes > 1 and (text := _CONVERSIONS[v.target.name].get((v.code, to.code))):
        return assembly(f"{to.code}_from", v, to, [v], text)(x)
    if FLOAT16 in (v.dtype, dtype):
        return _cast_half(v, to, x)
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
    if not is_float(v.dtype) and v.bits < to.bits and v.target.name == "neon":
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
    if v.target.name != "neon" or v.dtype not in (INT64, UINT64) or to.dtype != FLOAT32:
        return f"(({to}){x})"
    # Left to itself, clang vectorises this cast by way of float64, and so rounds twice.
    statement = f'__asm__("{"s" if v.dtype == INT64 else "u"}cvtf %s0, %1" : "=w"(r) : "r"(x));'
    return _converter(v, to, "float r;", statement, "return r;")(x)


def _cast_half(v: Vector, to: Vector, x: str) -> str:
    if FLOAT32 not in (v.dtype, to.dtype):
        # An integer that float32 would round is an infinity in float16 either way.
        return _through(FLOAT32, v, to, call("round_to_odd", v, x) if v.dtype == FLOAT64 else x)
    if v.lanes == 1:
        pair = replace(v, lanes=2)
        return _converter(v, to, f"return {cast(pair, to.dtype, splat(pair, 'x'))}[0];")(x)
    if v.dtype == FLOAT16:
        return call("from_half", to, _resize(v.unsigned, to.unsigned, x))
    return _resize(v.unsigned, to.unsigned, call("to_half", v, x))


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
    widens = to.bits > v.bits
    if v.target.name == "avx512" or (v.target.is_x86 and widens):
        extension = ("sx" if is_signed(v.dtype) else "zx") if widens else ""
        text = f"vpmov{extension}{lane_suffix(v)}{lane_suffix(to)} %1, %0"
        return assembly(f"{to.code}_from", v, to, [v], text)(x)
    if not widens:
        return _narrow(v, to)(x)
    if to.bits > 2 * v.bits:
        return _through(np.dtype(f"{v.dtype.kind}{2 * v.dtype.itemsize}"), v, to, x)
    if v.target.name == "neon":
        half = f"{v.slots // 2}{lane_suffix(v)[-1]}"
        text = f"{'s' if v.dtype.kind == 'i' else 'u'}xtl %0.{lane_suffix(to)}, %1.{half}"
        return assembly(f"{to.code}_from", v, to, [v], text)(x)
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
