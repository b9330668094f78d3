"""A model's programs, one for each set of shapes and of the values that decide shapes."""

import itertools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from tensoregg.frontend.onnx.importer import import_model
from tensoregg.frontend.onnx.syntax import Model
from tensoregg.ir import Graph, Shape, Term, ops, postorder

# Enough for the batch sizes or sequence lengths that a service buckets its requests into. One that
# was dropped comes back from the disk cache.
MAX_VARIANTS = 32

Feed = Mapping[str, np.ndarray]


class Runnable(Protocol):
    def call(self, *arrays: np.ndarray) -> list[np.ndarray]: ...


_Program = TypeVar("_Program", bound=Runnable)


@dataclass(frozen=True)
class Assumption:
    """The value that a term had when a variant was imported."""

    term: Term
    measure: Callable[[Feed], np.ndarray]
    value: np.ndarray


@dataclass
class Variant(Generic[_Program]):
    shapes: Mapping[str, Shape]
    assumptions: tuple[Assumption, ...]
    """In the order in which they were made: a later term may be valid only given the earlier."""
    graph: Graph
    program: _Program
    last_used: int


class Variants(Generic[_Program]):
    """A bounded table that threads may share. Building a variant holds up no call of another."""

    def __init__(self, model: Model, build: Callable[[Graph], _Program]) -> None:
        self._model, self._build = model, build
        self._table: tuple[Variant[_Program], ...] = ()
        self._building = threading.Lock()
        self._clock = itertools.count()

    @property
    def newest(self) -> Variant[_Program] | None:
        return next(iter(self._table), None)

    def prepare(self, shapes: Mapping[str, Shape]) -> None:
        """Build the variant for `shapes`. An `UndecidedError` says that they are not enough."""
        with self._building:
            self._add(shapes, (), import_model(self._model, shapes))

    def variant_for(self, feed: Feed) -> Variant[_Program]:
        shapes = {name: array.shape for name, array in feed.items()}
        facts: dict[Term, Assumption] = {}
        if variant := self._find(shapes, feed, facts):
            return variant
        with self._building:
            return self._find(shapes, feed, facts) or self._specialise(shapes, feed, facts)

    def _find(
        self, shapes: Mapping[str, Shape], feed: Feed, facts: dict[Term, Assumption]
    ) -> Variant[_Program] | None:
        """The variant that fits. What it learns of the feed on the way is added to `facts`."""

        def holds(assumption: Assumption) -> bool:
            if assumption.term not in facts:
                facts[assumption.term] = replace(assumption, value=assumption.measure(feed))
            return facts[assumption.term].value.tobytes() == assumption.value.tobytes()

        for variant in self._table:
            if variant.shapes == shapes and all(map(holds, variant.assumptions)):
                variant.last_used = next(self._clock)
                return variant
        return None

    def _specialise(
        self, shapes: Mapping[str, Shape], feed: Feed, facts: dict[Term, Assumption]
    ) -> Variant[_Program]:
        assumptions: list[Assumption] = []

        def oracle(term: Term) -> np.ndarray:
            if term not in facts:
                measure = self._probe(term)
                facts[term] = Assumption(term, measure, measure(feed))
            assumptions.append(facts[term])
            return facts[term].value

        graph = import_model(self._model, shapes, oracle)
        return self._add(shapes, tuple(assumptions), graph)

    def _probe(self, term: Term) -> Callable[[Feed], np.ndarray]:
        """What finds the value of `term` in a call: a program of its own, unless it is an input."""
        inputs = {x: x.op.name for x in postorder([term]) if isinstance(x.op, ops.Input)}
        if term in inputs:
            return lambda feed: feed[inputs[term]].copy()
        program = self._build(Graph(tuple(inputs), (term,)))
        return lambda feed: program.call(*(feed[name] for name in inputs.values()))[0]

    def _add(
        self, shapes: Mapping[str, Shape], assumptions: tuple[Assumption, ...], graph: Graph
    ) -> Variant[_Program]:
        variant = Variant(shapes, assumptions, graph, self._build(graph), next(self._clock))
        recent = sorted(self._table, key=lambda other: other.last_used, reverse=True)
        self._table = (variant, *recent[: MAX_VARIANTS - 1])
        return variant
