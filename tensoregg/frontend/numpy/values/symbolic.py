"""What all stand-ins share: Python's operators and NumPy's protocols, routed to the table."""

import numbers
import operator
import sys
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.diagnostics import is_users
from tensoregg.frontend.numpy.messages import only_shows
from tensoregg.frontend.numpy.recording import apply, is_recording
from tensoregg.ir.dims import Dim

UFUNC_OF_OPERATOR: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    divmod: np.divmod,
    pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
}

_BRANCH = (
    "a branch that Python takes (in a generator, a comprehension or code with no source file)",
    "Write it as a statement of a function in a file, or use np.where(condition, a, b). Combine "
    "the conditions of arrays with & | ~.",
)
_INTEGER = (
    "a Python integer (an axis, a step, a range)",
    "Pass the number as an argument. To index a list by it, make the list an array.",
)
_FOREIGN = (
    "code that tensoregg cannot follow",
    "Write this step with the functions listed in docs/reference/numpy-functions.md, or put it in "
    "a function that is marked with tensoregg.outside.",
)
_TEXT = (
    "text that is not only printed, logged or raised",
    "Return the value, and format it outside the compiled function.",
)
_BYTES = "a string of bytes", "Return the value, and convert it outside the compiled function."


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self.operate(function, self, *others)


