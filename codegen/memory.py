"""Gives every buffer its place, and finds where threads must wait for each other."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.values import Buffer, Excerpt
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import proved
from tensoregg.machine.layout import ALIGNMENT, PAGE

# A buffer takes over no slot that is this many times larger, which a large one may soon want.
MAX_SLACK = 4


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
    """In bytes; for an argument or a slot, its number."""
    skipped: int = 0
    """The bytes from there to the start of an excerpt."""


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
    kernels: Sequence[Kernel],
    arguments: Sequence[Buffer],
    constants: Sequence[Buffer],
    segments: Sequence[range] = (),
) -> MemoryPlan:
    """Buffers whose lives do not overlap share memory, so that the arena stays in cache.

    A program with symbols gives the kernels of each of its `segments`.
    """
    places = {buffer: Place(Region.ARGUMENTS, i) for i, buffer in enumerate(arguments)}
    weight_bytes = _end_to_end(constants, Region.WEIGHTS, places)
    scratch = [_end_to_end(k.routine.scratch, Region.SCRATCH, places) for k in kernels]
    last_use = {buffer: i for i, kernel in enumerate(kernels) for buffer in kernel.buffers}
    if segments:
        arenas: list[Arena] = []
        for run in segments:
            first = sum(len(arena.slots) for arena in arenas)
            slots = _in_slots({i: kernels[i] for i in run}, last_use, places, first)
            arenas.append(Arena(slots, _largest(scratch[i] for i in run)))
        plan = MemoryPlan(places, weight_bytes, 0, 0, tuple(arenas))
    else:
        sizes = _at_offsets(kernels, last_use, places), max(scratch, default=0)
        plan = MemoryPlan(places, weight_bytes, aligned(sizes[0], PAGE), aligned(sizes[1], PAGE))
    for excerpt in (b for kernel in kernels for b in kernel.arguments if isinstance(b, Excerpt)):
        skipped = excerpt.start * excerpt.dtype.itemsize
        places[excerpt] = replace(places[excerpt.whole], skipped=skipped)
    return plan


def _at_offsets(
    kernels: Sequence[Kernel], last_use: Mapping[Buffer, int], places: dict[Buffer, Place]
) -> int:
    """Puts each buffer in the first gap that holds it, and gives the bytes that all take."""
    live: list[_Span] = []  # in order of address
    shared_bytes = 0
    for i, kernel in enumerate(kernels):
        live = [span for span in live if span.last_use >= i]
        for buffer in (buffer for buffer in kernel.buffers if buffer not in places):
            size = aligned(buffer.nbytes)
            start = _first_gap(live, size)
            bisect.insort(live, _Span(start, start + size, last_use[buffer]))
            places[buffer] = Place(Region.ARENA, start)
            shared_bytes = max(shared_bytes, start + size)
    return shared_bytes


def _in_slots(
    kernels: Mapping[int, Kernel],
    last_use: Mapping[Buffer, int],
    places: dict[Buffer, Place],
    first: int,
) -> tuple[tuple[int, ...], ...]:
    """Puts each buffer in the free slot nearest its size, and gives the sizes that each holds."""
    slots: list[list[int]] = []
    room: list[int] = []
    busy_until: list[int] = []
    for i, kernel in kernels.items():
        for buffer in (buffer for buffer in kernel.buffers if buffer not in places):
            need = max(ample(buffer.nbytes), ALIGNMENT)
            free = (
                s for s, end in enumerate(busy_until) if end < i and room[s] <= MAX_SLACK * need
            )
            ranked = ((room[s] < need, abs(room[s] - need), -busy_until[s], s) for s in free)
            if (slot := min(ranked, default=[len(slots)])[-1]) == len(slots):
                slots, room, busy_until = [*slots, []], [*room, 0], [*busy_until, 0]
            slots[slot].append(buffer.nbytes)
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


def barriers(kernels: Sequence[Kernel], plan: MemoryPlan) -> list[bool]:
    """For each kernel, whether every thread must finish the earlier ones before it starts."""

    def overlap(a: Buffer, b: Buffer) -> bool:
        here, there = plan.places[a], plan.places[b]
        if here.region is there.region is Region.ARENA:
            return here.offset < there.offset + b.nbytes and there.offset < here.offset + a.nbytes
        if here.region is there.region is Region.SLOT:
            return here.offset == there.offset
        return a is b

    def conflict(earlier: Kernel, later: Kernel) -> bool:
        return any(
            (writes or wrote) and overlap(a, b)
            for a, wrote in earlier.buffers.items()
            for b, writes in later.buffers.items()
        )

    waits: list[bool] = []
    serial: list[Kernel] = []
    parallel: list[Kernel] = []
    for kernel in kernels:
        is_serial = kernel.part.extent == 1
        running = parallel if is_serial else parallel + serial  # serial kernels share a thread
        waits.append(any(conflict(earlier, kernel) for earlier in reversed(running)))
        if waits[-1]:
            serial, parallel = [], []
        (serial if is_serial else parallel).append(kernel)
    return waits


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
