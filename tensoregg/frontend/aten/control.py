"""`torch.cond` and `torch.while_loop`, whose operands include the graphs that they run."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tensoregg.errors import UnsupportedError
from tensoregg.ir import Term
from tensoregg.ir.dtypes import BOOL
from tensoregg.ir.ops.checks import literal
from tensoregg.ir.scopes import Scope, Truth


class Subgraph(Protocol):
    def __call__(self, scope: Scope, *inputs: Any) -> list[Any]: ...


def cond(
    predicate: Any, then: Subgraph, otherwise: Subgraph, operands: Sequence[Any], *, scope: Scope
) -> list[Term]:
    if isinstance(predicate, bool):
        return (then if predicate else otherwise)(scope, *operands)
    first, second = scope.branch(), scope.branch()
    sides = (
        (first, _tensors(then(first, *operands))),
        (second, _tensors(otherwise(second, *operands))),
    )
    return scope.choose(_truth(predicate), *sides, known=_terms(operands))


def while_loop(
    test: Subgraph, body: Subgraph, initial: Sequence[Any], others: Sequence[Any], *, scope: Scope
) -> list[Term]:
    loop = scope.loop(None, condition=_truth(*test(scope, *initial, *others)))
    after = _tensors(body(loop, *map(loop.carry, _tensors(initial)), *others))
    return loop.close(after, condition=_truth(*test(loop, *after, *others)), known=_terms(others))


def _truth(value: Any) -> Truth:
    return value.reshape(()).astype(BOOL) if isinstance(value, Term) else value


def _terms(values: Sequence[Any]) -> list[Term]:
    return [value for value in values if isinstance(value, Term)]


def _tensors(values: Sequence[Any]) -> list[Term]:
    if len(terms := _terms(values)) < len(values):
        raise UnsupportedError("it passes on a Python number. Make that a tensor.")
    return terms


def _assert(holds: Term, message: str = "an assertion failed", *, scope: Scope) -> None:
    scope.check(holds.astype(bool).reshape(()), RuntimeError, literal(message))


OPERATORS: dict[str, Callable[..., Any]] = {
    "_assert_async": _assert,
    "higher_order.cond": cond,
    "higher_order.while_loop": while_loop,
}
