"""A term that is being overwritten piece by piece.

Each write is an `Update`, as a rule. But a loop that fills an array row by row would leave a chain
of them, each as large as the array. Such rows are kept apart, and joined when the whole is needed.
"""

import bisect
from collections.abc import Sequence
from typing import TypeGuard

from tensoregg.ir import Term, build
from tensoregg.ir.spans import Span

# A write is thin along an axis if the axis has room for this many of it.
_THIN = 4
# So many thin writes in a row are boundary conditions, and not yet a loop over rows.
_MAX_UPDATES = 4


class Patchwork:
    def __init__(self, term: Term) -> None:
        self._base = term
        self._thin_writes = 0
        self._axis = 0
        self._slabs: list[tuple[range, Patchwork]] = []
        """What replaces the base at these positions along the axis. They ascend, and are apart."""

    def whole(self) -> Term:
        if self._slabs:
            parts, done = [], 0
            for positions, slab in self._slabs:
                parts += [self._cut(range(done, positions.start)), slab.whole()]
                done = positions.stop
            parts.append(self._cut(range(done, self._base.shape[self._axis])))
            self._base = build.concatenate([part for part in parts if part.size], self._axis)
            self._slabs = []
        return self._base

    def select(self, ranges: Sequence[range | Span]) -> Term:
        """As `Term.select`, for ranges that ascend."""
        if not self._are_static(ranges):
            return self.whole().select(ranges)
        match self._meeting(ranges):
            case []:
                return self._base.select(ranges)
            case [(positions, slab)] if inner := self._within(ranges, positions):
                return slab.select(inner)
        return self.whole().select(ranges)

    def update(self, ranges: Sequence[range | Span], patch: Term) -> None:
        """As `build.update`, for ranges that ascend."""
        if not self._are_static(ranges):
            self._base = build.update(self.whole(), ranges, patch)
            return
        thin = [a for a, r in enumerate(ranges) if _THIN * len(_hull(r)) <= self._base.shape[a]]
        self._thin_writes = self._thin_writes + 1 if thin else 0
        if self._thin_writes > _MAX_UPDATES and (not self._slabs or self._axis not in thin):
            self.whole()
            self._axis = thin[0]
        if self._thin_writes > _MAX_UPDATES and not self._meeting(ranges):
            positions = _hull(ranges[self._axis])
            slab = positions, Patchwork(self._cut(positions))
            bisect.insort(self._slabs, slab, key=lambda slab: slab[0].start)
        match self._meeting(ranges):
            case [(positions, piece)] if inner := self._within(ranges, positions):
                piece.update(inner, patch)
            case _:
                self._base = build.update(self.whole(), ranges, patch)

    def _are_static(self, ranges: Sequence[range | Span]) -> TypeGuard[Sequence[range]]:
        return self._base.type.is_static and Span not in map(type, ranges)

    def _meeting(self, ranges: Sequence[range]) -> list[tuple[range, "Patchwork"]]:
        """The slabs that lie between the first and the last of the positions along the axis."""
        if not self._slabs:
            return []
        hull = _hull(ranges[self._axis])
        first = bisect.bisect_right(self._slabs, hull.start, key=lambda slab: slab[0].stop)
        last = bisect.bisect_left(self._slabs, hull.stop, key=lambda slab: slab[0].start)
        return self._slabs[first:last]

    def _within(self, ranges: Sequence[range], positions: range) -> list[range] | None:
        """`ranges` as the slab at `positions` counts them, if it holds them."""
        along, origin = ranges[self._axis], positions.start
        if along[0] not in positions or along[-1] not in positions:
            return None
        return self._with(ranges, range(along.start - origin, along.stop - origin, along.step))

    def _cut(self, positions: range) -> Term:
        return self._base.select(self._with([*map(range, self._base.shape)], positions))

    def _with(self, ranges: Sequence[range], positions: range) -> list[range]:
        return [positions if axis == self._axis else r for axis, r in enumerate(ranges)]


def _hull(positions: range) -> range:
    return range(positions[0], positions[-1] + 1)
