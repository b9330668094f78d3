"""A whole program as C: each distinct kernel once, and the entry point that calls them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tensoregg.codegen.control.tree import Program, Serial, units_in
from tensoregg.codegen.emit.entry import Entry
from tensoregg.codegen.emit.functions import LINE_WIDTH, call_text, function_text
from tensoregg.codegen.emit.serial import serial_text
from tensoregg.codegen.emit.support import Support
from tensoregg.codegen.emit.team import Call
from tensoregg.codegen.report import describe
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.machine.target import Target

# A translation unit of about this many characters takes long enough to repay starting a compiler.
UNIT_CHARACTERS = 40_000
MAX_UNITS = 16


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


def emit(entry: Entry, target: Target) -> Source:
    program, support = entry.program, Support(target)
    if any(not isinstance(item, Kernel) for item in program.block):
        support.include("flow.h")
    if entry.layout.failures is not None:
        support.include("clock.h", "status.h")
    text_of = cache(function_text)
    named: dict[tuple[str, ...], str] = {}
    prototypes, functions, calls = [], [], {}
    for unit in units_in(program.block):
        if isinstance(unit, Serial):
            arguments, function = tuple(unit.buffers), serial_text(unit, program, support)
        else:
            firsts = _firsts(unit, program)
            arguments = tuple(unit.arguments[i] for i in dict.fromkeys(firsts))
            function = text_of(unit.routine, support, firsts)
        parameters, body, symbols = function
        if (key := (*parameters, body)) not in named:
            named[key] = name = f"{unit.kind.split('+')[-1]}_{len(named)}"
            prototypes.append(call_text(f"KERNEL {name}", parameters or ["void"], ""))
            comment = textwrap.fill(describe(unit), LINE_WIDTH - 3)
            functions.append(
                f"{textwrap.indent(comment, '// ')}\n{prototypes[-1]} {{\n{body}\n}}\n"
            )
        calls[unit] = Call(named[key], symbols, arguments)
    declared = "".join(f"{prototype};\n" for prototype in prototypes)
    names, text = tuple(call.name for call in calls.values()), entry.text(calls, support)
    return Source(support.definitions(), tuple(functions), declared, text, names)


def _firsts(kernel: Kernel, program: Program) -> tuple[int, ...]:
    """For each argument, the first that is the same memory, which `restrict` makes one pointer."""
    homes = [program.shared.get(buffer, buffer) for buffer in kernel.arguments]
    first = {home: i for i, home in reversed(list(enumerate(homes)))}
    return tuple(first[home] for home in homes)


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
