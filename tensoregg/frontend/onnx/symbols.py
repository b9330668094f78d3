"""The symbols for a model's open dimensions: which are equal, their ranges and their hints.

Exporters name dimensions wrongly or not at all, so the names are only a first guess. What an
import had to assume of them is solved, and the model is imported again with simpler sizes.
"""

import bisect
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from tensoregg.frontend.onnx.signature import Dimensions
from tensoregg.ir import Graph, Shape, dims, ops
from tensoregg.ir.dims import Condition, Dim, Sizes, Symbol
from tensoregg.ir.traits import Role

# The hints are chosen from the model alone, so that any first call finds its code in the cache.
LIKELY_BATCH, LIKELY_LENGTH, LIKELY_SIDE = 2, 128, 224
# They are doubled until a program looks worth tiling and sharing among threads: until each weight
# is used this often, or if there are none, until a tensor has this many elements.
_LIKELY_REUSE, _LIKELY_ELEMENTS = 48, 2**17
_MAX_DOUBLINGS = 16
# A higher least size than this stays a condition.
_MAX_RAISED = 1024


@dataclass(frozen=True)
class Sizing:
    """The sizes that an import takes."""

    shapes: Mapping[str, Shape]
    aliases: Mapping[str, int] = field(default_factory=dict)
    """By name, the sizes that data decides and that turn out to equal earlier ones."""

    @classmethod
    def of(
        cls, declared: Mapping[str, Dimensions], call: Mapping[str, Shape] | None = None
    ) -> "Sizing":
        """Dimensions of one name are one symbol, as far as `call` agrees."""
        symbols: dict[object, Symbol] = {}
        shapes = {}
        for name, dimensions in declared.items():
            shape = []
            for axis, label in enumerate(dimensions):
                if isinstance(label, str):
                    label = f"{name}_{axis}" if label == "?" else label
                    key = label, call and call[name][axis]
                    fresh = Symbol(_unused(label, symbols.values()), hint=_hint(dimensions, axis))
                    label = symbols.setdefault(key, fresh).dim
                shape.append(label)
            shapes[name] = tuple(shape)
        return cls(shapes)

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return dims.symbols_in(extent for shape in self.shapes.values() for extent in shape)

    def given(self, sizes: Sizes) -> "Sizing":
        shapes = self.shapes.items()
        return Sizing({name: tuple(dims.substitute(n, sizes) for n in x) for name, x in shapes})

    def refined(self, conditions: Iterable[Condition], decided: Collection[Symbol]) -> "Sizing":
        """With those of the conditions built in that the symbols themselves can express."""
        conditions = list(dict.fromkeys(conditions))
        sizes = {symbol: symbol.dim for symbol in self.symbols}
        aliases = dict(self.aliases)
        for assumed in sorted(conditions, key=lambda condition: condition.relation != "=="):
            if not isinstance(condition := assumed.given(sizes), Condition):
                continue
            involved = dims.symbols_in([condition.difference])
            solved = solution(condition.difference) if condition.relation == "==" else None
            if late := [symbol for symbol in decided if symbol in involved]:
                if solved and solved[0] == late[-1]:
                    aliases.setdefault(late[-1].name, solved[1])
            elif all(symbol in dims.symbols_in(sizes.values()) for symbol in involved):
                step = dict([solved]) if solved else {s: _narrowed(s, condition) for s in involved}
                sizes = {symbol: dims.substitute(size, step) for symbol, size in sizes.items()}
        refined = self.given(sizes)
        return refined if refined.shapes != self.shapes else Sizing(self.shapes, aliases)

    def rehinted(self, graph: Graph) -> "Sizing":
        """With hints at which `graph` is valid and has a usual amount of work."""
        growing = [s for s in self.symbols if s.hint > LIKELY_BATCH] or list(self.symbols)
        hints = {s: s.hint for s in (*self.symbols, *(symbol for symbol, _ in graph.sizes))}
        for _ in range(_MAX_DOUBLINGS if growing else 0):
            doubled = hints | {s: min(2 * hints[s], s.high) for s in growing}
            now, then = _usualness(graph, hints), _usualness(graph, doubled)
            if now >= 1 or 0 < then < 1.5 * now:
                break
            hints = doubled
        changed = {s: replace(s, hint=hints[s]).dim for s in growing if hints[s] != s.hint}
        return self.given(changed) if changed and _usualness(graph, hints) else self


