"""A function's parameters and variants, and calls of them once the function itself is gone."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import ArgumentError, Error, UnsupportedError
from tensoregg.format.fields import expect, reading, texts, typed
from tensoregg.format.terms import row_type, type_row
from tensoregg.frontend.numpy.calls.script import Listing, same
from tensoregg.frontend.numpy.calls.steps import Mismatch, Steps
from tensoregg.ir import Graph, TensorType
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.saving.translation import StepWriter, Translation

_Parameter = inspect.Parameter
_UNNAMED = inspect.signature(lambda *args, **kwargs: None)


@dataclass(frozen=True)
class Parameters:
    """An argument goes by its parameter's name, or as `rest[0]` and so on."""

    positional: tuple[str, ...]
    rest: str | None
    keyword_only: tuple[str, ...]
    defaults: Mapping[str, Any]

    @classmethod
    def of(cls, signature: inspect.Signature | None) -> "Parameters":
        listed = (_UNNAMED if signature is None else signature).parameters.values()

        def names(*kinds: Any) -> tuple[str, ...]:
            return tuple(x.name for x in listed if x.kind in kinds)

        return cls(
            names(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD),
            next(iter(names(_Parameter.VAR_POSITIONAL)), None),
            names(_Parameter.KEYWORD_ONLY),
            {x.name: x.default for x in listed if x.default is not x.empty},
        )

    def name_at(self, position: int) -> str:
        if position < len(self.positional):
            return self.positional[position]
        return f"{self.rest}[{position - len(self.positional)}]"

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = dict(zip(self.positional, args, strict=False))
        if len(args) > len(named):
            if self.rest is None:
                raise ArgumentError(
                    f"the function takes {len(named)} argument(s) by position "
                    f"({', '.join(named)}), but was given {len(args)}"
                )
            named |= {self.name_at(i): args[i] for i in range(len(named), len(args))}
        if kwargs and (twice := named.keys() & kwargs.keys()):
            raise ArgumentError(f"the argument {min(twice)!r} is given by position and by name")
        named.update(kwargs)
        return named

    def adapted(self, named: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
        """The arguments, with defaults added or taken out until they are the `wanted` ones."""
        defaults = self.defaults
        named = {name: defaults[name] for name in wanted if name in defaults} | named
        for name in named.keys() & defaults.keys() - {*wanted}:
            if same(named[name], defaults[name]):
                del named[name]
        # A function of **keywords can see their order.
        given, expected = (
            [name for name in names if name not in (*self.positional, *self.keyword_only)]
            for names in (named, wanted)
        )
        if named.keys() != {*wanted} or given != expected:
            raise Mismatch(
                ArgumentError,
                f"the call has the arguments ({', '.join(named)}), but the program was saved for "
                f"({', '.join(wanted)})",
            )
        return named


@dataclass(frozen=True)
class Examples:
    """The first call's arguments, with None for each array, and the arrays' types by path."""

    args: Mapping[str, Any]
    kwargs: Mapping[str, Any]
    types: Mapping[str, TensorType]


@dataclass(frozen=True)
class Variant:
    arguments: list[str]
    steps: Steps
    compiled: Compiled


def translated(
    parameters: Parameters,
    variants: Sequence[tuple[Listing, Compiled]],
    retraced: Callable[[], tuple[Listing, Compiled]],
    options: Options,
) -> list[Variant]:
    """The variants that can be stored. `retraced` makes one for ordinary arguments, if none is."""
    scratch, stored = Writer(options), []
    for listing, compiled in variants:
        with contextlib.suppress(UnsupportedError):
            stored.append((Translation(listing, parameters.name_at, scratch), compiled))
    if all(translation.has_twins for translation, _ in stored):
        listing, compiled = retraced()
        stored.insert(0, (Translation(listing, parameters.name_at, scratch), compiled))
    return [
        Variant(x.parameters, Steps(x.rows, scratch.tensor_at, scratch.classes), compiled)
        for x, compiled in stored
    ]


def _variant_row(variant: Variant, writer: Writer) -> dict[str, Any]:
    steps = variant.steps
    writer.classes |= steps.record_classes
    return {
        "arguments": variant.arguments,
        "steps": [
            ["tensor", writer.tensor(steps.known[i])] if row[0] == "tensor" else row
            for i, row in enumerate(steps.rows)
        ],
        "program": writer.program(variant.compiled),
    }


def function_row(
    parameters: Parameters, examples: Examples, variants: Sequence[Variant], writer: Writer
) -> dict[str, Any]:
    defaults = {}
    for name, value in parameters.defaults.items():
        steps = StepWriter(writer)
        try:
            defaults[name] = steps.result(steps.literal(value))
        except UnsupportedError:
            continue
    steps = StepWriter(writer)
    blanks = steps.literal(
        (dict(examples.args), dict(examples.kwargs)), lambda _: steps.literal(None)
    )
    return {
        "kind": "function",
        "positional": parameters.positional,
        "rest": parameters.rest,
        "keyword_only": parameters.keyword_only,
        "defaults": defaults,
        "examples": steps.result(blanks),
        "arrays": {path: type_row(x) for path, x in examples.types.items()},
        "variants": [_variant_row(variant, writer) for variant in variants],
    }


class SavedFunction:
    def __init__(self, reader: Reader) -> None:
        source = reader.source
        with reading(reader.name):
            defaults = typed(source["defaults"], dict)
            self.parameters = Parameters(
                texts(source["positional"]),
                None if source["rest"] is None else typed(source["rest"], str),
                texts(source["keyword_only"]),
                {name: _value(rows, reader) for name, rows in defaults.items()},
            )
            args, kwargs = (typed(x, dict) for x in _value(source["examples"], reader))
            texts([*args, *kwargs])
            types = {path: row_type(row) for path, row in typed(source["arrays"], dict).items()}
            self.examples = Examples(args, kwargs, types)
            variants = [_variant(row, reader) for row in source["variants"]]
            expect(bool(variants), "the function has no variant")
        built = {graph: reader.build(graph) for graph in {graph for *_, graph in variants}}
        self.variants = [Variant(names, steps, built[graph]) for names, steps, graph in variants]

    def start(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Variant, list[Any]]:
        """The variant that describes a call, and the values of its steps up to the run."""
        named, misses = self.parameters.bind(args, kwargs), list[tuple[int, type[Error], str]]()
        for variant in self.variants:
            try:
                is_alike = [*named] == variant.arguments
                fitted = named if is_alike else self.parameters.adapted(named, variant.arguments)
                return variant, variant.steps.start(fitted)
            except Mismatch as mismatch:
                misses.append((mismatch.step, mismatch.kind, mismatch.complaint))
        _, kind, complaint = max(misses, key=lambda miss: miss[0])
        raise kind(
            f"{complaint}. A saved function answers only the kinds of call that it had met when "
            "it was saved."
        )


def _variant(row: Any, reader: Reader) -> tuple[list[str], Steps, Graph]:
    names, steps = list(texts(row["arguments"])), Steps(row["steps"], reader.tensor, reader.classes)
    graph = reader.program(row["program"])
    expect({*steps.parameters.values()} <= {*names}, "a step reads an argument that is not given")
    runs = steps.run is not None and len(steps.rows[steps.run][1:]) == len(graph.inputs)
    expect(runs, "a variant's steps do not run its program")
    return names, steps, graph


def _value(rows: Any, reader: Reader) -> Any:
    """What steps that only build a value build. Loading does no arithmetic, which has no bound."""
    steps = Steps(rows, reader.tensor, {})
    expect(all(row[0] in _BUILDING for row in steps.rows), "a value has a step that builds nothing")
    try:
        return steps.start({})[-1]
    except Mismatch as mismatch:
        raise ArgumentError(mismatch.complaint) from None


_BUILDING = {"value", "float", "dtype", "tensor", "array", "item", "ellipsis", "slice", "range"}
_BUILDING |= {"tuple", "list", "dict", "ordered_dict", "record", "named_tuple"}
