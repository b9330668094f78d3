"""The maps of a loop's step, cut across one grid into bands that can be run apart.

Bands are numbered along the memory of the arrays that the loop writes. A tile of a map lies in the
band of its first address, so maps with other extents, offsets and loops still line up.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np

from tensoregg.codegen.loops.affine import Index, Var
from tensoregg.codegen.loops.statements import Loop, Store
from tensoregg.codegen.loops.values import Buffer, Excerpt, Load
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.estimate import compute_ticks
from tensoregg.codegen.schedule.kernels import Kernel, Routine
from tensoregg.codegen.schedule.lanes import choose_lane
from tensoregg.codegen.schedule.maps import map_in_tiles, map_tilings
from tensoregg.codegen.schedule.normalize import normalize
from tensoregg.ir.dims import MAX_EXTENT, Symbol, greatest, least
from tensoregg.machine.machine import Machine

# A finer grid takes longer to analyse, and no wave is as thin as one of its bands.
MAX_BANDS = 1 << 12

Home = Callable[[Buffer], Buffer]


class Footprint(NamedTuple):
    """For each band in which a map has tiles, the first and the last element that it touches."""

    bands: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def reach(self, other: "Footprint") -> int:
        """The greatest distance between two bands that touch the same element."""
        first = np.searchsorted(other.high, self.low)
        last = np.searchsorted(other.low, self.high, "right") - 1
        meets = first <= last
        distances = abs(other.bands[np.stack([first, last])[:, meets]] - self.bands[meets])
        return int(distances.max(initial=0))


class Sweep:
    """One map, whose outermost loop is to run across the bands."""

    def __init__(self, lowered: Nest, shared: Container[Buffer], home: Home, machine: Machine):
        self._lowered, self._home = lowered, home
        self._nest = nest = choose_lane(normalize(lowered), machine)
        self._tilings, self.ticks = map_tilings(nest), compute_ticks(nest, machine)
        self._accesses = [x for x in nest.accesses if home(x.buffer) in shared]
        outermost = self._tilings[:1]
        self._tiles, self._length = next(((x.tiles, x.length) for x in outermost), (1, 1))
        anchor = max(self._accesses, key=lambda x: (x.buffer.whole.size, isinstance(x, Store)))
        stride, first, _ = self._line(anchor)
        self.start = Fraction(max(first, 0), anchor.buffer.whole.size)
        self.pitch = Fraction(max(stride, 1) * self._length, anchor.buffer.whole.size)
        """Where its first tile lies and how far apart they are, as shares of the grid."""

    @property
    def end(self) -> Fraction:
        """Where its last tile lies."""
        return self.start + self.pitch * (self._tiles - 1)

    def kernel(self, grid: "Grid") -> Kernel:
        """It runs the tiles of the bands from `grid.start` up to `grid.stop`."""
        low, high = (Index.of(self._tile_at(end.dim, grid)) for end in (grid.start, grid.stop))
        tilings = [replace(x, window=(low, high)) for x in self._tilings[:1]] + self._tilings[1:]
        body = map_in_tiles(self._nest, tilings)
        body = body if tilings else (Loop(Var.fresh(1), body, (low, high)),)
        routine = Routine(Var.fresh(1), body, (), (), self.ticks)
        return Kernel((self._lowered,), routine, tuple(routine.parameters))

    def footprints(self, grid: "Grid") -> dict[tuple[Buffer, bool], Footprint]:
        """Of its reads and its writes in each array."""
        edges = np.clip([self._tile_at(i, grid) for i in range(grid.count + 1)], 0, self._tiles)
        (bands,) = np.nonzero(np.diff(edges))
        extent = self._tilings[0].axis.extent if self._tilings else 1
        first = edges[bands] * self._length
        last = np.minimum(edges[bands + 1] * self._length, extent) - 1
        found: dict[tuple[Buffer, bool], Footprint] = {}
        for access in self._accesses:
            stride, start, end = self._line(access)
            low, high = first * stride + start, last * stride + end
            if other := found.get(key := (self._home(access.buffer), isinstance(access, Store))):
                low, high = np.minimum(low, other.low), np.maximum(high, other.high)
            found[key] = Footprint(bands, low, high)
        return found

    def _tile_at(self, band: int, grid: "Grid") -> int:
        """The first tile that lies in this band or a later one."""
        slope, offset = grid.band / self.pitch, (self.start - grid.origin) / self.pitch
        scale = math.lcm(slope.denominator, offset.denominator)
        return (band * int(slope * scale) - int(offset * scale) + scale - 1) // scale

    def _line(self, access: Load | Store) -> tuple[int, int, int]:
        """How far it moves along the outermost loop, and its bounds where that loop starts."""
        index, stride = access.index, 0
        for axis in (tiling.axis for tiling in self._tilings[:1]):
            stride = max(index.step(axis) or 0, 0)
            index -= axis.index * stride
        skipped = access.buffer.start if isinstance(access.buffer, Excerpt) else 0
        low, high = least(index.bounds[0]) + skipped, greatest(index.bounds[1]) + skipped
        return stride, max(low, -MAX_EXTENT), min(high, MAX_EXTENT)


@dataclass(frozen=True)
class Grid:
    origin: Fraction
    band: Fraction
    """Where the first band starts and how much each covers, as shares of an array."""
    count: int

    @classmethod
    def of(cls, sweeps: Sequence[Sweep]) -> "Grid":
        """A band holds a tile of each map that crosses the grid."""
        band = max((x.pitch for x in sweeps if x.end > x.start), default=Fraction(1))
        origin = min(sweep.start for sweep in sweeps)
        length = max(sweep.end for sweep in sweeps) - origin
        band *= length // (band * MAX_BANDS) + 1
        return cls(origin, band, length // band + 1)

    @property
    def start(self) -> Symbol:
        return Symbol("~band_start", 0, self.count)

    @property
    def stop(self) -> Symbol:
        return Symbol("~band_stop", 0, self.count)


def lags(sweeps: Sequence[Sweep], grid: Grid) -> tuple[list[int], int]:
    """By how many bands each sweep must stay behind the first, and each step behind the last.

    Then whatever two tiles touch one element, of which one writes it, still run in their order.
    """
    prints = [sweep.footprints(grid) for sweep in sweeps]

    def reach(i: int, j: int) -> int:
        pairs = product(prints[i].items(), prints[j].items())
        meeting = ((x, y) for (a, x), (b, y) in pairs if a[0] is b[0] and (a[1] or b[1]))
        return max((x.reach(y) for x, y in meeting), default=0)

    reaches = [[reach(i, j) for j in range(len(sweeps))] for i in range(len(sweeps))]
    behind: list[int] = []
    for own in reaches:
        behind.append(max((lag + far for lag, far in zip(behind, own, strict=False)), default=0))
    pairs = product(enumerate(behind), repeat=2)
    return behind, max(before + reaches[i][j] - after for (i, before), (j, after) in pairs)
