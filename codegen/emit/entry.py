"""The entry point, which finds each buffer's place and runs the segment that it is asked for."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from tensoregg.codegen.control.tree import (
    Abreast,
    Block,
    Choice,
    Program,
    Repeat,
    Unit,
    is_parallel,
    is_straight,
    units_in,
)
from tensoregg.codegen.emit.functions import INDENT, Writer
from tensoregg.codegen.emit.integers import Integers
from tensoregg.codegen.emit.support import Support, header
from tensoregg.codegen.emit.team import MEET, Alone, Call, Context, Team
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.memory import Hazards, MemoryPlan, Place, Region
from tensoregg.codegen.schedule.estimate import TICKS
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import Condition
from tensoregg.ir.dtypes import INT64
from tensoregg.machine.layout import ALIGNMENT, ENTRY_POINT, PAGE, Layout
from tensoregg.machine.machine import Speeds

TEAM_HEADERS = ["team.h", "crowding.h"]
_STAMP = "*stamp++ = nanoseconds();"


@dataclass(frozen=True)
class Entry:
    program: Program
    plan: MemoryPlan
    layout: Layout
    arrays: int
    """How many of the arguments come before the sizes."""
    speeds: Speeds
    stamps: Buffer | None = None
    """Where each thread notes, in a row of its own, when each kernel ended."""

    def text(self, calls: Mapping[Unit, Call], support: Support) -> str:
        is_shared, has_status = self.layout.threads > 1, self.layout.failures is not None
        needs_clock = bool(self.stamps or is_shared) and not has_status
        has_laps = bool(self.stamps) and self._has_flow
        headers = ["clock.h"] * needs_clock + TEAM_HEADERS * is_shared + ["laps.h"] * has_laps
        bodies = [self._segment(i, calls, support) for i in range(len(self.program.segments))]
        if len(bodies) > 1:
            number = f"*(const int64_t *)arguments[{self.arrays}]"
            bodies = [[_block(f"if ({number} == {i}) ", body) for i, body in enumerate(bodies)]]
        status = ["struct status *status = arguments[0];"] * has_status
        function = _block(f"{ENTRY_POINT} ", [*status, *bodies[0]])
        return "\n".join([*map(header, headers), function + "\n"])

    @cached_property
    def _units(self) -> dict[Unit, int]:
        return {unit: i for i, unit in enumerate(units_in(self.program.block))}

    @cached_property
    def _has_flow(self) -> bool:
        """Whether a kernel may run twice or never, so that its time is a sum of laps."""
        return any(isinstance(item, Repeat | Choice | Abreast) for item in self.program.block)

    def _segment(self, number: int, calls: Mapping[Unit, Call], support: Support) -> list[str]:
        _, block = self.program.segments[number]
        symbols, is_shared = self.layout.symbols, is_parallel(block)
        writer = Writer(support, lambda symbol: f"sizes[{1 + symbols.index(symbol)}]", depth=0)
        integers = writer.integers
        context = Context(
            number,
            calls,
            lambda buffer: self._pointer(self.plan.places[buffer], integers),
            self.layout.failures is not None,
            self._stamp if self.stamps else None,
            self._has_flow,
        )
        writer.line(f"const struct team team = {'TEAM' if is_shared else '{0, 1}'};")
        writer.lines += self._memory(number, integers)
        writer.lines += self._first_stamp(number, integers)
        if is_shared:
            Team(writer, self.program, context, Hazards(self.plan)).whole(block)
        else:
            Alone(writer, self.program, context).whole(block)
        if self.stamps and self._has_flow and number == len(self.program.segments) - 1:
            writer.line(f"if (!team.thread) end_laps(stamp, {len(self._units)});")
        lines = writer.lines
        if is_shared:
            lines = [*self._team_size(block, integers), *self._region(lines)]
        if not integers.declarations:
            return lines
        return [f"const int64_t *sizes = arguments[{self.arrays}];", *integers.declarations, *lines]

    def _region(self, work: Sequence[str]) -> list[str]:
        """A last meeting leaves OpenMP nobody to spin for, unless a thread has lost its core."""
        gathered, finished = (f"attendance.{x} = nanoseconds();" for x in ("gathered", "finished"))
        return [
            "struct barrier barrier = BARRIER;",
            "struct attendance attendance = call_team(threads);",
            "#pragma omp parallel num_threads(attendance.threads)",
            _block("", [gathered, *work, finished, MEET]),
            *["review(&attendance);"] * (not self.stamps),  # a profile is of the whole team
        ]

    def _first_stamp(self, number: int, integers: Integers) -> list[str]:
        if not self.stamps:
            return []
        first, count = self._pointer(self.plan.places[self.stamps], integers), len(self._units)
        # The caller's time between two segments is no kernel's.
        resume = f"if (!team.thread) stamp[{count + 1}] = nanoseconds();"
        if self._has_flow:
            start = f"if (!team.thread) start_laps(stamp, {count});"
            return [f"int64_t *stamp = {first};", resume if number else start]
        earlier = sum(len(units_in(block)) for _, block in self.program.segments[:number])
        row = f"team.thread * {stamps_per_thread(count)} + {earlier + bool(number)}"
        return [f"int64_t *stamp = (int64_t *){first} + {row};", resume if number else _STAMP]

    def _stamp(self, unit: Unit, runs: str = "1") -> str:
        lap = f"lap(stamp, {len(self._units)}, {self._units[unit]}, {runs});"
        return lap if self._has_flow else _STAMP

    def _team_size(self, block: Block, integers: Integers) -> list[str]:
        """Where the work to share turns out tiny, the calling thread does it."""
        kernels = [item for item in block if isinstance(item, Kernel) and is_parallel([item])]
        is_tiny = sum(kernel.routine.ticks for kernel in kernels) < int(self.speeds.team * TICKS)
        if is_straight(block) and isinstance(is_tiny, Condition):
            return [f"if ({integers.condition(is_tiny)}) threads = 1;"]
        return []

    def _memory(self, number: int, integers: Integers) -> list[str]:
        """Declares the thread's scratch, and the slots of the segments up to `number`."""
        if not self.layout.segments:
            own = f"(int64_t)team.thread * {self.plan.scratch_bytes}"
            scratch = f"char *scratch = arena + {self.plan.shared_bytes} + {own};"
            return [scratch] if self.plan.scratch_bytes else []

        def largest(sizes: Sequence[int], alignment: int) -> str:
            most = reduce(lambda rest, size: f"larger({integers.size(size)}, {rest})", sizes, "0")
            return f"ROUNDED_UP({most}, {alignment})"

        lines: list[str] = []
        for i, segment in enumerate(self.layout.segments[: number + 1]):
            end = "arena" if i == number else f"(char *)arguments[{self.arrays + 1 + i}]"
            for sizes in segment.slots:
                lines.append(f"char *slot{len(lines)} = {end};")
                end = f"slot{len(lines) - 1} + {largest(sizes, ALIGNMENT)}"
        if sizes := self.layout.segments[number].scratch:
            lines.append(f"char *scratch = arena + ROUNDED_UP({end} - arena, {PAGE});")
            lines.append(f"scratch += team.thread * {largest(sizes, PAGE)};")
        return lines

    def _pointer(self, place: Place, integers: Integers) -> str:
        match place.region:
            case Region.ARENA | Region.SCRATCH:
                return (
                    f"(void *)&{place.region.value}[{integers.size(place.offset + place.skipped)}]"
                )
            case Region.SLOT:
                return f"(void *)&slot{place.offset}[{place.skipped}]"
        whole = f"{place.region.value}[{place.offset}]"
        return f"(void *)((char *){whole} + {place.skipped})" if place.skipped else whole


def stamps_per_thread(kernels: int) -> int:
    """Room for the row that `laps.h` describes, and a gap that no cache line spans.

    Without laps, a kernel that begins a later segment has its start in the place of its count.
    """
    return 2 * kernels + 2 + ALIGNMENT // INT64.itemsize


def _block(head: str, lines: Sequence[str]) -> str:
    body = textwrap.indent("\n".join(lines), INDENT)
    return f"{head}{{\n{body}\n}}"
