"""Finds the best definition of an operation for a type, and instantiates the templates in `c/`.

A template is a C function over these names:

    V, T, W    the vector, one of its lanes, and the target's widest vector of them
    I, U, M    signed and unsigned integers of the same width, and the mask of a comparison
    BITS, ...  the constants of `_constants` and of `fitted.h`

It may call any other template, instruction or primitive. A prefix, as in `U_lt(a, b)`, picks the
integer version. A number given as an argument fills every lane, and a float literal takes the
precision of `T`. `libm_sin(x)` calls the C library for each lane. A template named `f_f32` is `f`
for that dtype alone, and one in an instruction set's own file overrides the general one.
"""

import functools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensoregg.codegen.simd import polynomials, primitives
from tensoregg.codegen.simd.instructions import (
    instruction,
    lane_suffix,
    spelling,
    widened_constraint,
)
from tensoregg.codegen.simd.vector import SMALLEST_REGISTER_BYTES, Helper, Vector, wrapped
from tensoregg.ir.dtypes import is_float, is_signed

_FOLDER = Path(__file__).with_name("c")
_DEFINITION = re.compile(r"^INLINE \w+ (\w+)\((?s:.*?)^}", re.M)
_CALL = re.compile(r"(?<![\w%])(?!(?:if|for|while|return)\b)(?:([IU])_)?([a-z]\w*)\(")
_FLOAT = re.compile(r"(?<![\w.])(0x[\da-f.]+p[-+]?\d+|\d+\.\d+(?:e[-+]?\d+)?)(?![\w.])")
_NUMBER = re.compile(r"-?(\d[\w.]*([ep][-+]\d+f?)?|__builtin_(inf|nan)f?\((\"\")?\))")

# What C itself does well for one float, with the same result as a vector's.
_SCALAR_BUILTINS = {"abs": "fabs"} | {
    verb: verb for verb in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}
# The templates for these rely on a fused multiply-add. A target with none calls the C library.
_NEED_FMA = {"fmod", "pow", "sin", "cos", "tan"}


def call(verb: str, v: Vector, *arguments: str) -> str:
    """The C expression that does `verb` on operands of type `v`."""
    match verb:
        case "eq" | "ne" | "lt" | "le":
            return primitives.compare(verb, v, *arguments)
        case "where":
            return primitives.where(v, *arguments)
        case "fma":
            return primitives.fma(v, *arguments)
        case "any":
            return primitives.any_lane(v, *arguments)
        case _ if verb.startswith("libm_"):
            return _libm(verb.removeprefix("libm_"), v, len(arguments))(*arguments)
    if v.name(verb) in v.unit.functions:
        return Helper(v.name(verb))(*arguments)
    if verb in _NEED_FMA and is_float(v.dtype) and v.lanes > 1 and not spelling("fma", v):
        return _libm(verb, v, len(arguments))(*arguments)
    if helper := instruction(verb, v):
        return helper(*arguments)
    if template := _find(verb, v):
        return _instantiate(verb, template, v)(*arguments)
    if v.lanes == 1 and verb in _SCALAR_BUILTINS:
        return _libm(_SCALAR_BUILTINS[verb], v, len(arguments))(*arguments)
    if v.lanes == 1 and _find(verb, _smallest_vector(v)):
        return _through_vector(verb, v, len(arguments))(*arguments)
    return _libm(verb, v, len(arguments))(*arguments)


