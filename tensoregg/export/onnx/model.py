"""Terms as the nodes of ONNX graphs."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensoregg.errors import UnsupportedError
from tensoregg.export.onnx.expansions import by_gathers, expanded
from tensoregg.ir import Fn, Graph, If, TensorType, Term, While, build, ops, postorder
from tensoregg.ir.dims import (
    MAX_EXTENT,
    Atom,
    Condition,
    Dim,
    Quotient,
    Symbol,
    as_symbol,
    is_static,
    proved,
)
from tensoregg.ir.dtypes import BOOL, INT64, is_float
from tensoregg.ir.ops.tuples import Result

OPSET, IR_VERSION = 18, 8

_NAMES = {
    Fn.RINT: "Round", Fn.EQ: "Equal", Fn.LT: "Less", Fn.LE: "LessOrEqual",
}  # fmt: skip
_BITWISE = (Fn.AND, Fn.OR, Fn.XOR, Fn.NOT)
_REDUCTIONS = {Fn.ADD: "Sum", Fn.MUL: "Prod", Fn.MAX: "Max", Fn.MIN: "Min"}
_SCATTERS = {None: "none", Fn.ADD: "add", Fn.MUL: "mul", Fn.MAX: "max", Fn.MIN: "min"}


def model_of(graph: Graph, outputs: Sequence[str]) -> onnx.ModelProto:
    """With the graph's first outputs, under these names. Its checks of values are left out."""
    inputs = [getattr(x.op, "name", "") for x in graph.inputs]
    writer = _Writer(_names_but({*inputs, *outputs}), {})
    for x, name in zip(graph.inputs, inputs, strict=True):
        for axis, symbol in enumerate(map(as_symbol, x.shape)):
            if symbol is not None and symbol not in writer.sizes:
                writer.sizes[symbol] = writer.node("Shape", name, start=axis, end=axis + 1)
    results = writer.run(graph, inputs, graph.outputs[: len(outputs)])
    if graph.limits:
        results[:1] = (writer.within(graph.limits, result) for result in results[:1])
    taken = set(inputs)  # an argument that is written has a result of its own name
    names = [f"{name}_out" if name in taken else name for name in outputs]
    given = zip(inputs, (x.type for x in graph.inputs), strict=True)
    body = writer.graph(given, results, [y.type for y in graph.outputs], names)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="tensoregg"
    )


def _names_but(taken: set[str]) -> Iterator[str]:
    return (name for i in itertools.count() if (name := f"t{i}") not in taken)


