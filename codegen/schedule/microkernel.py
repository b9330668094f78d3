"""The code of one register tile of a contraction: its loops over depth, and its epilogue."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tensoregg.codegen.loops.affine import Bindings, Index, Lane, Var, flatten, unflatten
from tensoregg.codegen.loops.ragged import clamped, runs_of
from tensoregg.codegen.loops.statements import (
    Assign,
    Body,
    Branch,
    Loop,
    Point,
    Prefetch,
    Reserve,
    Statement,
    Store,
    Window,
    loops,
    provided,
)
from tensoregg.codegen.loops.values import (
    Apply,
    Buffer,
    Load,
    Lookup,
    MultiplyAdd,
    Register,
    Substitution,
    Value,
    apply,
    conjunction,
    convert,
    literal,
    load,
    walk,
    within,
)
from tensoregg.codegen.lower.nests import Contraction
from tensoregg.codegen.schedule.lanes import widest
from tensoregg.codegen.schedule.maps import stores_at
from tensoregg.codegen.schedule.streaming import far_rows
from tensoregg.codegen.schedule.threads import window
from tensoregg.codegen.schedule.tiling import Piece, Tiling
from tensoregg.codegen.schedule.turning import turned_panel, turns_panels
from tensoregg.ir import Fn
from tensoregg.ir.dims import Dim, greatest, is_static, likely, minimum
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine

# An epilogue with more instructions than this runs in a loop over the tile's rows.
MAX_UNROLLED_EPILOGUE = 16
# A row with more values than this runs in a loop over its vectors.
MAX_ROW_VALUES = 240
CACHE_LINE = 64
# Up to this many tiles each decode narrow weights in registers. More share a decoded copy.
MAX_DECODING_TILES = 2
# Of a quantized block. Its sums stay in registers only in straight-line code or a plain loop.
MAX_UNROLLED_STEPS = 8
# Smaller second operands are in cache or arrive in time unaided.
MIN_PREFETCHED = 1 << 17
# A tile that may be the only one to read its second factors asks for them this far ahead.
BYTES_AHEAD = 6144
# A first factor that takes a new line at each step is asked for this many steps ahead.
STEPS_AHEAD = 32

Sums: TypeAlias = list[list[Register]]
"""A tile's accumulators: for each row, one for each vector of columns."""


