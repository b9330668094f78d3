"""Python numbers that may change from call to call without a new program.

Arithmetic among them stays Python's own, with its big integers and its ZeroDivisionError: the
script repeats it at each call, and only what meets an array becomes an input of the graph.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.calls.steps import Value, list_of
from tensoregg.frontend.numpy.recording import Feed, current
from tensoregg.frontend.numpy.values.symbolic import Symbolic
from tensoregg.ir import Term, scalar

PYTHON_NUMBERS = (bool, int, float)
# The types of the operands settle that of the result.
_OF_ONE_TYPE = (operator.add, operator.sub, operator.mul, operator.truediv)


class Number(Symbolic):
    def __init__(self, value: float, variable: Value, name: str = "number") -> None:
        self.value = value
        """The number in the call that is being traced."""
        self.variable = variable
        self.name = name
        self._is_pinned = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def is_known(self) -> bool:
        return self._is_pinned

    def concrete(self, need: str = "", remedy: str = "") -> float:
        if not self._is_pinned:
            current().script.require_equal(self.variable, self.value)
            self._is_pinned = True
        return self.value

    def term(self, dtype: np.dtype) -> Term:
        if self._is_pinned:
            return scalar(self.value, dtype)
        return _input(self.name, self.variable, np.array(self.value, dtype))

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if all(map(is_python_number, operands)):
            return compute(function, *operands)
        if any(isinstance(x, Symbolic) and not isinstance(x, Number) for x in operands):
            return NotImplemented
        if any(isinstance(x, np.ndarray | np.generic) for x in operands):
            return super().operate(function, *operands)
        return function(*(x.concrete() if isinstance(x, Number) else x for x in operands))

    def __round__(self, digits: int | None = None) -> Any:
        return compute(round, self, digits)

    def __floor__(self) -> Any:
        return compute(math.floor, self)

    def __ceil__(self) -> Any:
        return compute(math.ceil, self)

    def __trunc__(self) -> Any:
        return compute(math.trunc, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(self.concrete(), name)

    def __deepcopy__(self, memo: object = None) -> "Number":
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return repr(self.concrete())


def is_python_number(value: object) -> bool:
    return type(value) in (Number, *PYTHON_NUMBERS)


def vector_of(numbers: Sequence[Any], dtype: np.dtype | None) -> Term:
    """Python numbers, as one input."""
    example = np.array([x.value if isinstance(x, Number) else x for x in numbers], dtype)
    return _input("numbers", current().script.let(list_of, *map(_operand, numbers)), example)


def _input(name: str, variable: Value, example: np.ndarray) -> Term:
    recording, script = current(), current().script
    array = script.let(np.array, variable, example.dtype)
    if (term := recording.input_for(array)) is not None:
        return term
    return recording.add_input(name, Feed(array, example, is_data=False))


def _operand(x: Any) -> Any:
    return x.variable if isinstance(x, Number) else x


def compute(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of Python numbers, now and again at each call."""
    result = function(*(x.value if isinstance(x, Number) else x for x in operands))
    if all(x.is_known for x in operands if isinstance(x, Number)):
        return result
    variable = current().script.let(function, *map(_operand, operands))
    return Number(result, variable) if function in _OF_ONE_TYPE else _result(result, variable)


def _result(value: Any, variable: Value) -> Any:
    script = current().script
    if type(value) is tuple:
        return tuple(
            _result(x, script.let(operator.getitem, variable, i)) for i, x in enumerate(value)
        )
    if type(value) not in PYTHON_NUMBERS:
        script.require_equal(variable, value)
        return value
    script.require_type(variable, type(value))  # 2 ** n is a float for a negative n
    return Number(value, variable)
