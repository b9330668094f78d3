"""Patterns: what a rule's function returns when it is called on variables in place of terms.

A pattern has the syntax of a term, so one function both states what to match and builds the
replacement.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from tensoregg.errors import RuleError
from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.arithmetic import Arithmetic
from tensoregg.ir.dims import Dim
from tensoregg.ir.term import Number

Kind = Literal["any", "constant", "scalar"]

# The name that Python gives each ufunc as an operator.
BINARY_OPERATORS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "truediv",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.power: "pow",
    np.matmul: "matmul",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.left_shift: "lshift",
    np.right_shift: "rshift",
}
_MIRRORED: dict[np.ufunc, str] = {
    np.less: "gt",
    np.less_equal: "ge",
    np.greater: "lt",
    np.greater_equal: "le",
}


class Unknown:
    """Something that only a match will tell. Asking about it before then is an error."""

    __array_ufunc__: Any = None

    def _too_early(self, *_: object) -> NoReturn:
        raise RuleError("it asks about something that is only known once the pattern has matched")

    __bool__ = __len__ = __iter__ = __index__ = _too_early


@dataclass(frozen=True, eq=False)
class Attribute(Unknown):
    """A variable for an operator's attribute, such as its axes."""

    name: str
    is_integer: bool
    annotation: object = None


@dataclass(frozen=True, eq=False)
class Operator(Unknown):
    """A variable for a whole operator of one class, with all its attributes."""

    name: str
    operator: type[ops.Op]


@dataclass(frozen=True)
class Run:
    """A variable for any number of neighbouring operands. It unpacks to itself."""

    name: str

    def __iter__(self) -> Iterator["Run"]:
        yield self


def _in_numpy(*_: Any, **__: Any) -> Any:
    return InNumPy()


