"""Nests: a stage's loops and the values inside them, before any is tiled, ordered or shared."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ClassVar, Self, TypeVar, cast

from tensoregg.codegen.loops.affine import Bindings, Index, Var
from tensoregg.codegen.loops.statements import Function, Store, values_in
from tensoregg.codegen.loops.values import (
    Buffer,
    Dot,
    Field,
    Load,
    MultiplyAdd,
    Register,
    Substitution,
    Value,
    Within,
    looked_up,
    variables_in,
    walk,
)
from tensoregg.ir import Fn, Term
from tensoregg.ir.dims import is_static
from tensoregg.ir.encodings import IN_PAIRS
from tensoregg.support.lazy import cached_property

Question = TypeVar("Question", bound=Callable[..., object])


@dataclass(frozen=True, kw_only=True, eq=False)
class Nest:
    """For every value of `axes`, in any order, the `stores`: a plain map."""

    kind: ClassVar[str] = "map"

    terms: tuple[Term, ...]
    """What it computes, the result last."""
    axes: tuple[Var, ...]
    stores: tuple[Store, ...]
    inner: tuple[Var, ...] = ()
    """The variables that each result runs over."""
    operands: tuple[Value, ...] = ()
    """What is evaluated for each value of `inner`."""
    lane: Var | None = None
    """The variable that vectors run along, once one is chosen."""
    width: int = 1
    work: float = 0
    """Roughly, the instructions for each vector, once a lane is chosen."""

    @cached_property
    def values(self) -> list[Value]:
        carriers = (replace(self.stores[0], value=operand) for operand in self.operands)
        return values_in([*self.stores, *carriers])

    @cached_property
    def loads(self) -> list[Load]:
        return [value for value in self.values if isinstance(value, Load)]

    @cached_property
    def guards(self) -> list[Within]:
        return [value for value in self.values if isinstance(value, Within)]

    @cached_property
    def accesses(self) -> list[Load | Store]:
        return [*self.loads, *self.stores]

    @cached_property
    def reads(self) -> dict[Buffer, None]:
        return dict.fromkeys(read.buffer for read in self.loads)

    @property
    def result(self) -> Buffer:
        """The first of its results, which stands for their size."""
        return self.stores[0].buffer

    @cached_property
    def results(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(store.buffer for store in self.stores))

    @cached_property
    def is_static(self) -> bool:
        """Whether the extents of its loops and the sizes of its buffers are plain integers."""
        extents = (var.extent for var in (*self.axes, *self.inner))
        return is_static([*extents, *(access.buffer.size for access in self.accesses)])

    @cached_property
    def has_lookups(self) -> bool:
        return any(map(looked_up, self.indices()))

    @cached_property
    def answers(self) -> dict[object, Any]:
        """To the questions that are `remembered`."""
        return {}

    def indices(self) -> Iterator[Index]:
        yield from (index for value in self.values for index in value.indices)
        yield from (store.index for store in self.stores)

    def substituted(self, substitution: Substitution) -> Self:
        stores = (new for store in self.stores for new in store.substituted(substitution))
        operands = tuple(map(substitution, self.operands))
        return replace(self, stores=tuple(stores), operands=operands)

    def rebound(self, bindings: Bindings, successors: Mapping[Var, Sequence[Var]]) -> Self:
        """The nest after `bindings`, with each variable's successors in its place as loops.

        The lane passes to the last successor of its variable.
        """

        def after(variables: Sequence[Var]) -> tuple[Var, ...]:
            return tuple(new for var in variables for new in successors.get(var, [var]))

        lane = self.lane and next(reversed(after([self.lane])), None)
        renamed = replace(self, axes=after(self.axes), inner=after(self.inner), lane=lane)
        return renamed.substituted(Substitution(bindings))


def remembered(question: Question) -> Question:
    """For a function of a nest and more. Every run that a nest may join asks the same of it."""

    @wraps(question)
    def asked(nest: Nest, *details: object) -> object:
        try:
            return nest.answers[question, details]
        except KeyError:
            pass
        return nest.answers.setdefault((question, details), question(nest, *details))

    return cast(Question, asked)


@dataclass(frozen=True, kw_only=True, eq=False)
class Accumulation(Nest):
    """A nest whose stores read `total`: `fn` over its operand, or over the product of two."""

    fn: Fn
    total: Register


class Reduction(Accumulation):
    kind = "reduction"


class Scan(Accumulation):
    """Stores the total at every step, in order."""

    kind = "scan"


class Scatter(Nest):
    """Runs its stores for every value of `inner`, in order."""

    kind = "scatter"


@dataclass(frozen=True, kw_only=True, eq=False)
class Contraction(Accumulation):
    """A sum of products, in which the first factor is the same for all columns: the last axis.

    Its operands are the two factors. If those are quantized by blocks of the depth, four more
    follow: what a block's sum starts from, the register that stands for that sum, and two values
    whose product then joins the total. If bytes were spilled (`pairs.py`), three follow: a panel's
    count of extra steps, and for each of those the step that it repeats, and its second factor.
    """

    kind = "contraction"

    vectors: int
    """How many vectors of columns make a panel."""
    packed: bool
    """Whether the second factor lies panel by panel, padded to whole vectors."""
    registers: int
    """The vector registers that a tile may fill."""
    bytewise: str | None = None
    """The kinds of the factors' bytes, if each is a word of four."""
    row: Index | None = None
    """The number of the result's row, if no later column of it is read."""

    def indices(self) -> Iterator[Index]:
        yield from super().indices()
        yield from filter(None, [self.row])

    def substituted(self, substitution: Substitution) -> Self:
        row = self.row and substitution.index(self.row)
        return replace(super().substituted(substitution), row=row)

    @cached_property
    def stream(self) -> Load | None:
        """The load that the second factor is, or is decoded from."""
        return next((x for x in walk(self.operands[1:2]) if isinstance(x, Load)), None)

    @property
    def stream_bytes(self) -> int:
        """The size of all the second factors, once they are decoded."""
        count = self.stream.buffer.size // self.stream.span if self.stream else 0
        count *= math.prod(var.extent for var in self.fields)
        return count * self.operands[1].dtype.itemsize

    @cached_property
    def fields(self) -> tuple[Var, ...]:
        """The inner loops that run over the fields of one word."""
        shifts = (x.shift for x in walk(self.operands[1:2]) if isinstance(x, Field))
        variables = variables_in((), shifts)
        return tuple(var for var in self.inner if var in variables)

    @property
    def blockwise(self) -> tuple[Value, ...]:
        return () if self.bytewise == IN_PAIRS else self.operands[2:]

    @property
    def spilled(self) -> tuple[Value, ...]:
        return self.operands[2:] if self.bytewise == IN_PAIRS else ()

    @cached_property
    def in_block(self) -> tuple[Var, ...]:
        """The inner loops that run within a quantized block, if each has a sum of its own."""
        across = variables_in(self.blockwise, ())
        return tuple(var for var in self.inner if var not in across) if self.blockwise else ()

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return Dot(self.bytewise, a, b, total) if self.bytewise else MultiplyAdd(a, b, total)


class Finding(Nest):
    """Stores the positions at which its operand, a load along a whole buffer, is true."""

    kind = "nonzero"


@dataclass(frozen=True, kw_only=True, eq=False)
class Ordering(Nest):
    """Compares the elements of each row. Its operand is a load that is contiguous along `inner`."""

    position: Register


@dataclass(frozen=True, kw_only=True, eq=False)
class Sorting(Ordering):
    """Its stores read each `key` in order, or its `position`, or both."""

    kind = "sort"

    key: Register
    wanted: tuple[tuple[int, int], ...]
    """See `SortRow`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Searching(Ordering):
    """Its store reads the `position` of the row's extreme."""

    kind = "search"

    fn: Fn


@dataclass(frozen=True, kw_only=True, eq=False)
class Calling(Nest):
    """Leaves its results to a function. `inner` stands for the time that this takes."""

    kind = "call"

    function: Function
    arguments: tuple[Buffer, ...]
    sizes: tuple[int, ...]

    @cached_property
    def reads(self) -> dict[Buffer, None]:
        return dict.fromkeys(self.arguments)
