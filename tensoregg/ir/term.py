"""Terms: immutable, typed and hash-consed, with NumPy's syntax for building them.

The methods here spell out what NumPy leaves implicit (broadcasts, negative axes) and leave out an
operator that would do nothing. They never promote dtypes, and they leave rewriting to the rules.
"""

import math
import operator
from collections.abc import Iterable
from functools import lru_cache
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensoregg.errors import ShapeError
from tensoregg.ir import ops
from tensoregg.ir.arithmetic import Arithmetic
from tensoregg.ir.constancy import Variation, variation
from tensoregg.ir.dims import Dim, equal, extent, is_static, possible
from tensoregg.ir.dtypes import is_complex
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.ops.complex import FromParts
from tensoregg.ir.ops.tuples import Result, TupleType
from tensoregg.ir.spans import Span
from tensoregg.ir.traits import Traits
from tensoregg.ir.types import Axes, Shape, TensorType, replaced
from tensoregg.support.locks import Lock
from tensoregg.support.unique import Unique

Number: TypeAlias = bool | int | float | complex | np.generic
Operand: TypeAlias = "Term | Number"
_Subscript: TypeAlias = int | slice | EllipsisType | None

_interned: "Unique[Term]" = Unique()
_interning = Lock()
# Most terms are of these, which hold no data that a table of answers would keep alive.
_COMMON = {ops.Map, ops.Cast, ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Scalar}