def _or_in_numpy(method: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's method of the same name takes other arguments too, such as `axis=`."""

    def either(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except TypeError:
            return InNumPy()

    return either


class Pattern(Unknown, Arithmetic[object, "Node"]):
    """A `Variable`, a `Node`, or something `InNumPy`."""

    dtype = shape = ndim = size = is_constant = property(Unknown._too_early)

    def __eq__(self, other: object) -> Any:
        return map_node(Fn.EQ, self, other)

    def __ne__(self, other: object) -> Any:
        return map_node(Fn.NE, self, other)

    __hash__ = object.__hash__
    __array_function__ = __abs__ = __pos__ = __rmatmul__ = __rpow__ = _in_numpy
    __rfloordiv__ = __rmod__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _in_numpy
    sum, max, min = map(_or_in_numpy, (Arithmetic.sum, Arithmetic.max, Arithmetic.min))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = is_reflected(ufunc, method, args, kwargs)
        return getattr(self, name)(args[0][()]) if name else InNumPy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        return InNumPy()

    def _map(self, fn: Fn, *operands: object) -> "Node":
        return map_node(fn, *operands)

    def __matmul__(self, other: "Pattern") -> "Node":
        return Node(ops.MatMul, (self, operand(other)))

    def __getitem__(self, key: Any) -> "Pattern":
        return Node(ops.Slice, (self,), spell=lambda x: x[key]) if is_basic(key) else InNumPy()

    def astype(self, dtype: Any) -> "Node":
        return self._unary(ops.Cast, "dtype", dtype, lambda x: x.astype(dtype))

    @_or_in_numpy
    def reshape(self, shape: Any) -> "Node":
        if isinstance(shape, int):
            raise TypeError("a term's shape is a tuple")
        return self._unary(ops.Reshape, "shape", shape, lambda x: x.reshape(shape))

    def broadcast_to(self, shape: Any) -> "Node":
        return self._unary(ops.Broadcast, "shape", shape, lambda x: x.broadcast_to(shape))

    @_or_in_numpy
    def transpose(self, permutation: Any) -> "Node":
        return self._unary(
            ops.Transpose, "permutation", permutation, lambda x: x.transpose(permutation)
        )

    def moveaxis(self, source: int, destination: int) -> "Node":
        return Node(ops.Transpose, (self,), spell=lambda x: x.moveaxis(source, destination))

    def reduce(self, fn: Fn | Attribute, axes: Any = None, *, keepdims: bool = False) -> "Node":
        listed = (axes,) if isinstance(axes, Attribute) and axes.is_integer else axes
        fixed = fn if isinstance(fn, Fn) else None
        if fixed is None or has_variables(axes):
            node = Node(ops.Reduce, (self,), fixed, (("fn", fn), ("axes", listed)))
        else:
            node = Node(ops.Reduce, (self,), fixed, spell=lambda x: x.reduce(fixed, axes))
        return Node(ops.Reshape, (node,), spell=_keep_axes) if keepdims else node

    def _unary(
        self, operator: type[ops.Op], field: str, value: object, spell: Callable[[Term], Term]
    ) -> "Node":
        if has_variables(value):
            return Node(operator, (self,), attributes=((field, value),))
        return Node(operator, (self,), spell=spell)


@dataclass(frozen=True, eq=False)
class Variable(Pattern):
    """Any tensor of one `kind`. Wherever its name recurs, the tensor is the same."""

    name: str
    kind: Kind = "any"
    number: Number | None = None
    """For a number written in the pattern: the one scalar that it matches."""


@dataclass(frozen=True, eq=False)
class Node(Pattern):
    """An operator of one class, and of one `fn` if that is given, applied to patterns."""

    operator: type[ops.Op]
    operands: tuple[Pattern, ...]
    fn: Fn | None = None
    attributes: tuple[tuple[str, Any], ...] = ()
    """Fields of the operator, each with a value, an `Attribute`, or a tuple of these."""
    name: str | None = None
    """The variable that is bound to the whole operator."""
    spell: Callable[..., Term] | None = None
    """Builds the one term that matches from its operands, since `x.sum(-1)` depends on x's rank."""


class InNumPy(Pattern):
    """A NumPy call on patterns. Its terms depend on their types, so `spelling.py` finds them."""

    __call__ = _in_numpy


def is_basic(key: Any, *others: type) -> bool:
    """Whether a subscript holds only slices of known bounds and `...`; or `others`, and `None`."""

    def is_plain(item: Any) -> bool:
        if isinstance(item, slice):
            return not any(isinstance(x, Unknown) for x in (item.start, item.stop, item.step))
        return item is ... or (bool(others) and (item is None or isinstance(item, (*others, Dim))))

    return all(map(is_plain, key if isinstance(key, tuple) else (key,)))


def is_reflected(ufunc: np.ufunc, method: str, args: Any, kwargs: Any) -> str | None:
    """The method that Python would call, if this is an operator with a NumPy scalar on its left."""
    is_scalar = isinstance(args[0], np.generic | np.ndarray) and args[0].ndim == 0
    if not is_scalar or method != "__call__" or kwargs:
        return None
    name = f"r{BINARY_OPERATORS[ufunc]}" if ufunc in BINARY_OPERATORS else _MIRRORED.get(ufunc)
    return name and f"__{name}__"


def operand(value: Any) -> Any:
    """`value` as an operand of a `Node`."""
    if isinstance(value, Pattern | Run):
        return value
    if isinstance(value, Number):
        # Unnamed, since one number may be written beside tensors of different types.
        return Variable("", "scalar", value)
    if isinstance(value, np.ndarray | Attribute):
        return InNumPy()
    raise RuleError(f"it uses {value!r} where a tensor or a number belongs")


def map_node(fn: Fn | Attribute, *operands: object) -> Node:
    """An elementwise function. As in a term, a reduction with `keepdims` is broadcast to fit."""
    fitted = tuple(
        Node(ops.Broadcast, (x,))
        if len(operands) > 1 and isinstance(x, Node) and x.spell is _keep_axes
        else operand(x)
        for x in operands
    )
    return Node(ops.Map, fitted, fn if isinstance(fn, Fn) else None, (("fn", fn),))


def has_variables(template: object) -> bool:
    parts = template if isinstance(template, tuple | list) else [template]
    return any(isinstance(part, Attribute) for part in parts)


def walk(roots: Iterable[Pattern]) -> Iterator[Pattern]:
    """Every part of the patterns, each before its operands."""
    for root in roots:
        yield root
        if isinstance(root, Node):
            yield from walk(root.operands)


def _keep_axes(reduced: Term) -> Term:
    assert isinstance(reduced.op, ops.Reduce)
    return reduced.args[0].reduce(reduced.op.fn, reduced.op.axes, keepdims=True)
