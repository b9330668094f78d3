"""Schedules a map that transposes more than the private caches hold."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tensoregg.codegen.loops.affine import Bindings, Index, Var
from tensoregg.codegen.loops.sizes import typical
from tensoregg.codegen.loops.statements import Body, Branch, Prefetch, Store
from tensoregg.codegen.loops.values import (
    FALSE,
    TRUE,
    Apply,
    Convert,
    IndexValue,
    Load,
    Substitution,
    Value,
    conjunction,
    within,
)
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.maps import map_tilings, stores_at
from tensoregg.codegen.schedule.threads import shared
from tensoregg.codegen.schedule.tiling import Tiling, tiled
from tensoregg.codegen.schedule.turning import crosswise, turned, turned_axis
from tensoregg.ir import Fn
from tensoregg.ir.dims import likely
from tensoregg.ir.dtypes import INT32
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine

# The rows that are read at once. More would evict lines that are only half used.
BAND_ROWS = 64
# What is smaller lies in the second cache.
MIN_BYTES = 1 << 19


def is_large_transposition(nest: Nest) -> bool:
    moved = math.prod(axis.extent for axis in nest.axes) * nest.result.dtype.itemsize
    return turned_axis(nest) is not None and likely(moved > MIN_BYTES) and not nest.has_lookups


def schedule_transposition(nest: Nest, part: Var, machine: Machine) -> Body:
    """It reads a band of rows from end to end, and then the next."""
    lane, across = nest.lane, turned_axis(nest)
    assert lane is not None and across is not None
    tilings = {tiling.axis: tiling for tiling in map_tilings(nest)}
    lanes, along = tilings.pop(lane), tilings.pop(across)
    each = ceil_div(_band_rows(nest, machine), nest.width)
    band = Var.fresh(ceil_div(lanes.tiles, each))
    outer = shared([*tilings.values(), Tiling(band), along], part)
    in_band = replace(lanes, window=(band.index * each, band.index * each + each))

    def tile(positions: list[Bindings]) -> Body:
        body = _square(nest, across, positions)
        is_whole = len(positions) == nest.width
        for test, difference in _diagonals(nest, across) if is_whole else ():
            gap = difference.substitute(positions[0]).first_lane
            for answer, distance in (TRUE, gap), (FALSE, gap * -1):
                settled = nest.substituted(Substitution(replacements={test: answer}))
                if is_clear := conjunction([within(distance, nest.width, lane.extent)]):
                    body = (Branch(is_clear, _square(settled, across, positions), body),)
        return body

    return tiled([*outer, in_band], tile)


def _band_rows(nest: Nest, machine: Machine) -> int:
    """Rows whose distance is a large power of two compete for a few of the cache's sets."""
    assert nest.lane is not None
    strides = ((x.index.stride(nest.lane), x.dtype.itemsize) for x in nest.loads)
    pitches = (typical(stride) * size for stride, size in strides if stride is not None)
    crowding = max([1, *(pitch & -pitch for pitch in pitches)])
    return min(BAND_ROWS, max(1, machine.l2_bytes // 2 // crowding))


def _square(nest: Nest, across: Var, positions: list[Bindings]) -> Body:
    """No prefetcher follows so many rows, so a whole square asks for later ones, on both sides."""
    lane, width, corner = nest.lane, nest.width, positions[0]
    assert lane is not None

    def fetch(access: Load | Store, at: Bindings, squares: int) -> Prefetch:
        stride = access.index.stride(across)
        ahead = 0 if stride is None else stride * width * squares
        return Prefetch(access.buffer, access.index.substitute(at).first_lane + ahead)

    rows = [{**corner, lane: corner[lane].first_lane + i} for i in range(width)]
    fetches = (
        *(fetch(x, at, 2) for x in nest.loads if crosswise(nest, x) is across for at in rows),
        *(fetch(x, at, 1) for x in nest.stores if not x.streams for at in positions),
    )
    preparation, views = turned(nest, positions)
    return *(fetches if len(positions) == width else ()), *preparation, *stores_at(nest, views)


def _diagonals(nest: Nest, across: Var) -> Iterator[tuple[Value, Index]]:
    """Each test of which side of a square matrix an element is on, and by how much it holds."""
    assert nest.lane is not None
    for value in nest.values if nest.lane.extent == across.extent else ():
        match value:
            case Apply(Fn.LE, (Convert(_, IndexValue(low)), Convert(dtype, IndexValue(high)))):
                if {low, high} == {nest.lane.index, across.index} and dtype == INT32:
                    yield value, high - low
