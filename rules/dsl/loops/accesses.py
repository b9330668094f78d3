"""What a step reads and writes of the values that its loop carries, and where steps meet."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tensoregg.ir import Term, build, ops, postorder
from tensoregg.ir.dims import Symbol, proved, substitute
from tensoregg.ir.spans import Span

Region = tuple[Span, ...]


@dataclass(frozen=True)
class Access:
    """A step reads `value` from a region of a carried parameter, or stores it there."""

    array: Term
    region: Region
    value: Term

    def at(self, index: Symbol, step: int) -> Region:
        """Its region in another step."""
        return tuple(
            Span(substitute(s.count, {index: step}), substitute(s.start, {index: step}), s.step)
            for s in self.region
        )

    def may_follow(self, other: "Access", index: Symbol) -> bool:
        """Whether it may touch an element that `other` touched in an earlier step."""
        earlier = Symbol("~earlier", 0, index.dim - 1).dim
        return self.array is other.array and not _apart(self.region, other.at(index, earlier))


def writes_of(array: Term, after: Term) -> list[Access]:
    """The stores, in order, that make `after` of `array`."""
    writes, version = [], after
    while isinstance(version.op, ops.Update):
        writes.append(Access(array, _region(version), version.args[1]))
        version = version.args[0]
    return writes[::-1] if version is array else [Access(array, _whole(array), after)]


def reads_of(arrays: Collection[Term], values: Iterable[Term]) -> list[Access]:
    """All that `values` take from `arrays`, as a step finds them."""

    def is_read(term: Term) -> bool:
        return term in arrays or (isinstance(term.op, ops.Slice) and term.args[0] in arrays)

    return [
        Access(x, _whole(x), x) if x in arrays else Access(x.args[0], _region(x), x)
        for x in postorder(values, is_read)
        if is_read(x)
    ]


def forwarded(term: Term) -> Term:
    """A read takes what the step has just stored, and a store drops one that it covers."""
    if not isinstance(term.op, ops.Slice | ops.Update):
        return term
    region, (version, *patch) = _region(term), term.args
    if patch:
        is_covered = isinstance(version.op, ops.Update) and _region(version) == region
        return build.update(version.args[0] if is_covered else version, region, *patch)
    while isinstance(version.op, ops.Update):
        if (part := _within(region, _region(version))) is not None:
            return version.args[1].select(part)
        if not _apart(region, _region(version)):
            break
        version = version.args[0]
    return version.select(region)


def _region(term: Term) -> Region:
    op = term.op
    assert isinstance(op, ops.Slice | ops.Update)
    counts = term.shape if isinstance(op, ops.Slice) else term.args[1].shape
    return tuple(map(Span.of, map(Span, counts, op.starts, op.steps)))


def _whole(x: Term) -> Region:
    return tuple(map(Span, x.shape))


def _apart(first: Region, second: Region) -> bool:
    pairs = zip(first, second, strict=True)
    return any(proved(a.greatest < b.least) or proved(b.greatest < a.least) for a, b in pairs)


def _within(inner: Region, outer: Region) -> Sequence[Span] | None:
    """The places of `inner` among those of `outer`, if it is proved to lie there."""
    part = []
    for a, b in zip(inner, outer, strict=True):
        if a == b:
            part.append(Span(a.count))
        elif b.step == 1 and proved(a.least >= b.least) and proved(a.greatest <= b.greatest):
            part.append(Span(a.count, a.start - b.start, a.step))
        else:
            return None
    return part
