"""The elementwise functions on numbers."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tensoregg.codegen.simd.casts import computed_in
from tensoregg.codegen.simd.instructions import spelling
from tensoregg.codegen.simd.primitives import compare, constant, where
from tensoregg.codegen.simd.templates import call
from tensoregg.codegen.simd.vector import Vector
from tensoregg.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT16,
    INT32,
    is_float,
    is_signed,
    is_unsigned,
    widened,
)
from tensoregg.ir.elementwise import Fn

_OPERATORS = {
    Fn.ADD: "+",
    Fn.SUB: "-",
    Fn.MUL: "*",
    Fn.DIV: "/",
    Fn.AND: "&",
    Fn.OR: "|",
    Fn.XOR: "^",
}
_QUOTIENTS = (Fn.TRUNC_DIV, Fn.FLOOR_DIV)
_FLOORED = (Fn.FLOOR_DIV, Fn.MOD)


def apply(fn: Fn, v: Vector, args: Sequence[str], known: Sequence[np.generic | None] = ()) -> str:
    """`fn` of `args`. A comparison gives, and `WHERE` takes, a `v.mask`."""
    first, second, *_ = *known, None, None
    match fn:
        case _ if fn in _OPERATORS:
            return _unpromoted(v, f"{args[0]} {_OPERATORS[fn]} {args[1]}")
        case Fn.ROUNDED:
            return args[0]
        case Fn.NEG | Fn.NOT:
            return _unpromoted(v, f"{'-' if fn is Fn.NEG else '~'}{args[0]}")
        case Fn.MAX | Fn.MIN if is_float(v.dtype):
            for x, bound, value in ((args[0], args[1], second), (args[1], args[0], first)):
                if value is not None and not np.isnan(value):
                    return call("at_least" if fn is Fn.MAX else "at_most", v, x, bound)
        case Fn.SHL | Fn.SHR if second is not None:
            return _shift_by(fn, int(second.item()), v, args[0])
        case Fn.SHL | Fn.SHR:
            return _shift(fn, v, *args)
        case Fn.TRUNC_DIV | Fn.FLOOR_DIV | Fn.FMOD | Fn.MOD if not is_float(v.dtype):
            if second is not None and second.item() not in (0, -1):
                return _divide_by(fn, int(second.item()), v, args[0])
            if v.lanes > 1 and v.bits <= 32:
                return _divide_as_floats(fn, v, *args)
    return call(fn.name.lower(), v, *args)


def _unpromoted(v: Vector, expression: str) -> str:
    """`expression` as a `v`, though C computes on narrow scalars as `int`."""
    return f"(({v})({expression}))" if v.lanes == 1 and v.bits < 32 else f"({expression})"


def _shift(fn: Fn, v: Vector, x: str, count: str) -> str:
    verb = fn.name.lower()
    if v.lanes > 1 and v.bits < 32 and not spelling(verb, v):
        for wide in (INT16, INT32):
            if spelling(verb, v.of(wide)):
                return computed_in(wide, verb, partial(call, verb), v, v, x, count)
    return call(verb, v, x, count)


def _shift_by(fn: Fn, count: int, v: Vector, x: str) -> str:
    if not 0 <= count < v.bits:
        if fn is Fn.SHL or is_unsigned(v.dtype):
            return f"({x} & {constant(v, 0)})"
        count = v.bits - 1
    if fn is Fn.SHR:
        return f"({x} >> {count})"
    return f"(({v})(({v.unsigned}){x} << {count}))"


def _divide_by(fn: Fn, divisor: int, v: Vector, x: str) -> str:
    """Division by a constant that cannot trap, which the C compiler turns into multiplication."""
    floors = fn in _FLOORED or is_unsigned(v.dtype)
    if floors and divisor > 0 and divisor.bit_count() == 1:
        if fn in _QUOTIENTS:
            return _shift_by(Fn.SHR, divisor.bit_length() - 1, v, x)
        return f"({x} & {constant(v, divisor - 1)})"
    if v.bits == 8 and v.lanes > 1 and not v.target.multiplies_bytes:
        verb = f"{fn.name.lower()}_{divisor}".replace("-", "minus")
        return computed_in(widened(v.dtype), verb, partial(_divide_by, fn, divisor), v, v, x)
    if fn in _FLOORED and is_signed(v.dtype):
        return call("floor_div_by" if fn in _QUOTIENTS else "mod_by", v, x, constant(v, divisor))
    return f"({x} {'/' if fn in _QUOTIENTS else '%'} {constant(v, divisor)})"


def _divide_as_floats(fn: Fn, v: Vector, a: str, b: str) -> str:
    """No CPU divides vectors of integers, but a wide enough float never rounds to a wrong one."""

    def divide(floats: Vector, a: str, b: str) -> str:
        return call("floor", floats, f"{a} / {b}") if floors else f"({a} / {b})"

    floors = fn in _FLOORED and is_signed(v.dtype)
    wide, verb = FLOAT64 if v.bits == 32 else FLOAT32, "floored" if floors else "truncated"
    quotient, zero = computed_in(wide, verb, divide, v, v, "a", "b"), constant(v, 0)
    result = where(v, compare("eq", v, "b", zero), zero, "q" if fn in _QUOTIENTS else "a - q * b")
    body = f"{v} q = {quotient};", f"return {result};"
    return v.helper(fn.name.lower(), v, f"{v} a, {v} b", *body)(a, b)
