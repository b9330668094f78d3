"""Cuts loops into tiles, and tiles into interior and border, so that interiors hold no guards."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var
from tensoregg.codegen.loops.statements import Body, Loop, Window
from tensoregg.codegen.loops.values import Within
from tensoregg.codegen.lower.nests import Nest
from tensoregg.ir.types import ceil_div

# Borders get code of their own until a nest's code holds about this many values.
MAX_SPECIALISED_VALUES = 1000
# Whatever the size, a loop does not evaluate more alternatives than this to keep one.
MAX_UNSPLIT_CHOICES = 8


@dataclass(frozen=True)
class Piece:
    """A run of tiles that share their code."""

    counter: Var
    positions: tuple[Index, ...]
    """The places along the axis that one tile covers, each a vector's if the axis has lanes."""


@dataclass(frozen=True)
class Tiling:
    """An axis in tiles of `copies` vectors of `width` lanes."""

    axis: Var
    width: int = 1
    copies: int = 1
    cuts: tuple[int, ...] = ()
    """The tiles at which a new piece starts."""
    window: Window | None = None
    """The tiles that fall to this thread or block."""

    @property
    def length(self) -> int:
        return self.width * self.copies

    @property
    def tiles(self) -> int:
        return ceil_div(self.axis.extent, self.length)

    def pieces(self) -> list[Piece]:
        whole, counter = self.axis.extent // self.length, Var.fresh(self.tiles)
        edges = sorted({0, *self.cuts, whole, self.tiles})
        pieces = []
        for start, stop in itertools.pairwise(edges):
            tile = counter.narrowed(start, stop)
            covered = min(self.length, self.axis.extent - start * self.length)
            lanes = (
                Lane.first(min(self.width, covered - offset), self.width).index + offset
                for offset in range(0, covered, self.width)
            )
            pieces.append(Piece(tile, tuple(tile.index * self.length + lane for lane in lanes)))
        return pieces


def tiled(
    tilings: Sequence[Tiling],
    tile_body: Callable[[list[Bindings]], Body],
    outer: Sequence[Bindings] = ({},),
) -> Body:
    """Nested loops over the tiles. `tile_body` gets a tile's positions, in row-major order."""
    if not tilings:
        return tile_body(list(outer))
    tiling, *rest = tilings
    statements = []
    for piece in tiling.pieces():
        positions = [{**so_far, tiling.axis: at} for so_far in outer for at in piece.positions]
        statements.append(Loop(piece.counter, tiled(rest, tile_body, positions), tiling.window))
    return tuple(statements)


def with_borders(tilings: Sequence[Tiling], nest: Nest) -> list[Tiling]:
    """The tilings, cut where guards begin to hold: the innermost first, while code is short."""
    guards, result, size = nest.guards, list(tilings), len(nest.values)
    for tiling in tilings:
        size *= tiling.copies
    for i, tiling in reversed(list(enumerate(tilings))):
        ranges = list(_holding(tiling.axis, guards))
        edges = {edge for both in ranges for edge in both if 0 < edge < tiling.axis.extent}
        around = {n for e in edges for n in (e // tiling.length, ceil_div(e, tiling.length))}
        cut = replace(tiling, cuts=tuple(sorted(around)))
        # Guards that never hold together choose among the parts of a concatenation. Each piece
        # then keeps only its own part, and the code does not grow.
        is_choice = bool(ranges) and max(r[0] for r in ranges) >= min(r[1] for r in ranges)
        if is_choice and len(edges) > MAX_UNSPLIT_CHOICES:
            result[i] = cut
        elif around and size * len(cut.pieces()) <= MAX_SPECIALISED_VALUES:
            result[i], size = cut, size * len(cut.pieces())
    return result


def interior(axis: Var, guards: Iterable[Within]) -> Var | None:
    """`axis`, narrowed to where none of its guards can fail; None if that leaves all or nothing."""
    ranges = list(_holding(axis, guards))
    start = max([axis.start, *(start for start, _ in ranges)])
    stop = min([axis.stop, *(stop for _, stop in ranges)])
    return axis.narrowed(start, stop) if 0 < stop - start < axis.extent else None


def _holding(axis: Var, guards: Iterable[Within]) -> Iterator[tuple[int, int]]:
    """The range of `axis` in which each guard holds, whatever the other variables are."""
    for guard in guards:
        if stride := guard.index.stride(axis):
            least, greatest = (guard.index - axis.index * stride).bounds
            low, high = guard.start - least, guard.stop - 1 - greatest
            if stride < 0:
                low, high, stride = -high, -low, -stride
            if low <= high:
                yield ceil_div(low, stride), high // stride + 1
