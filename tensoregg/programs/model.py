"""An ONNX model as a program."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.driver.tuning import build
from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.export.interface import Interface, has_value
from tensoregg.frontend.numpy import as_term, is_traced
from tensoregg.frontend.numpy.inlining import inlined, takes
from tensoregg.frontend.numpy.recording import is_recording
from tensoregg.frontend.onnx.signature import Dimensions, Shapes, Signature, UndecidedError
from tensoregg.frontend.onnx.syntax import Model
from tensoregg.frontend.onnx.variants import (
    Guard,
    Imported,
    Specialiser,
    general,
    name_of,
    names_of,
)
from tensoregg.frontend.samples import sample_inputs
from tensoregg.ir import Graph
from tensoregg.ir.binding import bind
from tensoregg.ir.dims import closed_by
from tensoregg.programs.apart import rehearse
from tensoregg.programs.program import Program
from tensoregg.programs.remembered import origin_of
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.saving.models import SavedModel
from tensoregg.programs.variants import Variant, Variants
from tensoregg.support import collector

# The reader and the importer are imported where they are used: they import onnx, which takes a
# quarter of a second, and which a saved model does not need.
if TYPE_CHECKING:
    from tensoregg.frontend.onnx.files import Source
    from tensoregg.profiling import Profile

_DTYPE = attrgetter("dtype")


def model_graph(source: "Source", shapes: Shapes | None = None) -> Graph:
    """The graph that `compile` would start from. Dimensions that stay open are symbols."""
    from tensoregg.frontend.onnx.reader import read_model

    model = read_model(source)
    try:
        return general(model, Signature.of(model, shapes).dimensions()).graph
    except UndecidedError as error:
        raise ArgumentError(
            f"{error}\nPass shapes={{...}}, or compile the model and call it."
        ) from None


class ModelProgram(Program):
    """A compiled model. The dimensions that `shapes` leaves open take any size."""

    @collector.paused()
    def __init__(self, source: "Source | Model", shapes: Shapes | None, options: Options) -> None:
        origin, self._options = origin_of(source), options
        self._signature, self._outputs = origin.signature.narrowed(shapes), origin.outputs
        self._variants = Variants[Guard, Compiled]()
        self._specialiser = Specialiser(
            origin.model, self._signature, partial(build, options=options)
        )
        self._undecided = ""

        def imported(declared: Mapping[str, Dimensions]) -> Imported:
            found = origin.general(declared)
            if key := origin.kept_as(declared):
                again = partial(ModelProgram, source, shapes and dict(shapes), options)
                rehearse(again, found.graph, key, options)
            return found

        try:
            self._variants.add(self._specialiser.for_any_call, imported)
        except UndecidedError as error:
            self._undecided = str(error)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's one output, or a tuple of its outputs."""
        outputs = self._call(self._signature.named(args, kwargs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return dict(zip(self._outputs, self._call(feed), strict=True))

    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Valid random inputs, shaped as the last call's were, or else at likely sizes.

        One that decides a shape keeps its value.
        """
        guard = self._newest().guard
        graph = guard.program.graph
        sizes = bind(graph, guard.shapes) if guard.shapes else {s: s.hint for s in graph.symbols}
        samples = sample_inputs(graph, seed, sizes, guard.example)
        return self._signature.coding.sampled(dict(zip(names_of(graph), samples, strict=True)))

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        return super().profile(*args, **(kwargs if args or kwargs else self.sample_inputs()))

    def _call(self, feed: Mapping[str, Any]) -> list[Any]:
        if is_recording() and is_traced(feed):
            return self._inlined(feed)
        if (coding := self._signature.coding).is_plain:
            return self._computed(feed)
        numbers, words = coding.encoded(feed)
        outputs = zip(self._outputs, self._computed(numbers), strict=True)
        return [coding.decoded(name, output, words) for name, output in outputs]

    def _inlined(self, feed: Mapping[str, Any]) -> list[Any]:
        if not self._signature.coding.is_plain:
            raise UnsupportedError(
                "a model with text or random numbers cannot become part of a compiled function. "
                "Call it through tensoregg.outside."
            )
        terms = self._signature.terms(feed, lambda x: as_term(x) if is_traced(x) else None)
        arguments = list(terms.values())
        for guard in (variant.guard for variant in self._variants.table):
            graph = guard.program.graph
            if not guard.settings and names_of(graph) == [*terms] and takes(graph, arguments):
                return inlined(graph, arguments)
        return inlined(self._specialiser.for_terms(terms), arguments)

    def _computed(self, feed: Mapping[str, Any]) -> list[np.ndarray]:
        # A program checks the shapes itself, so the signature's checks can wait until none runs.
        if (arrays := self._plain(feed)) and (found := self._variants.find(arrays)):
            return found[1]
        return self._variants.select(self._specialiser.for_call, self._signature.arrays(feed))[1]

    def _plain(self, feed: Mapping[str, Any]) -> dict[str, Any] | None:
        """The feed in the model's order, if it is just the required arrays, with their dtypes."""
        names = self._signature.required
        if type(feed) is not dict or len(feed) != len(names):
            return None
        arrays: list[Any] = list(map(feed.get, names))
        if {*map(type, arrays)} != {np.ndarray} or list(map(_DTYPE, arrays)) != self._dtypes:
            return None
        return dict(zip(names, arrays, strict=True))

    @cached_property
    def _dtypes(self) -> list[np.dtype]:
        return [self._signature.inputs[name].dtype for name in self._signature.required]

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        numbers, _ = self._signature.coding.encoded(self._signature.named(args, kwargs))
        arrays = self._signature.arrays(numbers)
        compiled, _ = self._variants.select(self._specialiser.for_call, arrays, True)
        return compiled, list(arrays.values())

    def _required(self) -> Sequence[str]:
        return self._signature.required

    def _compiled(self) -> Compiled:
        return self._newest().program

    def _closing(self) -> str:
        return closed_by(reason) if (reason := self._newest().guard.fallback) else ""

    def _saved(self, writer: Writer) -> dict[str, Any]:
        saved = SavedModel(self._signature, self._outputs, self._specialiser, self._variants)
        return saved.write(writer)

    @classmethod
    def _restored(cls, reader: Reader) -> Program:
        self, saved = cls.__new__(cls), SavedModel.read(reader)
        self._signature, self._outputs = saved.signature, saved.outputs
        self._specialiser, self._variants = saved.specialiser, saved.variants
        self._options = reader.options
        self._undecided = "it was saved before any call had shown its shapes"
        return self

    def _interface(self) -> Interface:
        if texts := self._signature.coding.inputs + self._signature.coding.outputs:
            raise UnsupportedError(
                f"{texts[0]!r} is text, and exported C takes and gives only numbers. "
                "Export the model with integer labels."
            )
        variant = self._newest()
        checks = [has_value(x, value, name_of(x)) for x, value in variant.guard.settings.items()]
        return Interface.of(variant.program, self._outputs, checks)

    def _newest(self) -> Variant[Guard, Compiled]:
        if table := self._variants.table:
            return table[0]
        raise ArgumentError(
            f"the model is not compiled yet, because {self._undecided}\n"
            "Pass shapes={...} to compile, or call the program first."
        )