def _binary(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    return (
        _forward(function),
        lambda self, other: self.operate(function, other, self),
        lambda self, other: self.operate_in_place(function, other),
    )


class Symbolic(ABC):
    """A value that the traced function computes with, and may never see.

    To `isinstance` it claims to be what it stands for, so test for stand-ins before real types.
    """

    __array_priority__ = 1000.0

    @property
    @abstractmethod
    def is_known(self) -> bool:
        """Whether the value is the same in every call."""

    @abstractmethod
    def concrete(self, need: str, remedy: str) -> Any:
        """The real value, specialising the program on it if need be, or an UnsupportedError."""

    @property
    def as_size(self) -> int | None:
        """The symbolic size that it is, if it is one already. `dims.extent` makes it one."""
        return None

    @property
    def specimen(self) -> Any:
        """A real value of the same type, which answers the questions about that."""
        kind: Any = self.__class__
        return kind(0)

    @property
    def placeholder(self) -> str | None:
        """What a message shows, if the value is not at hand."""
        return None

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Apply one of Python's operators to `operands`, among which is this value."""
        if any(_takes_over(other, function, self) for other in operands):
            return NotImplemented
        return apply(UFUNC_OF_OPERATOR[function], *operands)

    def operate_in_place(self, function: Callable[..., Any], other: Any) -> Any:
        return function(self, other)

    __add__, __radd__, __iadd__ = _binary(operator.add)
    __sub__, __rsub__, __isub__ = _binary(operator.sub)
    __mul__, __rmul__, __imul__ = _binary(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__, __imod__ = _binary(operator.mod)
    __pow__, __rpow__, __ipow__ = _binary(pow)
    __matmul__, __rmatmul__, __imatmul__ = _binary(operator.matmul)
    __and__, __rand__, __iand__ = _binary(operator.and_)
    __or__, __ror__, __ior__ = _binary(operator.or_)
    __xor__, __rxor__, __ixor__ = _binary(operator.xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _binary(operator.rshift)
    __divmod__, __rdivmod__ = _binary(divmod)[:2]
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __neg__, __pos__ = _forward(operator.neg), _forward(operator.pos)
    __abs__, __invert__ = _forward(operator.abs), _forward(operator.invert)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return apply(ufunc, *args, **kwargs)
        return apply(getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.concrete(*_FOREIGN), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.concrete(*_BRANCH))

    def __index__(self) -> int:
        return operator.index(self.concrete(*_INTEGER))

    def __int__(self) -> int:
        return int(self.concrete(*_INTEGER))

    def __float__(self) -> float:
        return float(self.concrete(*_FOREIGN))

    def __complex__(self) -> complex:
        return complex(self.concrete(*_FOREIGN))

    def __hash__(self) -> int:
        hash(self.specimen)  # an array has none
        return hash(self.concrete("a key of a dict or a set", "Index an array with it instead."))

    def __bytes__(self) -> bytes:
        return bytes(self.concrete(*_BYTES))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.concrete(*_BYTES).__reduce_ex__(protocol)

    def __dir__(self) -> list[str]:
        return dir(self.specimen)

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def __format__(self, specification: str) -> str:
        return self._text(format, specification)

    def _text(self, render: Callable[..., str], *options: str) -> str:
        if (text := self.placeholder) and (not is_recording() or only_shows(sys._getframe(2))):
            return text
        return render(self.concrete(*_TEXT), *options)


def _takes_over(other: Any, function: Callable[..., Any], ours: Symbolic) -> bool:
    """Whether NumPy would leave an operator to the class of `other`."""
    kind = type(other)
    if issubclass(kind, Symbolic | Dim | numbers.Number):
        return False
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    if getattr(kind, "__array_priority__", 0) > 0:
        return True
    # An array would apply the operator to each element, and give an array of objects.
    is_single = not isinstance(ours, np.ndarray) and not {"__len__", "__array__"} & {*dir(kind)}
    return is_single and hasattr(kind, f"__r{function.__name__.rstrip('_')}__")


def attribute_for_caller(self: Symbolic, name: str) -> Any:
    """A `__getattribute__` by which the user's code finds none of the tracer's own attributes."""
    is_hidden = not name.startswith("__") and is_users(sys._getframe(1))
    if is_hidden and not hasattr(self.specimen, name):
        raise AttributeError(name)
    return object.__getattribute__(self, name)


def leaves(value: Any, kind: Any = Symbolic) -> Iterator[Symbolic]:
    """The stand-ins among a NumPy function's arguments."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item, kind)
    elif isinstance(value, dict):
        yield from leaves(tuple(value.values()), kind)
    elif isinstance(value, slice):
        yield from leaves((value.start, value.stop, value.step), kind)


def substitute(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A NumPy function's arguments or results, with `replace` applied to each leaf."""
    if isinstance(value, tuple | list):
        items = [substitute(item, replace) for item in value]
        if isinstance(value, list):
            return items
        return type(value)._make(items) if hasattr(value, "_fields") else tuple(items)  # type: ignore[attr-defined]
    if isinstance(value, dict):
        return {key: substitute(item, replace) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*substitute((value.start, value.stop, value.step), replace))
    return replace(value)


class StandIn:
    """An object that replaces `__real__`, a part of a library, inside a trace."""

    def __init__(self, real: Any) -> None:
        self.__real__ = real
        for name in ("__doc__", "__module__"):  # or this class's own would be found
            setattr(self, name, getattr(real, name, None))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__real__)

    def __eq__(self, other: object) -> bool:
        return bool(self.__real__ == real_of(other))

    def __hash__(self) -> int:
        return hash(self.__real__)

    def __bool__(self) -> bool:
        return bool(self.__real__)

    def __dir__(self) -> list[str]:
        return dir(self.__real__)

    def __repr__(self) -> str:
        return repr(self.__real__)

    def __str__(self) -> str:
        return str(self.__real__)


class TypeStandIn(ABCMeta):
    """The metaclass of a class that replaces `__real__` inside a trace, and answers for it."""

    __real__: type

    def __instancecheck__(cls, instance: object) -> bool:
        return any(map(cls.__subclasscheck__, (type(instance), instance.__class__)))

    def __subclasscheck__(cls, subclass: type) -> bool:
        if real_of(cls) is cls:
            return cls in subclass.__mro__
        if type.__subclasscheck__(real_of(cls), cls):  # an ABC would ask its subclass, this, again
            return type.__subclasscheck__(real_of(cls), real_of(subclass))
        return issubclass(real_of(subclass), real_of(cls))

    def __eq__(cls, other: object) -> bool:
        real = real_of(cls)
        return cls is other if real is cls else bool(real == real_of(other))

    def __hash__(cls) -> int:
        return type.__hash__(real_of(cls))

    def __repr__(cls) -> str:
        return type.__repr__(real_of(cls))


def real_of(value: Any) -> Any:
    """`value`, or if it stands in for a class or for part of a library, the real thing."""
    is_stand_in = issubclass(type(value), TypeStandIn | StandIn)
    return vars(value).get("__real__", value) if is_stand_in else value


def static(value: Any, need: str, remedy: str = "Pass it as a Python number.") -> Any:
    """`value` with no stand-in left in it."""
    return substitute(
        value, lambda x: x.concrete(need, remedy) if isinstance(x, Symbolic) else real_of(x)
    )