def _declared(name: str, x: TensorType) -> onnx.ValueInfoProto:
    shape = [str(extent) if isinstance(extent, Dim) else extent for extent in x.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


class _Writer:
    """The nodes of one graph or subgraph."""

    def __init__(self, names: Iterator[str], sizes: dict[Any, str]) -> None:
        self._names, self._nodes = names, list[onnx.NodeProto]()
        self._stored: list[onnx.TensorProto] = []
        self._values: dict[Term, Any] = {}
        self.sizes = dict(sizes)
        """The tensor, of one element, that holds each symbol and formula so far."""

    def run(self, graph: Graph, inputs: Sequence[str], outputs: Sequence[Term]) -> list[str]:
        self._values |= zip(graph.inputs, inputs, strict=True)
        for symbol, term in graph.sizes:
            self.sizes[symbol] = self.node("Reshape", self._value(term), self._integers([1]))
        return list(map(self._value, outputs))

    def within(self, limits: Sequence[Condition], result: str) -> str:
        """`result`, if the sizes meet the limits. If not, an index is out of range in a node."""
        shape = self.node("Shape", result)
        for number, limit in enumerate(limits):
            is_broken = self._value(build.truth(limit.opposite).astype(INT64))
            name = f"limit {number}: this program needs {limit}"
            shape = self.node(
                "Add", shape, self.node("Gather", self._size(0), is_broken, name=name)
            )
        return self.node("Reshape", result, shape, allowzero=1)

    def graph(
        self,
        inputs: Any,
        results: Sequence[str],
        types: Sequence[TensorType],
        names: Sequence[str] = (),
    ) -> onnx.GraphProto:
        names = names or [next(self._names) for _ in results]
        self._nodes += (
            helper.make_node("Identity", [x], [y]) for x, y in zip(results, names, strict=True)
        )
        needed, nodes = set(names), []
        for node in reversed(self._nodes):  # broadcasts that a map makes by itself are not needed
            if needed.intersection(node.output):
                needed.update(_reads(node))
                nodes.append(node)
        stored = [tensor for tensor in self._stored if tensor.name in needed]
        given, made = itertools.starmap(_declared, inputs), map(_declared, names, types)
        return helper.make_graph(nodes[::-1], "tensoregg", list(given), list(made), stored)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self._several(1, kind, *inputs, **attributes)[0]

    def _several(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [next(self._names) for _ in range(count)]
        self._nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def _constant(self, data: Any) -> str:
        self._stored.append(numpy_helper.from_array(np.asarray(data), name := next(self._names)))
        return name

    def _integers(self, values: Sequence[int]) -> str:
        if is_static(values):
            return self._constant(np.array(values, INT64))
        return self.node("Concat", *map(self._size, values), axis=0)

    def _size(self, size: int) -> str:
        if not isinstance(size, Dim):
            return self._integers([size])
        if size not in self.sizes:
            factors = (
                [self._size(n)] * (n != 1 or not atoms) + [*map(self._atom, atoms)]
                for atoms, n in size.terms
            )
            products = [functools.reduce(functools.partial(self.node, "Mul"), f) for f in factors]
            self.sizes[size] = functools.reduce(functools.partial(self.node, "Add"), products)
        return self.sizes[size]

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.sizes[atom]
        if isinstance(atom, Quotient):
            dividend, divisor = map(self._size, atom.parts)
            if not proved(atom.divisor > 0):
                dividend = self.node("Mul", dividend, self.node("Min", divisor, self._size(1)))
                divisor = self.node("Max", divisor, self._size(1))
            return self.node("Div", dividend, divisor)
        return self.node("Max", self._size(atom.operand), self._size(0))

    def _scalar(self, size: int) -> str:
        return self.node("Squeeze", self._size(size))

    def _value(self, root: Term) -> Any:
        for term in postorder([root], self._values.__contains__):
            if term not in self._values:
                other = expanded(term)
                self._values[term] = self._made(term) if other is term else self._value(other)
        return self._values[root]

    def _made(self, term: Term) -> Any:
        operands, node, integers = [self._values[x] for x in term.args], self.node, self._integers
        match op := term.op:
            case ops.Constant():
                return self._constant(op.data)
            case ops.Scalar() if term.ndim:
                return node("Expand", self._constant(op.value), integers(term.shape))
            case ops.Scalar():
                return self._constant(op.value)
            case ops.Iota(extent):
                return node("Range", *map(self._scalar, (0, extent, 1)))
            case ops.Size(value):
                return self._scalar(value)
            case ops.Map(fn):
                return self._map(fn, term)
            case ops.Cast(dtype):
                return self._cast(operands[0], dtype)
            case ops.Reshape(shape):
                return node("Reshape", *operands, integers(shape), allowzero=1)
            case ops.Transpose(permutation):
                return node("Transpose", *operands, perm=permutation)
            case ops.Broadcast(shape):
                return node("Expand", *operands, integers(shape))
            case ops.Slice(starts, steps, shape) if not proved(term.size >= 1) and min(steps) < 0:
                return self._value(by_gathers(term.args[0], op))
            case ops.Slice(starts, steps, shape):
                # A slice that runs backwards ends counted from the back, so that it can pass zero.
                axes = zip(starts, steps, shape, term.args[0].shape, strict=True)
                ends = [
                    a + s * n if s > 0 else a + s * (n - 1) - 1 - size for a, s, n, size in axes
                ]
                return node(
                    "Slice", *operands, *map(integers, (starts, ends, range(term.ndim), steps))
                )
            case ops.Pad(low, high):
                return node("Pad", operands[0], integers(low + high), operands[1])
            case ops.Concat(axis):
                return node("Concat", *operands, axis=axis)
            case ops.Gather(axis):
                return node("Gather", operands[0], self._cast(operands[1], INT64), axis=axis)
            case ops.Scatter(fn) if fn in _SCATTERS:
                places = node("Unsqueeze", self._cast(operands[1], INT64), integers([1]))
                return node("ScatterND", operands[0], places, operands[2], reduction=_SCATTERS[fn])
            case ops.Reduce(fn, axes) if fn in _REDUCTIONS:
                settings = {"keepdims": 0, "noop_with_empty_axes": 1}
                kind = f"Reduce{_REDUCTIONS[fn]}"
                return self._pooled(term, op) or node(kind, *operands, integers(axes), **settings)
            case ops.ArgReduce(fn, axis):
                return node(f"Arg{_REDUCTIONS[fn]}", *operands, axis=axis, keepdims=0)
            case ops.Scan(Fn.ADD, axis):
                return node("CumSum", *operands, self._scalar(axis))
            case ops.FFT(axis, False):
                return node("DFT", *operands, axis=axis)
            case ops.Sort(axis, positions):
                every = self._size(term.shape[axis])
                return self._several(2, "TopK", *operands, every, axis=axis, largest=0)[positions]
            case ops.Nonzero(count):
                found = node("NonZero", node("Reshape", *operands, integers([-1])))
                flat, zeros = node("Reshape", found, integers([-1])), integers([0, count])
                return node("Slice", node("Pad", flat, zeros), self._size(0), self._size(count))
            case ops.MatMul() | ops.SymmetricMatMul():
                return node("MatMul", *operands)
            case ops.Conv(strides, dilations, low, high, groups, False) if is_float(term.dtype):
                if not is_static(low + high):
                    operands[0] = node("Pad", operands[0], integers((0, 0, *low, 0, 0, *high)))
                    low = high = (0,) * op.rank
                settings = {"strides": strides, "dilations": dilations, "pads": low + high}  # type: ignore[dict-item]
                return node("Conv", *operands, group=groups, **settings)
            case Result(index):
                return operands[0][index]
            case While():
                return self._loop(op, operands)
            case If():
                then, otherwise = (self._branch(body, operands[1:]) for body in op.bodies)
                count = len(term.results)
                return self._several(
                    count, "If", operands[0], then_branch=then, else_branch=otherwise
                )
        raise UnsupportedError(f"{op.label} of {term.dtype} has no counterpart in ONNX")

    def _cast(self, name: str, dtype: np.dtype) -> str:
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _map(self, fn: Fn, term: Term) -> str:
        operands, dtype = self._broadcasting(term), term.args[-1].dtype
        if fn in (Fn.FMOD, Fn.TRUNC_DIV) and not is_float(dtype):
            return self._divided(fn, term, *operands)
        if fn is Fn.FMOD:
            return self.node("Mod", *operands, fmod=1)
        if fn in (Fn.SHL, Fn.SHR):
            return self.node("BitShift", *operands, direction="LEFT" if fn is Fn.SHL else "RIGHT")
        prefix = "Bitwise" * (fn in _BITWISE and dtype != BOOL)
        return self.node(prefix + _NAMES.get(fn, fn.name.capitalize()), *operands)

    def _divided(self, fn: Fn, term: Term, a: str, b: str) -> str:
        """An integer over zero is zero, as in NumPy. ONNX's own remainder goes through floats."""
        is_zero = self.node("Equal", b, self._constant(term.dtype.type(0)))
        safe = self.node("Add", b, ones := self._cast(is_zero, term.dtype))
        whole = self.node("Div", a, safe)
        if fn is Fn.FMOD:
            return self.node("Sub", a, self.node("Mul", whole, safe))
        return self.node("Sub", whole, self.node("Mul", whole, ones))

    def _broadcasting(self, term: Term) -> list[str]:
        """The operands of a map, without the broadcasts that ONNX makes by itself."""
        bare = [x.args[0] if isinstance(x.op, ops.Broadcast) else x for x in term.args]
        arrays = [x for x in bare if not isinstance(x.op, ops.Scalar)]
        if any(all(x.shape[axis] != n for x in arrays) for axis, n in enumerate(term.shape)):
            return [self._values[x] for x in term.args]
        return [
            self._constant(x.op.value) if isinstance(x.op, ops.Scalar) else self._value(x)
            for x in bare
        ]

    def _pooled(self, term: Term, op: ops.Reduce) -> str | None:
        """A reduction over the windows of an image, as the pooling that it is."""
        windows = term.args[0].op
        if not isinstance(windows, ops.Windows) or not is_float(term.dtype):
            return None
        image, taps = term.args[0].args[0], tuple(range(term.ndim, term.args[0].ndim))
        is_pooling = windows.axes == tuple(range(2, image.ndim)) and op.axes == taps
        if not (is_pooling and is_static(windows.sizes) and {*windows.dilations} == {1}):
            return None
        x, settings = (
            self._values[image],
            {"kernel_shape": windows.sizes, "strides": windows.strides},
        )
        if op.fn is Fn.ADD:
            count = self._constant(np.array(math.prod(windows.sizes), term.dtype))
            return self.node("Mul", self.node("AveragePool", x, **settings), count)
        return self.node("MaxPool", x, **settings) if op.fn is Fn.MAX else None

    def _branch(self, body: Graph, operands: Sequence[str]) -> onnx.GraphProto:
        inner = _Writer(self._names, self.sizes)
        results = inner.run(body, operands, body.outputs)
        return inner.graph([], results, [y.type for y in body.outputs])

    def _loop(self, op: While, operands: Sequence[str]) -> list[str]:
        inner, types = _Writer(self._names, self.sizes), [y.type for y in op.body.outputs]
        step, goes_on, *carried = (next(self._names) for _ in range(2 + op.carried))
        inner.sizes[op.index] = inner.node("Reshape", step, inner._integers([1]))
        results = inner.run(op.body, [*carried, *operands[op.carried :]], op.body.outputs)
        types = [TensorType(BOOL, ()), *types]
        inputs = zip([step, goes_on, *carried], [TensorType(INT64, ()), *types], strict=True)
        body = inner.graph(inputs, [results[0] if op.is_conditional else goes_on, *results], types)
        count = "" if op.count == MAX_EXTENT else self._scalar(op.count)
        first = operands[0] if op.is_conditional else self._constant(True)
        return self._several(op.carried, "Loop", count, first, *operands[: op.carried], body=body)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in _reads(inner))
