"""A whole program as C: each distinct kernel once, and the entry point that calls them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tensoregg.codegen.emit.entry import LINE_WIDTH, Call, Entry, call_text
from tensoregg.codegen.emit.functions import function_text
from tensoregg.codegen.emit.support import Support
from tensoregg.codegen.report import describe, kind_of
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


def emit(kernels: Sequence[Kernel], entry: Entry, target: Target) -> Source:
    support = Support(target)
    text_of = cache(function_text)
    named: dict[tuple[str, ...], str] = {}
    prototypes, functions, calls = [], [], []
    for kernel in kernels:
        parameters, body, symbols = text_of(kernel.routine, support)
        if (key := (*parameters, body)) not in named:
            named[key] = name = f"{kind_of(kernel).split('+')[-1]}_{len(named)}"
            prototypes.append(call_text(f"KERNEL {name}", parameters, ""))
            comment = textwrap.fill(describe(kernel), LINE_WIDTH - 3)
            functions.append(
                f"{textwrap.indent(comment, '// ')}\n{prototypes[-1]} {{\n{body}\n}}\n"
            )
        calls.append(Call(kernel, named[key], symbols))
    declared = "".join(f"{prototype};\n" for prototype in prototypes)
    names = tuple(call.name for call in calls)
    return Source(support.definitions(), tuple(functions), declared, entry.text(calls), names)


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
