"""A model's graph for one kind of call, and its guard: the shapes, and what decided shapes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from tensoregg.frontend.onnx.folding import Oracle
from tensoregg.frontend.onnx.syntax import Model
from tensoregg.ir import Graph, Shape, Term, ops, postorder

Feed = Mapping[str, np.ndarray]


class Runnable(Protocol):
    graph: Graph
    call: Callable[..., list[np.ndarray]]


_Program = TypeVar("_Program", bound=Runnable)


@dataclass(frozen=True)
class Assumption:
    """The value that a term had when a variant was imported."""

    term: Term
    probe: Any
    """The program that finds the term's value in a call. None if the term is an input."""
    value: np.ndarray


Facts = dict[Term, Assumption]
"""What has been learnt of one call, so that no probe runs twice for it."""


@dataclass(frozen=True)
class Guard:
    shapes: Mapping[str, Shape]
    assumptions: tuple[Assumption, ...] = ()
    """In the order in which they were made: a later term may be valid only given the earlier."""

    def __call__(self, shapes: Mapping[str, Shape], feed: Feed, facts: Facts) -> Feed | None:
        if shapes != self.shapes:
            return None
        for assumed in self.assumptions:
            if (term := assumed.term) not in facts:
                facts[term] = replace(assumed, value=_measured(term, assumed.probe, feed))
            if facts[term].value.tobytes() != assumed.value.tobytes():
                return None
        return feed


@dataclass(frozen=True)
class Specialiser(Generic[_Program]):
    """Makes a model's variants, each a guard and a program."""

    model: Callable[[], Model]
    build: Callable[[Graph], _Program]

    def for_shapes(self, shapes: Mapping[str, Shape]) -> tuple[Guard, _Program]:
        """An `UndecidedError` says that they are not enough."""
        return Guard(shapes), self.build(self._import(shapes))

    def for_call(
        self, shapes: Mapping[str, Shape], feed: Feed, facts: Facts
    ) -> tuple[Guard, _Program]:
        assumptions: list[Assumption] = []

        def oracle(term: Term) -> np.ndarray:
            if term not in facts:
                probe = self._probe(term)
                facts[term] = Assumption(term, probe, _measured(term, probe, feed))
            assumptions.append(facts[term])
            return facts[term].value

        graph = self._import(shapes, oracle)
        return Guard(shapes, tuple(assumptions)), self.build(graph)

    def for_graph(self, graph: Graph, values: Mapping[Term, np.ndarray]) -> tuple[Guard, _Program]:
        """For one that was imported earlier, when its terms had these values."""
        shapes = dict(zip(_names(graph), (x.shape for x in graph.inputs), strict=True))
        assumptions = tuple(Assumption(term, self._probe(term), x) for term, x in values.items())
        return Guard(shapes, assumptions), self.build(graph)

    def _import(self, shapes: Mapping[str, Shape], oracle: Oracle | None = None) -> Graph:
        from tensoregg.frontend.onnx.importer import import_model  # it imports onnx

        return import_model(self.model(), shapes, oracle)

    def _probe(self, term: Term) -> _Program | None:
        return None if isinstance(term.op, ops.Input) else self.build(probe_graph(term))


def probe_graph(term: Term) -> Graph:
    return Graph(tuple(x for x in postorder([term]) if isinstance(x.op, ops.Input)), (term,))


def _names(graph: Graph) -> list[str]:
    return [x.op.name for x in graph.inputs if isinstance(x.op, ops.Input)]


def _measured(term: Term, probe: Runnable | None, feed: Feed) -> np.ndarray:
    if isinstance(term.op, ops.Input):
        return feed[term.op.name].copy()
    assert probe is not None
    return probe.call(*(feed[name] for name in _names(probe.graph)))[0]
