"""Views whose place or shape is symbolic: a start, and a count of steps for each axis.

NumPy cannot work these out, and an offset such as `n * i + j` no longer tells its coordinates. So
a cut keeps them apart, for each axis of a frame.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.ir import Shape, dims
from tensoregg.ir.spans import Span
from tensoregg.ir.types import axis_groups, long_axes


class Stride(NamedTuple):
    """An axis of a view, which takes `extent` steps along some of the axes of what it views."""

    extent: int
    steps: Mapping[int, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cut(Layout):
    """Element i lies at the coordinates `starts + i @ moves` of the frame."""

    frame: Layout
    """The whole buffer, in some shape."""
    within: "Cut | None"
    """If given, the frame is this view instead, reshaped."""
    starts: tuple[int, ...]
    moves: tuple[tuple[int, ...], ...]

    @classmethod
    def whole(cls, frame: Layout, within: "Cut | None" = None) -> "Cut":
        axes = range(len(frame.shape))
        moves = tuple(tuple(int(a == b) for b in axes) for a in axes)
        return cls.of_frame(frame, within, frame.shape, (0,) * len(axes), moves)

    @classmethod
    def of_frame(
        cls,
        frame: Layout,
        within: "Cut | None",
        shape: Shape,
        starts: tuple[int, ...],
        moves: tuple[tuple[int, ...], ...],
    ) -> "Cut":
        strides = tuple(_dot(move, frame.strides) for move in moves)
        offset = frame.offset + _dot(starts, frame.strides)
        return cls(shape, strides, offset, frame=frame, within=within, starts=starts, moves=moves)

    @property
    def is_static(self) -> bool:
        return False

    @property
    def directions(self) -> tuple[int, ...]:
        return tuple(int(np.sign(next(filter(None, move), 0))) for move in self.moves)

    @property
    def is_whole(self) -> bool:
        return self == Cut.whole(self.frame, self.within)

    @property
    def in_frame(self) -> Layout:
        """Where its elements would lie if the frame were row-major."""
        frame = Layout.dense(self.frame.shape)
        return Cut.of_frame(frame, None, self.shape, self.starts, self.moves)

    def view(self, axes: Sequence[Stride], first: Mapping[int, int] = {}) -> "Cut":
        """The view with these axes, which starts at the coordinates `first` of this one."""

        def in_frame(amounts: Mapping[int, int]) -> Iterator[int]:
            for along in range(len(self.starts)):
                yield _dot((self.moves[axis][along] for axis in amounts), amounts.values())

        starts = tuple(map(sum, zip(self.starts, in_frame(first), strict=True)))
        moves = tuple(tuple(in_frame(axis.steps)) for axis in axes)
        shape = tuple(axis.extent for axis in axes)
        return Cut.of_frame(self.frame, self.within, shape, starts, moves)

    @property
    def axes(self) -> list[Stride]:
        """Those of the view that changes nothing."""
        return [Stride(extent, {axis: 1}) for axis, extent in enumerate(self.shape)]

    def subscripted(self, key: Sequence[Span | int | None]) -> "Cut":
        """Given a span or a position for each axis, all in range, and None for a new axis."""
        axes: list[Stride] = []
        first: dict[int, int] = {}
        for item in key:
            if item is None:
                axes.append(Stride(1, {}))
                continue
            if isinstance(item, Span):
                axes.append(Stride(item.count, {len(first): item.step}))
            first[len(first)] = item.start if isinstance(item, Span) else item
        return self.view(axes, first)

    def rearranged(self, function: Callable[[np.ndarray], np.ndarray]) -> "Cut":
        """For a function that permutes, reverses, adds or joins axes, whatever their extents.

        NumPy applies it to a small phantom in which each axis has a bit of its own as its stride.
        """
        rank = len(self.shape)
        small = Layout(tuple(1 + (n != 1) for n in self.shape), tuple(1 << a for a in range(rank)))
        found = function(small.phantom(writeable=True))
        axes, first = [], dict[int, int]()
        for extent, stride in zip(found.shape, found.strides, strict=True):
            along = [axis for axis in range(rank) if extent > 1 and abs(stride) >> axis & 1]
            count = self.shape[along[0]] if along else 1
            axes.append(Stride(count, dict.fromkeys(along, 1 if stride > 0 else -1)))
            first |= dict.fromkeys(along if stride < 0 else (), count - 1)
        return self.view(axes, first)

    def reshaped(self, shape: Shape) -> "Cut | Gap":
        """The view that has the same elements in row-major order, or why there is none."""
        strides = [0] * len(shape)
        for old, new in axis_groups(self.shape, shape):
            if gap := gap_in(self, old):
                # At some sizes an axis of the new shape may end just there.
                before = math.prod(self.shape[axis] for axis in old if axis <= gap.after)
                ends = itertools.accumulate((shape[axis] for axis in new[:-1]), operator.mul)
                apart = (dims.differ(before, end) for end in ends)
                return Gap(gap.after, (*gap.conditions, *apart))
            stride = self.strides[old[-1]] if old else 0
            for axis in reversed(new):
                strides[axis], stride = stride, stride * shape[axis]
        if self.is_whole and self.within is None and self.frame == Layout.dense(self.shape):
            return Cut.whole(Layout.dense(shape))
        if [n for n in self.shape if n != 1] == [n for n in shape if n != 1]:
            long = iter(axis for axis in self.axes if axis.extent != 1)
            return self.view([Stride(1, {}) if n == 1 else next(long) for n in shape])
        frame = Layout(shape, tuple(strides), self.offset)
        return Cut.whole(frame, self.within if self.is_whole and self.within else self)


class Gap(NamedTuple):
    """Two axes that do not make one, unless the sizes happen to break one of these conditions."""

    after: int
    """The slower of the two."""
    conditions: tuple[Any, ...]


def gap_in(layout: Layout, axes: Iterable[int]) -> Gap | None:
    """What keeps `axes`, from slowest to fastest, from having one stride between them."""
    long = [axis for axis in axes if axis in long_axes(layout.shape)]
    for outer, inner in itertools.pairwise(long):
        reach = layout.strides[inner] * layout.shape[inner]
        if layout.strides[outer] != reach:
            pairs = (
                (layout.strides[outer], reach),
                (layout.shape[outer], 1),
                (layout.shape[inner], 1),
            )
            return Gap(outer, tuple(itertools.starmap(dims.differ, pairs)))
    return None


def _dot(factors: Iterable[int], sizes: Iterable[int]) -> int:
    return sum(factor * size for factor, size in zip(factors, sizes, strict=True) if factor != 0)
