"""The forms in which a rule's pattern is looked for, and what a match binds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tensoregg.errors import Error
from tensoregg.ir import Fn, Term, ops, scalar
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.elementwise import COMMUTATIVE
from tensoregg.ir.term import Number
from tensoregg.rules.dsl.pattern import Attribute, Node, Pattern, Run, Variable
from tensoregg.rules.dsl.pinning import plain, plain_op

Bindings = dict[str, Any]

_MAP_ARITIES = sorted({fn.arity for fn in Fn})


@dataclass(frozen=True, eq=False)
class Query:
    """One form of a pattern, in which every operator has a fixed number of operands."""

    roots: tuple[Pattern, ...]
    completed: Callable[[Bindings, Sequence[Term]], Bindings | None] | None = None
    """Has the last word on a match, where the roots are only the outline of a pattern."""

    def bind(self, terms: Sequence[Term]) -> Bindings | None:
        """The value of each variable, if `terms` match the roots."""
        bindings: Bindings = {}
        pairs = zip(self.roots, terms, strict=True)
        if not all(matches(root, term, bindings) for root, term in pairs):
            return None
        return self.completed(bindings, terms) if self.completed else bindings


def queries(roots: Sequence[Pattern], concat_arities: Sequence[int]) -> tuple[Query, ...]:
    """Every order of commutative operands, and every length of each run of operands."""
    return tuple(map(Query, product(*(_forms(root, concat_arities) for root in roots))))


def run_of(name: str, bindings: Bindings) -> tuple[Term, ...]:
    """The operands that a match gave to the run called `name`."""
    return tuple(term for key, term in bindings.items() if key.startswith(f"{name}."))


def literal(number: Number, dtype: np.dtype, shape: Iterable[int]) -> Term | None:
    """The scalar that `number` is beside a tensor of `dtype`, unless the dtype cannot hold it."""
    try:
        term = scalar(number, dtype, shape)
    except (OverflowError, ValueError):
        return None
    assert isinstance(term.op, ops.Scalar)
    held, meant = term.op.value.item(), np.asarray(number).item()
    if is_float(dtype):
        return term if (np.isinf(held), held == 0) == (np.isinf(float(meant)), meant == 0) else None
    return term if held == meant else None


def _forms(pattern: Pattern, concat_arities: Sequence[int]) -> list[Pattern]:
    if not isinstance(pattern, Node):
        return [pattern]
    orders = list(_spread(pattern, concat_arities))
    if pattern.operator is ops.Map and pattern.fn in COMMUTATIVE:
        orders += [order[::-1] for order in orders if order[0] is not order[-1]]
    return [
        replace(pattern, operands=operands)
        for order in orders
        for operands in product(*(_forms(part, concat_arities) for part in order))
    ]


def _spread(node: Node, concat_arities: Sequence[int]) -> Iterator[tuple[Pattern, ...]]:
    """The node's operands, with each run replaced by variables in every way that fits."""
    parts: Sequence[Any] = node.operands
    runs = [part for part in parts if isinstance(part, Run)]
    if not runs:
        yield node.operands
        return
    for arity in concat_arities if node.operator is ops.Concat else _MAP_ARITIES:
        spare = arity - (len(parts) - len(runs))
        for lengths in product(range(spare + 1), repeat=len(runs) - 1):
            if sum(lengths) <= spare:
                length = dict(zip(runs, (*lengths, spare - sum(lengths)), strict=True))
                yield tuple(
                    Variable(f"{part.name}.{i}") if isinstance(part, Run) else part
                    for part in parts
                    for i in range(length.get(part, 1))
                )


def matches(pattern: Pattern, term: Term, bindings: Bindings) -> bool:
    """Whether `term` matches, given `bindings`, to which new variables are added."""
    match pattern:
        case Variable(number=number) if number is not None:
            return literal(number, term.dtype, term.shape) is term
        case Variable(kind="constant") if not term.is_constant:
            return False
        case Variable(kind="scalar") if not isinstance(term.op, ops.Scalar):
            return False
        case Variable(name):
            return not name or bindings.setdefault(name, term) is term
    assert isinstance(pattern, Node)
    op = plain_op(term.op)
    return (
        isinstance(op, pattern.operator)
        and len(term.args) == len(pattern.operands)
        and (pattern.name is None or bindings.setdefault(pattern.name, op) == op)
        and all(_fits(wanted, getattr(op, f), bindings) for f, wanted in pattern.attributes)
        and all(matches(p, t, bindings) for p, t in zip(pattern.operands, term.args, strict=True))
        and _is_spelled(pattern, term)
    )


def _fits(template: Any, value: Any, bindings: Bindings) -> bool:
    if isinstance(template, Attribute):
        return bool(bindings.setdefault(template.name, value) == value)
    if isinstance(template, tuple | list):
        return len(template) == len(value) and all(
            _fits(part, item, bindings) for part, item in zip(template, value, strict=True)
        )
    return bool(template == value)


def _is_spelled(node: Node, term: Term) -> bool:
    try:
        return node.spell is None or node.spell(*term.args) is plain(term)
    except Error:
        return False
