"""The operations that all others are written with: constants, masks, FMA and shuffles.

A mask here is a `Vector.mask`, which suits one lane width only.
"""

from collections.abc import Iterable

import numpy as np

from tensoregg.codegen.simd.instructions import assembly, lane_suffix
from tensoregg.codegen.simd.vector import Vector
from tensoregg.ir.dtypes import FLOAT16, FLOAT64, INT64, is_float, is_signed

# C operator, and the predicate of an AVX-512 comparison.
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
    if dtype == FLOAT16:
        return f"0x{int(value.view(np.uint16)):04x}"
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
    mnemonic = {"f": "vcmp", "i": "vpcmp", "u": "vpcmpu"}[v.storage.kind] + lane_suffix(v)
    statement = f'__asm__("{mnemonic} ${predicate}, %2, %1, %0" : "=Yk"(m) : "v"(a), "v"(b));'
    return v.helper(verb, v.mask, f"{v} a, {v} b", f"{v.mask} m;", statement, "return m;")(a, b)


def where(v: Vector, mask: str, a: str, b: str) -> str:
    parameters = f"{v.mask} m, {v} a, {v} b"
    if v.lanes == 1:
        return v.helper("where", v, parameters, "return m ? a : b;")(mask, a, b)
    floats = is_float(v.storage)
    if v.has_bit_mask:
        text = f"{'vblendm' if floats else 'vpblendm'}{lane_suffix(v)} %2, %3, %0%{{%1%}}"
        statement = f'__asm__("{text}" : "=v"(r) : "Yk"(m), "v"(a), "v"(b));'
        return v.helper("where", v, parameters, f"{v} r;", statement, "return r;")(mask, a, b)
    if v.target.is_x86:
        text = f"{'vblendv' + lane_suffix(v) if floats else 'vpblendvb'} %1, %2, %3, %0"
        return assembly("where", v, v, [v.signed, v, v], text)(mask, a, b)
    statement = f"return ({v})((m & ({v.mask})a) | (~m & ({v.mask})b));"
    return v.helper("where", v, parameters, statement)(mask, a, b)


def any_lane(v: Vector, mask: str) -> str:
    """Whether any lane of `mask` is set. On some targets that includes the padding."""
    if v.lanes == 1:
        return mask
    if v.has_bit_mask:
        return f"(({mask} & {all_bits(v)}) != 0)"
    if v.target.is_x86:
        body = ["int r;", '__asm__("vpmovmskb %1, %0" : "=r"(r) : "x"(m));', "return r != 0;"]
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
    """`a * b + c`, rounded once on every target but the portable one."""
    if not is_float(v.dtype) or v.target.name == "portable":
        return f"({a} * {b} + {c})" if v.lanes > 1 else f"(({v})(({v}){a} * {b} + {c}))"
    if v.lanes == 1:
        return f"__builtin_fma{'f' if v.bits == 32 else ''}({a}, {b}, {c})"
    # Not assembly: the compiler should choose which operand to overwrite, and which to load.
    if not v.target.is_x86:
        builtin = f"__builtin_aarch64_fma{'v4sf' if v.bits == 32 else 'v2df'}(a, b, c)"
    elif v.nbytes == 64:
        builtin = f"__builtin_ia32_vfmadd{lane_suffix(v)}512_mask(a, b, c, -1, 4)"
    else:
        builtin = f"__builtin_ia32_vfmadd{lane_suffix(v)}{'256' if v.nbytes == 32 else ''}(a, b, c)"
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
    text = f"vextract{_half_suffix(v)} $1, %1, %0"
    return low(name), assembly("high", v, half, [v], text)(name)


def join(v: Vector, low: str, high: str) -> str:
    """The inverse of `split`."""
    half = v.half
    if half.lanes == 1:
        return listed(v, [low, high])
    if half.nbytes == v.nbytes:
        return shuffle(v, low, high, [*range(half.lanes), *range(v.slots, v.slots + half.lanes)])
    text = f"vinsert{_half_suffix(v)} $1, %2, %{'g' if v.nbytes == 64 else 't'}1, %0"
    return assembly("join", v, v, [half, half], text)(low, high)


def _half_suffix(v: Vector) -> str:
    """How x86 spells half of the register. Only AVX-512's way reaches the upper 16 registers."""
    if v.target.name == "avx2":
        return "i128"
    return "i64x4" if v.nbytes == 64 else "i32x4"


def each_lane(v: Vector, statement: str) -> list[str]:
    """The lines of an unrolled loop that does `statement` for each lane `l`."""
    return [f"#pragma GCC unroll {v.lanes}", f"for (int l = 0; l < {v.lanes}; l++) {statement}"]
