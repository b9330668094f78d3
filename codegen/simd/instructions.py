"""The operations that a target does in one instruction, but vector extensions cannot name.

A target has the rows filed under each of its `Target.instruction_sets`. Whatever has no row is
written with the vector extensions, so every row is optional but those of a capability: bit masks
need `compare`, `where`, `load_if` and `store_if`, a register wider than the smallest needs `high`
and `join`, and each of `byte_dots` needs a `dot_` row, for either order of its operands.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tensoregg.codegen.simd.vector import Helper, Vector
from tensoregg.ir.dtypes import is_float, kind_of


class Instruction(NamedTuple):
    verb: str
    codes: str
    """The dtypes that it takes."""
    text: str
    """Assembly for `%0 = verb(%1, %2)`. {t} is the operand's lane type, {r} the result's, {w} that
    of an integer as wide, {s} the sign, and {bits} the width."""
    nbytes: int | None = None
    """The size of register that it is for, if not for all."""


Row = tuple[str, str, str] | tuple[str, str, str, int | None]
"""The fields of an `Instruction`, as the tables give them."""


@dataclass(frozen=True)
class Syntax:
    """How an architecture's assembly is written."""

    vector: str
    """The constraint for a vector register."""
    bit_mask: str
    integer_lanes: dict[int, str]
    float_lanes: dict[int, str]


_ARM_LANES = {8: "16b", 16: "8h", 32: "4s", 64: "2d"}
_SYNTAX = {
    "x86": Syntax("v", "Yk", {8: "b", 16: "w", 32: "d", 64: "q"}, {32: "ps", 64: "pd"}),
    "arm": Syntax("w", "", _ARM_LANES, _ARM_LANES),
    None: Syntax("", "", {}, {}),
}

_FLOATS = "f32 f64"
_TO_32_BITS = "i8 i16 i32 u8 u16 u32"
_INTEGERS = f"{_TO_32_BITS} i64 u64"
_HELD_AS_INTEGERS = f"{_INTEGERS} f16 bf16"
_ALL = f"{_HELD_AS_INTEGERS} {_FLOATS}"
_ROUNDINGS = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}


def _to_integers(bits: int, codes: str, text: str) -> Iterator[Row]:
    return ((f"{sign}{bits}_from", codes, text) for sign in "iu")


