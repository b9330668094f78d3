"""The type of a tensor: an element type and a shape, whose extents may be symbolic."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.ir.dims import exact_quotient, is_static, proved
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
        _checked_size(self.shape)

    @classmethod
    def of(cls, array: np.ndarray | np.generic) -> "TensorType":
        return cls(array.dtype, array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    @property
    def size(self) -> int:
        return _checked_size(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> "TensorType":
        return TensorType(self.dtype, shape)

    def with_dtype(self, dtype: np.dtype) -> "TensorType":
        is_same = dtype is self.dtype and type(self) is TensorType
        return self if is_same else TensorType(dtype, self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@lru_cache(maxsize=1 << 12)
def _checked_size(shape: Shape) -> int:
    """It is remembered, since arithmetic on open sizes is slow and a program has few shapes."""
    if any(proved(extent < 0) for extent in shape):
        raise ShapeError(f"shape {shape} has a negative extent")
    if proved((size := math.prod(shape)) > MAX_ELEMENTS):
        raise ShapeError(f"shape {shape} has more than {MAX_ELEMENTS} elements")
    return size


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
    """The axes whose extent is not always one."""
    return tuple(axis for axis, extent in enumerate(shape) if extent != 1)


def axis_groups(old: Shape, new: Shape) -> list[tuple[Axes, Axes]]:
    """How a reshape regroups axes: the shortest runs of `old` and `new` with the same elements.

    Axes of extent one are in no group. (6, 1, 5) to (2, 3, 5) gives (0,): (0, 1) and (2,): (2,).
    Where symbolic counts are not proved equal, the last group takes all the axes that are left.
    """
    left, right = list(long_axes(old)), list(long_axes(new))
    if 0 in old or 0 in new:
        return [(tuple(left), tuple(right))]
    groups: list[tuple[Axes, Axes]] = []
    i = j = 0
    have = need = 1
    while i < len(left) or j < len(right):
        # A group's count is a multiple of both, so one that divides the other must grow.
        if j == len(right) or (i < len(left) and exact_quotient(need, have) is not None):
            have, i = have * old[left[i]], i + 1
        else:
            need, j = need * new[right[j]], j + 1
        are_done = i == len(left), j == len(right)
        if all(are_done) or (have == need and not any(are_done)):
            groups.append((tuple(left[:i]), tuple(right[:j])))
            left, right, i, j, have, need = left[i:], right[j:], 0, 0, 1, 1
    return groups
