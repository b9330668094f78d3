"""Guards: how a rule declines a match, and says why."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise

from tensoregg.ir import Graph, Term
from tensoregg.ir.dims import Dim, differ, likely, proved

_weighing_profit = ContextVar("weighing_profit", default=True)


class GuardFailed(Exception):
    """Carries a guard's reason out of a rule's function."""


def require(condition: object, reason: str) -> None:
    """Decline the match, for `reason`, unless `condition` holds: the rule would be wrong.

    A comparison of open sizes must hold for all their values.
    """
    if not proved(_comparison(condition)):
        raise GuardFailed(reason)


def prefer(condition: object, reason: str) -> None:
    """Decline the match, for `reason`, unless `condition` holds: the rule could not pay.

    The checker ignores this guard, so a rule that is meant for large tensors is checked on small.
    A comparison of open sizes need hold only for their likely values.
    """
    if _weighing_profit.get():
        require(likely(_comparison(condition)), reason)


def is_ordered(*tensors: Term) -> bool:
    """True for just one order of different tensors, so that a symmetric pattern is taken once."""
    digests = [Graph((), (tensor,)).digest for tensor in tensors]
    return all(a < b for a, b in pairwise(digests))


@contextmanager
def ignoring_profit() -> Iterator[None]:
    token = _weighing_profit.set(False)
    try:
        yield
    finally:
        _weighing_profit.reset(token)


def _comparison(condition: object) -> object:
    return differ(condition, 0) if isinstance(condition, Dim) else condition
