"""The entry point, which finds each buffer's place and calls the kernels in turn."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tensoregg.codegen.emit.functions import INDENT
from tensoregg.codegen.emit.integers import Integers
from tensoregg.codegen.emit.support import header
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.memory import MemoryPlan, Place, Region, barriers
from tensoregg.codegen.schedule.estimate import TICKS
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import Condition, Symbol
from tensoregg.ir.dtypes import INT64
from tensoregg.machine.layout import ALIGNMENT, ENTRY_POINT, PAGE, Layout
from tensoregg.machine.machine import Speeds

LINE_WIDTH = 100

_STAMP = "*stamp++ = nanoseconds();"
_MEET = "meet(&barrier, team);"


class Call(NamedTuple):
    kernel: Kernel
    name: str
    symbols: tuple[Symbol, ...]


@dataclass(frozen=True)
class Entry:
    plan: MemoryPlan
    layout: Layout
    segments: Sequence[range]
    """The kernels of each, if the program has symbols."""
    arrays: int
    """How many of the arguments point at arrays."""
    speeds: Speeds
    stamps: Buffer | None = None
    """Where each thread notes, in a row of its own, when each kernel ended."""

    def text(self, calls: Sequence[Call]) -> str:
        is_parallel = self.layout.threads > 1
        headers = ["clock.h"] * bool(self.stamps or is_parallel) + ["team.h"] * is_parallel
        runs = self.segments or [range(len(calls))]
        bodies = [self._segment(number, calls, run) for number, run in enumerate(runs)]
        if len(bodies) > 1:
            number = f"*(const int64_t *)arguments[{self.arrays}]"
            bodies = [[_block(f"if ({number} == {i}) ", body) for i, body in enumerate(bodies)]]
        return "\n".join([*map(header, headers), _block(f"{ENTRY_POINT} ", bodies[0]) + "\n"])

    def _segment(self, number: int, calls: Sequence[Call], run: range) -> list[str]:
        kernels = [calls[i].kernel for i in run]
        is_parallel = any(kernel.part.extent != 1 for kernel in kernels)
        integers = Integers(lambda symbol: f"sizes[{1 + self.layout.symbols.index(symbol)}]")
        lines = [f"const struct team team = {'TEAM' if is_parallel else '{0, 1}'};"]
        lines += self._memory(number, integers)
        if self.stamps:
            row = f"team.thread * {stamps_per_thread(len(calls))} + {run.start + bool(number)}"
            first = self._pointer(self.plan.places[self.stamps], integers)
            lines += [f"int64_t *stamp = (int64_t *){first} + {row};", *[_STAMP] * (not number)]
        for i, waits in zip(run, barriers(kernels, self.plan), strict=True):
            kernel, name, symbols = calls[i]
            sizes = [integers.size(symbol.atom) for symbol in symbols]
            places = [self._pointer(self.plan.places[b], integers) for b in kernel.arguments]
            lines += [_MEET] if waits and is_parallel else []
            lines.append(f"{call_text(name, ['team', *sizes, *places], INDENT * 2)};")
            lines += [_STAMP] if self.stamps else []
        if is_parallel:
            start = ["struct barrier barrier = BARRIER;", *self._team_size(kernels, integers)]
            # A last meeting leaves OpenMP nobody to spin for at the end of its region.
            lines = [
                *start,
                "#pragma omp parallel num_threads(threads)",
                _block("", [*lines, _MEET]),
            ]
        if not integers.declarations:
            return lines
        return [f"const int64_t *sizes = arguments[{self.arrays}];", *integers.declarations, *lines]

    def _team_size(self, kernels: Sequence[Kernel], integers: Integers) -> list[str]:
        """Work that turns out tiny is done by the calling thread."""
        is_tiny = sum(kernel.routine.ticks for kernel in kernels) < int(self.speeds.team * TICKS)
        if self.segments and isinstance(is_tiny, Condition):
            return [f"if ({integers.condition(is_tiny)}) threads = 1;"]
        return []

    def _memory(self, number: int, integers: Integers) -> list[str]:
        """Declares the thread's scratch, and the slots of the segments up to `number`."""
        if not self.segments:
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
            case Region.ARENA | Region.SCRATCH | Region.WEIGHTS:
                return (
                    f"(void *)&{place.region.value}[{integers.size(place.offset + place.skipped)}]"
                )
            case Region.SLOT:
                return f"(void *)&slot{place.offset}[{place.skipped}]"
        whole = f"{place.region.value}[{place.offset}]"
        return f"(void *)((char *){whole} + {place.skipped})" if place.skipped else whole


def stamps_per_thread(kernels: int) -> int:
    """One at the start and one after each kernel, and a gap that no cache line spans."""
    return 1 + kernels + ALIGNMENT // INT64.itemsize


def call_text(head: str, arguments: Sequence[str], margin: str) -> str:
    """`head(arguments)`, broken between arguments where it would overrun a line at `margin`."""
    lines = [f"{head}("]
    for i, argument in enumerate(arguments):
        if i and len(margin + lines[-1] + argument) + 4 > LINE_WIDTH:
            lines[-1:] = [lines[-1].rstrip(), INDENT * 2]
        lines[-1] += f"{argument}, "
    return "\n".join(lines).removesuffix(", ") + ")"


def _block(head: str, lines: Sequence[str]) -> str:
    body = textwrap.indent("\n".join(lines), INDENT)
    return f"{head}{{\n{body}\n}}"
