"""Random terms that match a pattern."""

from dataclasses import replace
from typing import Any

from tensoregg.errors import ShapeError
from tensoregg.ir import Fn, TensorType, Term, ops
from tensoregg.ir.build import placeholder
from tensoregg.ir.dtypes import DTYPES, INT64
from tensoregg.ir.elementwise import COMPARISONS
from tensoregg.ir.types import inverse, replaced
from tensoregg.rules.checker.operators import Operators, Wanted, map_operands
from tensoregg.rules.checker.values import random_constant, random_scalar
from tensoregg.rules.dsl.example import Example as Given
from tensoregg.rules.dsl.pattern import Attribute, Node, Pattern, Variable, walk
from tensoregg.rules.dsl.query import Bindings, literal, matches
from tensoregg.rules.dsl.shapes import picked


class Example:
    """Fills in patterns, aiming at the type that each consumer wants and settling for what fits.

    Where nothing fits, it raises the ShapeError or DTypeError, and the caller tries again.
    """

    def __init__(self, operators: Operators, prefix: str = "") -> None:
        self.operators, self.choices, self.prefix = operators, operators.choices, prefix
        self.bindings: Bindings = {}
        self.inputs: dict[Term, Wanted] = {}

    def fill(self, pattern: Pattern, wanted: Wanted) -> Term:
        if isinstance(pattern, Variable):
            term = self.bindings.get(pattern.name) or self._leaf(pattern, wanted)
        else:
            assert isinstance(pattern, Node)
            is_map = pattern.operator is ops.Map
            term = self._map(pattern, wanted.type) if is_map else self._node(pattern, wanted.type)
        if not matches(pattern, term, self.bindings):
            raise ShapeError(f"{term} does not match")
        return term

    def _leaf(self, variable: Variable, wanted: Wanted) -> Term:
        dtype, shape = wanted.type.dtype, wanted.type.shape
        if variable.number is not None and (number := literal(variable.number, dtype, shape)):
            return number
        if variable.kind == "scalar" or (wanted.indexes is None and self._is_extra(variable)):
            return random_scalar(wanted.type, self.choices)
        if variable.kind == "constant":
            return random_constant(wanted, self.choices)
        term = placeholder(self.prefix + variable.name, dtype, shape)
        self.inputs[term] = wanted
        return term

    def _is_extra(self, variable: Variable) -> bool:
        """Whether to make a scalar of an operand in a run, as those of a map often are."""
        return "." in variable.name and self.choices.one_in(2)

    def _map(self, node: Node, result: TensorType) -> Term:
        fn = node.fn or self._known(node).get("fn")
        fn = fn or self.operators.fn(result.dtype, len(node.operands))
        like = result.with_dtype(self.operators.dtype()) if fn in COMPARISONS else result
        if fn.arity != len(node.operands):
            raise ShapeError(f"{fn!r} does not take {len(node.operands)} operands")
        # The largest operand is the least free to choose its type, so it goes first.
        order = sorted(range(fn.arity), key=lambda i: -len(list(walk([node.operands[i]]))))
        operands: dict[int, Term] = {}
        for i in order:
            operands[i] = self.fill(node.operands[i], map_operands(fn, like)[i])
            like = (
                like.with_shape(operands[i].shape) if (fn, i) == (Fn.WHERE, 0) else operands[i].type
            )
        return Term(ops.Map(fn), *(operands[i] for i in range(fn.arity)))

    def _node(self, node: Node, result: TensorType) -> Term:
        if not node.operands:
            raise ShapeError("an operator needs an operand")
        known = self._known(node)
        source, op = self._backwards(node.operator, result, known)
        indexes = known.get("extent", 1) if node.operator is ops.Position else None
        x = self.fill(node.operands[0], Wanted(source, indexes))
        if op is None or not _accepts(op, x) or self.choices.one_in(8):
            op = self.operators.operator(node.operator, x.type)
        if isinstance(op, ops.Broadcast) and x.args and isinstance(x.args[0].op, ops.Reduce):
            op = ops.Broadcast(x.args[0].args[0].shape)  # as after `keepdims`
        op = replace(op, **self._known(node))
        others = self.operators.other_operands(op, x.type, len(node.operands) - 1)
        if isinstance(op, ops.MatMul) and result.ndim:
            shape = (*others[0].type.shape[:-1], result.shape[-1])
            others = [Wanted(x.type.with_shape(shape))]
        operands = [x, *map(self.fill, node.operands[1:], others)]
        return node.spell(*operands) if node.spell else Term(op, *operands)

    def _backwards(
        self, kind: type[ops.Op], result: TensorType, known: dict[str, Any]
    ) -> tuple[TensorType, ops.Op | None]:
        """An operand and an operator of class `kind` that together make `result`."""
        operators, shape = self.operators, result.shape
        match kind:
            case ops.Cast:
                return result.with_dtype(self.choices.pick(DTYPES)), ops.Cast(result.dtype)
            case ops.Reshape:
                return result.with_shape(operators.regrouped(shape)), ops.Reshape(shape)
            case ops.Broadcast:
                repeated = self.choices.subset(len(shape))
                source = tuple(1 if axis in repeated else n for axis, n in enumerate(shape))
                return result.with_shape(source), ops.Broadcast(shape)
            case ops.Transpose:
                order = known.get("permutation", ())
                order = order if len(order) == len(shape) else self.choices.permutation(len(shape))
                return result.with_shape(picked(shape, inverse(order))), ops.Transpose(order)
            case ops.MatMul if shape:
                return result.with_shape(replaced(shape, len(shape) - 1, operators.extent())), None
        return result, None

    def _known(self, node: Node) -> dict[str, Any]:
        """The node's attributes that the pattern fixes, or that an earlier node has bound."""
        if node.name in self.bindings:
            return dict(vars(self.bindings[node.name]))
        known: dict[str, Any] = {"fn": node.fn} if node.fn else {}
        for field, template in node.attributes:
            parts = template if isinstance(template, tuple | list) else [template]
            values = [self.bindings.get(p.name) if isinstance(p, Attribute) else p for p in parts]
            if all(value is not None for value in values):
                known[field] = tuple(values) if parts is template else values[0]
        return known


def operands_of(given: Given, operators: Operators, prefix: str) -> dict[Term, Wanted]:
    """An input for each word of an example's axes."""
    letters = sorted(set(filter(str.isalpha, given.axes)))
    extents = {letter: operators.extent() for letter in letters} | {str(n): n for n in range(10)}
    dtype, inputs = operators.dtype(), {}
    for i, word in enumerate(given.axes.split()):
        axes, _, bound = word.partition("<")
        tensor = TensorType(INT64 if bound else dtype, tuple(extents[axis] for axis in axes))
        wanted = Wanted(tensor, extents[bound] if bound else None)
        inputs[placeholder(f"{prefix}x{i}", tensor.dtype, tensor.shape)] = wanted
    return inputs


def _accepts(op: ops.Op, x: Term) -> bool:
    try:
        op.infer(x.type)
    except ShapeError:
        return False
    return True
