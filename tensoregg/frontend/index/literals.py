"""Arithmetic on written numbers alone, which is Python's: `1 / 3` and `10 ** -5` are fractions."""

import operator
from collections.abc import Callable
from typing import Any

from tensoregg.errors import DTypeError
from tensoregg.frontend.index.tree import Number, Place

# No dtype holds a wider integer, and computing a much wider one could take for ever.
_MAX_BITS = 1024

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "pow": operator.pow, "neg": operator.neg,
    "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip


def folded(at: Place, function: str, *operands: int | float) -> Number:
    """One of `OPERATORS`, applied. A whole quotient of integers is an integer, fit to index."""
    is_integral = all(isinstance(x, int) for x in operands)
    try:
        if is_integral and _least_bits(function, *map(int, operands)) > _MAX_BITS:
            raise OverflowError
        is_whole = is_integral and function == "/" and not operands[0] % operands[1]
        value = OPERATORS["//" if is_whole else function](*operands)
    except (ArithmeticError, TypeError, ValueError):
        value = None
    if not isinstance(value, int | float):
        remedy = "Look for a division by zero, an overflow, or a root of a negative number."
        raise at.error(DTypeError, f"`{at}` is no real number that a dtype holds", remedy)
    return Number(at, value)


def _least_bits(function: str, first: int, second: int = 0) -> int:
    """A lower bound on the width of a result, for the operators that can make it explode."""
    match function:
        case "pow":
            return (first.bit_length() - 1) * second if first else 0
        case "<<":
            return second if first else 0
    return 0
