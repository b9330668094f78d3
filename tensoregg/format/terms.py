"""Terms and tensors as rows of tables. A term's row refers only to earlier rows."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from tensoregg.format import fields
from tensoregg.format.container import Contents, padded
from tensoregg.format.extents import ExtentReader, ExtentWriter
from tensoregg.format.fields import entry, expect, typed
from tensoregg.ir import Fn, Graph, TensorType, Term, ops, postorder
from tensoregg.ir.dims import Condition, Symbol, symbols_in
from tensoregg.ir.dtypes import BOOL, INT64, is_complex, named
from tensoregg.ir.ops.base import OPERATORS
from tensoregg.ir.ops.tuples import TupleType

# By their names in a file, which never change.
FUNCTIONS = {repr(fn): fn for fn in Fn}


class _Kind(NamedTuple):
    """How one kind of attribute goes to JSON and comes back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _matrix(rows: Any) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(float(typed(x, str)) for x in typed(row, list)) for row in typed(rows, list))


_FUNCTION_NAMES = {fn: name for name, fn in FUNCTIONS.items()}
_INTS = _Kind(lambda values: list(map(int, values)), fields.integers)
# By the annotation of an operator's field.
_KINDS: dict[object, _Kind] = {
    int: _Kind(int, fields.integer),
    tuple[int, ...]: _INTS,
    bool: _Kind(bool, lambda value: typed(value, bool)),
    str: _Kind(str, lambda value: typed(value, str)),
    np.dtype: _Kind(lambda dtype: dtype.name, named),
    Fn: _Kind(_FUNCTION_NAMES.__getitem__, FUNCTIONS.__getitem__),
    Fn | None: _Kind(_FUNCTION_NAMES.get, lambda name: None if name is None else FUNCTIONS[name]),
    tuple[TensorType, ...]: _Kind(
        lambda types: [[x.dtype.name, list(x.shape)] for x in types],
        lambda rows: tuple(TensorType(named(x), fields.integers(shape)) for x, shape in rows),
    ),
    tuple[tuple[float, ...], ...]: _Kind(
        lambda rows: [[repr(float(x)) for x in row] for row in rows], _matrix
    ),
}
# The attributes whose integers may be symbolic, by their names in a file.
_SIZES = frozenset({"count", "extent", "high", "low", "shape", "sizes", "starts", "value"})


def _kind(key: str, annotation: object, file: "TermReader | TermWriter") -> _Kind:
    """The same method of `file` stands for both ways: the caller has use for only one."""
    in_tables: dict[object, Callable[[Any], Any]] = {Graph: file.body, Symbol: file.extents.symbol}
    if key in _SIZES:
        in_tables |= {int: file.extents.size, tuple[int, ...]: file.extents.sizes}
    convert = in_tables.get(annotation)
    return _Kind(convert, convert) if convert else _KINDS[annotation]


@cache
def _attributes(saved_name: str) -> list[tuple[str, str, object]]:
    """For each of an operator's fields: its name, its name in a file, and its annotation."""
    operator = OPERATORS[saved_name]
    hints, keys = get_type_hints(operator), operator.saved_as[1:]
    names = [field.name for field in dataclasses.fields(operator)]
    known = [*_KINDS, Graph, Symbol]
    if len(keys) != len(names) or any(hints[name] not in known for name in names):
        raise TypeError(
            f"{operator.__name__}.saved_as must name each of the fields {names}, "
            f"and their types must be among {known}"
        )
    return [(name, key, hints[name]) for name, key in zip(names, keys, strict=True)]


