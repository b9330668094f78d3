"""An ONNX model as a program."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.driver.tuning import build
from tensoregg.errors import ArgumentError
from tensoregg.export.interface import Interface, has_value
from tensoregg.frontend.onnx.folding import UndecidedError
from tensoregg.frontend.onnx.signature import Shapes, Signature
from tensoregg.frontend.onnx.variants import Guard, Specialiser
from tensoregg.frontend.samples import sample_inputs
from tensoregg.ir import Graph, ops
from tensoregg.programs.program import Program
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.saving.models import SavedModel
from tensoregg.programs.variants import Variant, Variants

# The reader and the importer are imported where they are used: they import onnx, which takes a
# quarter of a second, and which a saved model does not need.
if TYPE_CHECKING:
    from tensoregg.frontend.onnx.reader import Source


def model_graph(source: "Source", shapes: Shapes | None = None) -> Graph:
    """The graph of a model whose shapes are all told by the model itself and by `shapes`."""
    from tensoregg.frontend.onnx.importer import import_model
    from tensoregg.frontend.onnx.reader import read_model

    model = read_model(source)
    try:
        return import_model(model, Signature.of(model, shapes).expected_shapes())
    except UndecidedError as error:
        raise ArgumentError(
            f"{error}\nPass shapes={{...}}, or compile the model and call it."
        ) from None


class ModelProgram(Program):
    """A compiled model. What `shapes` leaves open is specialised when a call shows it."""

    def __init__(self, source: "Source", shapes: Shapes | None, options: Options) -> None:
        from tensoregg.frontend.onnx.reader import read_model

        model, self._options = read_model(source), options
        self._signature = Signature.of(model, shapes)
        self._outputs = model.body.outputs
        self._variants = Variants[Guard, Compiled]()
        self._specialiser = Specialiser(lambda: model, partial(build, options=options))
        self._undecided = ""
        try:
            self._variants.add(self._specialiser.for_shapes, self._signature.expected_shapes())
        except UndecidedError as error:
            self._undecided = str(error)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The model's one output, or a tuple of its outputs."""
        outputs = self._call(self._signature.named(args, kwargs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return dict(zip(self._outputs, self._call(feed), strict=True))

    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Valid random inputs for the newest variant. One that decides a shape keeps its value."""
        guard, graph = self._newest().guard, self._compiled().graph
        samples = dict(zip(guard.shapes, sample_inputs(graph, seed), strict=True))
        for assumption in guard.assumptions:
            if isinstance(assumption.term.op, ops.Input):
                samples[assumption.term.op.name] = assumption.value.copy()
        return samples

    def _call(self, feed: Mapping[str, Any]) -> list[np.ndarray]:
        compiled, arrays = self._select(feed)
        return compiled.call(*arrays.values())

    def _select(self, feed: Mapping[str, Any]) -> tuple[Compiled, Mapping[str, np.ndarray]]:
        arrays = self._signature.arrays(feed)
        shapes = {name: array.shape for name, array in arrays.items()}
        return self._variants.select(self._specialiser.for_call, shapes, arrays, {})

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        compiled, arrays = self._select(self._signature.named(args, kwargs))
        return compiled, list(arrays.values())

    def _required(self) -> Sequence[str]:
        return self._signature.required

    def _compiled(self) -> Compiled:
        return self._newest().program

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
        variant = self._newest()
        checks = [
            has_value(x.term, x.value, getattr(x.term.op, "name", "a value that decides a shape"))
            for x in variant.guard.assumptions
        ]
        return Interface.of(variant.program, self._outputs, checks)

    def _newest(self) -> Variant[Guard, Compiled]:
        if table := self._variants.table:
            return table[0]
        raise ArgumentError(
            f"the model is not compiled yet, because {self._undecided}\n"
            "Pass shapes={...} to compile, or call the program first."
        )
