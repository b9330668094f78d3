"""The C functions that sort a row or find its extreme, from templates over a type of vector."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files

import numpy as np

from tensoregg.codegen.loops.statements import Function
from tensoregg.codegen.simd import arithmetic, lanes, memory, primitives, sorting
from tensoregg.codegen.simd.primitives import any_lane
from tensoregg.codegen.simd.vector import SMALLEST_REGISTER_BYTES, Vector
from tensoregg.ir import Fn
from tensoregg.ir.dims import greatest, least
from tensoregg.ir.dtypes import INT32, INT64, is_float

# From this many times the longest network on, a pivot repays the sorting of a sample.
SAMPLED = 64
# Of the longest network. Where that is all there are, to spill a few still beats one more split.
NETWORK_REGISTERS = 16


def sort_function(widest: Vector, length: int, *, positions: bool) -> Function:
    """For rows of `length` keys, of the dtype of `widest`."""
    if widest.dtype.itemsize < INT32.itemsize:
        return _counting_sort(widest, length)
    v = widest.of(INT64) if positions else widest
    v = replace(v, lanes=_lanes(v, greatest(length)))
    few = v.lanes * NETWORK_REGISTERS
    is_long = greatest(length) > few
    # Runs of words, and the sides of a pivot, have any length.
    shortest = 0 if is_long or (positions and widest.bits == v.bits) else max(least(length), 0)
    longest = min(few, greatest(length))
    stem = v.name("sort" if is_long else f"sort_{shortest}_to_{longest}")
    name = f"{stem}_positions_of_{widest.code}" if positions else f"{stem}_values"
    fields = _vector_fields(v) | (_key_fields(v, widest.dtype) if positions else {})
    fields |= {"f": lambda: stem, "name": lambda: name, "FEW": lambda: few}
    fields |= {"SAMPLE": lambda: min(few, SAMPLED), "SAMPLED": lambda: SAMPLED * few}

    section = partial(_filled, "sort.h", fields)
    networks = "\n".join(_by_length(v, f"{stem}_few", shortest, longest))
    last = "positions" if positions else "floats" if is_float(v.dtype) else "integers"
    texts = section("common"), networks, section("long" if is_long else "short"), section(last)
    return Function(name, texts)


def _counting_sort(v: Vector, length: int) -> Function:
    assert least(length) * v.dtype.itemsize >= INT64.itemsize << v.bits, "the counts need a row"
    name, limits = v.name("sort_by_counting"), np.iinfo(v.dtype)
    fields = {"name": lambda: name, "LEAST": lambda: limits.min, "GREATEST": lambda: limits.max}
    section = partial(_filled, "sort.h", _vector_fields(v) | fields)
    return Function(name, (section("common"), section("counted")))


def extreme_function(v: Vector, fn: Fn) -> Function:
    name, better = v.name(f"arg{fn!r}"), f"return {arithmetic.apply(fn, v, 'ab')};"
    fields = _vector_fields(v) | {
        "name": lambda: name,
        "holds": lambda: ">=" if fn is Fn.MAX else "<=",
        "is_number": lambda: "best == best" if is_float(v.dtype) else "1",
        "better": lambda: v.helper(f"take_{fn!r}", v, f"{v} a, {v} b", better).name,
        "reduce": lambda: lanes.reduce(fn, v).name,
        "first": lambda: lanes.first_set(v).name,
        "any": lambda: v.helper("has", "int", f"{v.mask} m", f"return {any_lane(v, 'm')};").name,
    }
    return Function(name, (_filled("extreme.h", fields, "extreme"),))


def _lanes(v: Vector, longest: int) -> int:
    """A network has two registers at least, so a short row takes narrower ones."""
    half = 1 << max(longest - 1, 1).bit_length() - 1
    most, fewest = (n // v.dtype.itemsize for n in (v.target.vector_bytes, SMALLEST_REGISTER_BYTES))
    return max(fewest, min(most, half))


def _by_length(v: Vector, name: str, shortest: int, longest: int) -> Iterator[str]:
    """The function that picks the smallest network for a row."""
    yield f"INLINE void {name}(const {v.element} *from, {v.element} *to, int64_t n) {{"
    registers = 2
    while (most := registers * v.lanes) < longest:
        if most >= shortest:
            yield f"    if (n <= {most}) return {sorting.network(v, registers, shortest)(*_ROW)};"
        registers, shortest = 2 * registers, max(shortest, most + 1)
    yield f"    {sorting.network(v, registers, shortest)(*_ROW)};\n}}\n"


_ROW = "from", "to", "n"
_Fields = dict[str, Callable[[], object]]
"""Each is made only if a section uses it, since that defines it in the translation unit."""


def _named(call: str) -> str:
    return call.partition("(")[0]


def _vector_fields(v: Vector) -> _Fields:
    def compared(verb: str, x: Vector = v) -> Callable[[], object]:
        body = f"return {primitives.compare(verb, x, 'a', 'b')};"
        return lambda: x.helper(f"is_{verb}", x.mask, f"{x} a, {x} b", body).name

    is_word = v.dtype == INT64
    return {verb: compared(verb) for verb in primitives.COMPARISONS} | {
        "T": lambda: v.element,
        "V": lambda: v,
        "I": lambda: v.signed,
        "M": lambda: v.mask,
        "W": lambda: v.lanes,
        "same": compared("eq", v.signed),
        "iota": lambda: primitives.listed(v, range(v.lanes)),
        "splat": lambda: _named(primitives.splat(v, "")),
        "where": lambda: _named(primitives.where(v, "", "", "")),
        "load": lambda: _named(memory.load(v, "")),
        "load_if": lambda: _named(memory.load(v, "", "m")),
        "store": lambda: _named(memory.store(v, "", "")),
        "store_if": lambda: _named(memory.store(v, "", "", "m")),
        "lanes": lambda: lanes.lane_range(v.signed).name,
        "bits": lambda: sorting.bits_of(v).name,
        "parted": lambda: sorting.parted(v).name,
        "least_tied": lambda: "pivot & ~ties" if is_word else "pivot",
        "greatest_tied": lambda: "pivot | ties" if is_word else "pivot",
    }


def _key_fields(words: Vector, dtype: np.dtype) -> _Fields:
    of_keys = _vector_fields(words.of(dtype))
    fields = {f"key_{name}": of_keys[name] for name in ("T", "splat", "load", "load_if", "lanes")}
    return fields | {"ranks": lambda: sorting.ranks(words, dtype).name}


def _filled(file: str, fields: _Fields, title: str) -> str:
    return re.sub(r"\$\{?(\w+)\}?", lambda name: str(fields[name[1]]()), _sections(file)[title])


@cache
def _sections(file: str) -> dict[str, str]:
    text = files(__package__).joinpath(file).read_text(encoding="utf-8")
    _, *parts = re.split(r"^// ---- (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))
