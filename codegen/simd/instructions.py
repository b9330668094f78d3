"""The operations that a target does in one instruction, but vector extensions cannot name."""

from dataclasses import dataclass

from tensoregg.codegen.simd.vector import Helper, Vector
from tensoregg.ir.dtypes import is_float


@dataclass(frozen=True)
class Instruction:
    verb: str
    codes: str
    """The dtypes that it takes."""
    text: str
    """Assembly for `%0 = verb(%1, %2)`. {t} is the lane type, and {s} its signedness."""


_FLOATS = "f32 f64"
_TO_32_BITS = "i8 i16 i32 u8 u16 u32"
_ROUNDINGS = {"rint": 8, "floor": 9, "ceil": 10, "trunc": 11}

_X86 = (
    Instruction("sqrt", _FLOATS, "vsqrt{t} %1, %0"),
    Instruction("at_least", _FLOATS, "vmax{t} %1, %2, %0"),
    Instruction("at_most", _FLOATS, "vmin{t} %1, %2, %0"),
    Instruction("max", _TO_32_BITS, "vpmax{s}{t} %2, %1, %0"),
    Instruction("min", _TO_32_BITS, "vpmin{s}{t} %2, %1, %0"),
    Instruction("abs", "i8 i16 i32", "vpabs{t} %1, %0"),
    Instruction("shl", "i32 i64 u32 u64", "vpsllv{t} %2, %1, %0"),
    Instruction("shr", "u32 u64", "vpsrlv{t} %2, %1, %0"),
    Instruction("shr", "i32", "vpsrav{t} %2, %1, %0"),
)
_INSTRUCTIONS = {
    "avx512": (
        *_X86,
        *(Instruction(v, _FLOATS, f"vrndscale{{t}} ${n}, %1, %0") for v, n in _ROUNDINGS.items()),
        Instruction("max", "i64 u64", "vpmax{s}{t} %2, %1, %0"),
        Instruction("min", "i64 u64", "vpmin{s}{t} %2, %1, %0"),
        Instruction("abs", "i64", "vpabs{t} %1, %0"),
        Instruction("shl", "i16 u16", "vpsllv{t} %2, %1, %0"),
        Instruction("shr", "u16", "vpsrlv{t} %2, %1, %0"),
        Instruction("shr", "i16 i64", "vpsrav{t} %2, %1, %0"),
        Instruction("scale", _FLOATS, "vscalef{t} %2, %1, %0"),
        Instruction("exponent", _FLOATS, "vgetexp{t} %1, %0"),
    ),
    "avx2": (
        *_X86,
        *(Instruction(v, _FLOATS, f"vround{{t}} ${n}, %1, %0") for v, n in _ROUNDINGS.items()),
    ),
    "neon": (
        Instruction("sqrt", _FLOATS, "fsqrt %0.{t}, %1.{t}"),
        Instruction("abs", _FLOATS, "fabs %0.{t}, %1.{t}"),
        Instruction("rint", _FLOATS, "frintn %0.{t}, %1.{t}"),
        Instruction("floor", _FLOATS, "frintm %0.{t}, %1.{t}"),
        Instruction("ceil", _FLOATS, "frintp %0.{t}, %1.{t}"),
        Instruction("trunc", _FLOATS, "frintz %0.{t}, %1.{t}"),
        Instruction("at_least", _FLOATS, "fmax %0.{t}, %1.{t}, %2.{t}"),
        Instruction("at_most", _FLOATS, "fmin %0.{t}, %1.{t}, %2.{t}"),
        Instruction("max", f"{_FLOATS} {_TO_32_BITS}", "{s}max %0.{t}, %1.{t}, %2.{t}"),
        Instruction("min", f"{_FLOATS} {_TO_32_BITS}", "{s}min %0.{t}, %1.{t}, %2.{t}"),
        Instruction("abs", "i8 i16 i32 i64", "abs %0.{t}, %1.{t}"),
    ),
    "portable": (),
}


def instruction(verb: str, v: Vector) -> Helper | None:
    """The helper that does `verb` in one instruction, if the target has one."""
    for entry in _INSTRUCTIONS[v.target.name] if v.lanes > 1 else ():
        if entry.verb == verb and v.code in entry.codes.split():
            sign = {"i": "s", "u": "u", "f": "f"}[v.dtype.kind]
            text = entry.text.format(t=lane_suffix(v), s=sign)
            return assembly(verb, v, v, [v] * (2 if "%2" in text else 1), text)
    return None


def assembly(verb: str, v: Vector, result: Vector, operands: list[Vector], text: str) -> Helper:
    """A helper of `v` whose body is `text`, on vector registers."""
    register = "v" if v.target.is_x86 else "w"
    names = "abc"[: len(operands)]
    parameters = ", ".join(f"{kind} {name}" for kind, name in zip(operands, names, strict=True))
    inputs = ", ".join(f'"{register}"({name})' for name in names)
    statement = f'__asm__("{text}" : "={register}"(r) : {inputs});'
    return v.helper(verb, result, parameters, f"{result} r;", statement, "return r;")


def lane_suffix(v: Vector) -> str:
    """How the target's assembly spells the type of a lane."""
    if not v.target.is_x86:
        return {8: "16b", 16: "8h", 32: "4s", 64: "2d"}[v.bits]
    if is_float(v.storage):
        return "ps" if v.bits == 32 else "pd"
    return {8: "b", 16: "w", 32: "d", 64: "q"}[v.bits]
