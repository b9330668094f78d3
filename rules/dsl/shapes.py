"""Arithmetic on shapes and axes that guards and replacements share."""

from collections.abc import Sequence
from typing import TypeVar

from tensoregg.ir import Axes, Shape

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