class TermWriter:
    def __init__(self, known: Sequence[Term] = ()) -> None:
        """The `known` terms, which the reader will be given too, take the first numbers."""
        self.blocks: list[memoryview] = []
        self.extents = ExtentWriter()
        self._numbers = {term: i for i, term in enumerate(known)}
        self._terms: list[dict[str, Any]] = []
        self._tensors: list[dict[str, Any]] = []
        self._tensor_numbers: dict[ops.Constant, int] = {}
        self._end = 0

    @property
    def tables(self) -> dict[str, Any]:
        return {"extents": self.extents.rows, "tensors": self._tensors, "terms": self._terms}

    def graph(self, graph: Graph) -> dict[str, list[Any]]:
        extents = self.extents
        return {
            "inputs": self.terms(graph.inputs),
            "outputs": self.terms(graph.outputs),
            "sizes": [[extents.symbol(s), *self.terms([term])] for s, term in graph.sizes],
            "conditions": [
                [extents.size(c.difference), c.relation, why] for c, why in graph.conditions
            ],
            "checks": self.terms(graph.checks),
            "aliases": list(map(list, graph.aliases)),
        }

    body = graph

    def terms(self, roots: Sequence[Term]) -> list[int]:
        for term in postorder(roots, self._numbers.__contains__):
            if term not in self._numbers:
                operands = {"of": [self._numbers[arg] for arg in term.args]} if term.args else {}
                self._terms.append(self._row(term.op) | operands)
                self._numbers[term] = len(self._numbers)
        return [self._numbers[root] for root in roots]

    def tensor(self, array: np.ndarray) -> int:
        return self.constant(ops.Constant.of(np.asarray(array, order="C")))

    def constant(self, op: ops.Constant) -> int:
        if op not in self._tensor_numbers:
            self._tensor_numbers[op] = len(self._tensors)
            self._tensors.append(type_row(op.type) | {"offset": self._end})
            data = op.data != 0 if op.type.dtype == BOOL else op.data
            self.blocks.append(data.reshape(-1).view(np.uint8).data)
            self._end += padded(op.type.nbytes)
        return self._tensor_numbers[op]

    def _row(self, op: ops.Op) -> dict[str, Any]:
        match op:
            case ops.Input(name, tensor_type):
                return {"op": op.saved_as[0], "name": name} | self._type(tensor_type)
            case ops.Constant():
                return {"op": "constant", "tensor": self.constant(op)}
            case ops.Scalar(bits, tensor_type):
                return {"op": "scalar", "bits": f"{bits:x}"} | self._type(tensor_type)
        return {"op": op.saved_as[0]} | {
            key: _kind(key, kind, self).write(getattr(op, name))
            for name, key, kind in _attributes(op.saved_as[0])
        }

    def _type(self, x: TensorType) -> dict[str, Any]:
        return {"dtype": x.dtype.name, "shape": self.extents.sizes(x.shape)}


