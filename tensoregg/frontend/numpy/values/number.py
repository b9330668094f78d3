"""Python numbers that may change from call to call without a new program.

Arithmetic among them stays Python's own, with its big integers and its ZeroDivisionError: the
script repeats it at each call, and only what meets an array becomes an input of the graph.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.calls.steps import PARTS, Value, list_of
from tensoregg.frontend.numpy.recording import Feed, apply, current
from tensoregg.frontend.numpy.values.symbolic import Symbolic, attribute_for_caller, static
from tensoregg.ir import Term, dims, scalar
from tensoregg.ir.dtypes import INT64, is_integer

PYTHON_NUMBERS = (bool, int, float, complex)
# The types of the operands settle that of the result.
_OF_ONE_TYPE = (operator.add, operator.sub, operator.mul, operator.truediv)
_OF_SIZES: dict[Any, Callable[..., Any]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.neg)},
    **{f: f for f in (operator.lt, operator.le, operator.gt, operator.ge)},
    **dict.fromkeys([int, operator.pos, math.floor, math.ceil, math.trunc], lambda size: size),
    operator.eq: dims.equal,
    operator.ne: dims.differ,
    bool: lambda size: dims.differ(size, 0),
    abs: lambda size: dims.maximum(size, -size),
    min: lambda *sizes: functools.reduce(dims.minimum, sizes),
    max: lambda *sizes: functools.reduce(dims.maximum, sizes),
}
# Arithmetic with greater integers is left to Python, since a size must fit 64 bits.
_MAX_COEFFICIENT = 2**32
# A size is not written as a polynomial of a higher power, or through more steps, than these.
_MAX_POWER, _MAX_DEPTH = 3, 16


class Number(Symbolic):
    origin: tuple[Any, ...] = ()
    """The function that gave it and that one's operands, by which `n - 1` stays related to `n`."""
    depth = 0
    _extent: int | None = None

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

    def __extent__(self) -> int:
        is_integer = type(self.value) is int and abs(self.value) <= dims.MAX_EXTENT
        if self.is_known or not is_integer or not current().sizes.are_open:
            return operator.index(self)
        if self._extent is None and self.origin:
            self._extent = among_sizes(*self.origin)
        if self._extent is None:
            self._extent = current().sizes.of_integer(
                int(self.value), self.variable, self.term(INT64)
            )
        return self._extent

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        if dims.Dim in map(type, operands):
            return apply(function, *operands)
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

    __getattribute__ = attribute_for_caller

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if type(self.value) is complex and name in PARTS:
            return compute(PARTS[name], self)
        return getattr(self.concrete(), name)

    def __deepcopy__(self, memo: object = None) -> "Number":
        return self

    __copy__ = __deepcopy__


class Size(Number):
    """A size whose symbols are given, or a comparison of such, as Python sees it."""

    def __init__(self, form: Any) -> None:
        self.form, self.name, self._is_pinned = form, "size", False
        self.value = dims.hint(form) if isinstance(form, dims.Dim) else dims.likely(form)

    @functools.cached_property
    def variable(self) -> Value:  # type: ignore[override]
        return current().sizes.variable(self.form)

    @property
    def as_size(self) -> int | None:
        return self.form if isinstance(self.form, dims.Dim) else None

    def __extent__(self) -> int:
        return self.form if isinstance(self.form, dims.Dim) else operator.index(self)

    def __bool__(self) -> bool:
        return bool(self.form)

    def concrete(self, need: str = "", remedy: str = "") -> float:
        return bool(self.form) if self.as_size is None else operator.index(self.form)

    def term(self, dtype: np.dtype) -> Term:
        is_narrow = is_integer(dtype) and dtype != INT64
        if self.as_size is None or (is_narrow and not 0 <= self.form <= np.iinfo(dtype).max):
            return super().term(dtype)
        return scalar(self.form, dtype)


def is_python_number(value: object) -> bool:
    return type(value) in (Number, Size, *PYTHON_NUMBERS)


def is_size(value: object) -> bool:
    return isinstance(value, Symbolic) and value.as_size is not None


def among_sizes(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of integers as a size or a condition, or None if it has no such form."""
    if not all(map(_may_be_size, operands)):
        return None
    if function in _OF_SIZES:
        return _OF_SIZES[function](*map(dims.extent, operands))
    if function in (operator.floordiv, operator.mod):
        (a, b), assured = map(dims.extent, operands), current().sizes.assured
        is_defined = (assured(a >= 0) and assured(b > 0)) if isinstance(b, dims.Dim) else b != 0
        return function(a, b) if is_defined else None
    if function is pow and type(operands[1]) is int and 0 <= operands[1] <= _MAX_POWER:
        return math.prod([dims.extent(operands[0])] * operands[1])
    return None


def _may_be_size(x: Any) -> bool:
    if isinstance(x, Number):
        return x.__class__ is int
    return is_size(x) or (type(x) is int and abs(x) <= _MAX_COEFFICIENT)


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
    are_sizes = any(map(is_size, operands)) and Number not in map(type, operands)
    if are_sizes and (form := among_sizes(function, *operands)) is not None:
        return Size(form) if isinstance(form, dims.Dim | dims.Condition) else form
    try:
        result = function(*(x.value if isinstance(x, Number) else x for x in operands))
    except (ArithmeticError, ValueError):  # the trace may go on, for these numbers alone
        static(operands, "")
        raise
    if all(x.is_known for x in operands if isinstance(x, Number)):
        return result
    variable = current().script.let(function, *map(_operand, operands))
    found = Number(result, variable) if function in _OF_ONE_TYPE else _result(result, variable)
    depth = 1 + max(x.depth for x in operands if isinstance(x, Number))
    if isinstance(found, Number) and depth <= _MAX_DEPTH:
        found.origin, found.depth = (function, *operands), depth
    return found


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
