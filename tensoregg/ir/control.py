"""Loops and branches: operators that hold graphs. `scopes` builds them.

A body is closed: it reads its parameters and constants, and no other term of the graph around it.
It may use that graph's symbols.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tensoregg.errors import ShapeError, UnsupportedError
from tensoregg.ir import ops
from tensoregg.ir.agenda import guarded
from tensoregg.ir.dims import (
    MAX_EXTENT,
    Dim,
    Sizes,
    Symbol,
    hint,
    proved,
    substitute,
    symbols_in,
)
from tensoregg.ir.dtypes import BOOL
from tensoregg.ir.graph import Graph, specialized
from tensoregg.ir.interpreter import run_body
from tensoregg.ir.ops.checks import literal
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.term import Term, scalar
from tensoregg.ir.traits import Access, Read, Role, Traits
from tensoregg.ir.types import TensorType

# Passes recurse into bodies, so their depth is bounded.
MAX_NESTING = 48
# What a loop that tests a condition is priced at.
LIKELY_STEPS = 16

_FLAG = TensorType(BOOL, ())


@dataclass(frozen=True, repr=False)
class Control(ops.Op, abstract=True):
    """What loops and branches share."""

    varies = True

    @property
    @abstractmethod
    def bodies(self) -> tuple[Graph, ...]: ...

    @abstractmethod
    def with_bodies(self, bodies: Sequence[Graph]) -> Self: ...

    @property
    @abstractmethod
    def runs(self) -> float:
        """How often each body likely runs."""

    @property
    def own_symbols(self) -> tuple[Symbol, ...]:
        """Those that it binds."""
        return tuple(symbol for body in self.bodies for symbol in self._bound_in(body))

    def _bound_in(self, body: Graph) -> tuple[Symbol, ...]:
        return tuple(symbol for symbol, _ in body.sizes)

    @cached_property
    def guarded_bodies(self) -> tuple[Graph, ...]:
        return tuple(map(guarded, self.bodies))

    @cached_property
    def nested(self) -> tuple["Control", ...]:
        terms = (term for body in self.bodies for term in body.terms)
        return tuple(term.op for term in terms if isinstance(term.op, Control))

    @cached_property
    def depth(self) -> int:
        return 1 + max((op.depth for op in self.nested), default=0)

    @cached_property
    def bound_names(self) -> frozenset[str]:
        own = frozenset(symbol.name for symbol in self.own_symbols)
        return own.union(*(op.bound_names for op in self.nested))

    @cached_property
    def free_symbols(self) -> tuple[Symbol, ...]:
        free: list[Symbol] = []
        for body in self.bodies:
            bound = self._bound_in(body)
            used = [end for symbol in bound for end in symbol.parts]
            used += (size for term in (*body.inputs, *body.terms) for size in term.op.dims)
            used += (condition.difference for condition, _ in body.conditions)
            free += (symbol for symbol in symbols_in(used) if symbol not in bound)
        return tuple(dict.fromkeys(free))

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(symbol.atom for symbol in self.free_symbols)

    def evaluate(self, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(self.evaluate_at({}, *operands))

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        reads = [Read(Access.ANY, 0, 1)] * len(operands)  # it is the bodies that load them
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)

    def _unshadowed(self, body: Graph, sizes: Sizes) -> Sizes:
        return {symbol: n for symbol, n in sizes.items() if symbol not in self._bound_in(body)}

    def _check_body(self, body: Graph, operands: Sequence[TensorType]) -> None:
        if self.depth > MAX_NESTING:
            raise UnsupportedError(f"loops and branches nest more than {MAX_NESTING} deep")
        parameters = {term for term in body.inputs if isinstance(term.op, ops.Parameter)}
        is_closed = all(t in parameters for t in body.terms if isinstance(t.op, ops.Input))
        is_closed = is_closed and len(parameters) == len(body.inputs) and not body.aliases
        self.check_shape(is_closed, "a body that reads only its parameters", *operands)
        self._check_types("parameter", [x.type for x in body.inputs], operands)
        bound, given = {*self._bound_in(body)}, symbols_in(n for x in operands for n in x.shape)
        are_own = len(bound) == len(self._bound_in(body)) and bound.isdisjoint(given)
        self.check_shape(are_own, "symbols that are bound once", *operands)

    def _check_types(
        self, what: str, types: Sequence[TensorType], expected: Sequence[TensorType]
    ) -> None:
        self.check_shape(len(types) == len(expected), f"{len(expected)} of each {what}", *types)
        for x, y in zip(types, expected, strict=True):
            self.check_dtype(x.dtype == y.dtype, f"one dtype for each {what}", y, x)
            self.check_shape(x == y, f"one shape for each {what}", y, x)

    def _results(self, types: Sequence[TensorType]) -> TupleType:
        self.check_shape(len(types) > 0, "a result")
        used = symbols_in(extent for x in types for extent in x.shape)
        self.check_shape(not {*used} & {*self.own_symbols}, "sizes known outside it", *types)
        return TupleType.holding(*types)


@dataclass(frozen=True, repr=False)
class While(Control):
    """Runs `body` for each value of `index`, carrying its first operands from step to step.

    The other operands are invariants. The body takes them all, and gives the next carried values.
    """

    index: Symbol
    body: Graph
    is_conditional: bool
    """Whether the first carried value is a bool that must hold before each step."""

    saved_as = "while", "index", "body", "conditional"

    @property
    def count(self) -> int:
        """The most steps that it takes. It takes none if this is negative."""
        return self.index.high + 1

    @property
    def carried(self) -> int:
        return len(self.body.outputs)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_bodies(self, bodies: Sequence[Graph]) -> Self:
        return replace(self, body=bodies[0])

    @property
    def runs(self) -> float:
        count = max(hint(self.count), int(isinstance(self.count, Dim)))
        return min(count, LIKELY_STEPS) if self.is_conditional else count

    def _bound_in(self, body: Graph) -> tuple[Symbol, ...]:
        return self.index, *super()._bound_in(body)

    def infer(self, *operands: TensorType) -> TupleType:
        self._check_body(self.body, operands)
        carried = operands[: self.carried]
        self._check_types("carried value", [y.type for y in self.body.outputs], carried)
        if self.is_conditional:
            self._check_types("condition", operands[:1], [_FLAG])
        is_counter = self.index.low == 0 and not {*symbols_in([self.count])} & {*self.own_symbols}
        self.check_shape(is_counter, "an index that counts from zero", *operands)
        return self._results(carried)

    def specialized(self, sizes: Sizes) -> Self:
        if not self.free_symbols:
            return self
        sizes = self._unshadowed(self.body, sizes)
        index = self.index.given(sizes)
        if proved(index.high < 0):
            inputs = specialized(self.body.inputs, sizes)
            return replace(self, index=index, body=Graph(inputs, inputs[: self.carried]))
        return replace(self, index=index, body=_specialized(self.body, sizes))

    def evaluate_at(self, sizes: Sizes, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        values, invariants = operands[: self.carried], operands[self.carried :]
        for step in range(substitute(self.count, sizes)):
            if self.is_conditional and not values[0]:
                break
            now = {**sizes, self.index: step}
            values = tuple(run_body(self.guarded_bodies[0], (*values, *invariants), now))
        return values

    def shown(self) -> list[str]:
        limit = [] if self.count == MAX_EXTENT else [f"{self.index} < {self.count}"]
        return [*limit, *(["conditional"] if self.is_conditional else [])]

    def __repr__(self) -> str:
        return f"While({self.index!r}, {self.body.digest}, {self.is_conditional})"


@dataclass(frozen=True, repr=False)
class If(Control):
    """The results of one of two bodies, as its first operand says. Both take the others."""

    then: Graph
    otherwise: Graph

    saved_as = "if", "then", "otherwise"

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def with_bodies(self, bodies: Sequence[Graph]) -> Self:
        return type(self)(*bodies)

    @property
    def runs(self) -> float:
        return 0.5

    def infer(self, condition: TensorType, *operands: TensorType) -> TupleType:
        self._check_types("condition", [condition], [_FLAG])
        for body in self.bodies:
            self._check_body(body, operands)
        then, otherwise = ([y.type for y in body.outputs] for body in self.bodies)
        self._check_types("result", otherwise, then)
        return self._results(then)

    def specialized(self, sizes: Sizes) -> Self:
        if not self.free_symbols:
            return self
        return self.with_bodies([_specialized(x, self._unshadowed(x, sizes)) for x in self.bodies])

    def evaluate_at(self, sizes: Sizes, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        then, otherwise = self.guarded_bodies
        return tuple(run_body(then if operands[0] else otherwise, operands[1:], sizes))

    def shown(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        return f"If({self.then.digest}, {self.otherwise.digest})"


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """`graph`, and then each distinct body at any depth within it."""
    found, pending = {graph}, [graph]
    for outer in pending:
        yield outer
        controls = (term.op for term in outer.terms if isinstance(term.op, Control))
        for body in (body for op in controls for body in op.bodies):
            if body not in found:
                found.add(body)
                pending.append(body)


def _specialized(body: Graph, sizes: Sizes) -> Graph:
    """A body that these sizes make impossible is an error only if it runs."""
    try:
        return body.specialized(sizes)
    except ShapeError as error:
        blanks = specialized([scalar(0, y.dtype, y.shape) for y in body.outputs], sizes)
        check = Term(ops.Check("IndexError", literal(str(error))), scalar(False, BOOL))
        return Graph(specialized(body.inputs, sizes), blanks, checks=(check,))
