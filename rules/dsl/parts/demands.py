"""A part of a tensor: a box, a diagonal or a sample of it, in any of its reshapes.

An axis is a run of digits, the slowest first, so that a box stays one when its axes are merged.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

from tensoregg.ir import Fn, Shape, Term, build, ops, scalar
from tensoregg.ir.dims import exact_quotient, is_static, proved
from tensoregg.ir.labelled import Labelled, Labels, outside
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.constants import compact
from tensoregg.rules.dsl.syntax import applies


@dataclass(frozen=True)
class Digit:
    """Some of `extent` positions: evenly spaced ones, or a vector of them that data gives."""

    extent: int
    positions: Span | Term
    label: Hashable = field(default_factory=object)
    """Digits with one label move together, as those of a diagonal do."""

    @classmethod
    def whole(cls, extent: int) -> "Digit":
        return cls(extent, Span(extent))

    @property
    def count(self) -> int:
        return self.positions.size if isinstance(self.positions, Term) else self.positions.count

    @property
    def is_whole(self) -> bool:
        return self.positions == Span(self.extent)


Axis = tuple[Digit, ...]


@dataclass(frozen=True, eq=False)
class Part:
    axes: tuple[Axis, ...]

    @classmethod
    def whole(cls, shape: Shape) -> "Part":
        return cls.box(shape, map(Span, shape))

    @classmethod
    def box(cls, shape: Shape, spans: Iterable[Span | range]) -> "Part":
        return cls(tuple((Digit(n, Span.of(s)),) for n, s in zip(shape, spans, strict=True)))

    @cached_property
    def digits(self) -> Axis:
        return sum(self.axes, ())

    @cached_property
    def counts(self) -> dict[Hashable, int]:
        """The extent of each axis of the part itself, by its label."""
        return {digit.label: digit.count for digit in self.digits if digit.count != 1}

    @cached_property
    def shared(self) -> set[Hashable]:
        uses = Counter(digit.label for digit in self.digits if digit.count != 1)
        return {label for label, count in uses.items() if count > 1}

    @property
    def size(self) -> int:
        return math.prod(self.counts.values())

    @property
    def shape(self) -> Shape:
        """It has the rank of the whole, unless some of its axes move together."""
        if self.shared:
            return tuple(self.counts.values())
        return tuple(math.prod(digit.count for digit in axis) for axis in self.axes)

    @property
    def groups(self) -> tuple[Labels, ...]:
        """The labels of each axis."""
        return tuple(tuple(d.label for d in axis if d.count != 1) for axis in self.axes)

    def with_axes(self, axes: dict[int, Axis]) -> "Part":
        return Part(tuple(axes.get(i, axis) for i, axis in enumerate(self.axes)))

    def widened(self, axes: Collection[int]) -> "Part":
        """Whole along `axes`."""
        return self.with_axes({i: (Digit.whole(_extent(self.axes[i])),) for i in axes})

    def span(self, axis: int) -> Span | None:
        """The positions along an axis, if they are evenly spaced and move alone."""
        match self.axes[axis]:
            case ():
                return Span(1)
            case (Digit(_, Span() as span, label),) if label not in self.shared:
                return span
        return None

    def labelled(self, elements: Term) -> Labelled:
        return Labelled(elements.reshape(self.counts.values()), tuple(self.counts))

    def filled_by(self, x: Labelled) -> Term:
        """The part's elements, from `x`, which lacks the labels along which it only repeats."""
        term = x.arranged(tuple(self.counts))
        if term.size == 1:
            return term.reshape(()).broadcast_to(self.shape)
        return term.broadcast_to(self.counts.values()).reshape(self.shape)

    def taken_from(self, have: "Part", elements: Term) -> Labelled:
        """This part of a tensor, from the `elements` of a part that holds it."""
        ours = self.merged()
        if ours.form != have.form:
            pairs = zip(ours.axes, have.axes, strict=True)
            within = Part(tuple(_relative(axis, outer) for axis, outer in pairs))
            elements = within.filled_by(within._taken(elements))
        return self.labelled(elements)

    def merged(self) -> "Part":
        """The same elements in the same order, in as few digits as can say so."""

        def merge(digits: Axis, low: Digit) -> Axis:
            if digits and self.shared.isdisjoint((digits[-1].label, low.label)):
                both = _merged(digits[-1], low)
                return (*digits[:-1], both) if both else (*digits, low)
            return *digits, low

        return Part(tuple(reduce(merge, (d for d in a if d.extent != 1), ()) for a in self.axes))

    @cached_property
    def form(self) -> Hashable:
        """Equal for parts that differ only in the names of their labels."""
        number = {label: i for i, label in enumerate(self.counts)}
        return tuple(
            tuple((d.extent, d.positions, number.get(d.label)) for d in axis if d.extent != 1)
            for axis in self.axes
        )

    def regrouped(self, shape: Shape) -> "Part | None":
        """The same part of a reshape, with its elements in the same order."""
        pending, axes = [d for d in reversed(self.digits) if d.extent != 1], []
        for wanted in shape:
            axis = []
            while wanted != 1 and pending:
                digit = pending.pop()
                if (rest := exact_quotient(wanted, digit.extent)) is not None:
                    axis.append(digit)
                    wanted = rest
                elif (rest := exact_quotient(digit.extent, wanted)) is None:
                    return None
                elif halves := _split(digit, wanted, rest, digit.label in self.shared):
                    pending += reversed(halves)
                else:
                    return None
            axes.append(tuple(axis))
        return Part(tuple(axes)) if tuple(map(_extent, axes)) == shape and not pending else None

    def _taken(self, x: Term) -> Labelled:
        """This part of all of `x`."""
        x, digits = x.reshape(map(_extent, self.axes)), list(self.digits)
        if x.is_constant:
            x = compact(x)
            digits = [d for n, a in zip(x.shape, self.axes, strict=True) if n != 1 for d in a]
        spans = [d.positions if isinstance(d.positions, Span) else Span(d.extent) for d in digits]
        x = x.reshape(digit.extent for digit in digits).select(spans)
        labels = [digit.label for digit in digits]
        for axis, digit in enumerate(digits):
            if isinstance(digit.positions, Term):
                labels[axis] = digit
        kept = [axis for axis, n in enumerate(x.shape) if n != 1]
        result = Labelled.diagonal(x.reshape(x.shape[i] for i in kept), [labels[i] for i in kept])
        for label in dict.fromkeys(d.label for d in digits if isinstance(d.positions, Term)):
            result = _looked_up(result, [d for d in digits if d.label == label])
        return result