def _smallest_vector(v: Vector) -> Vector:
    return replace(v, lanes=SMALLEST_REGISTER_BYTES // v.dtype.itemsize)


def _find(verb: str, v: Vector) -> str | None:
    """The most specific template for `verb`."""
    if not is_float(v.dtype):
        files = ["signed" if is_signed(v.dtype) else "unsigned", "integer"]
    elif v.lanes == 1:
        files = ["scalar"]
    else:
        files = [*v.target.instruction_sets, "float", "exponential", "trigonometric", "fitted"]
    specific = [_templates(file).get(name) for file in files for name in (f"{verb}_{v.code}", verb)]
    return next(filter(None, specific), None)


@functools.cache
def _templates(file: str) -> dict[str, str]:
    text = _read(file)
    written = {match[1]: match[0] for match in _DEFINITION.finditer(text)}
    return written | polynomials.templates(text)


@functools.cache
def _fitted_constants(bits: int) -> dict[str, str]:
    rows = re.findall(r"^#define (\w+) BY_WIDTH\((.*), (.*)\)", _read("fitted"), re.M)
    return {name: single if bits == 32 else double for name, single, double in rows}


def _read(file: str) -> str:
    path = _FOLDER / f"{file}.h"
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _instantiate(verb: str, template: str, v: Vector) -> Helper:
    def rename(code: str) -> str:
        code = re.sub(r"\b[VTWIUM]\b", lambda match: _type(match[0], v), code)
        code = re.sub(r"\b[A-Z]\w+", lambda match: constants.get(match[0], match[0]), code)
        return _FLOAT.sub(r"\1f", code) if v.bits == 32 else code

    constants = _constants(v)
    # A template's comments are for its maintainer, not for every generated program.
    head, body = re.sub(r"\s*//.*", "", template).strip().split("{", 1)
    head = re.sub(r"\w+(?=\()", v.name(verb), rename(head), count=1)
    text = head + "{" + _expand_calls(rename(body), v)
    v.unit.functions[v.name(verb)] = "\n".join(map(wrapped, text.splitlines()))
    return Helper(v.name(verb))


def _type(letter: str, v: Vector) -> str:
    if letter in "TM":
        return v.element if letter == "T" else v.mask
    widest = replace(v, lanes=v.target.vector_bytes // v.dtype.itemsize)
    return str({"V": v, "W": widest, "I": v.signed, "U": v.unsigned}[letter])


def _constants(v: Vector) -> dict[str, str]:
    constants = {"BITS": str(v.bits), "LAST_BIT": str(v.bits - 1)}
    if is_float(v.dtype):
        info = np.finfo(v.dtype)
        suffix = "f" if v.bits == 32 else ""
        constants |= _fitted_constants(v.bits) | {
            "INFINITY": f"__builtin_inf{suffix}()",
            "NAN": f'__builtin_nan{suffix}("")',
            "SIGN_BIT": f"INT{v.bits}_MIN",
            "LANE_SUFFIX": f'"{lane_suffix(v)}"',
            "WIDENED": f'"{widened_constraint(v)}"',
            "FRACTION_BITS": str(info.nmant),
            "EXPONENT_BIAS": str(info.maxexp - 1),
            "SMALLEST_NORMAL": f"0x1p{info.minexp}",
            # No sum of two floats up to this overflows, and its inverse is normal.
            "LARGE": f"0x1p{info.maxexp - 2}",
            # Every float from here up is whole.
            "WHOLE": f"0x1p{info.nmant}",
            # Adding this rounds a small float to a whole number, and leaves it in the low bits.
            "ROUNDER": f"0x1.8p{info.nmant}",
        }
    return constants


def _expand_calls(code: str, v: Vector) -> str:
    """`code` with each call replaced by the expression that does it for `v`."""
    done = ""
    while match := _CALL.search(code):
        arguments, end = _split_arguments(code, match.end())
        typed = {"I": v.signed, "U": v.unsigned, None: v}[match[1]]
        if match[2] == "splat":
            expansion = primitives.splat(typed, *arguments)
        else:
            expansion = call(match[2], typed, *(_operand(x, v, typed) for x in arguments))
        done += code[: match.start()] + expansion
        code = code[end:]
    return done + code


def _operand(argument: str, v: Vector, typed: Vector) -> str:
    if _NUMBER.fullmatch(argument):
        return primitives.splat(typed, argument)
    expanded = _expand_calls(argument, v)
    is_atom = argument.isidentifier() or (
        (match := _CALL.match(argument))
        and _split_arguments(argument, match.end())[1] == len(argument)
    )
    return expanded if is_atom else f"({expanded})"


def _split_arguments(code: str, start: int) -> tuple[list[str], int]:
    """The arguments that begin at `start`, and the position after their closing parenthesis."""
    arguments, depth = [], 0
    for position in range(start, len(code)):
        character = code[position]
        if depth == 0 and character in ",)":
            arguments.append(" ".join(code[start:position].split()))
            start = position + 1
            if character == ")":
                return arguments, start
        depth += (character in "({") - (character in ")}")
    raise AssertionError(f"a template has unbalanced parentheses: {code}")


def _libm(function: str, v: Vector, arity: int) -> Helper:
    scalar = Helper(f"__builtin_{function}{'f' if v.bits == 32 else ''}")
    if v.lanes == 1:
        return scalar
    names = "ab"[:arity]
    loop = f"for (int l = 0; l < {v.lanes}; l++) a[l] = {scalar(*(f'{x}[l]' for x in names))};"
    parameters = ", ".join(f"{v} {name}" for name in names)
    return v.helper(f"libm_{function}", v, parameters, loop, "return a;", inline=False)


def _through_vector(verb: str, v: Vector, arity: int) -> Helper:
    """`verb` for one float, done in a vector so that a loop's tail gets its body's bits."""
    vector, names = _smallest_vector(v), "ab"[:arity]
    result = call(verb, vector, *(primitives.splat(vector, name) for name in names))
    return v.helper(verb, v, ", ".join(f"{v} {name}" for name in names), f"return {result}[0];")
