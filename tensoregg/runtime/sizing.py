"""A program's arithmetic on sizes, compiled to Python once, and the errors for sizes it refuses."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from tensoregg.ir import Graph, TensorType, build, dims
from tensoregg.ir.binding import bind, check
from tensoregg.ir.dims import Dim, Symbol
from tensoregg.ir.types import Shape
from tensoregg.machine.layout import ALIGNMENT, PAGE, Layout, Segment


class Measures(NamedTuple):
    """What a segment needs, for some values of the symbols that are known by then."""

    arena_bytes: int
    inputs: tuple[Shape, ...]
    outputs: dict[int, Shape]
    """By position, those whose shapes were not known before, and that need memory."""
    index_extents: tuple[int | None, ...]


class Sizing:
    def __init__(self, layout: Layout, inputs: Mapping[str, TensorType]) -> None:
        placeholders = (build.placeholder(name, x.dtype, x.shape) for name, x in inputs.items())
        self._graph = Graph(tuple(placeholders), (), conditions=layout.requirements)
        self._symbols = layout.symbols
        shapes = [x.shape for x in inputs.values()]
        self._ranks = list(map(len, shapes))
        self._axes = [
            next((i, shape.index(s.atom)) for i, shape in enumerate(shapes) if s.atom in shape)
            for s in layout.segments[0].symbols
        ]
        self._measures = [_compiled(layout, i, shapes) for i in range(len(layout.segments))]

    def bound(self, shapes: tuple[Shape, ...]) -> tuple[tuple[int, ...], Measures]:
        """The values of the first segment's symbols for inputs of these shapes, and its needs."""
        if list(map(len, shapes)) == self._ranks:
            values = tuple(shapes[i][axis] for i, axis in self._axes)
            if (measures := self._measures[0](*values)) and measures.inputs == shapes:
                return values, measures
        bind(self._graph, shapes)
        raise AssertionError(f"the shapes {shapes} were refused for no reason")

    def measured(self, segment: int, values: tuple[int, ...]) -> Measures:
        return self._measures[segment](*values) or self._refuse(values)

    def _refuse(self, values: tuple[int, ...]) -> NoReturn:
        check(self._graph, dict(zip(self._symbols, values, strict=False)))
        raise AssertionError(f"the sizes {values} were refused for no reason")


def _compiled(
    layout: Layout, number: int, inputs: Sequence[Shape]
) -> Callable[..., Measures | None]:
    """A function of the symbols known at segment `number`. It gives None for values it refuses."""
    segment = layout.segments[number]
    code = _Code([s for earlier in layout.segments[: number + 1] for s in earlier.symbols])
    for symbol in segment.symbols:
        code.require(" <= ".join(map(code.size, (symbol.low, symbol.atom, symbol.high))))
    for condition, _ in layout.requirements:
        if layout.segment_knowing([condition.difference]) == number:
            code.require(f"{code.size(condition.difference)} {condition.relation} 0")
    aliased = dict(layout.aliases)
    outputs = (
        f"{i}: {code.shape(x.shape)}"
        for i, x in enumerate(layout.outputs)
        if layout.segment_knowing(x.shape) == number and i not in aliased
    )
    extents = (
        code.size(n) if layout.segment_knowing([n]) <= number else "None"
        for n in layout.index_extents
    )
    fields = _arena(segment, layout.threads, code), _tuple(map(code.shape, inputs))
    return code.function(
        f"Measures({', '.join(fields)}, {{{', '.join(outputs)}}}, {_tuple(extents)})"
    )


def _arena(segment: Segment, threads: int, code: "_Code") -> str:
    def largest(sizes: Iterable[int], alignment: int) -> str:
        return f"-(-max({_tuple(map(code.size, (0, *sizes)))}) // {alignment}) * {alignment}"

    slots = f"sum({_tuple(largest(slot, ALIGNMENT) for slot in segment.slots)})"
    return f"-(-{slots} // {PAGE}) * {PAGE} + {threads} * {largest(segment.scratch, PAGE)}"


def _tuple(texts: Iterable[str]) -> str:
    return f"({''.join(f'{text}, ' for text in texts)})"


class _Code:
    """A Python function of symbols, in the writing. It holds only numbers and generated names."""

    def __init__(self, symbols: Sequence[Symbol]) -> None:
        self._names: dict[dims.Atom, str] = {symbol: f"n{i}" for i, symbol in enumerate(symbols)}
        self._shapes: dict[Shape, str] = {}
        self._lines = [f"def measure({', '.join(self._names.values())}):"]

    def size(self, size: int) -> str:
        if not isinstance(size, Dim):
            return str(size)
        return " + ".join("*".join([str(c), *map(self._atom, m)]) for m, c in size.terms)

    def shape(self, shape: Shape) -> str:
        """Each is worked out once, since a model's layers repeat them."""
        if shape not in self._shapes:
            text = _tuple(map(self.size, shape))
            self._shapes[shape] = name = f"s{len(self._shapes)}"
            self._lines.append(f" {name} = {text}")
        return self._shapes[shape]

    def require(self, condition: str) -> None:
        self._lines.append(f" if not {condition}: return None")

    def function(self, result: str) -> Callable[..., Measures | None]:
        scope = {"Measures": Measures}
        exec("\n".join([*self._lines, f" return {result}"]), scope)
        return scope["measure"]

    def _atom(self, atom: dims.Atom) -> str:
        if atom not in self._names:
            assert not isinstance(atom, Symbol), f"nothing gives {atom} its value"
            form = "max({0}, 0)" if isinstance(atom, dims.Excess) else "({1}) and ({0}) // ({1})"
            text = form.format(*map(self.size, atom.parts))
            self._names[atom] = f"n{len(self._names)}"
            self._lines.append(f" {self._names[atom]} = {text}")
        return self._names[atom]
