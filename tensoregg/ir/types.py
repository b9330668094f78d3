"""The type of a tensor: an element type and a static shape."""

import math
from dataclasses import dataclass

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.ir.dtypes import is_element, unsupported

Shape = tuple[int, ...]
Axes = tuple[int, ...]

# Every byte offset, and the sum of a few, then fits a signed 64-bit integer.
MAX_ELEMENTS = 2**56


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: np.dtype
    shape: Shape

    def __post_init__(self) -> None:
        if not is_element(self.dtype):
            raise unsupported(self.dtype)
        if any(extent < 0 for extent in self.shape):
            raise ShapeError(f"shape {self.shape} has a negative extent")
        if self.size > MAX_ELEMENTS:
            raise ShapeError(f"shape {self.shape} has more than {MAX_ELEMENTS} elements")

    @classmethod
    def of(cls, array: np.ndarray | np.generic) -> "TensorType":
        return cls(array.dtype, array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> "TensorType":
        return TensorType(self.dtype, shape)

    def with_dtype(self, dtype: np.dtype) -> "TensorType":
        return TensorType(dtype, self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def without(shape: Shape, axes: Axes) -> Shape:
    """`shape` less the extents at `axes`."""
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with `extents` in place of the one at `axis`."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def inverse(permutation: Axes) -> Axes:
    """The permutation that undoes `permutation`."""
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def long_axes(shape: Shape) -> Axes:
    """The axes whose extent is not one."""
    return tuple(axis for axis, extent in enumerate(shape) if extent != 1)


def axis_groups(old: Shape, new: Shape) -> list[tuple[Axes, Axes]]:
    """How a reshape regroups axes: the shortest runs of `old` and `new` with the same elements.

    Axes of extent one are in no group. (6, 1, 5) to (2, 3, 5) gives (0,): (0, 1) and (2,): (2,).
    """
    left, right = list(long_axes(old)), list(long_axes(new))
    if 0 in old:
        return [(tuple(left), tuple(right))]
    groups = []
    while left:
        ours, theirs = [left.pop(0)], [right.pop(0)]
        have, need = old[ours[0]], new[theirs[0]]
        while have != need:
            if have < need:
                ours.append(left.pop(0))
                have *= old[ours[-1]]
            else:
                theirs.append(right.pop(0))
                need *= new[theirs[-1]]
        groups.append((tuple(ours), tuple(theirs)))
    return groups
