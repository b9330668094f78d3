"""A model's programs, one for each set of shapes and of the values that decide shapes."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from tensoregg.frontend.onnx.folding import Oracle
from tensoregg.frontend.onnx.syntax import Model
from tensoregg.ir import Graph, Shape, Term, ops, postorder
from tensoregg.support.locks import Lock

# Enough for the batch sizes or sequence lengths that a service buckets its requests into. One that
# was dropped comes back from the disk cache.
MAX_VARIANTS = 32

Feed = Mapping[str, np.ndarray]


class Runnable(Protocol):
    def call(self, *arrays: np.ndarray) -> list[np.ndarray]: ...


_Program = TypeVar("_Program", bound=Runnable)


@dataclass(frozen=True)
class Probe:
    """The program that finds the value of a term in a call, from the inputs with these names."""

    inputs: list[str]
    program: Any


@dataclass(frozen=True)
class Assumption:
    """The value that a term had when a variant was imported."""

    term: Term
    probe: Probe | None
    """None if the term is an input."""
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

    def __init__(
        self, model: Model | Callable[[], Model], build: Callable[[Graph], _Program]
    ) -> None:
        self._model, self._build = model, build
        self._table: tuple[Variant[_Program], ...] = ()
        self._building = Lock()
        self._clock = itertools.count()

    @property
    def model(self) -> Model:
        return self._model() if callable(self._model) else self._model

    @property
    def table(self) -> tuple[Variant[_Program], ...]:
        """The newest first."""
        return self._table

    @property
    def newest(self) -> Variant[_Program] | None:
        return next(iter(self._table), None)

    def prepare(self, shapes: Mapping[str, Shape]) -> None:
        """Build the variant for `shapes`. An `UndecidedError` says that they are not enough."""
        with self._building:
            self._add(shapes, (), self._import(shapes))

    def restore(self, graph: Graph, values: Mapping[Term, np.ndarray]) -> None:
        """Build a variant that was imported earlier, when its terms had these values."""
        facts = tuple(Assumption(term, self._probe(term), x) for term, x in values.items())
        self._add(
            dict(zip(_names(graph), (x.shape for x in graph.inputs), strict=True)), facts, graph
        )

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
                value = _measured(assumption.term, assumption.probe, feed)
                facts[assumption.term] = replace(assumption, value=value)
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
                probe = self._probe(term)
                facts[term] = Assumption(term, probe, _measured(term, probe, feed))
            assumptions.append(facts[term])
            return facts[term].value

        graph = self._import(shapes, oracle)
        return self._add(shapes, tuple(assumptions), graph)

    def _import(self, shapes: Mapping[str, Shape], oracle: Oracle | None = None) -> Graph:
        from tensoregg.frontend.onnx.importer import import_model  # it imports onnx

        return import_model(self.model, shapes, oracle)

    def _probe(self, term: Term) -> Probe | None:
        if isinstance(term.op, ops.Input):
            return None
        graph = probe_graph(term)
        return Probe(_names(graph), self._build(graph))

    def _add(
        self, shapes: Mapping[str, Shape], assumptions: tuple[Assumption, ...], graph: Graph
    ) -> Variant[_Program]:
        variant = Variant(shapes, assumptions, graph, self._build(graph), next(self._clock))
        recent = sorted(self._table, key=lambda other: other.last_used, reverse=True)
        self._table = (variant, *recent[: MAX_VARIANTS - 1])
        return variant


def probe_graph(term: Term) -> Graph:
    return Graph(tuple(x for x in postorder([term]) if isinstance(x.op, ops.Input)), (term,))


def _names(graph: Graph) -> list[str]:
    return [x.op.name for x in graph.inputs if isinstance(x.op, ops.Input)]


def _measured(term: Term, probe: Probe | None, feed: Feed) -> np.ndarray:
    if isinstance(term.op, ops.Input):
        return feed[term.op.name].copy()
    assert probe is not None
    return probe.program.call(*(feed[name] for name in probe.inputs))[0]
