"""The C that calls an export's kernels: it checks the sizes, finds memory and reports failures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from tensoregg.export.interface import Interface
from tensoregg.export.parameters import Parameter, element, identifiers
from tensoregg.export.text import failure_reports, quoted
from tensoregg.ir import TensorType, dims
from tensoregg.ir.dims import Dim, Symbol
from tensoregg.ir.dtypes import is_signed
from tensoregg.machine.layout import ALIGNMENT, PAGE, STATUS_WORDS, Layout, Segment


@dataclass(frozen=True)
class Calls:
    name: str
    interface: Interface
    arrays: Sequence[Parameter]
    layout: Layout

    @cached_property
    def sizes(self) -> dict[Symbol, str]:
        """The parameter that gives each open size."""
        given = self.layout.segments[0].symbols if self.layout.segments else ()
        return dict(zip(given, identifiers([("size", s.name) for s in given]), strict=True))

    def run(self) -> Iterator[str]:
        """The body of the exported function."""
        layout = self.layout
        pointers = [
            "NULL" if x.is_lent else f"(void *){'&' * x.is_by_value}{x.identifier}"
            for x in self.arrays
        ]
        # Until a kernel says otherwise, each check holds, and there are no indices.
        for i, x in enumerate(self._hidden):
            is_greatest = i >= len(self.interface.checks) and (i - len(self.interface.checks)) % 2
            yield f"{element(x)} check{i} = {0 if is_greatest else 1};"
            pointers.append(f"&check{i}")
        if layout.failures is not None:
            yield f"union {{ int64_t integer; double real; }} status[{STATUS_WORDS}] = {{0}};"
            pointers.insert(0, "status")
        if not layout.segments:
            yield _array("void *const arguments", len(pointers) + 1, [*pointers, "NULL"])
            yield from self._kernels(0)
            return
        yield _array("int64_t sizes", 1 + len(layout.symbols), ["0", *self.sizes.values()])
        pointers.append("sizes")
        yield _array("void *arguments", len(pointers) + len(layout.segments), pointers)
        yield "int wrapped = 0;"
        for number, segment in enumerate(layout.segments):
            yield from self._prepared(number, segment)
            yield f"arguments[{len(pointers) + number}] = self->arenas[{number}].data;"
            yield from self._kernels(number)
        yield from self._lent()

    def main(self) -> Iterator[str]:
        """The lines of the main program between opening the instance and closing it."""
        if self.sizes:
            values = (f"size_in(argv[{2 + i}])" for i in range(len(self.sizes)))
            yield f"const int64_t sizes[] = {{0, {', '.join(values)}}};"
        passed, first = [f"sizes[{1 + i}]" for i in range(len(self.sizes))], 2 + len(self.sizes)
        for i, x in enumerate(self.arrays, first):
            if x.is_lent:
                yield f"const {x.element} *{x.identifier};"
                yield f"int64_t shape{i}[{x.type.ndim}];"
                passed += [f"&{x.identifier}", f"shape{i}"]
                continue
            path = f"argv[{i}]" if x.is_input else "NULL"
            made = f"array({quoted(x.identifier)}, {self._size(x.type.nbytes)}, {path})"
            yield f"{x.element} *{x.identifier} = {made};"
            passed.append(f"{'*' * x.is_by_value}{x.identifier}")
        yield f"status = {self.name}_run({', '.join(['instance', *passed])});"
        yield f'if (status) fail("{self.name}", {self.name}_message(instance, status));'
        for i, x in enumerate(self.arrays, first):
            count = (
                f"shown({quoted(x.identifier)}, shape{i}, {x.type.ndim})"
                if x.is_lent
                else x.type.size
            )
            if not x.is_input:
                yield f"save({x.identifier}, {count} * sizeof *{x.identifier}, argv[{i}]);"
        yield from (f"free({x.identifier});" for x in self.arrays if not x.is_lent)

    @property
    def _hidden(self) -> Sequence[TensorType]:
        """The outputs that the caller does not see: checks, indices' extremes and sizes."""
        return self.layout.outputs[len(self.interface.outputs) :]

    def _prepared(self, number: int, segment: Segment) -> Iterator[str]:
        def required(test: str, complaint: str) -> str:
            return f"if (!({test}) || wrapped) return refused(self, {quoted(complaint)});"

        def holding(block: str, nbytes: str) -> str:
            return (
                f"if (!holds(&{block}, {nbytes}, &wrapped)) return {self.name.upper()}_NO_MEMORY;"
            )

        yield f"sizes[0] = {number};"
        decided = self.layout.decided
        for symbol in segment.symbols:
            value, low, high = map(self._size, (symbol.atom, symbol.low, symbol.high))
            if symbol in decided:
                yield f"{value} = check{len(self._hidden) - len(decided) + decided.index(symbol)};"
            what = "a size that the data decides" if symbol in decided else symbol
            complaint = f"{what} must lie in [{symbol.low}, {symbol.high}]"
            yield required(f"{low} <= {value} && {value} <= {high}", complaint)
        for condition, cause in self.layout.requirements:
            if self.layout.segment_knowing([condition.difference]) == number:
                test = f"{self._size(condition.difference)} {condition.relation} 0"
                yield required(test, f"{condition} is needed by {cause}")
        for result, (position, x) in enumerate(self._lent_arrays):
            if self.layout.segment_knowing(x.type.shape) == number:
                block = f"self->results[self->turn][{result}]"
                yield holding(block, self._size(x.type.nbytes))
                yield f"arguments[{position}] = {block}.data;"
        slots = _nested("PLUS", (self._largest(slot, ALIGNMENT) for slot in segment.slots), "0")
        scratch = f"TIMES({self.layout.threads}, {self._largest(segment.scratch, PAGE)})"
        yield holding(f"self->arenas[{number}]", f"PLUS(ROUNDED({slots}, {PAGE}), {scratch})")

    def _kernels(self, number: int) -> Iterator[str]:
        """A check that fails may have led to a bad index, so it is reported first."""
        layout, first = self.layout, len(self.interface.checks)
        arena = f"self->arenas[{number}].data"
        yield f"{self.name}_kernels(arguments, self->table, {arena}, {layout.threads});"
        yield from failure_reports(self.name, layout.failures or ())
        for i, (_, complaint) in enumerate(self.interface.checks):
            yield f"if (!check{i}) return failed(self, {quoted(complaint)});"
        for i, extent in enumerate(layout.index_extents):
            least, greatest = (f"check{first + 2 * i + end}" for end in range(2))
            for index in (least, greatest) if layout.segment_knowing([extent]) <= number else ():
                is_negative = f"{index} < 0" if is_signed(self._hidden[first + 2 * i].dtype) else 0
                outside = (
                    f"is_outside(self, {is_negative}, (uint64_t){index}, {self._size(extent)})"
                )
                yield f"if ({least} <= {greatest} && {outside})"
                yield f"    return {self.name.upper()}_OUT_OF_RANGE;"

    @property
    def _lent_arrays(self) -> list[tuple[int, Parameter]]:
        """With their positions among the arguments."""
        placed = enumerate(self.arrays, self.layout.failures is not None)
        return [(position, x) for position, x in placed if x.is_lent]

    def _lent(self) -> Iterator[str]:
        for position, x in self._lent_arrays:
            yield f"*{x.identifier} = arguments[{position}];"
            for axis, extent in enumerate(x.type.shape):
                yield f"shape_of_{x.identifier}[{axis}] = {self._size(extent)};"
        yield "self->turn ^= 1;"

    def _largest(self, sizes: Iterable[int], alignment: int) -> str:
        return f"ROUNDED({_nested('larger', ['0', *map(self._size, sizes)], '0')}, {alignment})"

    def _size(self, size: int) -> str:
        if not isinstance(size, Dim):
            return str(size)
        products = (
            [*[str(c)] * (c != 1), *map(self._atom, monomial)] for monomial, c in size.terms
        )
        return _nested("PLUS", (_nested("TIMES", factors, "1") for factors in products), "0")

    def _atom(self, atom: dims.Atom) -> str:
        if isinstance(atom, Symbol):
            return f"sizes[{1 + self.layout.symbols.index(atom)}]"
        if isinstance(atom, dims.Excess):
            return f"larger({self._size(atom.operand)}, 0)"
        return f"quotient({self._size(atom.dividend)}, {self._size(atom.divisor)})"


def _array(declarator: str, length: int, first: Iterable[str]) -> str:
    return f"{declarator}[{length}] = {{{', '.join(first)}}};"


def _nested(function: str, operands: Iterable[str], identity: str) -> str:
    return reduce(lambda a, b: f"{function}({a}, {b})", list(operands) or [identity])
