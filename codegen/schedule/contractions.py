"""Schedules a contraction: cuts a matmul or a convolution to fit the threads and the caches.

for each batch, for each block of rows:          the block's first factors stay in cache
    for each panel of columns, for each slab:    the panel's second factors stay in cache
        for each tile of rows in the block:      the tile's sums stay in registers
"""

import math
from dataclasses import replace

from tensoregg.codegen.loops.affine import Bindings, Index, Var, unflatten
from tensoregg.codegen.loops.ragged import clamped, clipped, local, runs_of
from tensoregg.codegen.loops.sizes import ample, typical
from tensoregg.codegen.loops.statements import (
    Body,
    Loop,
    Scheduled,
    Window,
)
from tensoregg.codegen.loops.values import (
    Substitution,
)
from tensoregg.codegen.lower.nests import Contraction
from tensoregg.codegen.schedule.few_rows import Streamer, streams
from tensoregg.codegen.schedule.microkernel import Microkernel
from tensoregg.codegen.schedule.streaming import far_rows
from tensoregg.codegen.schedule.threads import confined, in_runs, part_counts, window
from tensoregg.codegen.schedule.tiling import Piece, Tiling, tiled, window_at
from tensoregg.codegen.schedule.turning import turns_panels
from tensoregg.ir.dims import greatest, is_static, proved
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import tile_rows

# The shares of the second-level cache for a block's first factors, and for a slab of a panel.
BLOCK_SHARE, SLAB_SHARE = 0.3, 0.25
# Each block reads all the panels again, so it takes enough rows to hide that, even if they spill.
MIN_BLOCK_TILES = 16
# If all the panels fit in this share, rows are finished one tile at a time, in the order of memory.
# That order is worth the second, if the epilogue reads those rows from memory.
RESIDENT_SHARE, FAR_RESIDENT_SHARE = 0.125, 0.25
# Where the rows are symbolic, a last tile of up to this many has code of its own, unless they are
# hinted to be more than a few.
SHORT_TILE, MAX_FEW_ROWS = 2, 512
# Where they are static, it has none if a whole tile in its place adds at most this share of rows.
# Its code would take the C compiler nearly as long as all the rest.
MAX_OVERHANG = 0.011


def schedule_contraction(nest: Contraction, part: Var, machine: Machine) -> Scheduled:
    nest, batches, row_axis = _with_one_row_axis(nest)
    height = tile_rows(row_axis.extent, nest.vectors, nest.registers, machine.speeds)
    rows = Tiling(row_axis, copies=height)
    panels = Tiling(nest.axes[-1], nest.width, nest.vectors)
    is_fixed = is_static(var.extent for var in (*nest.axes, part))
    if nest.row is row_axis.index:
        plan = _below_diagonal
    else:
        plan = _in_slabs if streams(nest, machine) else _in_boxes if is_fixed else _in_runs
    body, kernel = plan(nest, [*map(Tiling, batches)], rows, panels, part, machine)
    return Scheduled(body, kernel.scratch, tuple(kernel.zeros.values()))


def _in_boxes(
    nest: Contraction,
    batches: list[Tiling],
    rows: Tiling,
    panels: Tiling,
    part: Var,
    machine: Machine,
) -> tuple[Body, Microkernel]:
    """Each part takes a share of the batches, the rows and the panels."""
    shares = _shares(batches, rows, panels, part)

    def own(tiling: Tiling) -> Tiling:
        return confined(tiling, *shares[tiling.axis])

    row_part, row_parts = shares[rows.axis]
    block = Var.fresh(ceil_div(rows.tiles, _tiles_in_block(nest, rows, machine) * row_parts))
    number, count = row_part * block.extent + block.index, row_parts * block.extent
    tiles, most = window(rows.tiles, number, count), ceil_div(rows.tiles, count)
    kernel = Microkernel(nest, rows, _slabs(nest, panels, machine), most, most, machine)

    def panel(columns: list[Bindings]) -> Body:
        pieces = _row_pieces(rows, 0, rows.tiles, tiles, SHORT_TILE)
        return kernel.panel(pieces, tiles[0], columns)

    def blocks(at: list[Bindings]) -> Body:
        return (Loop(block, tiled([own(panels)], panel, at)),)

    return tiled([*map(own, batches)], blocks), kernel


def _in_runs(
    nest: Contraction,
    batches: list[Tiling],
    rows: Tiling,
    panels: Tiling,
    part: Var,
    machine: Machine,
) -> tuple[Body, Microkernel]:
    """Each part takes a run of tiles, which may begin and end within a panel."""
    tiles, most = rows.tiles, min(_tiles_in_block(nest, rows, machine), greatest(rows.tiles))
    count = 1 if most == greatest(tiles) else runs_of(tiles, most)
    if part.extent != 1 and most > 1 and not batches:
        # Each thread reads all of the operand that is not divided, so divide the larger.
        wanted = clipped(runs_of(rows.axis.extent, typical(panels.axis.extent)), 0, part.extent)
        count = local(clipped(clipped(wanted, 0, tiles), count))
    each = 1 if most == 1 else tiles if count == 1 else runs_of(tiles, count)
    block, step = Var.fresh(count), Var.fresh(each)
    *tilings, steps = in_runs(
        [*batches, Tiling(block), panels, Tiling(step)], part, len(batches) + 3
    )
    kernel = Microkernel(nest, rows, _slabs(nest, panels, machine), each, most, machine)

    # Decoding codes to floats leaves one row no time to spare for a second.
    few = 1 if nest.fields and not nest.bytewise else SHORT_TILE

    def panel(columns: list[Bindings]) -> Body:
        first, end, own = 0, tiles, window_at(steps.window, columns[0])
        if count != 1:
            first, end = (local(edge) for edge in window(tiles, columns[0][block], count))
        pieces = _row_pieces(rows, first, end, own and (own[0] + first, own[1] + first), few)
        return kernel.panel(pieces, Index.of(first), columns)

    return tiled(tilings, panel), kernel


