"""The operations that all others are written with: constants, masks, FMA and shuffles.

A mask here is a `Vector.mask`, which suits one lane width only.
"""

from collections.abc import Iterable

import numpy as np

from tensoregg.codegen.simd.instructions import instruction, spelling, syntax
from tensoregg.codegen.simd.vector import Vector
from tensoregg.ir.dtypes import FLOAT64, INT64, is_narrow, is_signed, storage

# C operator, and the predicate of a comparison that gives a bit mask.
COMPARISONS = {"eq": ("==", 0), "lt": ("<", 1), "le": ("<=", 2), "ne": ("!=", 4)}

_SHUFFLE = """\
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, (type){__VA_ARGS__})
#endif"""


def number(value: np.generic) -> str:
    """The C literal that is exactly `value`."""
    dtype = value.dtype
    if is_narrow(dtype):
        return f"0x{int(value.view(storage(dtype))):04x}"
    if isinstance(value, np.floating):
        suffix = "f" if dtype.itemsize == 4 else ""
        if np.isnan(value):
            text = f'__builtin_nan{suffix}("")'
        elif np.isinf(value):
            text = f"__builtin_inf{suffix}()"
        else:
            # Not `str`, which obeys the user's print options.
            plain = value == 0 or 1e-4 <= abs(value) < 1e9
            write = np.format_float_positional if plain else np.format_float_scientific
            text = write(abs(value), trim="0") + suffix
        return f"(-{text})" if np.signbit(value) else text
    whole = int(value.item())
    if is_signed(dtype) and dtype.itemsize >= 4 and whole == -(2 ** (8 * dtype.itemsize - 1)):
        return f"INT{8 * dtype.itemsize}_MIN"
    suffix = {"uint32": "u", "int64": "LL", "uint64": "ULL"}.get(dtype.name, "")
    return f"({whole}{suffix})" if whole < 0 else f"{whole}{suffix}"


def splat(v: Vector, scalar: str) -> str:
    if v.lanes == 1:
        return f"(({v})({scalar}))"
    # Subtracting zero, unlike adding it, keeps -0.0.
    return v.helper("splat", v, f"{v.element} x", f"return x - ({v}){{0}};")(scalar)


def constant(v: Vector, value: float | np.generic) -> str:
    text = number(v.dtype.type(value))
    return text if v.lanes == 1 else splat(v, text)


def listed(v: Vector, scalars: Iterable[object]) -> str:
    """The vector of these scalars, then zeros."""
    return f"(({v}){{{', '.join(map(str, scalars))}}})"


def compare(verb: str, v: Vector, a: str, b: str) -> str:
    operator, predicate = COMPARISONS[verb]
    if v.lanes == 1:
        return f"({a} {operator} {b})"
    if not v.has_bit_mask:
        return f"(({v.mask})({a} {operator} {b}))"
    text, asm = f"{spelling('compare', v)} ${predicate}, %2, %1, %0", syntax(v)
    operands = f'"={asm.bit_mask}"(m) : "{asm.vector}"(a), "{asm.vector}"(b)'
    statement = f'__asm__("{text}" : {operands});'
    return v.helper(verb, v.mask, f"{v} a, {v} b", f"{v.mask} m;", statement, "return m;")(a, b)


def where(v: Vector, mask: str, a: str, b: str) -> str:
    parameters = f"{v.mask} m, {v} a, {v} b"
    if v.lanes == 1:
        return v.helper("where", v, parameters, "return m ? a : b;")(mask, a, b)
    if v.has_bit_mask:
        register, bits = syntax(v).vector, syntax(v).bit_mask
        operands = f'"={register}"(r) : "{bits}"(m), "{register}"(a), "{register}"(b)'
        statement = f'__asm__("{spelling("where", v)}" : {operands});'
        return v.helper("where", v, parameters, f"{v} r;", statement, "return r;")(mask, a, b)
    if blend := instruction("where", v, v.signed, v, v):
        return blend(mask, a, b)
    statement = f"return ({v})((m & ({v.mask})a) | (~m & ({v.mask})b));"
    return v.helper("where", v, parameters, statement)(mask, a, b)


