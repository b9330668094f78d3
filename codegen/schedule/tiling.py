"""Cuts loops into tiles, and tiles into interior and border, so that interiors hold no guards."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var
from tensoregg.codegen.loops.sizes import ample, in_order
from tensoregg.codegen.loops.statements import Body, Loop, Window
from tensoregg.codegen.loops.values import Load, Within
from tensoregg.codegen.lower.nests import Nest
from tensoregg.ir.dims import Dim, is_static, maximum, minimum, possible, proved

# Borders get code of their own until a nest's code holds about this many values.
MAX_SPECIALISED_VALUES = 1000
# A tile this long, as a depthwise convolution's is, takes the C compiler 0.05 s or more for each
# copy. If only this share of it is guarded loads, their tests hide behind its arithmetic.
LONG_BODY_VALUES, SLIGHT_SHARE = 100, 0.25
# Whatever the size, a loop does not evaluate more alternatives than this to keep one.
MAX_UNSPLIT_CHOICES = 8
# Each cut of a symbolic axis may double the expression for where the next piece starts.
MAX_SYMBOLIC_CUTS = 6


@dataclass(frozen=True)
class Piece:
    """A run of tiles that share their code."""

    counter: Var
    positions: tuple[Index, ...]
    """The places along the axis that one tile covers, each a vector's if the axis has lanes."""
    tile: Index
    """The number of the tile that they lie in."""
    window: Window | None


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
    number: Var | None = None
    """What stands for the number of its tile in the windows of the tilings within it."""

    @property
    def length(self) -> int:
        return self.width * self.copies

    @property
    def tiles(self) -> int:
        return _covering(self.axis.extent, self.length)

    def pieces(self) -> list[Piece]:
        if isinstance(self.axis.extent, Dim):
            return [*self._whole_tiles(), *self._tail()]
        whole, counter = self.axis.extent // self.length, Var.fresh(self.tiles)
        edges = sorted({0, *self.cuts, whole, self.tiles})
        return [
            self._piece(
                counter.narrowed(start, stop),
                min(self.length, self.axis.extent - start * self.length),
            )
            for start, stop in itertools.pairwise(edges)
        ]

    def _piece(self, tile: Var, covered: int) -> Piece:
        lanes = (
            Lane.first(min(self.width, covered - offset), self.width).index + offset
            for offset in range(0, covered, self.width)
        )
        positions = tuple(tile.index * self.length + lane for lane in lanes)
        return Piece(tile, positions, tile.index, self.window)

    def _whole_tiles(self) -> Iterator[Piece]:
        """Of a symbolic axis. Whatever order the cuts turn out to have, each tile runs once."""
        whole, start = self.axis.extent // self.length, 0
        counter = Var.fresh(whole)
        for cut in (*(cut for cut in self.cuts if possible(cut < whole)), whole):
            if possible(start < (stop := minimum(cut, whole))):
                yield self._piece(counter.narrowed(start, stop), self.length)
            start = maximum(start, cut) if cut != whole else whole

    def _tail(self) -> Iterator[Piece]:
        """What whole tiles leave of a symbolic axis: single vectors, and then one with a mask."""
        extent, width, last = self.axis.extent, self.width, self.axis.extent // self.length
        counter, full = Var.fresh(_covering(extent, width)), extent // width
        window = self.window and (self.window[0] * self.copies, self.window[1] * self.copies)
        if possible(last * self.copies < full):
            vector = counter.narrowed(last * self.copies, full)
            position = vector.index * width + Lane.first(width, width).index
            yield Piece(vector, (position,), Index.of(last), window)
        if possible(extent % width > 0):
            position = Lane.first(extent % width, width).index + full * width
            yield Piece(counter.narrowed(full, counter.stop), (position,), Index.of(last), window)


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
        numbered = {tiling.number: piece.tile} if tiling.number else {}
        positions = [
            {**so_far, **numbered, tiling.axis: at} for so_far in outer for at in piece.positions
        ]
        body = tiled(rest, tile_body, positions)
        statements.append(Loop(piece.counter, body, window_at(piece.window, outer[0])))
    return tuple(statements)