_X86 = (
    ("sqrt", _FLOATS, "vsqrt{t} %1, %0"),
    ("at_least", _FLOATS, "vmax{t} %1, %2, %0"),
    ("at_most", _FLOATS, "vmin{t} %1, %2, %0"),
    ("max", _TO_32_BITS, "vpmax{s}{t} %2, %1, %0"),
    ("min", _TO_32_BITS, "vpmin{s}{t} %2, %1, %0"),
    ("abs", "i8 i16 i32", "vpabs{t} %1, %0"),
    ("shl", "i32 i64 u32 u64", "vpsllv{t} %2, %1, %0"),
    ("shr", "u32 u64", "vpsrlv{t} %2, %1, %0"),
    ("shr", "i32", "vpsrav{t} %2, %1, %0"),
    ("multiply_add", "i16", "vpmaddwd %2, %1, %0"),
    ("multiply_add_bytes", "i32", "vpmaddubsw %2, %1, %0"),
    # As assembly, so that gcc does not regroup a run of these and spill their operands.
    ("accumulate", "i16 i32", "vpadd{t} %1, %0, %0"),
    ("top_bits", _ALL, "vpmovmskb %1, %0"),
    ("lane_bits", "f32 i32 u32", "vmovmskps %1, %0"),
    ("lane_bits", "f64 i64 u64", "vmovmskpd %1, %0"),
    ("stream", _ALL, "vmovntdq %1, %0"),
    ("fence", "u8", "sfence"),
    # These are gcc's builtins, since it should choose which operand to overwrite and which to load.
    ("fma", _FLOATS, "__builtin_ia32_vfmadd{t}(a, b, c)", 16),
    ("fma", _FLOATS, "__builtin_ia32_vfmadd{t}256(a, b, c)", 32),
    ("fma", _FLOATS, "__builtin_ia32_vfmadd{t}512_mask(a, b, c, -1, 4)", 64),
    # x86 converts a NaN, or a float out of range, to the integer's minimum, as `convert` does.
    ("f32_from", "f16", "vcvtph2ps %1, %0"),
    ("f16_from", "f32", "vcvtps2ph $0, %1, %0"),
    ("f64_from", "f32", "vcvtps2pd %1, %0"),
    ("f32_from", "f64", "vcvtpd2ps %1, %0"),
    ("i32_from", _FLOATS, "vcvtt{t}2dq %1, %0"),
    ("f64_from", "i32", "vcvtdq2pd %1, %0"),
    *_to_integers(16, "i8", "vpmovsx{t}{r} %1, %0"),
    *_to_integers(16, "u8", "vpmovzx{t}{r} %1, %0"),
    *_to_integers(32, "i8 i16", "vpmovsx{t}{r} %1, %0"),
    *_to_integers(32, "u8 u16", "vpmovzx{t}{r} %1, %0"),
    *_to_integers(64, "i8 i16 i32", "vpmovsx{t}{r} %1, %0"),
    *_to_integers(64, "u8 u16 u32", "vpmovzx{t}{r} %1, %0"),
)
_AVX2: tuple[Row, ...] = (
    *((v, _FLOATS, f"vround{{t}} ${n}, %1, %0") for v, n in _ROUNDINGS.items()),
    ("where", _FLOATS, "vblendv{t} %1, %2, %3, %0"),
    ("where", _HELD_AS_INTEGERS, "vpblendvb %1, %2, %3, %0"),
    ("load_if", f"{_FLOATS} i32 i64 u32 u64", "vpmaskmov{w} %1, %2, %0"),
    ("store_if", f"{_FLOATS} i32 i64 u32 u64", "vpmaskmov{w} %1, %2, %0"),
    ("permute", "u32", "vpermd %1, %2, %0", 32),
    ("high", _ALL, "vextracti128 $1, %1, %0"),
    ("join", _ALL, "vinserti128 $1, %2, %t1, %0"),
)
_AVX512 = (
    *((v, _FLOATS, f"vrndscale{{t}} ${n}, %1, %0") for v, n in _ROUNDINGS.items()),
    ("max", "i64 u64", "vpmax{s}{t} %2, %1, %0"),
    ("min", "i64 u64", "vpmin{s}{t} %2, %1, %0"),
    ("abs", "i64", "vpabs{t} %1, %0"),
    ("shl", "i16 u16", "vpsllv{t} %2, %1, %0"),
    ("shr", "u16", "vpsrlv{t} %2, %1, %0"),
    ("shr", "i16 i64", "vpsrav{t} %2, %1, %0"),
    ("scale", _FLOATS, "vscalef{t} %2, %1, %0"),
    ("exponent", _FLOATS, "vgetexp{t} %1, %0"),
    ("compare", _FLOATS, "vcmp{t}"),
    ("compare", "i8 i16 i32 i64", "vpcmp{t}"),
    ("compare", "u8 u16 u32 u64", "vpcmpu{t}"),
    ("where", _FLOATS, "vblendm{t} %2, %3, %0%{{%1%}}"),
    ("where", _HELD_AS_INTEGERS, "vpblendm{t} %2, %3, %0%{{%1%}}"),
    ("load_if", _ALL, "vmovdqu{bits} %1, %0%{{%2%}}%{{z%}}"),
    ("store_if", _ALL, "vmovdqu{bits} %1, %0%{{%2%}}"),
    ("compress", f"{_FLOATS} i32 i64 u32 u64", "vpcompress{w} %1, %0%{{%2%}}"),
    # Unlike AVX2's, these reach the upper 16 registers.
    ("high", _ALL, "vextracti32x4 $1, %1, %0", 32),
    ("high", _ALL, "vextracti64x4 $1, %1, %0", 64),
    ("join", _ALL, "vinserti32x4 $1, %2, %t1, %0", 32),
    ("join", _ALL, "vinserti64x4 $1, %2, %g1, %0", 64),
    ("i64_from", _FLOATS, "vcvtt{t}2qq %1, %0"),
    ("f32_from", "i64", "vcvtqq2ps %1, %0"),
    ("f32_from", "u64", "vcvtuqq2ps %1, %0"),
    ("f64_from", "u32", "vcvtudq2pd %1, %0"),
    *_to_integers(8, "i16 i32 i64 u16 u32 u64", "vpmov{t}{r} %1, %0"),
    *_to_integers(16, "i32 i64 u32 u64", "vpmov{t}{r} %1, %0"),
    *_to_integers(32, "i64 u64", "vpmov{t}{r} %1, %0"),
)
_NEON = (
    ("sqrt", _FLOATS, "fsqrt %0.{t}, %1.{t}"),
    ("abs", _FLOATS, "fabs %0.{t}, %1.{t}"),
    ("rint", _FLOATS, "frintn %0.{t}, %1.{t}"),
    ("floor", _FLOATS, "frintm %0.{t}, %1.{t}"),
    ("ceil", _FLOATS, "frintp %0.{t}, %1.{t}"),
    ("trunc", _FLOATS, "frintz %0.{t}, %1.{t}"),
    ("at_least", _FLOATS, "fmax %0.{t}, %1.{t}, %2.{t}"),
    ("at_most", _FLOATS, "fmin %0.{t}, %1.{t}, %2.{t}"),
    ("max", f"{_FLOATS} {_TO_32_BITS}", "{s}max %0.{t}, %1.{t}, %2.{t}"),
    ("min", f"{_FLOATS} {_TO_32_BITS}", "{s}min %0.{t}, %1.{t}, %2.{t}"),
    ("abs", "i8 i16 i32 i64", "abs %0.{t}, %1.{t}"),
    ("permute", "u8", "tbl %0.16b, {{%1.16b}}, %2.16b"),
    ("add_pairs", "i16 u16", "{s}adalp %0.4s, %1.8h"),
    ("fma", "f32", "__builtin_aarch64_fmav4sf(a, b, c)"),
    ("fma", "f64", "__builtin_aarch64_fmav2df(a, b, c)"),
    ("f32_from", "f16", "fcvtl %0.4s, %1.4h"),
    ("f16_from", "f32", "fcvtn %0.4h, %1.4s"),
    ("f64_from", "f32", "fcvtl %0.2d, %1.2s"),
    ("f32_from", "f64", "fcvtn %0.2s, %1.2d"),
    # Left to itself, clang vectorises this cast by way of float64, and so rounds twice.
    ("f32_from_scalar", "i64 u64", "{s}cvtf %s0, %1"),
    *_to_integers(16, "i8 u8", "{s}xtl %0.8h, %1.8b"),
    *_to_integers(32, "i16 u16", "{s}xtl %0.4s, %1.4h"),
    *_to_integers(64, "i32 u32", "{s}xtl %0.2d, %1.2s"),
)
INSTRUCTIONS: dict[str, tuple[Row, ...]] = {
    "x86": _X86,
    "avx2": _AVX2,
    "avx2+vnni": (("dot_ui", "i32", "%{{vex%}} vpdpbusd %2, %1, %0"),),
    "avx512": _AVX512,
    "avx512+vnni": (("dot_ui", "i32", "vpdpbusd %2, %1, %0"),),
    "neon": _NEON,
    "neon+dotprod": (
        ("dot_ii", "i32", "sdot %0.4s, %1.16b, %2.16b"),
        ("dot_uu", "i32", "udot %0.4s, %1.16b, %2.16b"),
    ),
}


