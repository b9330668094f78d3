"""Statements to tensors, and a whole text to a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tensoregg.errors import ArgumentError, ModelError, ShapeError, UnsupportedError
from tensoregg.frontend.index import functions, reads, sums, tree
from tensoregg.frontend.index.affine import Affine
from tensoregg.frontend.index.domain import Domain
from tensoregg.frontend.index.lowering import Lowering, blamed
from tensoregg.frontend.index.syntax import parse
from tensoregg.frontend.index.tree import Statement
from tensoregg.frontend.index.values import cast, over, positions
from tensoregg.ir import Fn, Graph, TensorType, Term, build
from tensoregg.ir.labelled import Labelled


@dataclass(frozen=True)
class Imported:
    graph: Graph
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


def import_expression(
    text: str, types: Mapping[str, TensorType], extra_outputs: Iterable[str] = ()
) -> Imported:
    """The graph whose outputs are `extra_outputs`, and the tensors that no statement reads."""
    given = {name: build.placeholder(name, x.dtype, x.shape) for name, x in types.items()}
    tensors, inputs = dict(given), dict(given)
    read: set[str] = set()
    is_output: dict[str, bool] = {}
    try:
        for statement in parse(text, tensors):
            name, result = statement.target.tensor, _result(statement, tensors)
            sources = {node.tensor for node in statement.walk() if isinstance(node, tree.Element)}
            read |= sources
            if name in inputs and name not in read:
                _check_declaration(statement, result, inputs.pop(name))
            is_output |= dict.fromkeys(sources & set(is_output), False) | {name: True}
            tensors[name] = result
    except (RecursionError, MemoryError):  # Python's parser reports deep nesting as either
        raise UnsupportedError(
            "the index expression nests too deeply. Split it into several statements."
        ) from None
    for name in extra_outputs:
        if name not in is_output:
            defined = ", ".join(is_output)
            raise ArgumentError(f"extra_outputs names {name!r}, but the text defines {defined}")
        is_output[name] = True
    outputs = tuple(name for name, wanted in is_output.items() if wanted)
    graph = Graph(tuple(inputs.values()), tuple(tensors[name] for name in outputs))
    return Imported(graph, tuple(inputs), outputs)


def _result(statement: Statement, tensors: Mapping[str, Term]) -> Term:
    lowering = Lowering(Domain.of(statement, tensors))
    if statement.scatters:
        return _scattered(statement, lowering)
    domain = lowering.domain
    match statement.fn:
        case None:
            _check_nothing_is_reduced(statement, domain)
            x = lowering.tensor_value(statement.value)
        case Fn.ADD:
            x = sums.total(statement.value, lowering)
        case Fn.AND | Fn.OR as fn:
            x = lowering.tensor_value(statement.value)
            with blamed(statement.value):
                x = sums.reduction(fn, functions.truth(x), domain)
        case fn:
            x = lowering.tensor_value(statement.value)
            x = sums.reduction(fn, cast(x, functions.number(x.term.dtype)), domain)
    indices = statement.target.indices
    shape = [domain.extents[i.name] if isinstance(i, tree.Variable) else 1 for i in indices]
    with blamed(statement.target):
        return over(x, domain.kept_axes).reshape(shape)


def _scattered(statement: Statement, lowering: Lowering) -> Term:
    """A copy of the target with a value written, or combined, at each point of the domain."""
    domain, x = lowering.domain, lowering.domain.tensor(statement.target)
    indices, value = lowering.indices(statement.target), lowering.value(statement.value)
    whole = domain.tensors[statement.target.tensor]
    if domain.is_empty:
        return whole
    # Trailing dimensions that an axis of their own runs through whole are written as rows.
    columns = [positions(i) if isinstance(i, Affine) else i for i in indices]
    row: list[Labelled] = []
    while columns and _is_whole(indices[len(columns) - 1], x.shape[len(columns) - 1], columns):
        row.insert(0, columns.pop())
    within = [axis for part in row for axis in domain.axes if axis in part.labels]
    across = [axis for axis in domain.axes if axis not in within]
    extents = x.shape[: len(columns)]
    flat = reads.flat_position(columns, extents) if columns else positions(Affine(0))
    with blamed(statement.target):
        places = over(flat, across).reshape((-1,))
        rows = over(cast(value, x.dtype), [*across, *within]).reshape((places.size, -1))
        table = x.reshape((-1, rows.shape[1]))
        return build.scatter(table, places, rows, statement.fn).reshape(whole.shape)


def _is_whole(index: reads.Index, extent: int, columns: list[Labelled]) -> bool:
    """Whether `index`, the last of `columns`, is a lone axis of `extent` that they do not share."""
    if not isinstance(index, Affine) or list(index.steps.values()) != [1]:
        return False
    is_shared = any(axis in other.labels for other in columns[:-1] for axis in index.steps)
    return index.span == range(extent) and not is_shared


def _check_nothing_is_reduced(statement: Statement, domain: Domain) -> None:
    for node in statement.walk():
        if isinstance(node, tree.Variable) and node.name not in domain.kept:
            raise node.place.error(
                ModelError,
                f"{node.name} is not an axis of `{statement.target.place}`",
                "Add it there, or reduce over it with `+=!`, `>=!` or `<=!`.",
            )


def _check_declaration(statement: Statement, result: Term, declared: Term) -> None:
    """Antares lets a result be listed among the inputs, which says only what type it has."""
    shapes = {x.shape or (1,) for x in (result, declared)}
    if result.dtype != declared.dtype or len(shapes) > 1:
        name = statement.target.tensor
        raise statement.target.place.error(
            ShapeError,
            f"this makes {name} {result.type}, but it was given as {declared.type}",
            f"Leave {name} out of the inputs: a result's type follows from its statement.",
        )
