"""Programs written as index expressions."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensoregg.driver.options import OPTION_NAMES, Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.driver.tuning import build
from tensoregg.errors import ArgumentError, DTypeError, Error, ShapeError
from tensoregg.export.interface import Interface
from tensoregg.format.fields import expect, reading, texts
from tensoregg.frontend.numpy import as_term, is_traced
from tensoregg.frontend.numpy.inlining import inlined
from tensoregg.frontend.plain import plain_array
from tensoregg.frontend.samples import sample_inputs
from tensoregg.ir import Graph, TensorType
from tensoregg.ir.dtypes import offered_real
from tensoregg.ir.term import integers
from tensoregg.programs.program import Program
from tensoregg.programs.saving.archive import Reader, Writer

_TYPE = re.compile(r"\s*(\w+)\s*\[([\d,\s]*)\]\s*")


class ExpressionProgram(Program):
    """A compiled index expression. It takes its inputs by name, or in the order first given."""

    def __init__(
        self,
        text: str,
        arrays: Mapping[str, Any],
        options: Options,
        extra_outputs: Iterable[str] = (),
    ) -> None:
        from tensoregg.frontend.index import import_expression  # slow to import

        imported = import_expression(text, _types(text, arrays), extra_outputs)
        self._inputs, self._outputs = imported.input_names, imported.output_names
        self._options, self._program = options, build(imported.graph, options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The one output, or a tuple of the outputs."""
        if kwargs or len(args) != len(self._inputs):
            args = self._bind(args, kwargs)
        results = self._results(args)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if not isinstance(feed, Mapping):
            raise ArgumentError(f"run takes a dict of inputs by name, not a {type(feed).__name__}")
        return dict(zip(self._outputs, self._results(self._bind((), feed)), strict=True))

    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        return dict(zip(self._inputs, sample_inputs(self._program.graph, seed), strict=True))

    def _required(self) -> Sequence[str]:
        return self._inputs

    def _compiled(self) -> Compiled:
        return self._program

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        return self._program, list(map(plain_array, self._inputs, self._bind(args, kwargs)))

    def _saved(self, writer: Writer) -> dict[str, Any]:
        names = {"inputs": self._inputs, "outputs": self._outputs}
        return {"kind": "expression", **names, "program": writer.program(self._program)}

    @classmethod
    def _restored(cls, reader: Reader) -> Program:
        self, source = cls.__new__(cls), reader.source
        with reading(reader.name):
            graph = reader.program(source["program"])
            self._inputs, self._outputs = texts(source["inputs"]), texts(source["outputs"])
            counts = len(graph.inputs), len(graph.outputs)
            expect(
                (len(self._inputs), len(self._outputs)) == counts, "it has too many or few names"
            )
        self._options, self._program = reader.options, reader.build(graph)
        return self

    def _interface(self) -> Interface:
        return Interface.of(self._program, self._outputs)

    def _results(self, args: tuple[Any, ...]) -> Sequence[Any]:
        if all(type(x) is np.ndarray for x in args):
            return self._program.call(*args)
        if not is_traced(args):
            return self._program.call(*map(plain_array, self._inputs, args))
        # Called by a function that is being traced, it becomes part of that function's program.
        graph = self._program.graph
        given = dict(zip(graph.inputs, map(as_term, args), strict=True))
        for name, (x, term) in zip(self._inputs, given.items(), strict=True):
            if term.type != x.type:
                kind = ShapeError if term.dtype == x.dtype else DTypeError
                raise kind(f"{name} is {term.type}, but the expression was compiled for {x.type}")
        return inlined(graph, list(given.values()))

    def _bind(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        rest = self._inputs[len(args) :]
        if len(args) > len(self._inputs) or set(named) != set(rest):
            raise ArgumentError(
                f"the expression's inputs are ({', '.join(self._inputs)}), but it was given "
                f"{len(args)} by position and ({', '.join(map(str, named))}) by name"
            )
        return (*args, *(named[name] for name in rest))


def expression_graph(text: str, arrays: Mapping[str, Any]) -> Graph:
    """The expression as written, for inputs of the types that `arrays` have."""
    from tensoregg.frontend.index import import_expression  # slow to import

    return import_expression(text, _types(text, arrays)).graph


def einstein_v2(
    exprss: str,
    input_dict: Mapping[str, Any],
    extra_outputs: Iterable[str] = (),
    **options: Any,
) -> Program:
    """Compile an index expression from the arguments, and by the names, that Antares takes.

    Each input is described as `{"dtype": "float32", "shape": [3, 4]}` or as `"float32[3, 4]"`.
    `extra_outputs` names tensors to return although a later statement reads them. The options
    are those of `tensoregg.compile`.
    """
    if not isinstance(exprss, str) or not isinstance(input_dict, Mapping):
        raise ArgumentError(
            "einstein_v2 takes the expression's text and a dict that describes its inputs, "
            f"not {type(exprss).__name__} and {type(input_dict).__name__}"
        )
    types = {name: _described(name, description) for name, description in input_dict.items()}
    names = [extra_outputs] if isinstance(extra_outputs, str) else extra_outputs
    return ExpressionProgram(exprss, types, Options.of(**options), names)


def _types(text: str, arrays: Mapping[str, Any]) -> dict[str, TensorType]:
    """Antares allows a described input to go unused. An unused keyword is a misspelt option."""
    types, words = {}, set(re.findall(r"\w+", text))
    for name, x in arrays.items():
        if not isinstance(x, TensorType) and name not in words:
            raise ArgumentError(
                f"{name!r} is no tensor of the index expression, and no option. "
                f"The options are {', '.join(OPTION_NAMES)}."
            )
        types[name] = x if isinstance(x, TensorType) else TensorType.of(plain_array(name, x))
    return types


def _described(name: str, description: Any) -> TensorType:
    if isinstance(description, str) and (parts := _TYPE.fullmatch(description)):
        description = {"dtype": parts[1], "shape": list(map(int, re.findall(r"\d+", parts[2])))}
    try:
        return TensorType(
            offered_real(np.dtype(description["dtype"])), integers(description["shape"])
        )
    except Error as error:
        raise type(error)(f"input {name!r}: {error}") from None
    except (TypeError, LookupError):
        raise ArgumentError(
            f"input_dict describes {name!r} as {description!r}. "
            "Write {'dtype': 'float32', 'shape': [3, 4]}, with a NumPy dtype and whole numbers."
        ) from None