@functools.cache
def _index(sets: tuple[str, ...]) -> dict[tuple[str, str, int | None], str]:
    rows = (Instruction(*row) for name in reversed(sets) for row in INSTRUCTIONS.get(name, ()))
    return {(row.verb, code, row.nbytes): row.text for row in rows for code in row.codes.split()}


def spelling(verb: str, v: Vector, result: Vector | None = None) -> str | None:
    """The text of the target's instruction for `verb` on a `v`, if it has one."""
    index = _index(v.target.instruction_sets)
    text = index.get((verb, v.code, v.nbytes)) or index.get((verb, v.code, None))
    return text and text.format(
        t=lane_suffix(v),
        r=lane_suffix(result or v),
        w=syntax(v).integer_lanes[v.bits],
        s={"i": "s", "u": "u", "f": "f"}[kind_of(v.dtype)],
        bits=v.bits,
    )


def instruction(verb: str, v: Vector, *operands: Vector, to: Vector | None = None) -> Helper | None:
    """The helper of `v` that does `verb` in one instruction, if the target has one.

    Unless told otherwise, it gives a `v`, and takes one or two as the instruction does.
    """
    if v.lanes == 1 or not (text := spelling(verb, v, to)):
        return None
    kinds = dict(zip("abc", operands or [v] * (2 if "%2" in text else 1), strict=False))
    register, result = syntax(v).vector, to or v
    parameters = ", ".join(f"{kind} {name}" for name, kind in kinds.items())
    inputs = ", ".join(
        f'"{widened_constraint(kind) if re.search(f"%[tg]{i}", text) else register}"({name})'
        for i, (name, kind) in enumerate(kinds.items(), 1)
    )
    statement = f'__asm__("{text}" : "={register}"(r) : {inputs});'
    return v.helper(verb, result, parameters, f"{result} r;", statement, "return r;")


def syntax(v: Vector) -> Syntax:
    return _SYNTAX[v.target.architecture]


def widened_constraint(v: Vector) -> str:
    """For a register that x86 assembly names as a wider one. clang 23 misnames all but 16."""
    return syntax(v).vector if v.nbytes == v.target.vector_bytes else "x"


def mask_constraint(v: Vector) -> str:
    return syntax(v).bit_mask if v.has_bit_mask else syntax(v).vector


def lane_suffix(v: Vector) -> str:
    """How the target's assembly spells the type of a lane."""
    lanes = syntax(v).float_lanes if is_float(v.storage) else syntax(v).integer_lanes
    return lanes.get(v.bits, "")
