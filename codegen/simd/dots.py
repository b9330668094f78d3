"""Sums of products of bytes, four to each int32 lane: the inner step of an int8 contraction.

`kinds` is two of NumPy's letters, "i" or "u": the signedness of each operand's bytes. The
second may be "s", for bytes so small that they are both, and that no sum of two products saturates.
Or it may be "p", for signed bytes of which the second promise holds.

Where no instruction sums four products, a short run of them is cheaper to sum in the two int16
halves of each lane. `IN_HALVES` does that for "is", and `OF_HALVES` adds their products
with the halves of `b`, which must be 0 or 1.
"""

from dataclasses import replace

from tensoregg.codegen.simd.instructions import instruction, spelling, syntax
from tensoregg.codegen.simd.primitives import constant, splat
from tensoregg.codegen.simd.vector import Helper, Vector
from tensoregg.ir.dtypes import INT16, UINT16, is_signed
from tensoregg.ir.encodings import IN_HALVES, OF_HALVES

_TOP_BITS = 0x80808080 - 2**32


def dot(kinds: str, v: Vector) -> Helper:
    """The helper `(a, b, sum)` that adds each lane's four products to `sum`, exactly."""
    if v.lanes == 1:
        pair = replace(v, lanes=2)
        body = [f"return {dot(kinds, pair)(*(splat(pair, x) for x in ('a', 'b', 'sum')))}[0];"]
    elif kinds == IN_HALVES:
        body = _in_halves(v)
    elif kinds == OF_HALVES:
        body = _of_halves(v)
    elif kinds[1] in "sp":
        body = _with_small_bytes(kinds, v)
    elif kinds in v.target.byte_dots:
        body = _one_instruction(kinds, v)
    elif v.target.byte_dots:
        body = _with_other_sign(kinds, v)
    else:
        body = _by_words(kinds, v)
    return v.helper(f"dot_{kinds}", v, f"{v} a, {v} b, {v} sum", *body)


def _one_instruction(kinds: str, v: Vector) -> list[str]:
    if text := spelling(f"dot_{kinds}", v):
        return _accumulate(v, text, "a", "b")
    text = spelling(f"dot_{kinds[::-1]}", v)
    assert text
    return _accumulate(v, text, "b", "a")


def _accumulate(v: Vector, text: str, *operands: str) -> list[str]:
    register = syntax(v).vector
    inputs = ", ".join(f'"{register}"({operand})' for operand in operands)
    return [f'__asm__("{text}" : "+{register}"(sum) : {inputs});', "return sum;"]


def _with_small_bytes(kinds: str, v: Vector) -> list[str]:
    kind, signs = kinds[0], "i" if kinds[1] == "p" else "iu"
    if direct := [kind + sign for sign in signs if kind + sign in v.target.byte_dots]:
        return _one_instruction(direct[0], v)
    words = Vector(v.unit, INT16, 2 * v.slots)
    pairs = instruction("multiply_add_bytes", v, to=words)
    fours, add = instruction("multiply_add", words, to=v), spelling("accumulate", v)
    if not (pairs and fours and add):
        return _by_words(kind + signs[-1], v)
    unsigned_first = ("a", "b") if kind == "u" else ("b", "a")
    return _accumulate(v, add, fours(pairs(*unsigned_first), constant(words, 1)))


def _in_halves(v: Vector) -> list[str]:
    words = Vector(v.unit, INT16, 2 * v.slots)
    pairs, add = instruction("multiply_add_bytes", v, to=words), spelling("accumulate", words)
    if pairs and add:
        return _accumulate(v, add, pairs("b", "a"))
    total = f"({words})sum + a_even * b_even + a_odd * b_odd"
    return [*_split("iu", words), f"return ({v})({total});"]


def _of_halves(v: Vector) -> list[str]:
    words = Vector(v.unit, INT16, 2 * v.slots)
    if fours := instruction("multiply_add", words, to=v):
        return [f"return sum + {fours(f'({words})a', f'({words})b')};"]
    return [f"return {_add_pairs(words, v)('sum', f'({words})a * ({words})b')};"]


def _with_other_sign(kinds: str, v: Vector) -> list[str]:
    """Read with the other sign, `a ^ 0x80` less `0x80` is what `a` was."""
    flipped = dot({"i": "u", "u": "i"}[kinds[0]] + kinds[1], v)
    top, zero = constant(v, _TOP_BITS), constant(v, 0)
    return [f"return {flipped(f'a ^ {top}', 'b', 'sum')} - {flipped(top, 'b', zero)};"]


def _split(kinds: str, words: Vector) -> list[str]:
    """Widen the even and the odd bytes in place. The compiler shares that between calls."""
    body = []
    for name, kind in zip("ab", kinds, strict=True):
        bits = f"({words.unsigned}){name}"
        if kind == "u":
            even, odd = f"({words})({bits} & 255)", f"({words})({bits} >> 8)"
        else:
            even, odd = f"({words})({bits} << 8) >> 8", f"({words}){name} >> 8"
        body.append(f"{words} {name}_even = {even}, {name}_odd = {odd};")
    return body


def _by_words(kinds: str, v: Vector) -> list[str]:
    words = Vector(v.unit, INT16, 2 * v.slots)
    body = _split(kinds, words)
    if products := instruction("multiply_add", words, to=v):
        return [
            *body,
            f"return sum + ({products('a_even', 'b_even')} + {products('a_odd', 'b_odd')});",
        ]
    add = _add_pairs(words.of(UINT16) if kinds == "uu" else words, v)
    return [*body, f"return {add(add('sum', 'a_even * b_even'), 'a_odd * b_odd')};"]


def _add_pairs(words: Vector, v: Vector) -> Helper:
    """The helper `(sum, x)` that adds to each lane its two words. A product of bytes fits one."""
    if text := spelling("add_pairs", words):
        body = _accumulate(v, text, "x")
    else:
        wide = v if is_signed(words.dtype) else v.unsigned
        body = [f"return sum + ({v})((({wide})(({v.unsigned})x << 16) >> 16) + (({wide})x >> 16));"]
    return words.helper("add_pairs", v, f"{v} sum, {words.signed} x", *body)
