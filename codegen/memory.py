"""Gives every buffer its place, and finds where threads must wait for each other."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from tensoregg.codegen.control.capacity import capacity
from tensoregg.codegen.control.tree import (
    Block,
    Program,
    Repeat,
    blocks_of,
    buffers_of,
    buffers_within,
    kernels_in,
    overlaps,
    units_in,
)
from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.values import Buffer, Excerpt
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import Symbol, proved
from tensoregg.machine.layout import ALIGNMENT, PAGE

# A buffer takes over no slot that is this many times larger, which a large one may soon want.
MAX_SLACK = 4

Needs = Mapping[Buffer, int]
"""The bytes of each buffer that is in use at some moment."""


class Region(Enum):
    ARGUMENTS = "arguments"
    WEIGHTS = "weights"
    ARENA = "arena"
    SLOT = "slot"
    SCRATCH = "scratch"


@dataclass(frozen=True)
class Place:
    region: Region
    offset: int
    """In bytes; for an argument, a weight or a slot, its number."""
    skipped: int = 0
    """The bytes from there to the start of an excerpt."""
    nbytes: int = 0
    """In the arena, the most that the buffer takes."""


@dataclass(frozen=True)
class MemoryPlan:
    places: Mapping[Buffer, Place]
    weight_bytes: int
    shared_bytes: int
    scratch_bytes: int
    """The size of each thread's scratch. These follow the shared part of the arena."""
    arenas: "tuple[Arena, ...]" = ()
    """Where sizes are symbolic, one for each segment, in place of the two sizes above."""


class Arena(NamedTuple):
    """Each slot, and each thread's scratch, is as large as the largest of its sizes."""

    slots: tuple[tuple[int, ...], ...]
    scratch: tuple[int, ...]


class _Span(NamedTuple):
    start: int
    end: int
    last_use: int


def plan_memory(
    program: Program, arguments: Sequence[Buffer], constants: Sequence[Buffer]
) -> MemoryPlan:
    """Buffers whose lives do not overlap share memory, so that the arena stays in cache."""
    places = {buffer: Place(Region.ARGUMENTS, i) for i, buffer in enumerate(arguments)}
    places |= {buffer: Place(Region.WEIGHTS, i) for i, buffer in enumerate(constants)}
    weight_bytes = sum(aligned(buffer.nbytes) for buffer in constants)
    known: set[Symbol] = set()
    moments: list[dict[Buffer, int]] = []
    runs, scratch = [], []
    for symbols, block in program.segments:
        known.update(symbols)
        own = (_end_to_end(k.routine.scratch, Region.SCRATCH, places) for k in kernels_in(block))
        scratch.append([capacity(nbytes, known) for nbytes in own])
        start = len(moments)
        for buffers in _moments(block, program, {b for moment in moments for b in moment}):
            moments.append({b: capacity(b.nbytes, known) for b in buffers if b not in places})
        runs.append(range(start, len(moments)))
    last_use = {buffer: i for i, moment in enumerate(moments) for buffer in moment}
    if known:
        arenas: list[Arena] = []
        for run, sizes in zip(runs, scratch, strict=True):
            first = sum(len(arena.slots) for arena in arenas)
            slots = _in_slots({i: moments[i] for i in run}, last_use, places, first)
            arenas.append(Arena(slots, _largest(sizes)))
        plan = MemoryPlan(places, weight_bytes, 0, 0, tuple(arenas))
    else:
        shared, most = _at_offsets(moments, last_use, places), max(scratch[0], default=0)
        plan = MemoryPlan(places, weight_bytes, aligned(shared, PAGE), aligned(most, PAGE))
    places |= {b: places[home] for b, home in program.shared.items() if home in places}
    for unit in units_in(program.block):
        for excerpt in unit.arguments if isinstance(unit, Kernel) else ():
            if isinstance(excerpt, Excerpt):
                skipped = excerpt.start * excerpt.dtype.itemsize
                places[excerpt] = replace(places[excerpt.whole], skipped=skipped)
    return plan


def _moments(block: Block, program: Program, seen: set[Buffer]) -> Iterator[list[Buffer]]:
    """The buffers that are in use at each moment, in order. `seen` holds those so far."""
    for item in block:
        swapped = item.swaps if isinstance(item, Repeat) else ()
        used = [*buffers_of(item), *(b for swap in swapped for b in (swap.carried, swap.spare))]
        used += buffers_within([item]) if overlaps(item) else ()
        yield (homes := list(map(program.home, used)))
        seen.update(homes)
        older = set(seen) if isinstance(item, Repeat) else ()
        for inner in () if overlaps(item) else blocks_of(item):
            within = list(_moments(inner, program, seen))
            yield from within
            # The next step needs again what was there before the loop.
            yield [*homes, *(b for moment in within for b in moment if b in older)] if older else []


