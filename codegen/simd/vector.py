"""Vector types, and the record of which types and helpers a translation unit has used."""

import functools
import textwrap
from dataclasses import dataclass, field, replace

import numpy as np

from tensoregg.ir.dtypes import is_float, is_signed, storage
from tensoregg.machine.target import Target

# Fewer lanes than fill the smallest register are padded to it, because compilers turn shorter
# vectors into scalar code. The padding holds garbage, and never reaches memory.
SMALLEST_REGISTER_BYTES = 16

_LINE_WIDTH = 100


@dataclass(eq=False)
class Unit:
    """The definitions of one translation unit, each after those that it uses."""

    target: Target
    types: dict[str, str] = field(default_factory=dict)
    macros: dict[str, str] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)

    def text(self) -> str:
        sections = [
            "#include <stdint.h>",
            "#define INLINE static inline __attribute__((always_inline, unused))",
            *self.macros.values(),
            "\n".join(text for _, text in sorted(self.types.items())),
            *self.functions.values(),
        ]
        return "\n\n".join(filter(None, sections)) + "\n"


@dataclass(frozen=True)
class Vector:
    """`lanes` numbers in a register; one lane is a C scalar. A narrow float is held as its bits."""

    unit: Unit
    dtype: np.dtype
    lanes: int

    def __str__(self) -> str:
        """The C type, which the unit declares from now on."""
        return self._declared

    @functools.cached_property
    def _declared(self) -> str:
        if self.lanes == 1:
            return self.element
        name = f"{_abbreviation(self.storage)}x{self.slots}"
        self.unit.types[name] = (
            f"typedef {self.element} {name} __attribute__((vector_size({self.nbytes})));"
        )
        return name

    @property
    def target(self) -> Target:
        return self.unit.target

    @property
    def storage(self) -> np.dtype:
        return storage(self.dtype)

    @functools.cached_property
    def element(self) -> str:
        if is_float(self.storage):
            return "float" if self.bits == 32 else "double"
        return f"{'int' if is_signed(self.dtype) else 'uint'}{self.bits}_t"

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @functools.cached_property
    def code(self) -> str:
        """The dtype in short: `f32`, `u8`."""
        return _abbreviation(self.dtype)

    @property
    def nbytes(self) -> int:
        """The size of the register."""
        return max(self.lanes * self.dtype.itemsize, SMALLEST_REGISTER_BYTES)

    @functools.cached_property
    def slots(self) -> int:
        """The lanes of the register, padding included."""
        return self.nbytes // self.dtype.itemsize

    @property
    def signed(self) -> "Vector":
        return self.of(np.dtype(f"int{self.bits}"))

    @property
    def unsigned(self) -> "Vector":
        return self.of(np.dtype(f"uint{self.bits}"))

    @property
    def half(self) -> "Vector":
        return replace(self, lanes=self.lanes // 2)

    @property
    def has_bit_mask(self) -> bool:
        return self.lanes > 1 and self.target.has_bit_masks

    @property
    def mask(self) -> str:
        """The type of a comparison: 0 or 1, a bit a lane, or lanes of all ones or all zeros."""
        if self.lanes == 1:
            return "uint8_t"
        return f"uint{max(self.slots, 8)}_t" if self.has_bit_mask else str(self.signed)

    def of(self, dtype: np.dtype) -> "Vector":
        return replace(self, dtype=dtype)

    def name(self, verb: str) -> str:
        """The C name of this type's helper for `verb`."""
        return f"{verb}_{self.code}" + (f"x{self.lanes}" if self.lanes > 1 else "")

    def helper(
        self, verb: str, returns: object, parameters: str, *body: str, inline: bool = True
    ) -> "Helper":
        """Define a function, once. `body` is its lines."""
        name = self.name(verb)
        if name not in self.unit.functions:
            linkage = "INLINE" if inline else "static __attribute__((noinline, unused))"
            head = f"{linkage} {returns} {name}({parameters}) {{"
            lines = [head, *(f"    {line}" for line in body), "}"]
            self.unit.functions[name] = "\n".join(map(wrapped, lines))
        return Helper(name)


@dataclass(frozen=True)
class Helper:
    """A C function. Calling this gives the text of a call."""

    name: str

    def __call__(self, *arguments: str) -> str:
        return f"{self.name}({', '.join(arguments)})"


def wrapped(line: str) -> str:
    """A line of C, folded if it is long and holds no string or comment."""
    if len(line) <= _LINE_WIDTH or '"' in line or "//" in line:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.fill(
        line, _LINE_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


@functools.cache
def _abbreviation(dtype: np.dtype) -> str:
    return dtype.name.replace("float", "f").replace("uint", "u").replace("int", "i")