def hull(parts: Sequence[Part]) -> Part:
    """A part that holds all of `parts`."""
    first, *others = merged = [part.merged() for part in parts]
    if all(other.form == first.form for other in others):
        return first
    axes = []
    for alike in zip(*(part.axes for part in merged), strict=True):
        if len({tuple(digit.extent for digit in axis) for axis in alike}) == 1:
            axes.append(tuple(map(_covering, zip(*alike, strict=True))))
        else:
            axes.append((Digit.whole(_extent(alike[0])),))
    return Part(tuple(axes))


def _extent(axis: Axis) -> int:
    return math.prod(digit.extent for digit in axis)


def _covering(digits: Sequence[Digit]) -> Digit:
    spans = [digit.positions for digit in digits if isinstance(digit.positions, Span)]
    extent, ends = digits[0].extent, [end for s in spans for end in (s.least, s.greatest)]
    if len(spans) == len(digits) and len(set(spans)) == 1:
        return Digit(extent, spans[0])
    if len(spans) < len(digits) or not is_static(ends):
        return Digit.whole(extent)
    low = min(ends)
    step = math.gcd(*(end - low for end in ends), *(s.step for s in spans if s.count > 1))
    return Digit(extent, Span.of(range(low, max(ends) + 1, step)))


def _relative(axis: Axis, outer: Axis) -> Axis:
    """`axis`, counted among the positions of `outer`, which holds it."""
    if all(digit.is_whole for digit in outer):
        return axis

    def within(digit: Digit, have: Digit) -> Digit:
        ours, theirs = digit.positions, have.positions
        if ours == theirs or have.is_whole:
            return Digit(have.count, Span(have.count), digit.label) if ours == theirs else digit
        assert isinstance(ours, Span)
        assert isinstance(theirs, Span)
        span = Span(
            ours.count, (ours.start - theirs.start) // theirs.step, ours.step // theirs.step
        )
        return Digit(have.count, Span.of(span), digit.label)

    return tuple(map(within, axis, (digit for digit in outer if digit.extent != 1)))