def window_at(window: Window | None, bindings: Bindings) -> Window | None:
    return window and (window[0].substitute(bindings), window[1].substitute(bindings))


def with_borders(tilings: Sequence[Tiling], nest: Nest) -> list[Tiling]:
    """The tilings, cut where guards begin to hold: the innermost first, while code is short."""
    guards, result, size = nest.guards, list(tilings), _tile_values(nest, tilings)
    for i, tiling in reversed(list(enumerate(tilings))):
        ranges = list(holding(tiling.axis, guards))
        edges = {edge for both in ranges for edge in both if _may_cut(tiling.axis, edge)}
        around = {n for e in edges for n in (e // tiling.length, _covering(e, tiling.length))}
        cut = replace(tiling, cuts=tuple(sorted(around, key=lambda n: (ample(n), in_order(n)))))
        # Guards that never hold together choose among the parts of a concatenation. Each piece
        # then keeps only its own part, and the code does not grow.
        starts, stops = ([ample(both[end]) for both in ranges] for end in (0, 1))
        is_choice = bool(ranges) and max(starts) >= min(stops)
        if isinstance(tiling.axis.extent, Dim) and len(around) > MAX_SYMBOLIC_CUTS:
            continue
        if is_choice and len(edges) > MAX_UNSPLIT_CHOICES:
            result[i] = cut
        elif are_guards_slight(tiling.axis, nest, tilings):
            continue
        elif around and size * len(cut.pieces()) <= MAX_SPECIALISED_VALUES:
            result[i], size = cut, size * len(cut.pieces())
    return result


def are_guards_slight(axis: Var, nest: Nest, tilings: Sequence[Tiling]) -> bool:
    """Whether they only pick the address of a few whole vectors, or skip their stores.

    Amid much arithmetic, a tile that tests them is as fast as a copy of it that need not.
    """
    if _tile_values(nest, tilings) < LONG_BODY_VALUES or axis is nest.lane:
        return False
    guards = {guard for guard in nest.guards if axis in guard.variables}
    users = [value for value in nest.values if not guards.isdisjoint(value.operands)]
    is_plain = all(nest.lane not in guard.variables for guard in guards)
    if not all(guards.isdisjoint(store.conditions) for store in nest.stores):
        inner = interior(axis, guards)  # beyond it, some of the arithmetic is in vain
        is_plain &= inner is not None and 2 * inner.extent >= axis.extent
    are_loads = all(isinstance(value, Load) for value in users)
    return is_plain and are_loads and len(users) <= SLIGHT_SHARE * len(nest.values)


def _tile_values(nest: Nest, tilings: Sequence[Tiling]) -> int:
    return len(nest.values) * math.prod(tiling.copies for tiling in tilings)


def interior(axis: Var, guards: Iterable[Within]) -> Var | None:
    """`axis`, narrowed to where none of its guards can fail; None if that leaves all or nothing."""
    if isinstance(axis.extent, Dim):
        return None
    ranges = list(filter(is_static, holding(axis, guards)))
    start = max([axis.start, *(start for start, _ in ranges)])
    stop = min([axis.stop, *(stop for _, stop in ranges)])
    return axis.narrowed(start, stop) if 0 < stop - start < axis.extent else None


def holding(axis: Var, guards: Iterable[Within]) -> Iterator[tuple[int, int]]:
    """The range of `axis` in which each guard holds, whatever the other variables are."""
    for guard in guards:
        if stride := guard.index.step(axis):
            least, greatest = (guard.index - axis.index * stride).bounds
            low, high = guard.start - least, guard.stop - 1 - greatest
            if stride < 0:
                low, high, stride = -high, -low, -stride
            if ample(high - low) >= 0:
                yield _covering(low, stride), high // stride + 1


def _may_cut(axis: Var, edge: int) -> bool:
    if isinstance(edge, Dim) and not isinstance(axis.extent, Dim):
        return False
    return not (proved(edge <= 0) or proved(edge >= axis.extent))


def _covering(extent: int, length: int) -> int:
    return (extent + length - 1) // length
