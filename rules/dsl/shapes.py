"""Arithmetic on shapes and axes that guards and replacements share."""

from collections.abc import Sequence
from typing import TypeVar

from tensoregg.ir import Axes

Item = TypeVar("Item")


def picked(values: Sequence[Item], axes: Sequence[int]) -> tuple[Item, ...]:
    """The values at `axes`, in that order. For a permutation, this is the transposed shape."""
    return tuple(values[axis] for axis in axes)


def other_axes(ndim: int, axes: Axes) -> Axes:
    """The axes that are not among `axes`, ascending."""
    return tuple(axis for axis in range(ndim) if axis not in axes)


def ranks(axes: Sequence[int]) -> Axes:
    """`axes` renumbered from zero, in the same relative order: (5, 1, 3) gives (2, 0, 1)."""
    return tuple(map(sorted(axes).index, axes))
