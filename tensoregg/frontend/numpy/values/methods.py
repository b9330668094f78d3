"""What traced arrays and selections share: NumPy's methods, and its choice of an operator."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.recording import apply
from tensoregg.frontend.numpy.values.symbolic import Symbolic, TypeStandIn, leaves, real_of
from tensoregg.ir.dims import Dim
from tensoregg.ir.dtypes import is_element

_OPERANDS = (Symbolic, Dim, int, float, complex, np.ndarray, np.generic, list, tuple, range)
_OF_NUMBERS = ("__eq__", "__len__", "__array__", "__array_ufunc__")


class Methods(Symbolic):
    """A stand-in that has the methods of an array."""

    def packed(self) -> Any:
        """The traced array that has these elements."""
        return self

    @property
    def specimen(self) -> Any:
        return np.zeros(0, self.dtype) if isinstance(self, np.ndarray) else super().specimen

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        """NotImplemented only where NumPy gives it, or `==` would fall back to identity."""
        other = operands[-1] if operands[0] is self else operands[0]
        is_array = isinstance(self, np.ndarray)
        if not is_array and function is operator.mul and isinstance(other, list | tuple):
            return NotImplemented  # the sequence is repeated
        is_usual = isinstance(other, _OPERANDS) and not isinstance(other, np.flexible)
        if is_usual and is_element(self.dtype) and not (is_subclassed(other) or _is_text(other)):
            return super().operate(function, *operands)
        if self.is_known and _is_plain(other):
            return apply(function, *operands)
        if function in (operator.eq, operator.ne) and is_usual and any(map(_is_text, operands)):
            blanks = (np.zeros(x.shape, bool) if _is_text(x) else x for x in operands)
            return apply(np.logical_and, *blanks) & False | (function is operator.ne)
        if function in (operator.eq, operator.ne) and _is_no_number(other):
            if not is_array:
                return function(self.specimen, other)
            return apply(np.full_like, self, function is operator.ne, bool)
        if isinstance(other, _OPERANDS):
            return super().operate(function, *operands)
        if isinstance(other, str | bytes) or _takes_over(other, is_array):
            return NotImplemented
        raise UnsupportedError(
            f"an operator is applied to {self!r} and a {other.__class__.__name__}. "
            "Convert that to a number or an array first."
        )

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __deepcopy__(self, memo: object = None) -> Any:
        return apply(np.copy, self) if isinstance(self, np.ndarray) else self

    __copy__ = __deepcopy__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (hasattr(np.ndarray, name) or hasattr(self.__class__, name)):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if (method := getattr(np.ndarray, name, None)) is None:
            return getattr(
                self.concrete(f".{name}", "Call it outside the compiled function."), name
            )
        if not callable(method):
            raise UnsupportedError(
                f"{self!r} has no {name}. Read it outside the compiled function."
            )
        return functools.partial(apply, method, self)

    def __getitem__(self, key: Any) -> Any:
        return apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        apply(operator.setitem, self, key, value)


def is_subclassed(value: Any) -> bool:
    """Whether it is an array whose operations mean something else, as a masked array's do."""
    return issubclass(type(value), np.ndarray) and type(value) not in (np.ndarray, np.memmap)


def _is_text(value: Any) -> bool:
    """Whether it is an array of strings."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "SUT"


def _is_plain(value: Any) -> bool:
    """Whether NumPy itself can be given it: it is no stand-in, and hides none."""
    return not isinstance(type(value), TypeStandIn) and all(x.is_known for x in leaves(value))


def _is_no_number(value: Any) -> bool:
    """Whether it equals no number, and NumPy takes it for a single element."""
    if isinstance(value, type | str | bytes | set | frozenset | dict | None):
        return True
    bases = type(real_of(value)).__mro__[:-1]
    return not any(name in vars(base) for base in bases for name in _OF_NUMBERS)


def _takes_over(value: Any, from_array: bool) -> bool:
    """Whether NumPy leaves an operator to `value`, and that can be given a stand-in."""
    if hasattr(type(value), "__array_ufunc__"):
        return type(value).__array_ufunc__ is None
    is_users = isinstance(type(value), TypeStandIn)
    return getattr(value, "__array_priority__", 0) > 0 or (is_users and not from_array)
