"""A model's variants. As a rule it has one, which takes all sizes.

Another is made only for a call that breaks what the import took for granted.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakSet

import numpy as np

from tensoregg.errors import Error, ShapeError
from tensoregg.frontend.onnx.folding import Feed, Knowledge, is_setting
from tensoregg.frontend.onnx.signature import Dimensions, Signature, UndecidedError
from tensoregg.frontend.onnx.symbols import Sizing
from tensoregg.frontend.onnx.syntax import Model
from tensoregg.ir import Graph, Shape, Term, ops, postorder
from tensoregg.ir.binding import bind
from tensoregg.ir.dims import Undecided
from tensoregg.ir.interpreter import interpret

# Each pass simplifies the sizes, and a handful settle them. Any pass gives a correct graph.
_MAX_PASSES = 12


class Runnable(Protocol):
    graph: Graph
    call: Callable[..., list[np.ndarray]]


_Program = TypeVar("_Program", bound=Runnable)


class Imported(NamedTuple):
    graph: Graph
    settings: Mapping[Term, np.ndarray]
    """The inputs whose values it is specialised to."""


class Guard:
    """Answers a call by running the program, which checks its own sizes, or turns it away."""

    def __init__(
        self, program: Runnable, settings: Mapping[Term, np.ndarray], fallback: str = ""
    ) -> None:
        self.program, self.settings = program, settings
        self.fallback = fallback
        """Why sizes that could have been open are not."""
        graph = program.graph
        self.shapes = None if graph.symbols else [x.shape for x in graph.inputs]
        """Those of the last call that it answered."""
        self.example = dict(settings)
        """And the values in that call of the settings that decide sizes."""
        self._names = names_of(graph)
        self._values = [(name_of(x), value.tobytes()) for x, value in settings.items()]
        self._deciding = [x for x in _inputs_of_sizes(graph) if is_setting(x)]

    def __call__(self, feed: Feed, is_dry: bool = False) -> list[np.ndarray] | None:
        """The outputs. A dry call runs the program only if that is how to tell."""
        graph, shapes = self.program.graph, [array.shape for array in feed.values()]
        if list(feed) != self._names or (shapes != self.shapes and not graph.symbols):
            return None
        if self._values and any(feed[x].tobytes() != value for x, value in self._values):
            return None
        try:
            if is_dry and not graph.sizes:
                bind(graph, shapes)
            outputs = [] if is_dry and not graph.sizes else self.program.call(*feed.values())
        except ShapeError:
            return None
        self.shapes = shapes
        for x in self._deciding:
            self.example[x] = feed[name_of(x)].copy()
        return outputs


@dataclass
class Specialiser(Generic[_Program]):
    """Makes a model's variants, each a guard and a program."""

    model: Callable[[], Model]
    signature: Signature
    build: Callable[[Graph], _Program]
    _guessed: set[tuple[tuple[str, Dimensions], ...]] = field(default_factory=set)
    """The declarations for which the general variant has been tried."""
    _guards: WeakSet[Guard] = field(default_factory=WeakSet)
    _fallback: str = ""

    def for_any_call(
        self, imported: Callable[[Mapping[str, Dimensions]], Imported]
    ) -> tuple[Guard, _Program]:
        """An `UndecidedError` says that it takes a call to tell what to build."""
        declared = self.signature.dimensions()
        self._guessed.add(tuple(declared.items()))
        return self.variant(imported(declared))

    def for_call(self, feed: Feed, is_dry: bool = False) -> tuple[Guard, _Program]:
        """The most general variant that takes the call. If none does, the error says why."""
        shapes = {name: array.shape for name, array in feed.items()}
        if self._guards:
            _check_shapes(self.model(), shapes)
        for imported in self._open_imports(feed):
            if _may_take(imported.graph, feed) and not self._program_of(imported):
                with suppress(UndecidedError):
                    return self.variant(imported)
        imported = _imported(self.model(), Sizing(shapes), feed, specialises=True)
        if program := self._program_of(imported):
            program.call(*feed.values())  # it assumes nothing but this call, so its error is real
        return self.variant(imported)

    def for_terms(self, terms: Mapping[str, Term]) -> Graph:
        """The graph for the present sizes of another program's terms."""
        shapes = {name: tuple(map(operator.index, x.shape)) for name, x in terms.items()}
        return general(self.model(), shapes).graph

    def _program_of(self, imported: Imported) -> Runnable | None:
        """That of a variant which is the same as this one, and so has turned the call away."""
        for guard in list(self._guards):
            if guard.program.graph == imported.graph and all(
                np.array_equal(guard.settings.get(x, ()), value)
                for x, value in imported.settings.items()
            ):
                return guard.program
        return None

    def _open_imports(self, feed: Feed) -> Iterator[Imported]:
        """An error here may come of the symbols. If not, the call's own sizes bring it back."""
        shapes = {name: array.shape for name, array in feed.items()}
        declared = self.signature.dimensions(shapes)
        if not self._fallback and (key := tuple(declared.items())) not in self._guessed:
            self._guessed.add(key)
            with suppress(Error):
                yield general(self.model(), declared)
        if not self._fallback:
            with suppress(Error):
                yield _imported(self.model(), Sizing.of(declared, shapes), feed)

    def variant(self, imported: Imported) -> tuple[Guard, _Program]:
        try:
            program = self.build(imported.graph)
        except Undecided as error:
            if self._fallback:
                raise
            self._fallback = str(error)
            raise UndecidedError(str(error)) from None
        self._guards.add(guard := Guard(program, imported.settings, self._fallback))
        return guard, program


