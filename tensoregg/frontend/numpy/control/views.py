"""The form of a variable that always views one array, though not always the same part of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.array import Kind, Traced
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.cuts import Cut
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.ir import Term, build, dims


@dataclass(frozen=True)
class View:
    """Its terms are the starts and extents that vary, and so no element is copied."""

    buffer: Buffer
    frame: Layout
    moves: tuple[tuple[int, ...], ...]
    writeable: bool
    sizes: tuple[int | None, ...]
    """Its extents and then its starts. None for one that varies."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.sizes[: len(self.moves)]

    @classmethod
    def of(cls, value: Any) -> "View | None":
        if type(value) is not Traced or value.kind is not Kind.ARRAY or value.layout.size == 0:
            return None
        cut, are_given = value.cut, current().sizes.are_given
        if cut.within or value.buffer.base is not value.buffer or not are_given(*cut.frame.shape):
            return None
        sizes = tuple(size if are_given(size) else None for size in (*cut.shape, *cut.starts))
        return cls(value.buffer, cut.frame, cut.moves, value.writeable, sizes)

    def joined(self, other: "View | None") -> "View | None":
        if other is None or replace(other, sizes=self.sizes) != self:
            return None
        pairs = zip(self.sizes, other.sizes, strict=True)
        return replace(self, sizes=tuple(a if a == b else None for a, b in pairs))

    def terms(self, value: Any) -> list[Term]:
        if not isinstance(value, Traced):
            return [build.size(0)] * self.sizes.count(None)
        pairs = zip(self.sizes, (*value.cut.shape, *value.cut.starts), strict=True)
        # An empty view may start anywhere.
        return [build.size(dims.maximum(size, 0)) for fixed, size in pairs if fixed is None]

    def built(self, terms: Iterator[Term], name: str) -> Traced:
        def size(fixed: int | None, high: int) -> int:
            return current().sizes.of_data(next(terms), high) if fixed is None else fixed

        shape = tuple(size(fixed, self.frame.size) for fixed in self.shape)
        starts = tuple(size(x, self._last_start(a)) for a, x in enumerate(self.sizes[len(shape) :]))
        cut = Cut.of_frame(self.frame, None, shape, starts, self.moves)
        return Traced(self.buffer, cut, writeable=self.writeable)

    def arrays(self, value: Any) -> list[Any]:
        return []

    def _last_start(self, along: int) -> int:
        """Along an axis of the frame."""
        if not all(type(count) is int for count in self.shape):
            return dims.MAX_EXTENT
        steps = zip(self.sizes, (move[along] for move in self.moves), strict=False)
        reach = sum((count - 1) * step for count, step in steps if count is not None and step > 0)
        return self.frame.shape[along] - 1 - reach
