"""Gives every buffer its place, and finds where threads must wait for each other."""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from tensoregg.codegen.loops.values import Buffer, Excerpt
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.types import ceil_div

# A cache line, and the widest vector.
ALIGNMENT = 64
# Threads' scratch lies a page apart, where one core's prefetcher leaves another's lines alone.
PAGE = 4096


class Region(Enum):
    ARGUMENTS = "arguments"
    WEIGHTS = "weights"
    ARENA = "arena"
    SCRATCH = "scratch"


@dataclass(frozen=True)
class Place:
    region: Region
    offset: int
    """In bytes; for an argument, its position."""
    skipped: int = 0
    """The bytes from there to the start of an excerpt."""


@dataclass(frozen=True)
class MemoryPlan:
    places: Mapping[Buffer, Place]
    weight_bytes: int
    shared_bytes: int
    scratch_bytes: int
    """The size of each thread's scratch. These follow the shared part of the arena."""


class _Span(NamedTuple):
    start: int
    end: int
    last_use: int


def plan_memory(
    kernels: Sequence[Kernel], arguments: Sequence[Buffer], constants: Sequence[Buffer]
) -> MemoryPlan:
    """Buffers whose lives do not overlap share memory, so that the arena stays in cache."""
    places = {buffer: Place(Region.ARGUMENTS, i) for i, buffer in enumerate(arguments)}
    weight_bytes = _end_to_end(constants, Region.WEIGHTS, places)
    scratch_bytes = max(
        (_end_to_end(k.routine.scratch, Region.SCRATCH, places) for k in kernels), default=0
    )
    last_use = {buffer: i for i, kernel in enumerate(kernels) for buffer in kernel.buffers}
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
    for excerpt in (b for kernel in kernels for b in kernel.arguments if isinstance(b, Excerpt)):
        skipped = excerpt.start * excerpt.dtype.itemsize
        places[excerpt] = replace(places[excerpt.whole], skipped=skipped)
    return MemoryPlan(
        places, weight_bytes, aligned(shared_bytes, PAGE), aligned(scratch_bytes, PAGE)
    )


def barriers(kernels: Sequence[Kernel], plan: MemoryPlan) -> list[bool]:
    """For each kernel, whether every thread must finish the earlier ones before it starts."""

    def overlap(a: Buffer, b: Buffer) -> bool:
        here, there = plan.places[a], plan.places[b]
        if here.region is there.region is Region.ARENA:
            return here.offset < there.offset + b.nbytes and there.offset < here.offset + a.nbytes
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
    return ceil_div(nbytes, alignment) * alignment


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