class Term(Arithmetic[Operand, "Term"]):
    """An operator applied to terms. Equal terms are one object, so `==` is identity."""

    __slots__ = (
        "__weakref__",
        "_traits",
        "_variation",
        "args",
        "dtype",
        "is_constant",
        "is_static",
        "op",
        "shape",
        "size",
        "type",
    )

    op: ops.Op
    args: "tuple[Term, ...]"
    type: TensorType
    dtype: np.dtype
    shape: Shape
    size: int
    is_constant: bool
    """Whether its elements depend on no input and no symbol. Its shape may."""
    is_static: bool
    """Whether no symbol appears in it, or in any term below it."""
    _variation: Variation | None
    _traits: Traits | None

    def __new__(cls, op: ops.Op, *args: "Term") -> "Term":
        # Keyed by id, so that the table keeps no operand alive. The term itself does.
        key = (op, *map(id, args))
        if (found := _interned.reference(key)) and (known := found()) is not None:
            return known
        types, constants, is_static = [], [], True
        for arg in args:
            if type(arg.type) is TupleType:
                op.check_shape(isinstance(op, Result), "one result of a tuple", arg.type)
            types.append(arg.type)
            is_static &= arg.is_static
            if arg._variation:
                constants.append(arg._variation)
        if is_static and type(op) in _COMMON and (typed := _typed(op, *types)):
            result, traits = typed
        else:
            result, traits, is_static = op.infer(*types), None, is_static and not op.dims
        varying = variation(op, result.shape, constants) if len(constants) == len(args) else None
        term = _made(op, args, result, is_static, varying)
        term._traits = traits
        with _interning.lock:
            return _interned.add(key, term)

    def __repr__(self) -> str:
        return f"<{self.op.label}: {self.type}>"

    def __iter__(self) -> NoReturn:
        raise TypeError("a term is not iterable")

    @property
    def traits(self) -> Traits:
        if self._traits is None:
            self._traits = self.op.traits(self.type, *(arg.type for arg in self.args))
        return self._traits

    @property
    def is_known(self) -> bool:
        """Whether it can be evaluated now: it is a constant, and its shape is static."""
        return self.is_constant and self.is_static

    def lookalike(
        self, op: ops.Op, args: "tuple[Term, ...]", type: TensorType, traits: Traits
    ) -> "Term":
        """A term that is neither checked nor interned, and is constant if this one is."""
        varying = self._variation and Variation(type.shape, self._variation.axes)
        term = _made(op, args, type, True, varying)
        term._traits = traits
        return term

    @property
    def results(self) -> "tuple[Term, ...]":
        """The tensors that it computes: itself, or each result of a tuple."""
        if not isinstance(self.type, TupleType):
            return (self,)
        return tuple(Term(Result(i), self) for i in range(len(self.type.parts)))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _map(self, fn: Fn, *operands: Operand) -> "Term":
        return apply(fn, *operands)

    def __matmul__(self, other: "Term") -> "Term":
        """`np.matmul`: vectors gain an axis and batch axes broadcast."""
        a, b = self, other
        if 0 in (a.ndim, b.ndim) or not equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
            raise ShapeError(
                f"matmul needs shapes [..., m, k] and [..., k, n], but got {a.type} and {b.type}"
            )
        a = a.reshape(replaced(a.shape, a.ndim - 1, b.shape[-min(b.ndim, 2)]))
        if b.ndim == 1:
            return (a @ b[:, None]).reshape(a.shape[:-1])
        if a.ndim == 1:
            return (a[None] @ b).reshape((*b.shape[:-2], b.shape[-1]))
        if b.ndim == 2:
            rows = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
            return Term(ops.MatMul(), rows, b).reshape((*a.shape[:-1], b.shape[-1]))
        batch = common_shape(a.shape[:-2], b.shape[:-2])
        return Term(ops.MatMul(), *(x.broadcast_to(batch + x.shape[-2:]) for x in (a, b)))

    def __getitem__(self, key: _Subscript | tuple[_Subscript, ...]) -> "Term":
        """NumPy's basic indexing: integers, slices, `None` and `...`."""
        items = list(key) if isinstance(key, tuple) else [key]
        unnamed = self.ndim - sum(item is not None and item is not ... for item in items)
        if unnamed < 0:
            raise ShapeError(f"{self.ndim - unnamed} indices are too many for {self.type}")
        gap = items.index(...) if ... in items else len(items)
        items[gap : gap + 1] = [slice(None)] * unnamed
        spans: list[Span] = []
        shape: list[int] = []
        for item in items:
            if item is None:
                shape.append(1)
            elif item is not ...:
                spans.append(Span(self.shape[len(spans)])[item])
                if isinstance(item, slice):
                    shape.append(spans[-1].count)
        return self.select(spans).reshape(shape)

    def select(self, ranges: Iterable[range | Span]) -> "Term":
        """The slice that takes the positions in one range for each axis."""
        spans = list(map(Span.of, ranges))
        if spans == list(map(Span, self.shape)):
            return self
        return Term(ops.Slice.of(spans), self)

    def astype(self, dtype: DTypeLike) -> "Term":
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else Term(ops.Cast(dtype), self)

    def reshape(self, shape: Iterable[int]) -> "Term":
        """One extent may be -1, for whatever is left."""
        extents = integers(shape)
        rest = -math.prod(extents) if extents.count(-1) == 1 else 0
        if possible(rest > 0) and possible(equal(self.size % rest, 0)):
            extents = tuple(self.size // rest if n == -1 else n for n in extents)
        return self if extents == self.shape else Term(ops.Reshape(extents), self)

    def transpose(self, permutation: Iterable[int]) -> "Term":
        order = tuple(map(self.axis, permutation))
        return self if order == tuple(range(self.ndim)) else Term(ops.Transpose(order), self)

    def moveaxis(self, source: int, destination: int) -> "Term":
        order = list(range(self.ndim))
        order.insert(self.axis(destination), order.pop(self.axis(source)))
        return self.transpose(order)

    def broadcast_to(self, shape: Iterable[int]) -> "Term":
        extents = integers(shape)
        x = self.reshape((1,) * (len(extents) - self.ndim) + self.shape)
        if not is_static(x.shape + extents) and x.ndim == len(extents):
            x = x.reshape(map(_conformed, x.shape, extents))
        return x if x.shape == extents else Term(ops.Broadcast(extents), x)

    def reduce(
        self, fn: Fn, axes: int | Iterable[int] | None = None, *, keepdims: bool = False
    ) -> "Term":
        reduced = self.axes(axes)
        result = Term(ops.Reduce(fn, reduced), self)
        kept = (1 if axis in reduced else n for axis, n in enumerate(self.shape))
        return result.reshape(kept) if keepdims else result

    def axis(self, axis: int) -> int:
        """`axis`, counted from the front."""
        if not -self.ndim <= axis < self.ndim:
            raise ShapeError(f"{self.type} has no axis {axis}")
        return operator.index(axis) % self.ndim

    def axes(self, axes: int | Iterable[int] | None) -> Axes:
        """`axes`, counted from the front and ascending. `None` is every axis."""
        if axes is None:
            return tuple(range(self.ndim))
        return tuple(sorted(map(self.axis, axes if isinstance(axes, Iterable) else [axes])))


@lru_cache(maxsize=1 << 12)
def _typed(op: ops.Op, *types: TensorType) -> tuple[TensorType, Traits] | None:
    """A search applies a few operators to a few types over and over. None if `op` has symbols."""
    if op.dims:
        return None
    return (result := op.infer(*types)), op.traits(result, *types)


def _made(
    op: ops.Op, args: tuple[Term, ...], type: TensorType, is_static: bool, varying: Variation | None
) -> Term:
    term = object.__new__(Term)
    term.op, term.args, term.type, term.dtype, term.shape = op, args, type, type.dtype, type.shape
    term.is_static, term.is_constant = is_static, varying is not None
    term.size, term._variation, term._traits = type.size, varying, None
    return term


def scalar(value: Number, dtype: DTypeLike, shape: Iterable[int] = ()) -> Term:
    """`value`, which may be a symbolic size, at every position of `shape`."""
    if isinstance(value, Dim):
        return Term(ops.Size(value)).astype(dtype).broadcast_to(shape)
    with np.errstate(over="ignore"):
        number, extents = np.array(value, dtype).flat[0], integers(shape)
    if is_complex(number.dtype):
        parts = (Term(ops.Scalar.of(part, ())) for part in (number.real, number.imag))
        return Term(FromParts(), *parts).broadcast_to(extents)
    return Term(ops.Scalar.of(number, extents))


def apply(fn: Fn, *operands: Operand) -> Term:
    """`fn` of operands that broadcast together. A number takes the dtype of the term beside it."""
    terms = [x for x in operands if isinstance(x, Term)]
    shape, dtype = common_shape(*(x.shape for x in terms)), terms[-1].dtype
    args = (
        x.broadcast_to(shape) if isinstance(x, Term) else scalar(x, dtype, shape) for x in operands
    )
    return Term(ops.Map(fn), *args)


def common_shape(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to."""
    if len(set(shapes)) == 1:
        return shapes[0]
    common = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, new in enumerate(shape, len(common) - len(shape)):
            old = common[axis]
            if old == 1 or new == 1:
                common[axis] = old * new
            elif equal(old, new):
                common[axis] = old if isinstance(new, Dim) else new
            elif equal(old, 1) or equal(new, 1):
                common[axis] = new if equal(old, 1) else old
            else:
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"shapes {listed} do not broadcast together")
    return tuple(common)


def integers(values: Iterable[Any]) -> tuple[int, ...]:
    """Plain ints and `Dim`s, so that equal attributes also print alike."""
    return tuple(map(extent, values))


def _conformed(old: int, new: int) -> int:
    """The extent `old` in the form that broadcasts to `new`, if it has one."""
    if old == 1 or equal(old, new):
        return 1 if old == 1 else new
    return 1 if equal(old, 1) else old
