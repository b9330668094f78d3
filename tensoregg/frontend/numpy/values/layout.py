"""Where an array's elements lie in its buffer. NumPy itself works out the layout of each view."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tensoregg.errors import ArgumentError
from tensoregg.ir import Axes, Shape, dims

# A phantom's address: far above any real memory, so that a copy is never mistaken for a view.
_PHANTOM_ORIGIN = 2**62


@dataclass(frozen=True, slots=True)
class Layout:
    """Element i lies at `offset + sum(i * strides)`. Both count elements, not bytes."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, order: Iterable[int] | None = None) -> "Layout":
        """No gaps, with the axes in `order` from slowest to fastest; by default, row-major."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(list(range(len(shape)) if order is None else order)):
            strides[axis] = stride
            stride *= 1 if shape[axis] == 0 else shape[axis]
        return cls(shape, tuple(strides))

    @classmethod
    def of(cls, view: np.ndarray, origin: int) -> "Layout":
        """The layout of a real array, in the memory that starts at the address `origin`."""
        size = view.itemsize
        strides = tuple(stride // size for stride in view.strides)
        return cls(view.shape, strides, (address(view) - origin) // size)

    @classmethod
    def of_phantom(cls, view: np.ndarray) -> "Layout | None":
        """The layout of a view of a phantom, or None if NumPy made a copy instead."""
        offset = address(view) - _PHANTOM_ORIGIN
        return cls(view.shape, view.strides, offset) if offset >= 0 else None

    def phantom(self, *, writeable: bool) -> np.ndarray:
        """A real array of this layout whose elements have no bytes, so that none is ever read."""
        interface = {
            "version": 3,
            "typestr": "|V0",
            "descr": [("", "|V0")],  # NumPy 2.1.0 crashes without it
            "data": (_PHANTOM_ORIGIN + self.offset, not writeable),
            "shape": self.shape,
            "strides": self.strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def view_of(self, memory: np.ndarray) -> np.ndarray:
        """The real array that has this layout in `memory`, which has no gaps."""
        size = memory.itemsize
        strides = tuple(stride * size for stride in self.strides)
        if not self.size:
            return np.empty(self.shape, memory.dtype)
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * size, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        """If it is not, it is a `Cut`, or the whole of a buffer whose shape is symbolic."""
        return dims.is_static(self.shape)

    @property
    def directions(self) -> tuple[int, ...]:
        """The sign of each stride."""
        return tuple(1 if isinstance(s, dims.Dim) else (s > 0) - (s < 0) for s in self.strides)

    @property
    def order(self) -> Axes:
        """The axes from slowest to fastest: what NumPy calls order "K"."""
        pairs = enumerate(zip(self.shape, self.strides, strict=True))
        moving = [axis for axis, (n, stride) in pairs if n not in (0, 1) and stride != 0]
        ranked = iter(sorted(moving, key=lambda a: _magnitude(self.strides[a]), reverse=True))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))

    def is_contiguous(self, order: str = "C") -> bool:
        axes = range(len(self.shape))
        dense = Layout.dense(self.shape, axes if order == "C" else reversed(axes))
        pairs = zip(self.shape, self.strides, dense.strides, strict=True)
        return self.size == 0 or all(n == 1 or ours == theirs for n, ours, theirs in pairs)


def same_shape(a: Shape, b: Shape) -> bool:
    """For shapes that an operation needs to be equal."""
    pairs = zip(map(dims.extent, a), map(dims.extent, b), strict=False)
    return len(a) == len(b) and all(dims.equal(n, m) for n, m in pairs)


def letter_of(order: str | None, allowed: str = "CFAK") -> str:
    """One of NumPy's orders, of which the first that is allowed is the default."""
    if (letter := allowed[0] if order is None else str(order).upper()) not in [*allowed]:
        raise ArgumentError(f"order must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return letter


def _magnitude(stride: int) -> tuple[int, int]:
    """A key by which a stride ranks above those that it is a multiple of."""
    monomial, coefficient = stride.terms[0] if isinstance(stride, dims.Dim) else ((), stride)
    return len(monomial), abs(coefficient)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
