"""The annotations of a rule's variables, and the functions that build both patterns and terms."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from tensoregg import ir
from tensoregg.ir import Fn, Term, build, ops
from tensoregg.ir.term import Operand
from tensoregg.rules.dsl.pattern import (
    Attribute,
    Node,
    Operator,
    Pattern,
    Run,
    Unknown,
    has_variables,
    map_node,
    operand,
)

Tensor: TypeAlias = Term
"""Matches any tensor."""
Constant: TypeAlias = Annotated[Term, "constant"]
"""Matches a tensor that depends on no input."""
Scalar: TypeAlias = Annotated[Term, "scalar"]
"""Matches a constant, of any shape, whose elements are all the same."""
Tensors: TypeAlias = Annotated[tuple[Term, ...], "run"]
"""Matches any number of neighbouring operands of a map or a concatenation."""

Side: TypeAlias = Term | tuple[Term, ...]
Rewrite: TypeAlias = tuple[Side, Side | Callable[[], Side]]
"""What a rule returns: its pattern, and the replacement or a function that makes it."""


def apply(op: Fn | ops.Op, *operands: Operand) -> Tensor:
    """An elementwise function, or any operator, applied to operands."""
    if _is_pattern(op, *operands):
        return _node(op, operands)
    if isinstance(op, Fn):
        return ir.apply(op, *operands)
    terms: Any = operands
    return Term(op, *terms)


def applies(x: Tensor, *fns: Fn) -> bool:
    """Whether the outermost operator of `x` is one of these elementwise functions."""
    return isinstance(x.op, ops.Map) and x.op.fn in fns


def exp(x: Tensor) -> Tensor:
    return apply(Fn.EXP, x)


def log(x: Tensor) -> Tensor:
    return apply(Fn.LOG, x)


def sqrt(x: Tensor) -> Tensor:
    return apply(Fn.SQRT, x)


def maximum(a: Operand, b: Operand) -> Tensor:
    return apply(Fn.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return apply(Fn.MIN, a, b)


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    return apply(Fn.WHERE, condition, then, otherwise)


def pad(x: Tensor, low: Sequence[int], high: Sequence[int], fill: Operand = 0) -> Tensor:
    """`x` with `low` and `high` copies of `fill` before and after each axis."""
    if _is_pattern(x):
        return _with_attributes(ops.Pad, (x, fill), low=low, high=high)
    return build.pad(x, low, high, fill)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    if _is_pattern(*parts):
        return _on_axis(ops.Concat, tuple(parts), axis)
    return build.concatenate(parts, axis)


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """`np.take(x, indices, axis)`."""
    if _is_pattern(x, indices):
        return _on_axis(ops.Gather, (x, indices), axis)
    return build.gather(x, indices, axis)


def _is_pattern(*parts: object) -> bool:
    return any(isinstance(part, Unknown | Run) for part in parts)


def _node(op: Any, operands: tuple[object, ...]) -> Any:
    if isinstance(op, Fn | Attribute):
        return map_node(op, *operands)
    parts: tuple[Pattern, ...] = tuple(map(operand, operands))
    if isinstance(op, Operator):
        return Node(op.operator, parts, name=op.name)
    return Node(type(op), parts, spell=lambda *terms: Term(op, *terms))


def _with_attributes(operator: type[ops.Op], operands: tuple[object, ...], **fields: object) -> Any:
    return Node(operator, tuple(map(operand, operands)), attributes=tuple(fields.items()))


def _on_axis(operator: type[ops.Concat | ops.Gather], operands: tuple[Any, ...], axis: int) -> Any:
    if has_variables(axis):
        return _with_attributes(operator, operands, axis=axis)
    return Node(
        operator,
        tuple(map(operand, operands)),
        spell=lambda *terms: Term(operator(terms[0].axis(axis)), *terms),
    )