def _in_slabs(
    nest: Contraction,
    batches: list[Tiling],
    rows: Tiling,
    panels: Tiling,
    part: Var,
    machine: Machine,
) -> tuple[Body, Microkernel]:
    """Each part takes a run of blocks, which `few_rows.py` describes."""
    kernel = Streamer(nest, rows, machine)
    down = 1 if kernel.tiles == greatest(rows.tiles) else runs_of(rows.tiles, kernel.tiles)
    across = runs_of(runs_of(panels.tiles, kernel.panels), part.extent) * part.extent
    row_block, panel_block = Var.fresh(down), Var.fresh(across := local(across))

    def block(at: list[Bindings]) -> Body:
        first, end = 0, rows.tiles
        if down != 1:
            first, end = (local(edge) for edge in window(rows.tiles, at[0][row_block], down))
        own = window(panels.tiles, at[0][panel_block], across)

        def panel(columns: list[Bindings]) -> Body:
            pieces = _row_pieces(rows, first, end, None, SHORT_TILE)
            return kernel.of_slab(pieces, first, own[0], columns)

        return (Loop(kernel.slab, tiled([replace(panels, window=own)], panel, at)),)

    tilings = [*batches, Tiling(row_block), Tiling(panel_block)]
    return tiled(in_runs(tilings, part, len(tilings)), block), kernel


def _below_diagonal(
    nest: Contraction,
    batches: list[Tiling],
    rows: Tiling,
    panels: Tiling,
    part: Var,
    machine: Machine,
) -> tuple[Body, Microkernel]:
    """Only the tiles that reach the diagonal. Each block goes with its opposite, for equal work."""
    most = min(max(_tiles_in_block(nest, rows, machine), MIN_BLOCK_TILES), greatest(rows.tiles))
    step = 1 if batches else part.extent
    pairs = local(runs_of(runs_of(rows.tiles, 2 * most), step) * step)
    pair, side = Var.fresh(pairs), Var.fresh(2)
    each = runs_of(rows.tiles, 2 * pairs)
    kernel = Microkernel(nest, rows, _slabs(nest, panels, machine), each, most, machine)

    def blocks(at: list[Bindings]) -> Body:
        number = at[0][pair] + side.index * local(at[0][pair] * -2 + (2 * pairs - 1))
        first, end = (local(edge) for edge in window(rows.tiles, number, 2 * pairs))

        def panel(columns: list[Bindings]) -> Body:
            reaching = columns[0][panels.axis].first_lane // rows.length, Index.of(end)
            pieces = _row_pieces(rows, first, end, reaching, SHORT_TILE)
            return kernel.panel(pieces, Index.of(first), columns)

        reached = Index.of(0), Index.of(runs_of(end * rows.length, panels.length))
        return (Loop(side, tiled([replace(panels, window=reached)], panel, at)),)

    return tiled(in_runs([*batches, Tiling(pair)], part, len(batches) + 1), blocks), kernel


def _row_pieces(rows: Tiling, first: int, end: int, own: Window | None, few: int) -> list[Piece]:
    """Tiles `first` to `end`. One that overhangs repeats the last row, which it stores once."""
    extent, height, counter = rows.axis.extent, rows.length, Var.fresh(rows.tiles)
    if is_static([extent]):
        whole, short = divmod(extent, height)
        if short and height - short <= MAX_OVERHANG * extent:
            whole, short = whole + 1, 0
    else:
        is_worth_code = height >= 2 * few and typical(extent) <= MAX_FEW_ROWS
        short = few if is_worth_code and extent % height != 0 else 0
        whole = (extent + height - 1 - short) // height
    is_all = (first, end) == (0, rows.tiles)
    middle = (whole, whole) if is_all else (clipped(end, 0, whole), clipped(first, whole))
    runs = [(first, middle[0], height), (middle[1], end, short)]
    pieces = []
    for start, stop, count in runs:
        if count and start != stop:
            tile = counter.narrowed(start, stop)
            places = (clamped(tile.index * height + i, extent - 1) for i in range(count))
            pieces.append(Piece(tile, tuple(places), tile.index, own))
    return pieces


def _slabs(nest: Contraction, panels: Tiling, machine: Machine) -> int:
    slabs = runs_of(_depth_bytes(nest) * panels.length, int(SLAB_SHARE * machine.l2_bytes))
    is_undivided = not nest.inner or nest.inner[0] in (*nest.fields, *nest.in_block)
    if slabs == 1 or is_undivided or turns_panels(nest):
        return 1
    return clipped(clipped(slabs, 0, nest.inner[0].extent), 1)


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
    nbytes = _depth_bytes(nest) * nest.axes[-1].extent
    share = FAR_RESIDENT_SHARE if far_rows(nest, rows.axis, machine) else RESIDENT_SHARE
    if proved(nbytes <= int(share * machine.l2_bytes)) and not turns_panels(nest):
        return 1
    depth_bytes = max(ample(_depth_bytes(nest)), 1)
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
