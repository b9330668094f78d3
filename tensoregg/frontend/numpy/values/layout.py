"""Where an array's elements lie in its buffer. NumPy itself works out the layout of each view."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tensoregg.ir import Axes, Shape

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
            stride *= shape[axis] or 1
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
    def order(self) -> Axes:
        """The axes from slowest to fastest: what NumPy calls order "K"."""
        moving = [axis for axis, n in enumerate(self.shape) if n > 1 and self.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))

    def is_contiguous(self, order: str = "C") -> bool:
        axes = range(len(self.shape))
        dense = Layout.dense(self.shape, axes if order == "C" else reversed(axes))
        pairs = zip(self.shape, self.strides, dense.strides, strict=True)
        return not self.size or all(n == 1 or ours == theirs for n, ours, theirs in pairs)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]