def _merged(high: Digit, low: Digit) -> Digit | None:
    a, b, n = high.positions, low.positions, low.extent
    if not isinstance(a, Span) or not isinstance(b, Span):
        return None
    start = a.start * n + b.start
    if a.count == 1:
        return Digit(high.extent * n, Span(b.count, start, b.step))
    if b.count == 1 and is_static([n]):
        return Digit(high.extent * n, Span(a.count, start, a.step * n))
    if a.step == 1 and b.count * b.step == n:
        return Digit(high.extent * n, Span(a.count * b.count, start, b.step))
    return None


def _split(digit: Digit, high: int, low: int, is_shared: bool) -> tuple[Digit, Digit] | None:
    """The digit as two, of extents `high` and `low`."""
    at, label = digit.positions, digit.label
    if isinstance(at, Term):
        quotient, remainder = _divided(at, high, low)
        return Digit(high, quotient, label), Digit(low, remainder, label)
    if digit.is_whole and not is_shared:
        return Digit.whole(high), Digit.whole(low)
    if not is_static([at.start, low]):
        return None
    top, bottom = divmod(at.start, low)
    for carry in (at.step // low, at.step // low + 1):
        inner = Span(at.count, bottom, at.step - carry * low)
        if proved(inner.least >= 0) and proved(inner.greatest < low):
            outer = Span(at.count, top, carry)
            a, b = (Span.of(span) if span.step else Span(1, span.start) for span in (outer, inner))
            return Digit(high, a, label), Digit(low, b, label)
    if bottom < at.step and low % at.step == 0 and not is_shared:
        inner = Span.of(range(bottom, low, at.step))
        if (rows := exact_quotient(at.count, inner.count)) is not None:
            return Digit(high, Span(rows, top)), Digit(low, inner)
    return None


def checked_pair(positions: Term, extent: int) -> tuple[Term, Term] | None:
    """The row and the column, each checked, of which these positions in a matrix are made."""
    flat = positions
    while isinstance(flat.op, ops.Reshape) or flat.op == ops.Position(extent):
        flat = flat.args[0]
    if applies(flat, Fn.ADD) and applies(flat.args[0], Fn.MUL):
        (row, stride), column = flat.args[0].args, flat.args[1]
        if isinstance(row.op, ops.Position) and isinstance(column.op, ops.Position):
            is_whole = row.op.extent * column.op.extent == extent
            if is_whole and stride is scalar(column.op.extent, flat.dtype, flat.shape):
                return row, column
    return None


def _divided(positions: Term, high: int, low: int) -> tuple[Term, Term]:
    pair = checked_pair(positions, high * low)
    if pair and getattr(pair[1].op, "extent", None) == low:
        return pair[0].reshape(positions.shape), pair[1].reshape(positions.shape)
    return positions // low, positions % low


def _looked_up(x: Labelled, digits: Sequence[Digit]) -> Labelled:
    """`x` at the positions of `digits`, which move together. Those that data gives label `x`."""
    label = digits[0].label
    pairs: list[tuple[Hashable, Term]] = [
        (digit, digit.positions)
        for digit in digits
        if isinstance(digit.positions, Term) and digit in x.labels
    ]
    if label in x.labels:
        pairs.append((label, build.iota(x.extents[label])))
    if not pairs:
        return x
    names, flat = tuple(name for name, _ in pairs), pairs[0][1]
    for name, positions in pairs[1:]:
        flat = flat * x.extents[name] + positions
    others = outside(x.labels, names)
    axis = len(outside(x.labels[: x.labels.index(names[0])], names))
    groups = [(other,) for other in others]
    table = x.grouped(*groups[:axis], names, *groups[axis:])
    if flat.size == 1:
        return Labelled(build.gather(table, flat.reshape(()), axis), others)
    return Labelled(build.gather(table, flat, axis), (*others[:axis], label, *others[axis:]))
