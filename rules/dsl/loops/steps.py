"""All the steps of a loop, laid along a first axis.

An extent that follows the index, as those of `a[:i]` and `a[i:]` do, is ragged. It lies in a frame
of its greatest length: at the start if it grows, and at the end if it shrinks. The rest of the
frame holds any values, so whatever sums or stores a ragged axis masks it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from tensoregg.ir import Shape, Term, build
from tensoregg.ir.dims import (
    Symbol,
    exact_quotient,
    is_static,
    maximum,
    substitute,
    symbols_in,
)
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Operand
from tensoregg.ir.types import replaced, without
from tensoregg.rules.dsl.guards import require


@dataclass(frozen=True)
class Steps:
    index: Symbol

    @property
    def count(self) -> int:
        return maximum(self.index.high + 1, 0)

    def vary(self, sizes: Iterable[int]) -> bool:
        return self.index in symbols_in(sizes)

    def line(self, size: int) -> tuple[int, int]:
        """The value of `size` in the first step, and what each step adds to it."""
        first = substitute(size, {self.index: 0})
        slope = exact_quotient(size - first, self.index.atom)
        require(slope is not None and not self.vary([slope]), f"{size} is not linear in the index")
        assert slope is not None
        return first, slope

    def values(self, size: int) -> Term:
        """Its value in each step."""
        first, slope = self.line(size)
        return build.iota(self.count) * slope + first

    def frame(self, shape: Shape) -> Shape:
        return tuple(extent + sum(self._margins(extent)) for extent in shape)

    def offset(self, extent: int) -> int:
        """Where an axis starts in its frame."""
        return self._margins(extent)[0]

    def framed(self, span: Span) -> Span:
        """The positions of the span's whole frame."""
        before, after = self._margins(span.count)
        return Span(before + span.count + after, span.at(-before), span.step)

    def spread(self, x: Term) -> Term:
        """`x`, whose first axis may be one step that stands for all, with a row for each."""
        return x.broadcast_to((self.count, *x.shape[1:]))

    def masked(self, x: Term, shape: Shape, axes: Iterable[int], fill: Operand) -> Term:
        """`x`, with `fill` wherever one of `axes` is outside the `shape` of a step."""
        masks = [self._mask(shape, axis) for axis in axes if self.vary([shape[axis]])]
        return build.where(reduce(Term.__and__, masks), x, fill) if masks else x

    def taken(self, x: Term, spans: Sequence[Span]) -> Term:
        """`x.select(spans)` in each step, or in one for all. Only their starts may vary."""
        moving = self.moving(spans)
        x = x.select(Span(x.shape[a]) if a in moving else span for a, span in enumerate(spans))
        if not moving:
            return x[None]
        counts = [span.count for span in spans]
        if any(counts[axis] != 1 for axis in moving):
            require(len(moving) == 1, "a window moves along several axes at once")
            return self._windows(x, moving[0], spans[moving[0]])
        extents, rest = [x.shape[axis] for axis in moving], without(x.shape, moving)
        rows = x.transpose([*moving, *without(tuple(range(x.ndim)), moving)])
        place = sum(spans[a].start * math.prod(extents[k + 1 :]) for k, a in enumerate(moving))
        rows = _along(rows.reshape((math.prod(extents), *rest)), 0, self._visited(place))
        return rows.reshape((self.count, *counts))

    def stored(self, x: Term, spans: Sequence[Span], patches: Term) -> Term:
        """`x` after each step has stored its patch in a place of its own."""
        moving = self.moving(spans)
        require(len(moving) == 1, "a store moves along several axes at once")
        (axis,), span = moving, spans[moving[0]]
        places = self._visited(span.start)
        if span.count != 1:
            require(span.step == 1 and span.count == places.step, "the stores overlap or have gaps")
            places = Span(self.count * span.count, places.start)
        shape = replaced(patches.shape[1:], axis, places.count)
        patch = self.spread(patches).moveaxis(0, axis).reshape(shape)
        return build.update(x, [*spans[:axis], places, *spans[axis + 1 :]], patch)

    def moving(self, spans: Sequence[Span]) -> tuple[int, ...]:
        return tuple(axis for axis, span in enumerate(spans) if self.vary([span.start]))

    def _visited(self, position: int) -> Span:
        first, slope = self.line(position)
        require(is_static([slope]) and slope != 0, "a position moves by an open stride")
        return Span(self.count, first, slope)

    def _windows(self, x: Term, axis: int, span: Span) -> Term:
        starts = self._visited(span.start)
        stride, size = abs(starts.step), span.count
        require(span.step > 0, "a window is read backwards")
        length = starts.greatest - starts.least + span.step * (size - 1) + 1
        x = _along(x, axis, Span(length, starts.least))
        if span.step == 1 and size == stride:
            x = x.reshape(replaced(x.shape, axis, self.count, size))
        else:
            x = build.windows(x, [axis], [size], [stride], [span.step]).moveaxis(-1, axis + 1)
        x = x.moveaxis(axis, 0)
        return x if starts.step > 0 else _along(x, 0, Span(self.count, self.count - 1, -1))

    def _margins(self, extent: int) -> tuple[int, int]:
        """How much of the frame lies before an axis, and after it."""
        first, slope = self.line(extent)
        require(is_static([slope]), "an extent grows by an open stride")
        last = first + slope * (self.count - 1)
        return (0, last - extent) if slope > 0 else (first - extent, 0)

    def _mask(self, shape: Shape, axis: int) -> Term:
        (length,), start = self.frame((shape[axis],)), self.offset(shape[axis])
        positions = build.iota(length)[None]
        if start == 0:
            mask = positions < self.values(shape[axis])[:, None]
        else:
            mask = positions >= self.values(start)[:, None]
        return mask.reshape((self.count, *replaced((1,) * len(shape), axis, length)))


def _along(x: Term, axis: int, span: Span) -> Term:
    return x.select(span if a == axis else Span(extent) for a, extent in enumerate(x.shape))
