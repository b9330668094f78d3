"""Who answers a question about sizes that the ranges leave open, and who may not ask one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Protocol

from tensoregg.ir.dims.forms import active_oracle, hint, unaware_code
from tensoregg.ir.dims.proofs import Condition, likely


class Oracle(Protocol):
    """Answers what the ranges do not, or raises `Undecided`."""

    def holds(self, condition: Condition) -> bool: ...
    def value(self, size: int) -> int: ...


class _Assumptions(list[Condition]):
    def holds(self, condition: Condition) -> bool:
        answer = likely(condition)
        self.append(condition if answer else condition.opposite)
        return answer

    def value(self, size: int) -> int:
        self.append(Condition(size - hint(size), "=="))
        return hint(size)


@contextmanager
def asking(oracle: Oracle | None) -> Iterator[None]:
    token = active_oracle.set(oracle)
    try:
        yield
    finally:
        active_oracle.reset(token)


@contextmanager
def assuming() -> Iterator[list[Condition]]:
    """Lets the hints decide what the ranges do not, and notes each answer in the list.

    What is built meanwhile is right for all the sizes that meet those conditions.
    """
    with asking(assumed := _Assumptions()):
        yield assumed


@contextmanager
def refusing_forms(is_unaware: Callable[[FrameType], bool]) -> Iterator[None]:
    """Code that takes sizes for integers gets `Undecided` where `==` or a hash would mislead it."""
    token = unaware_code.set(is_unaware)
    try:
        yield
    finally:
        unaware_code.reset(token)


def closed_by(error: object) -> str:
    """What `explain` says where a stage has failed on symbols, and was then given their values."""
    return f"Each shape is compiled anew. With open sizes: {error}"