def any_lane(v: Vector, mask: str) -> str:
    """Whether any lane of `mask` is set. On some targets that includes the padding."""
    if v.lanes == 1:
        return mask
    if v.has_bit_mask:
        return f"(({mask} & {all_bits(v)}) != 0)"
    if text := spelling("top_bits", v):
        body = ["int r;", f'__asm__("{text}" : "=r"(r) : "x"(m));', "return r != 0;"]
    else:
        words = Vector(v.unit, INT64, 2)
        body = [f"return ((({words})m)[0] | (({words})m)[1]) != 0;"]
    return v.helper("any", "int", f"{v.mask} m", *body)(mask)


def all_bits(v: Vector) -> str:
    """The bit mask with every lane of `v` set."""
    return f"{(1 << v.lanes) - 1:#x}u"


def mask_lane(v: Vector, mask: str, index: str) -> str:
    return f"({mask} >> {index} & 1)" if v.has_bit_mask else f"{mask}[{index}]"


def fma(v: Vector, a: str, b: str, c: str) -> str:
    """`a * b + c`, rounded once if the target has an instruction for it."""
    if not (builtin := spelling("fma", v)):
        return f"({a} * {b} + {c})" if v.lanes > 1 else f"(({v})(({v}){a} * {b} + {c}))"
    if v.lanes == 1:
        return f"__builtin_fma{'f' if v.bits == 32 else ''}({a}, {b}, {c})"
    body = ["#ifdef __clang__", "#pragma STDC FP_CONTRACT ON", "return a * b + c;"]
    body += ["#else", f"return {builtin};", "#endif"]
    return v.helper("fma", v, f"{v} a, {v} b, {v} c", *body)(a, b, c)


def shuffle(v: Vector, a: str, b: str, picks: Iterable[int]) -> str:
    """The slots of `a` followed by `b` that `picks` names. Further slots keep those of `a`."""
    if v.dtype == FLOAT64 and v.slots == 8:  # gcc 12 gets some shuffles of eight doubles wrong
        return f"(({v}){shuffle(v.unsigned, f'({v.unsigned}){a}', f'({v.unsigned}){b}', picks)})"
    v.unit.macros["SHUFFLE"] = _SHUFFLE
    indices = list(picks)
    indices += range(len(indices), v.slots)
    return f"SHUFFLE({v.unsigned}, {a}, {b}, {', '.join(map(str, indices))})"


def split(v: Vector, name: str) -> tuple[str, str]:
    """The low and the high lanes of the C variable `name`, each a `v.half`."""
    half = v.half
    if half.lanes == 1:
        return f"{name}[0]", f"{name}[1]"
    if half.nbytes == v.nbytes:
        return name, shuffle(v, name, name, range(half.lanes, v.lanes))
    low = v.helper("low", half, f"{v} x", f"return (union {{ {v} all; {half} low; }}){{x}}.low;")
    high = instruction("high", v, to=half)
    assert high
    return low(name), high(name)


def join(v: Vector, low: str, high: str) -> str:
    """The inverse of `split`."""
    half = v.half
    if half.lanes == 1:
        return listed(v, [low, high])
    if half.nbytes == v.nbytes:
        return shuffle(v, low, high, [*range(half.lanes), *range(v.slots, v.slots + half.lanes)])
    joined = instruction("join", v, half, half)
    assert joined
    return joined(low, high)


def each_lane(v: Vector, statement: str) -> list[str]:
    """The lines of an unrolled loop that does `statement` for each lane `l`."""
    return [f"#pragma GCC unroll {v.lanes}", f"for (int l = 0; l < {v.lanes}; l++) {statement}"]
