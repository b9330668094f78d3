"""Schedules a contraction: cuts a matmul or a convolution to fit the threads and the caches.

for each batch, for each block of rows:          the block's first factors stay in cache
    for each panel of columns, for each slab:    the panel's second factors stay in cache
        for each tile of rows in the block:      the tile's sums stay in registers
"""

import math
from dataclasses import replace

from tensoregg.codegen.loops.affine import Bindings, Index, Var, unflatten
from tensoregg.codegen.loops.statements import (
    Body,
    Loop,
    Scheduled,
)
from tensoregg.codegen.loops.values import (
    Substitution,
)
from tensoregg.codegen.lower.nests import Contraction
from tensoregg.codegen.schedule.microkernel import Microkernel
from tensoregg.codegen.schedule.threads import confined, part_counts, window
from tensoregg.codegen.schedule.tiling import Tiling, tiled
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import tile_rows

# The shares of the second-level cache for a block's first factors, and for a slab of a panel.
BLOCK_SHARE, SLAB_SHARE = 0.3, 0.25
# Each block reads all the panels again, so it takes enough rows to hide that, even if they spill.
MIN_BLOCK_TILES = 16
# If all the panels fit in this share, rows are finished one tile at a time, in the order of memory.
RESIDENT_SHARE = 0.125


def schedule_contraction(nest: Contraction, part: Var, machine: Machine) -> Scheduled:
    nest, batches, row_axis = _with_one_row_axis(nest)
    height = tile_rows(row_axis.extent, nest.vectors, nest.registers, machine.speeds)
    rows = Tiling(row_axis, copies=height)
    panels = Tiling(nest.axes[-1], nest.width, nest.vectors)
    shares = _shares([*map(Tiling, batches)], rows, panels, part)

    def own(tiling: Tiling) -> Tiling:
        return confined(tiling, *shares[tiling.axis])

    row_part, row_parts = shares[row_axis]
    block = Var.fresh(ceil_div(rows.tiles, _tiles_in_block(nest, rows, machine) * row_parts))
    number, count = row_part * block.extent + block.index, row_parts * block.extent
    in_block = replace(rows, window=window(rows.tiles, number, count))
    slabs = ceil_div(_depth_bytes(nest) * panels.length, int(SLAB_SHARE * machine.l2_bytes))
    kernel = Microkernel(nest, in_block, slabs, ceil_div(rows.tiles, count), machine)

    def blocks(at: list[Bindings]) -> Body:
        return (Loop(block, tiled([own(panels)], kernel.panel, at)),)

    body = tiled([own(Tiling(batch)) for batch in batches], blocks)
    return Scheduled(body, kernel.scratch, tuple(kernel.zeros.values()))


def _shares(
    batches: list[Tiling], rows: Tiling, panels: Tiling, part: Var
) -> dict[Var, tuple[Index, int]]:
    """For each axis, which of its shares falls to `part`, and how many there are."""
    # Each thread reads all of the operand that is not divided, so divide the larger.
    tilings = [*batches, *sorted([rows, panels], key=lambda tiling: -tiling.axis.extent)]
    counts = part_counts(tilings, part.extent)
    places = zip(tilings, unflatten(part.index, counts), counts, strict=True)
    return {tiling.axis: (at, count) for tiling, at, count in places}


def _tiles_in_block(nest: Contraction, rows: Tiling, machine: Machine) -> int:
    depth_bytes, columns = _depth_bytes(nest), nest.axes[-1].extent
    if depth_bytes * columns <= RESIDENT_SHARE * machine.l2_bytes:
        return 1
    return max(MIN_BLOCK_TILES, int(BLOCK_SHARE * machine.l2_bytes / depth_bytes / rows.length))


def _depth_bytes(nest: Contraction) -> int:
    """The size of one row of the first operand, or of one column of the second."""
    return math.prod(var.extent for var in nest.inner) * nest.operands[1].dtype.itemsize


def _with_one_row_axis(nest: Contraction) -> tuple[Contraction, list[Var], Var]:
    """The nest, its batch axes, and one axis for all the others: the rows, which share a panel."""
    batches = [var for var in nest.axes[:-1] if var in nest.operands[1].variables]
    others = [var for var in nest.axes[:-1] if var not in batches]
    extents = [var.extent for var in others]
    rows = Var.fresh(math.prod(extents))
    bindings = dict(zip(others, unflatten(rows.index, extents), strict=True))
    return nest.substituted(Substitution(bindings)), batches, rows