class Microkernel:
    """Generates the code of each shape of tile, for blocks of `block_tiles` of `rows`.

    That number may be symbolic, and is never above `most`.
    """

    def __init__(
        self,
        nest: Contraction,
        rows: Tiling,
        slabs: int,
        block_tiles: int,
        most: int,
        machine: Machine,
    ) -> None:
        self.nest, self.rows, self.block_tiles = nest, rows, block_tiles
        self.slab = Var.fresh(slabs)
        self.tile_size = rows.length * nest.vectors * nest.width
        self.partial_sums = Buffer(nest.total.dtype, most * self.tile_size)
        self.stage = _stage(nest, slabs, most)
        self.scratch = tuple(filter(None, [self.partial_sums if slabs != 1 else None, self.stage]))
        self.epilogue_width = min(nest.width, machine.vector_bytes // widest(nest, nest.lane))
        self.least_prefetched = max(MIN_PREFETCHED, machine.resident_bytes)
        self.far = far_rows(nest, rows.axis, machine)
        self.zeros: dict[tuple[np.dtype, int], Buffer] = {}
        self.every_lane = Lane.first(nest.width, nest.width).index

    def panel(self, pieces: Sequence[Piece], first_tile: Index, columns: list[Bindings]) -> Body:
        """A block's rows by the vectors at `columns`, slab by slab."""
        tiles = (
            Loop(piece.counter, self._tile(piece, piece.tile - first_tile, columns), piece.window)
            for piece in pieces
        )
        staging = (
            s for piece in filter(self._is_staged, pieces) for s in self._staging(piece, columns)
        )
        if self.stage and turns_panels(self.nest):
            return *turned_panel(self.nest, columns, self.stage), Loop(self.slab, tuple(tiles))
        return (Loop(self.slab, (*staging, *tiles)),)

    def _tile(self, piece: Piece, place: Index, columns: list[Bindings]) -> Body:
        """`place` counts the tiles of its block."""
        dtype, width = self.nest.total.dtype, self.nest.width
        sums = [[Register.fresh(dtype, width) for _ in columns] for _ in piece.positions]
        registers = [register for row in sums for register in row]
        clear = (Assign(register, literal(0, dtype)) for register in registers)
        products = self._products(piece, place, columns, sums)
        finish = self._epilogue(piece, columns, sums)
        if self.slab.extent != 1:
            finish = self._across_slabs(place, registers, finish)
        fetches = self._for_epilogue(piece, columns)
        return (*fetches, *clear, *products, *self._spilled(piece, columns, sums), *finish)

    def _across_slabs(self, place: Index, registers: list[Register], finish: Body) -> Body:
        """Adds the earlier slabs' sums to this one's, and keeps them, or after the last, finishes.

        Each slab is summed from zero, so that rounding errors do not grow with the whole depth.
        """
        first, stop = place * self.tile_size, self.slab.stop
        slots = {x: self.every_lane + i * self.nest.width for i, x in enumerate(registers)}
        has_earlier = within(self.slab.index, 1, stop)
        has_later = within(self.slab.index, 0, stop - 1)
        earlier = Buffer(self.partial_sums.dtype, self.tile_size)
        add: Body = tuple(Assign(x, apply(Fn.ADD, x, load(earlier, at))) for x, at in slots.items())
        if isinstance(self.slab.extent, Dim):  # there is seldom more than one
            add = provided([has_earlier], (Point(earlier, self.partial_sums, first), *add))
        else:
            guards = conjunction([has_earlier]) or ()
            add = (Point(earlier, self.partial_sums, first, guards, self._zeros(earlier)), *add)
        keep = tuple(Store(self.partial_sums, first + at, x) for x, at in slots.items())
        return (*add, Branch(conjunction([has_later]) or (), keep, finish))

    def _products(self, piece: Piece, place: Index, columns: list[Bindings], sums: Sums) -> Body:
        """The loops over depth. Row pointers settle the padding outside the innermost."""
        nest, first = self.nest, self.nest.operands[0]
        rows = ({**columns[0], self.rows.axis: at} for at in piece.positions)
        factors = [Substitution(row)(first) for row in rows]
        guarded = {var for a in factors for condition in a.operands for var in condition.variables}
        split = max((i + 1 for i, var in enumerate(nest.inner) if var in guarded), default=0)
        split = split if isinstance(first, Load) else 0
        taps, run = nest.inner[:split], nest.inner[split:]
        pointed = [self._pointed(factor, run) for factor in factors]
        is_staged = self._is_staged(piece)
        weights = self._staged(columns) if is_staged else self._decoded(columns)
        before, partials, after = self._around_block(piece, columns, sums)
        updates = (
            Assign(total, nest.multiply_add(a, b, total))
            for (_, a), row in zip(pointed, partials, strict=True)
            for b, total in zip(weights, row, strict=True)
        )
        is_tail = len(columns) < nest.vectors and isinstance(nest.axes[-1].extent, Dim)
        if self._streams(piece):
            fetches = self._ahead(self._decoded(columns))
            before = (*self._ahead([s.value for s in after if isinstance(s, Assign)]), *before)
        else:
            fetches = self._prefetch(columns[0], place)
        step = (*(() if is_tail else fetches), *_across(pointed[-1][1], run), *updates)
        points = (point for point, _ in pointed if point)
        blocks = [var for var in run if var not in nest.in_block]
        unrolled = _trailing(nest.in_block) or (() if is_staged else nest.fields)
        block = (*before, *_loops(nest.in_block, unrolled, step), *after)
        return self._in_slab(loops(taps, (*points, *_loops(blocks, unrolled, block))))

    def _spilled(self, piece: Piece, columns: list[Bindings], sums: Sums) -> Body:
        """The extra steps of `lower/pairs.py`. Each vector repeats a step of its own."""
        nest = self.nest
        if not nest.spilled:
            return ()
        count, repeated, weights = nest.spilled
        extents = [var.extent for var in nest.inner]
        extra, updates = Var.fresh(math.prod(extents)), list[Statement]()

        def at(step: Index) -> Bindings:
            return dict(zip(nest.inner, unflatten(step, extents), strict=True))

        for column, totals in zip(columns, zip(*sums, strict=True), strict=True):
            listed = Substitution({**self._whole(column), **at(extra.index)})
            step = at(Lookup(convert(INT64, listed(repeated)), extra.extent).index)
            for row, total in zip(piece.positions, totals, strict=True):
                a = Substitution({**column, **step, self.rows.axis: row})(nest.operands[0])
                updates.append(Assign(total, nest.multiply_add(a, listed(weights), total)))
        stop = Lookup(Substitution(self._whole(columns[0]))(count), extra.extent + 1).index
        steps = Loop(extra, tuple(updates), (Index.of(0), stop))
        return provided([within(self.slab.index, 0, 1)], (steps,))

    def _in_slab(self, body: Body) -> Body:
        if self.slab.extent == 1:
            return body
        return tuple(
            replace(s, window=self._slab_window) if isinstance(s, Loop) else s for s in body
        )

    @property
    def _slab_window(self) -> Window:
        return window(self.nest.inner[0].extent, self.slab.index, self.slab.extent)

    def _around_block(
        self, piece: Piece, columns: list[Bindings], sums: Sums
    ) -> tuple[Body, Sums, Body]:
        """What precedes a quantized block's products, the registers of their sums, and the rest."""
        if not self.nest.blockwise:
            return (), sums, ()
        start, partial, a, b = self.nest.blockwise
        partials = [[Register.fresh(partial.dtype, x.width) for x in row] for row in sums]
        before, after = list[Statement](), list[Statement]()
        for row, totals, registers in zip(piece.positions, sums, partials, strict=True):
            for column, total, register in zip(columns, totals, registers, strict=True):
                at = Substitution({**self._whole(column), self.rows.axis: row}, {partial: register})
                before.append(Assign(register, at(start)))
                after.append(Assign(total, MultiplyAdd(at(a), at(b), total)))
        return tuple(before), partials, tuple(after)

    def _decoded(self, columns: list[Bindings]) -> list[Value]:
        return [Substitution(self._whole(column))(self.nest.operands[1]) for column in columns]

    def _is_staged(self, piece: Piece) -> bool:
        """A short last tile may be the only one, so it decodes for itself."""
        is_whole = len(piece.positions) == self.rows.length
        return self.stage is not None and (is_whole or turns_panels(self.nest))

    def _staged(self, columns: list[Bindings]) -> list[Load]:
        """A step's weights, in the scratch that holds a decoded slab."""
        nest = self.nest
        assert self.stage is not None
        steps = [var.index for var in nest.inner]
        steps[0] -= self._slab_window[0] if self.slab.extent != 1 else 0
        first = flatten(steps, [var.extent for var in nest.inner]) * (len(columns) * nest.width)
        places = (first + self.every_lane + i * nest.width for i in range(len(columns)))
        return [Load(self.stage, at, ()) for at in places]

    def _staging(self, piece: Piece, columns: list[Bindings]) -> Body:
        """Decodes a slab for the tiles of `piece`, if it has any."""
        pairs = zip(self._staged(columns), self._decoded(columns), strict=True)
        stores = tuple(Store(read.buffer, read.index, value) for read, value in pairs)
        has_tiles = within(Index.of(piece.counter.start), 0, piece.counter.stop)
        return provided(
            [has_tiles], self._in_slab(_loops(self.nest.inner, self.nest.fields, stores))
        )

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
        if factor.conditions and isinstance(pointer.size, Dim):
            return None, factor
        if factor.conditions:
            fallback = self._zeros(pointer)
        point = Point(pointer, factor.buffer, start + low, factor.conditions, fallback)
        return point, factor.moved(pointer, moving - low)

    def _zeros(self, pointer: Buffer) -> Buffer:
        """What a pointer leads to where its conditions fail."""
        return self.zeros.setdefault((pointer.dtype, pointer.size), replace(pointer))

    def _prefetch(self, column: Bindings, place: Index) -> Body:
        """Fetches the next slab at an even pace while this one is in use: each row tile a share."""
        nest = self.nest
        inner = [var for var in nest.inner if var not in nest.fields]
        extents = [var.extent for var in inner]
        if not (nest.packed and nest.stream and is_static(extents)):
            return ()
        weight = Substitution(self._whole(column))(nest.stream)
        assert isinstance(weight, Load)
        if likely(weight.buffer.nbytes < self.least_prefetched):
            return ()
        per_step = nest.vectors * nest.width * weight.span
        line = CACHE_LINE // weight.buffer.dtype.itemsize
        steps = math.prod(extents) // self.slab.extent
        step = flatten([var.index for var in inner], extents) - self.slab.index * steps
        panel = weight.index.first_lane - weight.index.part_in(nest.inner)
        pace = runs_of(per_step, self.block_tiles)
        start = panel + (self.slab.index + 1) * (steps * per_step) + (place * steps + step) * pace
        reach = ceil_div(per_step, 2) if isinstance(pace, Dim) else pace
        return tuple(Prefetch(weight.buffer, start + offset) for offset in range(0, reach, line))

    def _streams(self, piece: Piece) -> bool:
        """Whether its second factors may come from memory, and be read by no other tile.

        So it is with weights for a short tile of open rows, and with a cache of values.
        """
        nest = self.nest
        if not nest.packed:
            is_open = len(nest.inner) == 1 and isinstance(nest.inner[0].extent, Dim)
            return is_open and nest.stream is not None and is_static([nest.axes[-1].extent])
        is_short = (
            isinstance(self.rows.axis.extent, Dim) and len(piece.positions) < self.rows.length
        )
        return is_short and not likely(nest.stream_bytes < self.least_prefetched)

    def _ahead(self, values: Sequence[Value]) -> Body:
        """Asks for what lies beyond each line of vectors that `values` load."""
        lines: dict[tuple[Buffer, Index, int], Prefetch] = {}
        for read in walk(values):
            if isinstance(read, Load) and (lane := read.index.lane) and read.index.stride(lane):
                size, at = read.buffer.dtype.itemsize, read.index.first_lane
                line = read.buffer, at.linear, at.constant * size // CACHE_LINE
                lines.setdefault(line, Prefetch(read.buffer, at + BYTES_AHEAD // size))
        return tuple(lines.values())

    def _for_epilogue(self, piece: Piece, columns: list[Bindings]) -> Body:
        """Asks for the pieces of far rows that it will read, which arrive while the sums run."""
        if not self.far or len(piece.positions) < self.rows.length:
            return ()
        row, axis = Var.fresh(self.rows.length), self.nest.axes[-1]
        at = clamped(piece.tile * self.rows.length + row.index, self.rows.axis.extent - 1)
        corner = Substitution({**columns[0], self.rows.axis: at, axis: columns[0][axis].first_lane})
        reach = len(columns) * self.nest.width + 1  # an argument need not start on a line
        fetches = tuple(
            Prefetch(read.buffer, corner.index(read.index) + offset)
            for read in self.far
            for offset in range(0, reach, CACHE_LINE // read.dtype.itemsize)
        )
        is_last = within(self.slab.index, self.slab.stop - 1, self.slab.stop)
        return provided([is_last], (Loop(row, fetches),))

    def _epilogue(self, piece: Piece, columns: list[Bindings], sums: Sums) -> Body:
        """Applied in registers if it is short; else row by row, to a copy of the tile."""
        nest = self.nest
        if self.epilogue_width < nest.width or (len(sums) > 1 and not _is_short(nest)):
            return self._epilogue_by_rows(piece, columns, sums)
        places = [column[nest.axes[-1]] for column in columns]
        body: Body = ()
        for i, (row, totals) in reversed(list(enumerate(zip(piece.positions, sums, strict=True)))):
            body = (*self._stores(columns[0], row, zip(places, totals, strict=True)), *body)
            if i and self._may_overhang(piece):
                is_there = within(piece.tile * self.rows.length + i, 0, self.rows.axis.extent)
                body = provided([is_there], body)
        return body

    def _may_overhang(self, piece: Piece) -> bool:
        return piece.positions[-1] is not piece.tile * self.rows.length + (len(piece.positions) - 1)

    def _epilogue_by_rows(self, piece: Piece, columns: list[Bindings], sums: Sums) -> Body:
        nest, width = self.nest, self.epilogue_width
        copy, row = Buffer(nest.total.dtype, self.tile_size), Var.fresh(len(sums))
        spill = (
            Store(copy, self.every_lane + i * nest.width, total)
            for i, total in enumerate(total for totals in sums for total in totals)
        )
        places = [column[nest.axes[-1]] for column in columns]
        start = places[0].first_lane
        count = sum(place.lane.extent if place.lane else 1 for place in places)
        in_row = row.index * (len(places) * nest.width) + Lane.first(width, width).index
        first, extent = piece.tile * self.rows.length, self.rows.axis.extent
        at, stores = clamped(first + row.index, extent - 1), list[Statement]()
        looped = 0
        if not isinstance(count, Dim) and count // width * len(nest.values) > MAX_ROW_VALUES:
            vector, looped = Var.fresh(count // width), count - count % width
            along = vector.index * width
            total = load(copy, in_row + along)
            column = start + Lane.first(width, width).index + along
            stores.append(Loop(vector, self._stores(columns[0], at, [(column, total)])))
        for j in range(looped, min(greatest(count), len(places) * nest.width), width):
            lanes = Lane.first(minimum(width, count - j), width).index
            some = self._stores(columns[0], at, [(start + lanes + j, load(copy, in_row + j))])
            stores += provided([within(Index.of(j), 0, count)], some) if j else some
        rows = (Index.of(0), first * -1 + extent) if self._may_overhang(piece) else None
        return Reserve(copy), *spill, Loop(row, tuple(stores), rows)

    def _stores(self, batch: Bindings, row: Index, totals: Iterable[tuple[Index, Value]]) -> Body:
        """The results of one row, from the sums at each of its columns."""
        nest, in_row = self.nest, {**batch, self.rows.axis: row}
        views = [
            Substitution({**in_row, nest.axes[-1]: column}, {nest.total: total})
            for column, total in totals
        ]
        return stores_at(nest, views)


def _across(factor: Value, run: tuple[Var, ...]) -> Body:
    """Asks ahead for a first factor that is read across its rows, a cache line for each step."""
    if len(run) != 1 or not isinstance(factor, Load):
        return ()
    stride = factor.index.stride(run[0])
    if stride is None or not likely(stride * factor.dtype.itemsize > CACHE_LINE):
        return ()
    return (Prefetch(factor.buffer, factor.index + stride * STEPS_AHEAD),)


def _is_short(nest: Contraction) -> bool:
    store = nest.stores[0]
    values = walk([store.value])
    indices = [store.index, *(value.index for value in values if isinstance(value, Load))]
    is_plain = all(index.stride(nest.axes[-1]) in (0, 1, None) for index in indices)
    work = sum(value.fn.work if isinstance(value, Apply) else 1 for value in values)
    return is_plain and work <= MAX_UNROLLED_EPILOGUE


def _stage(nest: Contraction, slabs: int, tiles: int) -> Buffer | None:
    """The scratch for a transposed panel, or for decoded weights that enough tiles would read."""
    second = nest.operands[1]
    is_read_directly = second is nest.stream or tiles <= MAX_DECODING_TILES or not nest.inner
    if is_read_directly and not turns_panels(nest):
        return None
    outer, *others = (var.extent for var in nest.inner)
    steps = ceil_div(outer, slabs) * math.prod(others)
    return Buffer(second.dtype, steps * nest.vectors * nest.width)


def _trailing(variables: tuple[Var, ...]) -> tuple[Var, ...]:
    """The innermost loops, as far as they can be written out."""
    while math.prod(var.extent for var in variables) > MAX_UNROLLED_STEPS:
        variables = variables[1:]
    return variables


def _loops(variables: Sequence[Var], unrolled: Container[Var], body: Body) -> Body:
    """`body` in loops, of which the innermost are written out if they are `unrolled`."""
    for var in reversed(variables):
        if var in unrolled:
            copies = (Substitution({var: Index.of(i)}) for i in range(var.extent))
            body = tuple(dict.fromkeys(_moved(s, at) for at in copies for s in body))
        else:
            body = (Loop(var, body),)
    return body


def _moved(statement: Statement, at: Substitution) -> Statement:
    match statement:
        case Assign(register, value):
            return Assign(register, at(value))
        case Prefetch(buffer, index):
            return Prefetch(buffer, at.index(index))
    assert isinstance(statement, Store)
    return statement.substituted(at)[0]
