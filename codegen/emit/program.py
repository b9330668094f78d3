"""A whole program as C: each distinct kernel once, and the entry point that calls them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tensoregg.codegen.emit.functions import INDENT, function_text
from tensoregg.codegen.emit.support import Support, header
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.memory import ALIGNMENT, MemoryPlan, Place, Region, barriers
from tensoregg.codegen.report import describe, kind_of
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dtypes import INT64
from tensoregg.machine.layout import ENTRY_POINT
from tensoregg.machine.target import Target

# A translation unit of about this many characters takes long enough to repay starting a compiler.
UNIT_CHARACTERS = 40_000
MAX_UNITS = 16
LINE_WIDTH = 100

_STAMP = "*stamp++ = nanoseconds();"
_MEET = "meet(&barrier, team);"


@dataclass(frozen=True)
class Source:
    definitions: str
    """What every translation unit starts with."""
    functions: tuple[str, ...]
    prototypes: str
    entry: str
    names: tuple[str, ...]
    """The function that runs each kernel."""

    @property
    def text(self) -> str:
        """The whole program as one translation unit."""
        return "\n".join([self.definitions, *self.functions, self.entry])

    @property
    def units(self) -> tuple[str, ...]:
        """The same in several, which compile in parallel."""
        shares = _divided([*self.functions, self.prototypes + self.entry])
        return tuple("\n".join([self.definitions, *share]) for share in shares)

    @property
    def apart(self) -> tuple[str, ...]:
        """The same in a unit for each function."""
        texts = *self.functions, self.prototypes + self.entry
        return tuple(f"{self.definitions}\n{text}" for text in texts)


def emit(
    kernels: Sequence[Kernel], plan: MemoryPlan, target: Target, stamps: Buffer | None = None
) -> Source:
    """With `stamps`, each thread notes there, in a row of its own, when each kernel ended."""
    support = Support(target)
    text_of = cache(function_text)
    named: dict[tuple[str, ...], str] = {}
    prototypes, functions, names = [], [], []
    for kernel in kernels:
        parameters, body = text_of(kernel.routine, support)
        if (key := (*parameters, body)) not in named:
            named[key] = name = f"{kind_of(kernel).split('+')[-1]}_{len(named)}"
            prototypes.append(_call(f"KERNEL {name}", parameters, ""))
            comment = textwrap.fill(describe(kernel), LINE_WIDTH - 3)
            functions.append(
                f"{textwrap.indent(comment, '// ')}\n{prototypes[-1]} {{\n{body}\n}}\n"
            )
        names.append(named[key])
    definitions, entry = support.definitions(), _entry_point(kernels, names, plan, stamps)
    declared = "".join(f"{prototype};\n" for prototype in prototypes)
    return Source(definitions, tuple(functions), declared, entry, tuple(names))


def stamps_per_thread(kernels: int) -> int:
    """One at the start and one after each kernel, and a gap that no cache line spans."""
    return 1 + kernels + ALIGNMENT // INT64.itemsize


def _entry_point(
    kernels: Sequence[Kernel], names: Sequence[str], plan: MemoryPlan, stamps: Buffer | None
) -> str:
    is_parallel = any(kernel.part.extent > 1 for kernel in kernels)
    lines = [f"const struct team team = {'TEAM' if is_parallel else '{0, 1}'};"]
    if plan.scratch_bytes:
        own = f"(int64_t)team.thread * {plan.scratch_bytes}"
        lines.append(f"char *scratch = arena + {plan.shared_bytes} + {own};")
    if stamps:
        row = f"team.thread * {stamps_per_thread(len(kernels))}"
        lines += [f"int64_t *stamp = (int64_t *){_pointer(plan.places[stamps])} + {row};", _STAMP]
    for kernel, name, waits in zip(kernels, names, barriers(kernels, plan), strict=True):
        if waits and is_parallel:
            lines.append(_MEET)
        places = [_pointer(plan.places[buffer]) for buffer in kernel.arguments]
        lines.append(f"{_call(name, ['team', *places], INDENT * 2)};")
        lines += [_STAMP] if stamps else []
    headers = ["clock.h"] if stamps or is_parallel else []
    if is_parallel:
        headers.append("team.h")
        # A last meeting leaves OpenMP nobody to spin for at the end of its region.
        region = textwrap.indent("\n".join([*lines, _MEET]), INDENT)
        start = "struct barrier barrier = BARRIER;", "#pragma omp parallel num_threads(threads)"
        lines = [*start, f"{{\n{region}\n}}"]
    body = textwrap.indent("\n".join(lines), INDENT)
    return "\n".join([*map(header, headers), f"{ENTRY_POINT} {{\n{body}\n}}\n"])


def _pointer(place: Place) -> str:
    if place.region is not Region.ARGUMENTS:
        return f"(void *)&{place.region.value}[{place.offset + place.skipped}]"
    argument = f"arguments[{place.offset}]"
    return f"(void *)((char *){argument} + {place.skipped})" if place.skipped else argument


def _call(head: str, arguments: Sequence[str], margin: str) -> str:
    """`head(arguments)`, broken between arguments where it would overrun a line at `margin`."""
    lines = [f"{head}("]
    for i, argument in enumerate(arguments):
        if i and len(margin + lines[-1] + argument) + 4 > LINE_WIDTH:
            lines[-1:] = [lines[-1].rstrip(), INDENT * 2]
        lines[-1] += f"{argument}, "
    return "\n".join(lines).removesuffix(", ") + ")"


def _divided(texts: Sequence[str]) -> list[list[str]]:
    """`texts` in shares of about equal length."""
    count = min(MAX_UNITS, len(texts), 1 + sum(map(len, texts)) // UNIT_CHARACTERS)
    shares: list[list[str]] = [[] for _ in range(count)]
    lengths = [0] * count
    for text in sorted(texts, key=len, reverse=True):
        shortest = lengths.index(min(lengths))
        shares[shortest].append(text)
        lengths[shortest] += len(text)
    return shares
