"""A few rows times a large matrix that is not packed: it is read once, in the order that it lies.

for each block of panels:            the block's partial sums stay in cache
    for each slab of a few steps:    so few of the matrix's rows are read at once
        for each panel, for each tile of rows
"""

import math
from collections.abc import Sequence

from tensoregg.codegen.loops.affine import Bindings, Index
from tensoregg.codegen.loops.ragged import clipped, runs_of
from tensoregg.codegen.loops.sizes import planned_matrix, typical
from tensoregg.codegen.loops.statements import Body, Loop, Prefetch, Store, loops
from tensoregg.codegen.loops.values import Buffer, Substitution
from tensoregg.codegen.lower.nests import Contraction
from tensoregg.codegen.schedule.microkernel import CACHE_LINE, Microkernel
from tensoregg.codegen.schedule.tiling import Piece, Tiling
from tensoregg.ir.dims import greatest
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import MAX_STREAMED_ROWS, is_streamed

# A slab has this many steps for each row, which repay its partial sums. Memory serves few streams
# faster than many.
STEPS_PER_ROW, MIN_STEPS, MAX_STEPS = 4, 8, 32
# The share of the second-level cache for a block's partial sums.
SUMS_SHARE = 0.25
# The processor follows so many rows unaided. Of more, each is asked for this far ahead.
UNAIDED_STEPS, BYTES_AHEAD = 16, 256
# So many tiles share a copy of a panel's slab, whose own rows may all fall in one set of a cache.
MIN_STAGED_TILES = 3


def streams(nest: Contraction, machine: Machine) -> bool:
    read, column = nest.operands[1], nest.axes[-1]
    if nest.packed or read is not nest.stream or len(nest.inner) != 1:
        return False
    assert nest.stream is not None
    depth, columns = planned_matrix(nest.inner[0].extent, column.extent)
    is_wide = columns > nest.vectors * nest.width and nest.stream.index.stride(column) == 1
    return is_wide and is_streamed(depth, columns * read.dtype.itemsize, machine)


class Streamer(Microkernel):
    """The tiles of one slab, for a block of up to `tiles` of rows by `panels`."""

    def __init__(self, nest: Contraction, rows: Tiling, machine: Machine) -> None:
        self.tiles = min(greatest(rows.tiles), ceil_div(MAX_STREAMED_ROWS, rows.length))
        likely = min(typical(rows.tiles), self.tiles)
        panel_bytes = (
            self.tiles * rows.length * nest.vectors * nest.width * nest.total.dtype.itemsize
        )
        self.panels = max(1, int(SUMS_SHARE * machine.l2_bytes) // panel_bytes)
        self.steps = min(max(STEPS_PER_ROW * typical(rows.axis.extent), MIN_STEPS), MAX_STEPS)
        slabs = clipped(runs_of(nest.inner[0].extent, self.steps), 1)
        # Each vector of an open tail takes the room of a panel.
        super().__init__(
            nest, rows, slabs, likely, self.tiles * (self.panels + nest.vectors), machine
        )
        self._origin = Index.of(0)
        if likely >= MIN_STAGED_TILES:
            self.stage = Buffer(nest.operands[1].dtype, self.steps * nest.vectors * nest.width)
            self.scratch += (self.stage,)

    def of_slab(
        self, pieces: Sequence[Piece], first_tile: int, first_panel: Index, columns: list[Bindings]
    ) -> Body:
        nest = self.nest
        vector = columns[0][nest.axes[-1]].first_lane // nest.width
        self._origin = (vector // nest.vectors + vector % nest.vectors - first_panel) * self.tiles
        first = Index.of(first_tile) - self._origin
        tiles = (Loop(p.counter, self._tile(p, p.tile - first, columns), p.window) for p in pieces)
        if self.stage is None:
            return tuple(tiles)
        pairs = zip(self._staged(columns), self._decoded(columns), strict=True)
        copies = tuple(Store(place.buffer, place.index, value) for place, value in pairs)
        return *self._in_slab(loops(nest.inner, copies)), *tiles

    def _is_staged(self, piece: Piece) -> bool:
        return self.stage is not None

    def _streams(self, piece: Piece) -> bool:
        return False

    def _prefetch(self, column: Bindings, place: Index) -> Body:
        """Each tile asks for a share of a later panel."""
        nest, read = self.nest, self.nest.stream
        if read is None or self.steps <= UNAIDED_STEPS:
            return ()
        size = read.dtype.itemsize
        line, start = CACHE_LINE // size, Substitution(column).index(read.index).first_lane
        share = math.ceil(nest.vectors * nest.width / line / self.block_tiles) * line
        start += (place - self._origin) * share + BYTES_AHEAD // size
        return tuple(Prefetch(read.buffer, start + offset) for offset in range(0, share, line))