def solution(difference: int) -> tuple[Symbol, int] | None:
    """A symbol, and the size that it is if `difference` is zero. No size is negative."""
    found = []
    if isinstance(difference, Dim):
        difference //= math.gcd(*(coefficient for _, coefficient in difference.terms))
    for symbol in dims.symbols_in([difference]):
        for size in (symbol.atom - difference, symbol.atom + difference):
            is_free = symbol not in dims.symbols_in([size])
            if is_free and _is_polynomial(size) and dims.possible(size >= 0):
                found.append((symbol, size))
    # A sum rather than a difference; and then the latest of those that data decides, if any.
    return min(found, key=lambda x: (not dims.proved(x[1] >= 0), _age(x[0])), default=None)


def _age(symbol: Symbol) -> tuple[int, int, str]:
    is_decided = symbol.name.startswith("#")
    return -1 - int(symbol.name[1:]) if is_decided else 0, -len(symbol.name), symbol.name


def _is_polynomial(size: int) -> bool:
    return not isinstance(size, Dim) or all(isinstance(atom, Symbol) for atom in size.atoms)


def _narrowed(symbol: Symbol, condition: Condition) -> int:
    """The symbol without those values at the ends of its range that never meet the condition."""

    def fails_up_to(end: int) -> bool:
        return not dims.possible(condition.given({symbol: replace(symbol, high=end).dim}))

    low, high = symbol.low, symbol.high
    if condition.relation == ">=" and not isinstance(
        most := condition.difference + symbol.atom, Dim
    ):
        high = min(high, most)
    elif fails_up_to(low):
        ends = range(low, min(high, low + _MAX_RAISED))
        low += bisect.bisect_left(ends, True, key=lambda end: not fails_up_to(end))
    return replace(symbol, low=low, high=high, hint=min(max(symbol.hint, low), high)).dim


def _usualness(graph: Graph, sizes: Sizes) -> float:
    """Zero if the sizes are too small to be valid, and one or more if they are large enough."""
    if not all(dims.possible(c.given(sizes)) for c in graph.requirements if c.relation == ">="):
        return 0
    work = weights = 0
    for term in graph.terms:
        if term.traits.role is Role.TILED and term.args[1].is_known and not term.type.is_static:
            columns = term.shape[1 if isinstance(term.op, ops.Conv) else -1]
            weights += term.args[1].size
            work += term.args[1].size * dims.substitute(term.size, sizes) // max(columns, 1)
    if weights:
        return work / weights / _LIKELY_REUSE
    shapes = {term.shape for term in graph.terms}
    largest = max((dims.substitute(math.prod(shape), sizes) for shape in shapes), default=0)
    return largest / _LIKELY_ELEMENTS


def _hint(dimensions: Dimensions, axis: int) -> int:
    if axis == 0 and len(dimensions) > 1:
        return LIKELY_BATCH
    if "+" in str(dimensions[axis]):  # as in "past_length + length"
        return LIKELY_LENGTH * 2
    is_image = len(dimensions) == 4 and sum(isinstance(n, str) for n in dimensions[1:]) > 1
    return LIKELY_SIDE if is_image else LIKELY_LENGTH


def _unused(label: str, symbols: Iterable[Symbol]) -> str:
    taken = {symbol.name for symbol in symbols}
    name = re.sub(r"\W+", "_", label, flags=re.ASCII)[:48]
    while name in taken or not name[0].isalpha():
        name = f"{name}_{len(taken)}" if name[0].isalpha() else f"n{name}"
    return name
