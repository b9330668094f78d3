"""Evenly spaced positions along an axis: a `range` whose start and length may be symbolic."""

import operator
from dataclasses import dataclass

from tensoregg.errors import OutOfRangeError
from tensoregg.ir.dims import extent, hint, maximum, minimum, possible, proved
from tensoregg.ir.types import ceil_div


@dataclass(frozen=True, slots=True)
class Span:
    """start + step * i, for i in [0, count). The step is a plain integer."""

    count: int
    start: int = 0
    step: int = 1

    @classmethod
    def of(cls, positions: "range | Span") -> "Span":
        """The same positions, in the one form that all spans of them share."""
        count = len(positions) if isinstance(positions, range) else positions.count
        start = 0 if count == 0 else positions.start
        return cls(count, start, 1 if proved(count <= 1) else positions.step)

    @property
    def least(self) -> int:
        return self.at(0 if self.step > 0 else self.count - 1)

    @property
    def greatest(self) -> int:
        return self.at(self.count - 1 if self.step > 0 else 0)

    def at(self, index: int) -> int:
        return self.start + self.step * index

    def take(self, inner: "Span") -> "Span":
        """The positions that stand at the places `inner` among these."""
        return Span(inner.count, self.at(inner.start), self.step * inner.step)

    def __getitem__(self, key: int | slice) -> "Span":
        """As Python indexes a sequence. An integer gives a span of one."""
        if isinstance(key, slice):
            return self.take(_sliced(self.count, key))
        index = extent(key)
        if not (possible(index >= -self.count) and possible(index < self.count)):
            raise OutOfRangeError.of(hint(index), hint(self.count))
        return Span(1, self.at(index if index >= 0 else index + self.count))


def _sliced(n: int, key: slice) -> Span:
    """An end is clamped only on the side where that matters: an empty span may start anywhere."""
    step = 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    first, last = (0, n) if step > 0 else (-1, n - 1)
    low, high = (key.start, key.stop) if step > 0 else (key.stop, key.start)
    low = first if low is None else extent(low) if low >= 0 else maximum(n + extent(low), first)
    high = last if high is None else minimum(extent(high), last) if high >= 0 else n + extent(high)
    length = n if high - low == n else maximum(high - low, 0)
    return Span(ceil_div(length, abs(step)), low if step > 0 else high, step)