def _at_offsets(
    moments: Sequence[Needs], last_use: Mapping[Buffer, int], places: dict[Buffer, Place]
) -> int:
    """Puts each buffer in the first gap that holds it, and gives the bytes that all take."""
    live: list[_Span] = []  # in order of address
    shared_bytes = 0
    for i, needs in enumerate(moments):
        live = [span for span in live if span.last_use >= i]
        for buffer in (buffer for buffer in needs if buffer not in places):
            size = aligned(needs[buffer])
            start = _first_gap(live, size)
            bisect.insort(live, _Span(start, start + size, last_use[buffer]))
            places[buffer] = Place(Region.ARENA, start, nbytes=needs[buffer])
            shared_bytes = max(shared_bytes, start + size)
    return shared_bytes


def _in_slots(
    moments: Mapping[int, Needs],
    last_use: Mapping[Buffer, int],
    places: dict[Buffer, Place],
    first: int,
) -> tuple[tuple[int, ...], ...]:
    """Puts each buffer in the free slot nearest its size, and gives the sizes that each holds."""
    slots: list[list[int]] = []
    room: list[int] = []
    busy_until: list[int] = []
    for i, needs in moments.items():
        for buffer in (buffer for buffer in needs if buffer not in places):
            need = max(ample(needs[buffer]), ALIGNMENT)
            free = (
                s for s, end in enumerate(busy_until) if end < i and room[s] <= MAX_SLACK * need
            )
            ranked = ((room[s] < need, abs(room[s] - need), -busy_until[s], s) for s in free)
            if (slot := min(ranked, default=[len(slots)])[-1]) == len(slots):
                slots, room, busy_until = [*slots, []], [*room, 0], [*busy_until, 0]
            slots[slot].append(needs[buffer])
            room[slot], busy_until[slot] = max(room[slot], need), last_use[buffer]
            places[buffer] = Place(Region.SLOT, first + slot)
    return tuple(map(_largest, slots))


def _largest(sizes: Iterable[int]) -> tuple[int, ...]:
    """`sizes`, less those that another is known to cover."""
    kept: list[int] = []
    for size in sorted(dict.fromkeys(sizes), key=ample, reverse=True):
        if not any(proved(size <= other) for other in (0, *kept)):
            kept.append(size)
    return tuple(kept)


class Hazards:
    """What has been read and written since the last barrier, and may still be going on."""

    def __init__(self, plan: MemoryPlan) -> None:
        self._places = plan.places
        self._pending: dict[tuple[Place, bool, bool], None] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self._pending)

    def must_wait(self, buffers: Mapping[Buffer, bool], *, is_serial: bool) -> bool:
        """Whether every thread must finish first. Serial work shares a thread."""
        return any(
            (writes or wrote) and _overlap(place, self._places[buffer])
            for place, wrote, was_serial in reversed(self._pending)
            if not (is_serial and was_serial)
            for buffer, writes in buffers.items()
        )

    def start(self, buffers: Mapping[Buffer, bool], *, is_serial: bool) -> None:
        for buffer, writes in buffers.items():
            self._pending[self._places[buffer], writes, is_serial] = None

    def clear(self) -> None:
        self._pending = {}

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Code that may be skipped, and its barriers with it."""
        before = dict(self._pending)
        yield
        self._pending |= before


def _overlap(a: Place, b: Place) -> bool:
    if a.region is not b.region or a.region is Region.SCRATCH:
        return False
    if a.region is Region.ARENA:
        return a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
    return a.offset == b.offset


def aligned(nbytes: int, alignment: int = ALIGNMENT) -> int:
    return (nbytes + alignment - 1) // alignment * alignment


def _first_gap(live: Sequence[_Span], size: int) -> int:
    start = 0
    for span in live:
        if span.start - start >= size:
            break
        start = span.end
    return start


def _end_to_end(buffers: Sequence[Buffer], region: Region, places: dict[Buffer, Place]) -> int:
    offset = 0
    for buffer in buffers:
        places[buffer] = Place(region, offset)
        offset += aligned(buffer.nbytes)
    return offset
