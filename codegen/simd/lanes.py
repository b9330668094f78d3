"""The operations that look across the lanes of a vector of numbers."""

from tensoregg.codegen.simd.arithmetic import apply
from tensoregg.codegen.simd.instructions import spelling
from tensoregg.codegen.simd.primitives import compare, listed, shuffle, splat
from tensoregg.codegen.simd.vector import Helper, Vector
from tensoregg.ir.elementwise import Fn


def lane_range(v: Vector) -> Helper:
    """The helper whose `v.mask` is set in the lanes from `low` up to `high`."""
    parameters = "int64_t low, int64_t high"
    if v.lanes == 1:
        return v.helper("lanes_between", v.mask, parameters, "return low <= 0 && 0 < high;")
    clamp = f"n = n < 0 ? 0 : n > {v.lanes} ? {v.lanes} : n;"
    if v.has_bit_mask:
        first = "n == 64 ? ~0ULL : (1ULL << n) - 1" if v.lanes == 64 else "(1ULL << n) - 1"
    else:
        first = compare("lt", v.signed, listed(v.signed, range(v.lanes)), splat(v.signed, "n"))
    below = v.helper("lanes_below", v.mask, "int64_t n", clamp, f"return {first};")
    statement = f"return {below('high')} & ~{below('low')};"
    return v.helper("lanes_between", v.mask, parameters, statement)


def first_set(v: Vector) -> Helper:
    """The helper that gives the first lane that is set in a mask. One must be."""
    if v.has_bit_mask:
        body = ["return __builtin_ctzll(m);"]
    elif text := spelling("top_bits", v):
        body = ["unsigned r;", f'__asm__("{text}" : "=r"(r) : "x"(m));']
        body.append(f"return __builtin_ctz(r) / {v.dtype.itemsize};")
    else:
        body = ["int l = 0;", "while (!m[l]) l++;", "return l;"]
    return v.helper("first_set", "int", f"{v.mask} m", *body)


def reduce(fn: Fn, v: Vector) -> Helper:
    """The helper that combines the lanes in a tree: halves first, neighbours last."""
    body = []
    for distance in reversed(_distances(v)):
        partners = shuffle(v, "x", "x", (slot ^ distance for slot in range(v.slots)))
        body.append(f"x = {apply(fn, v, ['x', partners])};")
    return v.helper(f"reduce_{fn.name.lower()}", v.element, f"{v} x", *body, "return x[0];")


def transpose(v: Vector) -> Helper:
    """The helper that transposes a square of vectors, by swapping ever larger blocks."""
    body = []
    for distance in _distances(v):
        slots = range(v.slots)
        upper = (v.slots + slot - distance if slot & distance else slot for slot in slots)
        lower = (v.slots + slot if slot & distance else slot + distance for slot in slots)
        body += [
            f"#pragma GCC unroll {v.lanes}",
            f"for (int i = 0; i < {v.lanes}; i++) {{",
            f"    if (i & {distance}) continue;",
            f"    {v} a = rows[i], b = rows[i + {distance}];",
            f"    rows[i] = {shuffle(v, 'a', 'b', upper)};",
            f"    rows[i + {distance}] = {shuffle(v, 'a', 'b', lower)};",
            "}",
        ]
    return v.helper("transpose", "void", f"{v} *rows", *body)


def _distances(v: Vector) -> list[int]:
    return [1 << power for power in range(v.lanes.bit_length() - 1)]