class TermReader:
    """Every term is made anew, so it obeys its type rule and a constant is named by its bits."""

    def __init__(self, contents: Contents, known: Sequence[Term] = ()) -> None:
        self._tensors = [_tensor(row, contents.data) for row in contents.document["tensors"]]
        size = sum(tensor.nbytes for tensor in self._tensors)
        expect(size <= len(contents.data), "its tensors overlap")
        self.extents = ExtentReader(contents.document.get("extents", []))
        self._constants: dict[int, ops.Constant] = {}
        self._terms = list(known)
        for row in contents.document["terms"]:
            self._terms.append(Term(self._op(row), *self.terms(typed(row, dict).get("of", []))))

    def graph(self, row: Any) -> Graph:
        graph = self._graph(row)
        expect(all(type(x.op) is ops.Input for x in graph.inputs), "a program has parameters")
        ends = symbols_in(end for symbol in graph.symbols for end in symbol.parts)
        expect({*ends} <= {*graph.symbols}, "a graph uses a symbol before it has a value")
        _check_symbols(graph, graph.symbols)
        return graph

    def body(self, row: Any) -> Graph:
        """Its operator answers for the symbols that it does not bind."""
        body = self._graph(row)
        used = [size for term in (*body.inputs, *body.terms) for size in term.op.dims]
        used += [end for symbol, _ in body.sizes for end in symbol.parts]
        used += [condition.difference for condition, _ in body.conditions]
        _check_symbols(body, [s for s in symbols_in(used) if s not in dict(body.sizes)])
        return body

    def _graph(self, row: Any) -> Graph:
        inputs, outputs = self.terms(row["inputs"]), self.terms(row["outputs"])
        sizes = ((self.extents.symbol(s), entry(self._terms, t)) for s, t in row.get("sizes", []))
        conditions = (self._condition(*parts) for parts in row.get("conditions", []))
        checks = self.terms(row.get("checks", []))
        aliases = tuple((y, x) for y, x in map(fields.integers, row.get("aliases", [])))
        graph = Graph(inputs, outputs, tuple(sizes), tuple(conditions), checks, aliases)
        fit = all(entry(outputs, y).type == entry(inputs, x).type for y, x in aliases)
        are_distinct = all(len(set(side)) == len(side) for side in zip(*aliases, strict=True))
        expect(fit and are_distinct, "an output cannot overwrite the input that it names")
        names = {x.op.name for x in graph.inputs if isinstance(x.op, ops.Input)}
        expect(len(names) == len(graph.inputs), "a graph's inputs are not distinct inputs")
        used = {term for term in graph.terms if isinstance(term.op, ops.Input)}
        expect(used <= {*graph.inputs}, "a graph uses an input that it does not list")
        are_real = not any(is_complex(x.dtype) for x in (*inputs, *graph.terms))
        expect(are_real, "a graph has complex terms")
        is_tuple = any(isinstance(output.type, TupleType) for output in graph.roots)
        expect(not is_tuple, "a graph's output is a tuple")
        return graph

    def terms(self, numbers: Any) -> tuple[Term, ...]:
        return tuple(entry(self._terms, number) for number in typed(numbers, list))

    def tensor(self, number: Any) -> np.ndarray:
        return entry(self._tensors, number)

    def _condition(self, difference: Any, relation: Any, why: Any) -> tuple[Condition, str]:
        expect(relation in (">=", "==", "!="), "a condition has an unknown relation")
        return Condition(self.extents.size(difference), relation), typed(why, str)

    def _type(self, row: Any) -> TensorType:
        return TensorType(named(row["dtype"]), self.extents.sizes(row["shape"]))

    def _op(self, row: Any) -> ops.Op:
        match row["op"]:
            case "input":
                return ops.Input(typed(row["name"], str), self._type(row))
            case "parameter":
                return ops.Parameter(typed(row["name"], str), self._type(row))
            case "position":
                row = {"place": ""} | row
            case "constant":
                data, number = self.tensor(row["tensor"]), row["tensor"]
                if number not in self._constants:
                    self._constants[number] = ops.Constant.of(data)
                return self._constants[number]
            case "scalar":
                bits, tensor_type = int(typed(row["bits"], str), 16), self._type(row)
                width = 1 if tensor_type.dtype == BOOL else 8 * tensor_type.dtype.itemsize
                expect(0 <= bits < 2**width, f"a scalar's bits do not fit {tensor_type.dtype}")
                return ops.Scalar(bits, tensor_type)
        attributes = _attributes(row["op"])
        values = (_kind(key, kind, self).read(row[key]) for _, key, kind in attributes)
        return OPERATORS[row["op"]](*values)


def _check_symbols(graph: Graph, given: Sequence[Symbol]) -> None:
    """Each symbol gets one value, before anything needs it."""
    bound, seen = set(given), set[Term]()

    def check(roots: Sequence[Term], *sizes: int) -> None:
        terms = [term for term in postorder(roots, seen.__contains__) if term not in seen]
        seen.update(terms)
        needed = symbols_in([*sizes, *(size for term in terms for size in term.op.dims)])
        expect(bound.issuperset(needed), "a graph uses a symbol before it has a value")

    check(graph.inputs)
    for symbol, term in graph.sizes:
        check([term], *symbol.parts)
        is_size = term.type == TensorType(INT64, ()) and symbol not in bound
        expect(is_size, "a size is set twice, or by no int64 scalar")
        bound.add(symbol)
    check(graph.roots, *(condition.difference for condition, _ in graph.conditions))


def type_row(tensor_type: TensorType) -> dict[str, Any]:
    return {"dtype": tensor_type.dtype.name, "shape": _INTS.write(tensor_type.shape)}


def row_type(row: Any) -> TensorType:
    return TensorType(named(row["dtype"]), fields.integers(row["shape"]))


def _tensor(row: Any, data: np.ndarray) -> np.ndarray:
    tensor_type, start = row_type(row), fields.integer(row["offset"])
    block = data[start : start + tensor_type.nbytes]
    expect(start >= 0 and len(block) == tensor_type.nbytes, "a tensor lies outside the data")
    tensor = block.view(tensor_type.dtype).reshape(tensor_type.shape)
    expect(tensor.flags.aligned, "a tensor is not aligned")
    expect(tensor.dtype != BOOL or block.max(initial=0) <= 1, "a bool is neither 0 nor 1")
    return tensor
