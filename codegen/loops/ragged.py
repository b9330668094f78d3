"""What ragged ends are made of: sizes that a kernel works out, and indices that stop at an end."""

import itertools
from dataclasses import dataclass, field

from tensoregg.codegen.loops.affine import Atom, Bindings, Index, Lane, Var
from tensoregg.codegen.loops.sizes import in_order
from tensoregg.ir.dims import MAX_EXTENT, Dim, Symbol, as_symbol, hint, proved

_serials = itertools.count()


@dataclass(frozen=True)
class Local(Symbol):
    """A symbol whose value is an index, such as the number of rows in this block.

    No substitution reaches into it, so its variables must be those of the final loops.
    """

    value: Index = field(kw_only=True, repr=False, compare=False)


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
    index = value if isinstance(value, Index) else Index.of(value)
    if not index.terms:
        if not isinstance(index.constant, Dim) or as_symbol(index.constant):
            return index.constant
        likely = hint(index.constant)
    # Symbols are sorted by name, which must not depend on how many were made before.
    return Local(f"local{next(_serials):012}", low, high, likely, value=index).dim


def clamped(index: Index, last: int) -> Index:
    return index if proved(index.bounds[1] <= last) else Clamped(index, last).index


def lane_positions(lane: Lane) -> list[Index]:
    """The number of each lane that may be active. One that is not repeats the last that is."""
    if not isinstance(lane.extent, Dim):
        return list(map(Index.of, range(lane.extent)))
    return [Index.of(0), *(clamped(Index.of(i), lane.extent - 1) for i in range(1, lane.width))]


def runs_of(length: int, size: int) -> int:
    """How many runs of `size`, which is positive, it takes to cover `length`."""
    return local(Index.of(length + size - 1) // size, likely=-(-hint(length) // max(hint(size), 1)))
