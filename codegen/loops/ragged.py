"""What ragged ends are made of: sizes that a kernel works out, and indices that stop at an end."""

import itertools
from dataclasses import dataclass, field

from tensoregg.codegen.loops.affine import Atom, Bindings, Index, Lane, Var
from tensoregg.codegen.loops.sizes import in_order
from tensoregg.ir.dims import MAX_EXTENT, Dim, Symbol, hint, is_static, proved

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Local(Symbol):
    """A symbol whose value is an index, such as the number of rows in this block.

    No substitution reaches into it, so its variables must be those of the final loops.
    """

    value: Index = field(kw_only=True, repr=False)
    clips: bool = field(kw_only=True, repr=False)
    """Whether the value may lie outside the range, and is then moved to the nearer end."""


@dataclass(frozen=True, eq=False)
class Clamped(Atom):
    """The lesser of `unclamped` and `last`, of which neither is negative."""

    unclamped: Index
    last: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.last

    @property
    def variables(self) -> frozenset[Var]:
        return self.unclamped.variables

    @property
    def order(self) -> tuple:
        return 3, self.unclamped.order, in_order(self.last)

    def substitute(self, bindings: Bindings) -> Index:
        return clamped(self.unclamped.substitute(bindings), self.last)


def local(value: Index | int, low: int = 0, high: int = MAX_EXTENT, likely: int = 0) -> int:
    """`value`, which lies in [low, high], as a size. Proofs know nothing more about it."""
    return _local(value, low, high, likely, clips=False)


def clipped(value: Index | int, low: int = 0, high: int = MAX_EXTENT, likely: int = 0) -> int:
    """`value`, moved into [low, high], as a size. This is far easier on proofs than `minimum`."""
    return _local(value, low, high, likely, clips=True)


def _local(value: Index | int, low: int, high: int, likely: int, *, clips: bool) -> int:
    index = value if isinstance(value, Index) else Index.of(value)
    if not index.terms:
        if is_static([index.constant, low, high] if clips else [index.constant]):
            return max(min(index.constant, high), low) if clips else index.constant
        likely = likely or max(min(hint(index.constant), hint(high)), hint(low))
    # Symbols are sorted by name, which must not depend on how many were made before.
    return Local(f"local{next(_serials):012}", low, high, likely, value=index, clips=clips).dim


def clamped(index: Index, last: int) -> Index:
    return index if proved(index.bounds[1] <= last) else Clamped(index, last).index


def lane_positions(lane: Lane) -> list[Index]:
    """The number of each lane that may be active. One that is not repeats the last that is."""
    if not isinstance(lane.extent, Dim):
        return list(map(Index.of, range(lane.extent)))
    return [Index.of(0), *(clamped(Index.of(i), lane.extent - 1) for i in range(1, lane.width))]


def runs_of(length: int, size: int) -> int:
    """How many runs of `size`, which is positive, it takes to cover `length`."""
    if size == 1:
        return length
    return local(Index.of(length + size - 1) // size, likely=-(-hint(length) // max(hint(size), 1)))