def general(model: Model, declared: Mapping[str, Dimensions]) -> Imported:
    """The graph that is guessed to serve every call."""
    sizing = Sizing.of(declared)
    try:
        return _imported(model, sizing, None)
    except (ShapeError, Undecided) as error:
        if isinstance(error, ShapeError) and not sizing.symbols:
            raise
        raise UndecidedError(str(error)) from None


def names_of(graph: Graph) -> list[str]:
    return list(map(name_of, graph.inputs))


def _imported(
    model: Model, sizing: Sizing, feed: Feed | None, *, specialises: bool = False
) -> Imported:
    """Imports the model until what the import assumes no longer simplifies the sizes."""
    from tensoregg.frontend.onnx.importer import import_model  # it imports onnx

    for passes in range(1, _MAX_PASSES + 1):
        knowledge = Knowledge(feed, specialises=specialises, aliases=sizing.aliases)
        try:
            graph = import_model(model, sizing.shapes, knowledge)
        except Error as error:
            refined = sizing.refined(knowledge.conditions, knowledge.sizes)
            if refined == sizing or passes == _MAX_PASSES:
                has_guessed = feed is None and (knowledge.conditions or sizing.aliases)
                if has_guessed and knowledge.sizes and isinstance(error, ShapeError):
                    raise UndecidedError(str(error)) from None  # real data may well fit
                raise
        else:
            if (refined := sizing.rehinted(graph)) == sizing:
                refined = sizing.refined(graph.requirements, knowledge.sizes)
            if refined == sizing:
                break
        sizing = refined
    return Imported(graph, knowledge.settings)


def _check_shapes(model: Model, shapes: Mapping[str, Shape]) -> None:
    """Refuses quickly the shapes that no data could make fit."""
    from tensoregg.frontend.onnx.importer import import_model

    knowledge = Knowledge()
    try:
        import_model(model, shapes, knowledge)
    except Error as error:
        if isinstance(error, ShapeError) and not knowledge.sizes:
            raise


def _may_take(graph: Graph, feed: Feed) -> bool:
    """Whether the call meets what the graph requires, as far as can be told cheaply."""
    try:
        bind(graph, [array.shape for array in feed.values()])
        if graph.sizes and all(map(is_setting, _inputs_of_sizes(graph))):
            conditions = tuple(graph.requirements.items())
            interpret(Graph(graph.inputs, (), graph.sizes, conditions), list(feed.values()))
    except ShapeError:
        return False
    return True


def _inputs_of_sizes(graph: Graph) -> list[Term]:
    return [x for x in postorder(term for _, term in graph.sizes) if isinstance(x.op, ops.Input)]


def name_of(x: Term) -> str:
    assert isinstance(x.op, ops.Input)
    return x.op.name
