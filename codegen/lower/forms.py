"""Finds the nests that are one another but for their buffers, so that each is scheduled once.

A model repeats its layers, and a traced loop its body. A loop's steps often differ in a number or
in which row of an array they read; those become operands too.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tensoregg.codegen.loops.affine import Atom, Index, Var
from tensoregg.codegen.loops.statements import Store
from tensoregg.codegen.loops.values import (
    Buffer,
    Excerpt,
    Literal,
    Load,
    Register,
    Substitution,
    Value,
    load,
)
from tensoregg.codegen.lower.nests import Calling, Nest
from tensoregg.ir import Term
from tensoregg.ir.dims import is_static

# Up to this many versions of a nest keep their literals, which make faster code.
MAX_VERSIONS = 4


@dataclass(frozen=True)
class Form:
    """A nest as an outline with blanks, and what fills them."""

    outline: Hashable
    buffers: tuple[Buffer, ...]
    starts: tuple[int, ...]
    """For each buffer, the first element that is read."""
    literals: tuple[Literal, ...]

    @property
    def version(self) -> Hashable:
        return self.starts, self.literals


def form_of(nest: Nest) -> Form:
    buffers = {buffer: i for i, buffer in enumerate(dict.fromkeys([*nest.results, *nest.reads]))}
    starts = dict.fromkeys(buffers, 0) | {b: _read_range(nest, b)[0] for b in _movable(nest)}
    numbers: dict[object, int] = {var: i for i, var in enumerate((*nest.axes, *nest.inner))}
    numbers |= {value: i for i, value in enumerate(nest.values)}

    def described(part: object) -> Hashable:
        match part:
            case Var() | Value():
                return numbers.get(part)
            case Buffer():
                return buffers[part]
            case Index():
                return described(part.terms), part.constant
            case tuple():
                return tuple(map(described, part))
            case Atom() | Store():
                return by_fields(part)
        return part

    def by_fields(part: Any, *skipped: str) -> Hashable:
        names = (f.name for f in fields(part) if f.name not in skipped)
        return type(part), *(described(getattr(part, name)) for name in names)

    def defined(value: Value) -> Hashable:
        match value:
            case Literal() | Register():
                return type(value), value.dtype
            case Load():
                return by_fields(value, "index"), described(value.index - starts[value.buffer])
        return by_fields(value)

    outline = (
        by_fields(nest, "terms"),
        tuple(var.extent for var in (*nest.axes, *nest.inner)),
        tuple((buffer.dtype, buffer.size) for buffer in buffers),
        tuple(map(defined, nest.values)),
    )
    literals = tuple(value for value in nest.values if isinstance(value, Literal))
    return Form(outline, tuple(buffers), tuple(starts.values()), literals)


def generalized(nests: Sequence[Nest], constants: dict[Buffer, Term]) -> dict[Nest, Form]:
    """The nests with their forms. Where one has many versions, what varies is read from memory."""
    forms = {nest: form_of(nest) for nest in nests}
    alike: dict[Hashable, list[Nest]] = defaultdict(list)
    for nest, form in forms.items():
        alike[form.outline].append(nest)
    result = {nest: (nest, form) for nest, form in forms.items()}
    for twins in alike.values():
        versions = [forms[nest] for nest in twins]
        if len({form.version for form in versions}) > MAX_VERSIONS:
            starts = _varying([form.starts for form in versions])
            literals = _varying([form.literals for form in versions])
            for nest, form in zip(twins, versions, strict=True):
                moving = [form.buffers[i] for i in starts]
                changing = [form.literals[i] for i in literals]
                general = _with_operands(nest, moving, changing, constants)
                result[nest] = general, form_of(general)
    return dict(result.values())


def _varying(rows: Sequence[Sequence[Hashable]]) -> list[int]:
    return [i for i, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]


def _with_operands(
    nest: Nest, moving: list[Buffer], literals: list[Literal], constants: dict[Buffer, Term]
) -> Nest:
    """The nest reading excerpts of the `moving` buffers, and `literals` from new constants."""
    excerpts = {}
    for buffer in moving:
        start, stop = _read_range(nest, buffer)
        excerpts[buffer] = Excerpt(buffer.dtype, stop - start, buffer, start)
    cells = {literal: Buffer(literal.dtype, 1) for literal in literals}
    constants |= {cell: Term(literal.scalar) for literal, cell in cells.items()}

    def from_excerpt(read: Load) -> Value:
        if (excerpt := excerpts.get(read.buffer)) is None:
            return read
        return read.moved(excerpt, read.index - excerpt.start, read.conditions)

    loaded: dict[Value, Value] = {lit: load(cell, Index.of(0)) for lit, cell in cells.items()}
    return nest.substituted(Substitution(replacements=loaded, on_load=from_excerpt))


def _movable(nest: Nest) -> list[Buffer]:
    """The buffers that an excerpt can stand in for. Loads inside lookups cannot be moved."""
    if nest.has_lookups or isinstance(nest, Calling):
        return []
    fixed = {r.buffer for r in nest.loads if not is_static((r.buffer.size, *r.index.bounds))}
    return [buffer for buffer in nest.reads if buffer not in nest.results and buffer not in fixed]


def _read_range(nest: Nest, buffer: Buffer) -> tuple[int, int]:
    reads = [read for read in nest.loads if read.buffer is buffer]
    start = min(read.index.bounds[0] for read in reads)
    stop = max(read.index.bounds[1] + read.span for read in reads)
    start = min(max(start, 0), buffer.size - 1)
    return start, max(min(stop, buffer.size), start + 1)
