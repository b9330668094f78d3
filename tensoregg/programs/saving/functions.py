"""A function's parameters, examples and variants, as a file holds them."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.format.fields import expect, reading, texts, typed
from tensoregg.format.terms import row_type, type_row
from tensoregg.frontend.numpy.calls.steps import same
from tensoregg.ir import Graph, TensorType
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.saving.listing import Listing
from tensoregg.programs.saving.rows import RowWriter, read_value, with_tensors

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

    def adapted(self, named: dict[str, Any], wanted: list[str]) -> dict[str, Any] | None:
        """The arguments, with defaults added or taken out, if that gives the `wanted` ones."""
        if [*named] == wanted:
            return named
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
        return named if named.keys() == {*wanted} and given == expected else None


@dataclass(frozen=True)
class Examples:
    """The first call's arguments, with None for each array, and the arrays' types by path."""

    args: Mapping[str, Any]
    kwargs: Mapping[str, Any]
    types: Mapping[str, TensorType]


@dataclass(frozen=True)
class SavedFunction:
    parameters: Parameters
    examples: Examples
    variants: Sequence[tuple[Listing, Compiled]]

    def write(self, writer: Writer) -> dict[str, Any]:
        def value_rows(value: Any, *, blanks: bool = False) -> Any:
            rows = RowWriter()
            last = rows.literal(value, (lambda _: rows.literal(None)) if blanks else None)
            return with_tensors(rows.result(last), writer.tensor)

        parameters, examples, defaults = self.parameters, self.examples, {}
        for name, value in parameters.defaults.items():
            with contextlib.suppress(UnsupportedError):
                defaults[name] = value_rows(value)
        return {
            "kind": "function",
            "positional": parameters.positional,
            "rest": parameters.rest,
            "keyword_only": parameters.keyword_only,
            "defaults": defaults,
            "examples": value_rows((dict(examples.args), dict(examples.kwargs)), blanks=True),
            "arrays": {path: type_row(x) for path, x in examples.types.items()},
            "variants": [_variant_row(*variant, writer) for variant in self.variants],
        }

    @classmethod
    def read(cls, reader: Reader) -> "SavedFunction":
        def value(rows: Any) -> Any:
            return read_value(with_tensors(rows, reader.tensor))

        source = reader.source
        with reading(reader.name):
            parameters = Parameters(
                texts(source["positional"]),
                None if source["rest"] is None else typed(source["rest"], str),
                texts(source["keyword_only"]),
                {name: value(rows) for name, rows in typed(source["defaults"], dict).items()},
            )
            args, kwargs = (typed(x, dict) for x in value(source["examples"]))
            texts([*args, *kwargs])
            types = {path: row_type(row) for path, row in typed(source["arrays"], dict).items()}
            found = [_variant(row, reader) for row in source["variants"]]
            expect(bool(found), "the function has no variant")
        built = {graph: reader.build(graph) for graph in {graph for _, graph in found}}
        variants = [(listing, built[graph]) for listing, graph in found]
        return cls(parameters, Examples(args, kwargs, types), variants)


def _variant_row(listing: Listing, compiled: Compiled, writer: Writer) -> dict[str, Any]:
    writer.classes |= listing.classes
    rows = with_tensors(listing.rows, writer.tensor)
    return {"arguments": listing.arguments, "steps": rows, "program": writer.program(compiled)}


def _variant(row: Any, reader: Reader) -> tuple[Listing, Graph]:
    names, rows = list(texts(row["arguments"])), with_tensors(row["steps"], reader.tensor)
    listing, graph = Listing(names, rows, dict(reader.classes)), reader.program(row["program"])
    read = {row[1] for row in rows if row[0] == "parameter"}
    expect(read <= {*names}, "a step reads an argument that is not given")
    expect(len(listing.steps.inputs) == len(graph.inputs), "its steps do not fit its program")
    return listing, graph
