"""The syntax that terms and the patterns of rules share."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from tensoregg.ir.elementwise import Fn

_Result = TypeVar("_Result")
_Operand = TypeVar("_Operand")
_Axes: TypeAlias = int | Iterable[int] | None


def _infix(
    fn: Fn, *, reflected: bool = False
) -> "Callable[[Arithmetic[_Operand, _Result], _Operand], _Result]":
    return lambda a, b: a._map(fn, b, a) if reflected else a._map(fn, a, b)


class Arithmetic(Generic[_Operand, _Result]):
    """Python's operators and NumPy's shorthands, given `_map`, `reduce` and `moveaxis`."""

    __slots__ = ()
    __array_ufunc__: ClassVar[Any] = None  # NumPy scalars defer to the reflected operators

    def _map(self, fn: Fn, *operands: Any) -> _Result:
        raise NotImplementedError

    def reduce(self, fn: Fn, axes: _Axes = None, *, keepdims: bool = False) -> _Result:
        raise NotImplementedError

    def moveaxis(self, source: int, destination: int) -> _Result:
        raise NotImplementedError

    __add__, __radd__ = _infix(Fn.ADD), _infix(Fn.ADD, reflected=True)
    __sub__, __rsub__ = _infix(Fn.SUB), _infix(Fn.SUB, reflected=True)
    __mul__, __rmul__ = _infix(Fn.MUL), _infix(Fn.MUL, reflected=True)
    __truediv__, __rtruediv__ = _infix(Fn.DIV), _infix(Fn.DIV, reflected=True)
    __floordiv__, __mod__, __pow__ = _infix(Fn.FLOOR_DIV), _infix(Fn.MOD), _infix(Fn.POW)
    __and__, __or__, __xor__ = _infix(Fn.AND), _infix(Fn.OR), _infix(Fn.XOR)
    __lshift__, __rshift__ = _infix(Fn.SHL), _infix(Fn.SHR)
    __lt__, __gt__ = _infix(Fn.LT), _infix(Fn.LT, reflected=True)
    __le__, __ge__ = _infix(Fn.LE), _infix(Fn.LE, reflected=True)

    def __neg__(self) -> _Result:
        return self._map(Fn.NEG, self)

    def __invert__(self) -> _Result:
        return self._map(Fn.NOT, self)

    @property
    def mT(self) -> _Result:
        """The last two axes, swapped."""
        return self.moveaxis(-1, -2)

    def sum(self, axes: _Axes = None, *, keepdims: bool = False) -> _Result:
        return self.reduce(Fn.ADD, axes, keepdims=keepdims)

    def max(self, axes: _Axes = None, *, keepdims: bool = False) -> _Result:
        return self.reduce(Fn.MAX, axes, keepdims=keepdims)

    def min(self, axes: _Axes = None, *, keepdims: bool = False) -> _Result:
        return self.reduce(Fn.MIN, axes, keepdims=keepdims)
