"""JSON values from a file that anyone may have written, checked as they are read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tensoregg.errors import Error, ModelError

T = TypeVar("T")

# No extent, position or step is larger, so that generated code can add a few of them.
MAX_INTEGER = 2**60
MAX_RANK = 64  # NumPy's


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever goes wrong in making sense of a document is the fault of the file `name`."""
    try:
        yield
    except (Error, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ModelError(f"{name} is malformed: {cause}. Save the program again.") from None


def expect(holds: bool, complaint: str) -> None:
    if not holds:
        raise ModelError(complaint)


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ModelError(f"{value!r:.40} is not of the type {kind.__name__}")
    return value


def integer(value: Any) -> int:
    if abs(typed(value, int)) > MAX_INTEGER:
        raise ModelError(f"{value} is too large")
    return value


def integers(values: Any) -> tuple[int, ...]:
    """One for each axis."""
    expect(len(typed(values, list)) <= MAX_RANK, "there are too many axes")
    return tuple(map(integer, values))


def texts(values: Any) -> tuple[str, ...]:
    return tuple(typed(value, str) for value in typed(values, list))


def entry(table: Sequence[T], number: Any) -> T:
    if not 0 <= typed(number, int) < len(table):
        raise ModelError(f"it refers to entry {number} of a table that has {len(table)} so far")
    return table[number]
