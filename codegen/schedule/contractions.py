"""Schedules a contraction: one microkernel generator for matmul and convolution.

for each batch, for each block of rows:          the block's first factors stay in cache
    for each panel of columns, for each slab:    the panel's second factors stay in cache
        for each tile of rows in the block:      the tile's sums stay in registers
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var, flatten, unflatten
from tensoregg.codegen.loops.statements import (
    Assign,
    Body,
    Branch,
    Loop,
    Point,
    Prefetch,
    Reserve,
    Scheduled,
    Statement,
    Store,
    Window,
    loops,
)
from tensoregg.codegen.loops.values import (
    Apply,
    Buffer,
    Load,
    Register,
    Substitution,
    Value,
    conjunction,
    literal,
    load,
    walk,
    within,
)
from tensoregg.codegen.lower.nests import Contraction
from tensoregg.codegen.schedule.lanes import widest
from tensoregg.codegen.schedule.maps import stores_at
from tensoregg.codegen.schedule.threads import part_counts, window
from tensoregg.codegen.schedule.tiling import Piece, Tiling, tiled
from tensoregg.codegen.tiles import tile_rows
from tensoregg.ir.machine import Machine
from tensoregg.ir.types import ceil_div

# The shares of the second-level cache for a block's first factors, and for a slab of a panel.
BLOCK_SHARE, SLAB_SHARE = 0.3, 0.25
# Each block reads all the panels again, so it takes enough rows to hide that, even if they spill.
MIN_BLOCK_TILES = 16
# If all the panels fit in this share, rows are finished one tile at a time, in the order of memory.
RESIDENT_SHARE = 0.125
# An epilogue with more instructions than this runs in a loop over the tile's rows.
MAX_UNROLLED_EPILOGUE = 16
CACHE_LINE = 64
# Smaller second operands are in cache or arrive in time unaided.
MIN_PREFETCHED = 1 << 17


def schedule_contraction(nest: Contraction, part: Var, machine: Machine) -> Scheduled:
    nest, batches, rows = _with_one_row_axis(nest)
    *_, columns = nest.axes
    row_tiling = Tiling(rows, copies=tile_rows(rows.extent, nest.vectors, nest.registers))
    panel_tiling = Tiling(columns, nest.width, nest.vectors)
    depth_bytes = math.prod(var.extent for var in nest.inner) * nest.operands[1].dtype.itemsize

    # Each thread reads all of the operand that is not divided, so divide the larger.
    pair = (
        [row_tiling, panel_tiling] if rows.extent >= columns.extent else [panel_tiling, row_tiling]
    )
    tilings = [*map(Tiling, batches), *pair]
    counts = part_counts(tilings, part.extent)
    places = zip(tilings, unflatten(part.index, counts), counts, strict=True)
    shares = {tiling.axis: (at, count) for tiling, at, count in places}

    def own(tiling: Tiling) -> Tiling:
        at, count = shares[tiling.axis]
        return replace(tiling, window=window(tiling.tiles, at, count)) if count > 1 else tiling

    row_part, row_parts = shares[rows]
    block_tiles = max(
        MIN_BLOCK_TILES, int(BLOCK_SHARE * machine.l2_bytes / depth_bytes / row_tiling.length)
    )
    if depth_bytes * columns.extent <= RESIDENT_SHARE * machine.l2_bytes:
        block_tiles = 1
    block = Var.fresh(ceil_div(row_tiling.tiles, block_tiles * row_parts))
    in_block = window(
        row_tiling.tiles, row_part * block.extent + block.index, row_parts * block.extent
    )
    block_tiles = ceil_div(row_tiling.tiles, row_parts * block.extent)
    slabs = ceil_div(depth_bytes * panel_tiling.length, int(SLAB_SHARE * machine.l2_bytes))
    kernel = _Microkernel(nest, replace(row_tiling, window=in_block), slabs, block_tiles, machine)

    def blocks(at: list[Bindings]) -> Body:
        return (Loop(block, tiled([own(panel_tiling)], kernel.panel, at)),)

    body = tiled([own(Tiling(batch)) for batch in batches], blocks)
    return Scheduled(body, kernel.scratch, tuple(kernel.zeros.values()))


def _with_one_row_axis(nest: Contraction) -> tuple[Contraction, list[Var], Var]:
    """The nest, its batch axes, and one axis for all the others: the rows, which share a panel."""
    batches = [var for var in nest.axes[:-1] if var in nest.operands[1].variables]
    others = [var for var in nest.axes[:-1] if var not in batches]
    extents = [var.extent for var in others]
    rows = Var.fresh(math.prod(extents))
    bindings = dict(zip(others, unflatten(rows.index, extents), strict=True))
    return nest.substituted(Substitution(bindings)), batches, rows


class _Microkernel:
    """Generates the code of each shape of tile."""

    def __init__(
        self, nest: Contraction, rows: Tiling, slabs: int, block_tiles: int, machine: Machine
    ) -> None:
        self.nest, self.rows, self.block_tiles = nest, rows, block_tiles
        self.slab = Var.fresh(min(slabs, nest.inner[0].extent) if nest.inner else 1)
        self.tile_size = rows.length * nest.vectors * nest.width
        self.partial_sums = Buffer(nest.total.dtype, block_tiles * self.tile_size)
        self.scratch = (self.partial_sums,) if self.slab.extent > 1 else ()
        self.epilogue_width = min(nest.width, machine.vector_bytes // widest(nest, nest.lane))
        self.zeros: dict[int, Buffer] = {}
        self.every_lane = Lane.first(nest.width, nest.width).index

    def panel(self, columns: list[Bindings]) -> Body:
        tiles = (
            Loop(piece.counter, self._tile(piece, columns), self.rows.window)
            for piece in self.rows.pieces()
        )
        return (Loop(self.slab, tuple(tiles)),)

    def _tile(self, piece: Piece, columns: list[Bindings]) -> Body:
        nest = self.nest
        sums = [
            [Register.fresh(nest.total.dtype, nest.width) for _ in columns] for _ in piece.positions
        ]
        in_order = [register for row in sums for register in row]
        products, finish = (
            self._products(piece, columns, sums),
            self._epilogue(piece, columns, sums),
        )
        if self.slab.extent == 1:
            zero = literal(0, nest.total.dtype)
            return (*(Assign(register, zero) for register in in_order), *products, *finish)
        assert self.rows.window is not None
        first = (piece.counter.index - self.rows.window[0]) * self.tile_size + self.every_lane
        slots = {register: first + i * nest.width for i, register in enumerate(in_order)}
        resumes = [within(self.slab.index, 1, self.slab.stop)]
        continues = conjunction([within(self.slab.index, 0, self.slab.stop - 1)]) or ()
        resume = (Assign(r, load(self.partial_sums, at, resumes)) for r, at in slots.items())
        suspend = tuple(Store(self.partial_sums, at, r) for r, at in slots.items())
        return (*resume, *products, Branch(continues, suspend, finish))

    def _products(self, piece: Piece, columns: list[Bindings], sums: list[list[Register]]) -> Body:
        """The loops over depth. Row pointers settle the padding outside the innermost."""
        first, second = self.nest.operands
        factors = [
            Substitution({**columns[0], self.rows.axis: at})(first) for at in piece.positions
        ]
        guarded = {var for a in factors for condition in a.operands for var in condition.variables}
        split = max((i + 1 for i, var in enumerate(self.nest.inner) if var in guarded), default=0)
        taps, run = self.nest.inner[:split], self.nest.inner[split:]
        pointed = [self._pointed(factor, run) for factor in factors]
        weights = [Substitution(self._whole(column))(second) for column in columns]
        step: list[Statement] = [*self._prefetch(weights[0], piece.counter)]
        for (_, a), row in zip(pointed, sums, strict=True):
            step += [
                Assign(s, self.nest.multiply_add(a, b, s))
                for b, s in zip(weights, row, strict=True)
            ]
        points = (point for point, _ in pointed if point)
        body = loops(taps, (*points, *loops(run, tuple(step))))
        if self.slab.extent == 1:
            return body
        return tuple(
            replace(s, window=self._slab_window()) if isinstance(s, Loop) else s for s in body
        )

    def _slab_window(self) -> Window:
        return window(self.nest.inner[0].extent, self.slab.index, self.slab.extent)

    def _whole(self, column: Bindings) -> Bindings:
        """`column` with every lane active, where the panel is padded so that they may be read."""
        axis = self.nest.axes[-1]
        if not self.nest.packed or (lane := column[axis].lane) is None:
            return column
        return {**column, axis: column[axis].substitute({lane: self.every_lane})}

    def _pointed(self, factor: Value, run: tuple[Var, ...]) -> tuple[Point | None, Value]:
        """A row's factor, read through a pointer if its address takes any finding."""
        if not isinstance(factor, Load):
            return None, factor
        moving = factor.index.part_in(run)
        start = factor.index - moving
        if not factor.conditions and all(isinstance(atom, Var) for atom, _ in start.terms):
            return None, factor
        low, high = moving.bounds
        pointer, fallback = Buffer(factor.buffer.dtype, high - low + factor.span), None
        if factor.conditions:
            fallback = self.zeros.setdefault(pointer.size, replace(pointer))
        point = Point(pointer, factor.buffer, start + low, factor.conditions, fallback)
        return point, factor.moved(pointer, moving - low)

    def _prefetch(self, weight: Value, tile: Var) -> Body:
        """Fetches the next slab at an even pace while this one is in use: each row tile a share."""
        nest = self.nest
        if not nest.packed or not isinstance(weight, Load) or weight.buffer.nbytes < MIN_PREFETCHED:
            return ()
        assert self.rows.window is not None
        extents = [var.extent for var in nest.inner]
        per_step, line = (
            nest.vectors * nest.width * weight.span,
            CACHE_LINE // weight.buffer.dtype.itemsize,
        )
        steps = math.prod(extents) // self.slab.extent
        step = flatten([var.index for var in nest.inner], extents) - self.slab.index * steps
        panel = weight.index.first_lane - weight.index.part_in(nest.inner)
        pace = ceil_div(per_step, self.block_tiles)
        share = (tile.index - self.rows.window[0]) * (steps * pace)
        start = panel + (self.slab.index + 1) * (steps * per_step) + share + step * pace
        return tuple(Prefetch(weight.buffer, start + offset) for offset in range(0, pace, line))

    def _epilogue(self, piece: Piece, columns: list[Bindings], sums: list[list[Register]]) -> Body:
        """Applied in registers if it is short; else row by row, to a copy of the tile."""
        nest, axis = self.nest, self.nest.axes[-1]

        def finish(row: Index, totals: Iterable[tuple[Index, Value]]) -> Body:
            views = [
                Substitution({**columns[0], axis: at, self.rows.axis: row}, {nest.total: total})
                for at, total in totals
            ]
            return stores_at(nest, views)

        places = [column[axis] for column in columns]
        if self.epilogue_width == nest.width and (_is_short(nest) or len(sums) == 1):
            rows = zip(piece.positions, sums, strict=True)
            return tuple(s for at, row in rows for s in finish(at, zip(places, row, strict=True)))
        spilled, row = Buffer(nest.total.dtype, self.tile_size), Var.fresh(len(sums))
        spill = (
            Store(spilled, self.every_lane + i * nest.width, total)
            for i, total in enumerate(total for totals in sums for total in totals)
        )
        start, width = places[0].first_lane, self.epilogue_width
        count = sum(place.lane.extent if place.lane else 1 for place in places)
        in_row = row.index * (len(places) * nest.width) + Lane.first(width, width).index
        reloaded = [
            (start + Lane.first(min(width, count - j), width).index + j, load(spilled, in_row + j))
            for j in range(0, count, width)
        ]
        return (
            Reserve(spilled),
            *spill,
            Loop(row, finish(piece.positions[0] + row.index, reloaded)),
        )


def _is_short(nest: Contraction) -> bool:
    store = nest.stores[0]
    values = walk([store.value])
    indices = [store.index, *(value.index for value in values if isinstance(value, Load))]
    is_plain = all(index.stride(nest.axes[-1]) in (0, 1, None) for index in indices)
    work = sum(value.fn.work if isinstance(value, Apply) else 1 for value in values)
    return is_plain and work <= MAX_UNROLLED_EPILOGUE
