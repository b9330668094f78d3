"""A whole program as C: each distinct kernel once, and the entry point that calls them."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tensoregg.codegen.control.tree import Program, Serial, Unit, units_in
from tensoregg.codegen.emit.entry import Entry
from tensoregg.codegen.emit.functions import LINE_WIDTH, Function, call_text, function_text
from tensoregg.codegen.emit.serial import serial_text
from tensoregg.codegen.emit.support import Support
from tensoregg.codegen.emit.team import Call
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.report import describe
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.machine.target import Target

# A translation unit of about this many characters takes long enough to repay starting a compiler.
UNIT_CHARACTERS = 40_000
MAX_UNITS = 16
# A kernel this long is spared some of gcc's passes: see `kernel.h`.
LONG_KERNEL_CHARACTERS = 4000
# An entry point only makes calls, and gcc spends on a long one a tenth of all its time, in vain.
LONG_ENTRY_CHARACTERS = 10_000
_LIGHTLY = """\
#pragma GCC push_options
#pragma GCC optimize("Og", "wrapv", "no-strict-aliasing")
{}#pragma GCC pop_options
"""

HeadStart = Callable[[str | None], None]


@dataclass(frozen=True)
class Source:
    definitions: str
    """What every translation unit starts with."""
    functions: tuple[str, ...]
    prototypes: str
    entry: str
    names: tuple[str, ...]
    """The function that runs each kernel."""
    begun: int = 0
    """How many of the functions are with the compiler already."""

    @property
    def text(self) -> str:
        """The whole program as one translation unit."""
        return "\n".join([self.definitions, *self.functions, self.entry])

    @property
    def units(self) -> tuple[str, ...]:
        """All that is not `begun` in several, which compile in parallel."""
        is_long = len(self.entry) >= LONG_ENTRY_CHARACTERS
        entry = self.prototypes + (_LIGHTLY.format(self.entry) if is_long else self.entry)
        shares = _divided([*self.functions[self.begun :], entry])
        return tuple("\n".join([self.definitions, *share]) for share in shares)

    @property
    def apart(self) -> tuple[str, ...]:
        """The same in a unit for each function."""
        texts = *self.functions, self.prototypes + self.entry
        return tuple(f"{self.definitions}\n{text}" for text in texts)


class Emitter:
    """Writes kernels as they come. `head_start` gets each unit that fills, and None in between."""

    def __init__(self, target: Target, head_start: HeadStart | None = None) -> None:
        self._support, self._head_start = Support(target), head_start
        self._text_of = cache(function_text)
        self._names: dict[tuple[str, ...], str] = {}
        self._prototypes: list[str] = []
        self._functions: list[str] = []
        self._begun = 0

    def foreseen(self, kernel: Kernel) -> Kernel:
        """Writes now a kernel that will be a function of its own, with no memory shared."""
        firsts = _firsts(kernel, {})
        self._named(kernel, self._text_of(kernel.routine, self._support, firsts))
        return kernel

    def source(self, entry: Entry) -> Source:
        program, support = entry.program, self._support
        if any(not isinstance(item, Kernel) for item in program.block):
            support.include("flow.h")
        if entry.layout.failures is not None:
            support.include("clock.h", "status.h")
        calls = {unit: self._call(unit, program) for unit in units_in(program.block)}
        declared = "".join(f"{prototype};\n" for prototype in self._prototypes)
        names, text = tuple(call.name for call in calls.values()), entry.text(calls, support)
        functions = tuple(self._functions)
        return Source(support.definitions(), functions, declared, text, names, self._begun)

    def _call(self, unit: Unit, program: Program) -> Call:
        if isinstance(unit, Serial):
            arguments, function = tuple(unit.buffers), serial_text(unit, program, self._support)
        else:
            firsts = _firsts(unit, program.shared)
            arguments = tuple(unit.arguments[i] for i in dict.fromkeys(firsts))
            function = self._text_of(unit.routine, self._support, firsts)
        return Call(self._named(unit, function), function.symbols, arguments)

    def _named(self, unit: Unit, function: Function) -> str:
        parameters, body, _ = function
        if (key := (*parameters, body)) not in self._names:
            self._names[key] = name = f"{unit.kind.split('+')[-1]}_{len(self._names)}"
            self._prototypes.append(head := call_text(f"KERNEL {name}", parameters or ["void"], ""))
            comment = textwrap.indent(textwrap.fill(describe(unit), LINE_WIDTH - 3), "// ")
            is_unrolled = isinstance(unit, Kernel) and len(body) >= LONG_KERNEL_CHARACTERS
            self._functions.append(f"{comment}\n{'UNROLLED ' * is_unrolled}{head} {{\n{body}\n}}\n")
            if self._head_start:
                self._head_start(self._full_unit())
        return self._names[key]

    def _full_unit(self) -> str | None:
        if sum(map(len, pending := self._functions[self._begun :])) < UNIT_CHARACTERS:
            return None
        self._begun = len(self._functions)
        return "\n".join([self._support.definitions(), *pending])


def _firsts(kernel: Kernel, shared: Mapping[Buffer, Buffer]) -> tuple[int, ...]:
    """For each argument, the first that is the same memory, which `restrict` makes one pointer."""
    homes = [shared.get(buffer, buffer) for buffer in kernel.arguments]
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
