"""Affine functions of a statement's axes: the indices that a view can follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Axis:
    """One digit of a named axis, which stands for `weight` positions of it.

    Most axes are a single digit. `C // 64` and `C % 64` are affine once C is split into two.
    """

    name: str
    extent: int
    weight: int = 1

    def split(self, factor: int) -> "tuple[Axis, Axis]":
        high = Axis(self.name, self.extent // factor, self.weight * factor)
        return high, Axis(self.name, factor, self.weight)


@dataclass(frozen=True)
class Affine:
    """`offset`, plus the sum of each axis times its step. No step is zero."""

    offset: int
    steps: Mapping[Axis, int] = field(default_factory=dict)

    def __add__(self, other: "Affine") -> "Affine":
        steps = dict(self.steps)
        for axis, step in other.steps.items():
            steps[axis] = steps.get(axis, 0) + step
        return Affine(self.offset + other.offset, {a: step for a, step in steps.items() if step})

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1

    def __mul__(self, factor: int) -> "Affine":
        steps = {axis: step * factor for axis, step in self.steps.items() if factor}
        return Affine(self.offset * factor, steps)

    @property
    def span(self) -> range:
        """From the least value to the greatest."""
        reaches = [step * (axis.extent - 1) for axis, step in self.steps.items()]
        least = self.offset + sum(reach for reach in reaches if reach < 0)
        return range(least, least + sum(map(abs, reaches)) + 1)

    def span_given(self, bounds: "Iterable[Affine]") -> range:
        """`span`, narrowed by those of `bounds`, each known to be >= 0, that bound this."""
        start, stop = self.span.start, self.span.stop
        for bound in bounds:
            if not (gap := self - bound).steps:
                start = max(start, gap.offset)
            if not (total := self + bound).steps:
                stop = min(stop, total.offset + 1)
        return range(start, stop)

    def is_bounded_by(self, bound: "Affine") -> bool:
        """Whether `bound` >= 0 says no more than that this lies to one side of a number."""
        return bound.steps in (self.steps, (self * -1).steps)

    def divided(self, divisor: int) -> "tuple[Affine, Affine] | None":
        """The quotient and the remainder by a positive divisor, if they are affine."""
        whole = {axis: step // divisor for axis, step in self.steps.items() if step % divisor == 0}
        rest = self - Affine(0, whole) * divisor
        carry = rest.span.start // divisor
        if (rest.span.stop - 1) // divisor != carry:
            return None
        return Affine(carry, whole), rest - Affine(carry * divisor)

    def split_for(self, divisor: int) -> tuple[Axis, int] | None:
        """An axis, and a factor to split it by, that would bring `divided` nearer to an answer."""
        for axis, step in self.steps.items():
            factor, left = divmod(divisor, abs(step))
            if not left and 1 < factor < axis.extent and axis.extent % factor == 0:
                return axis, factor
        return None
