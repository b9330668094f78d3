"""The elementwise functions on numbers."""

from collections.abc import Sequence

import numpy as np

from tensoregg.codegen.simd.primitives import constant
from tensoregg.codegen.simd.templates import call
from tensoregg.codegen.simd.vector import Vector
from tensoregg.ir.elementwise import Fn

OPERATORS = {
    Fn.ADD: "+",
    Fn.SUB: "-",
    Fn.MUL: "*",
    Fn.DIV: "/",
    Fn.AND: "&",
    Fn.OR: "|",
    Fn.XOR: "^",
}
_DIVISIONS = (Fn.TRUNC_DIV, Fn.FMOD, Fn.FLOOR_DIV, Fn.MOD)


def apply(fn: Fn, v: Vector, args: Sequence[str], known: Sequence[np.generic | None] = ()) -> str:
    """`fn` of `args`. A comparison gives, and `WHERE` takes, a `v.mask`."""
    if fn in OPERATORS:
        return _unpromoted(v, f"{args[0]} {OPERATORS[fn]} {args[1]}")
    if fn in (Fn.NEG, Fn.NOT):
        return _unpromoted(v, f"{'-' if fn is Fn.NEG else '~'}{args[0]}")
    first, second, *_ = *known, None, None
    if v.dtype.kind == "f" and fn in (Fn.MAX, Fn.MIN):
        for x, bound, value in ((args[0], args[1], second), (args[1], args[0], first)):
            if value is not None and not np.isnan(value):
                return call("at_least" if fn is Fn.MAX else "at_most", v, x, bound)
    if v.dtype.kind != "f" and second is not None:
        if fn in (Fn.SHL, Fn.SHR):
            return _shift(fn, v, args[0], int(second.item()))
        if fn in _DIVISIONS and second.item() not in (0, -1):
            return _divide(fn, v, args[0], int(second.item()))
    return call(fn.name.lower(), v, *args)


def _unpromoted(v: Vector, expression: str) -> str:
    """`expression` as a `v`, though C computes on narrow scalars as `int`."""
    return f"(({v})({expression}))" if v.lanes == 1 and v.bits < 32 else f"({expression})"


def _shift(fn: Fn, v: Vector, x: str, count: int) -> str:
    if not 0 <= count < v.bits:
        if fn is Fn.SHL or v.dtype.kind == "u":
            return f"({x} & {constant(v, 0)})"
        count = v.bits - 1
    if fn is Fn.SHR:
        return f"({x} >> {count})"
    return f"(({v})(({v.unsigned}){x} << {count}))"


def _divide(fn: Fn, v: Vector, x: str, divisor: int) -> str:
    """Division by a constant that cannot trap, which the C compiler turns into multiplication."""
    floors = fn in (Fn.FLOOR_DIV, Fn.MOD)
    is_quotient = fn in (Fn.FLOOR_DIV, Fn.TRUNC_DIV)
    if not floors or v.dtype.kind == "u":
        return f"({x} {'/' if is_quotient else '%'} {constant(v, divisor)})"
    if divisor > 0 and divisor.bit_count() == 1:
        if is_quotient:
            return _shift(Fn.SHR, v, x, divisor.bit_length() - 1)
        return f"({x} & {constant(v, divisor - 1)})"
    return call("floor_div_by" if is_quotient else "mod_by", v, x, constant(v, divisor))
