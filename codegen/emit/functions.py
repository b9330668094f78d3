"""A routine as a C function."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tensoregg.codegen.emit.expressions import Expressions, Name
from tensoregg.codegen.emit.integers import Integers
from tensoregg.codegen.emit.support import Support
from tensoregg.codegen.loops.affine import Index, Lane, Var, lane_among
from tensoregg.codegen.loops.ragged import lane_positions
from tensoregg.codegen.loops.statements import (
    Assign,
    Body,
    Branch,
    FindExtreme,
    FindTrue,
    Invoke,
    Loop,
    Point,
    Prefetch,
    Reserve,
    SortRow,
    Statement,
    Store,
    StoreTransposed,
    flattened,
    parts_of,
)
from tensoregg.codegen.loops.values import (
    Buffer,
    Substitution,
    Value,
    conjunction,
    variables_in,
    within,
)
from tensoregg.codegen.schedule.kernels import Routine
from tensoregg.ir.dims import Symbol, is_static, possible, proved
from tensoregg.ir.dtypes import INT64
from tensoregg.machine.layout import ALIGNMENT

INDENT = "    "
LINE_WIDTH = 100


class Function(NamedTuple):
    parameters: tuple[str, ...]
    body: str
    symbols: tuple[Symbol, ...]
    """Those whose values it takes, between its team and its buffers."""


def function_text(
    routine: Routine, support: Support, firsts: tuple[int, ...] | None = None
) -> Function:
    """Equal routines get equal texts.

    `firsts` gives for each buffer the first that has the same memory. Those are one pointer.
    """
    writer, buffers, parameters = Writer(support), list(routine.parameters), []
    alike: dict[int, list[Buffer]] = defaultdict(list)
    for first, buffer in zip(firsts or range(len(buffers)), buffers, strict=True):
        alike[first].append(buffer)
    for same in alike.values():
        is_written = any(routine.parameters[buffer] for buffer in same)
        prefix = "s" if same[0] in routine.scratch else "y" if is_written else "x"
        element = f"{'' if is_written else 'const '}{support.simd.element(same[0].dtype)}"
        writer.names |= dict.fromkeys(same, name := writer.fresh(prefix))
        parameters.append(f"{element} *restrict {name}")
    parts = writer.integers.size(routine.part.extent)
    writer.loop(f"EACH_PART({parts})", routine.part, "part", routine.body)
    if any(isinstance(s, Store) and s.streams for s in flattened(routine.body)):
        writer.line(f"{support.simd.stream_fence()};")
    return writer.function("struct team team", parameters)


def call_text(head: str, arguments: Sequence[str], margin: str) -> str:
    """`head(arguments)`, broken between arguments where it would overrun a line at `margin`."""
    lines = [f"{head}("]
    for i, argument in enumerate(arguments):
        if i and len(margin + lines[-1] + argument) + 4 > LINE_WIDTH:
            lines[-1:] = [lines[-1].rstrip(), INDENT * 2]
        lines[-1] += f"{argument}, "
    return "\n".join(lines).removesuffix(", ") + ")"


class Writer:
    """The lines of one function. A symbol that it does not bind is a parameter, unless `given`."""

    def __init__(
        self, support: Support, given: Callable[[Symbol], str] | None = None, depth: int = 1
    ) -> None:
        self.support, self.simd = support, support.simd
        self.names: dict[Name, str] = {}
        self.integers = Integers(given or self._parameter)
        self.lines: list[str] = []
        self._symbols: dict[Symbol, str] = {}
        self._counts: Counter[str] = Counter()
        self._depth = depth

    def function(self, first: str | None, buffers: Sequence[str]) -> Function:
        """With a `first` parameter, then its symbols, and then these."""
        sizes = (f"int64_t {name}" for name in self._symbols.values())
        lines = [*(INDENT + line for line in self.integers.declarations), *self.lines]
        parameters = *filter(None, [first]), *sizes, *buffers
        return Function(parameters, "\n".join(lines), tuple(self._symbols))

    def inline(self, body: Body, pointers: Mapping[Buffer, str]) -> None:
        """Another routine's statements, on the buffers at these addresses."""
        outer, self.names = self.names, dict[Name, str](pointers.items())
        self.body(body)
        self.names = outer

    def name(self, thing: Name, prefix: str) -> str:
        if thing not in self.names:
            self.names[thing] = self.fresh(prefix)
        return self.names[thing]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def binding(self, variable: Var | Symbol, name: str) -> Iterator[None]:
        """The lines in which a variable has this name, after those of the sizes that it gives."""
        with self.integers.binding(variable, name) as scope:
            top = len(self.lines)
            yield
            self.lines[top:top] = [INDENT * self._depth + line for line in scope.declarations]

    def loop(self, header: str, var: Var, name: str, body: Body) -> None:
        with self.block(header), self.binding(var, name):
            self.body(body)

    def body(self, body: Body) -> None:
        for nested, run in itertools.groupby(body, lambda s: isinstance(s, Loop | Branch)):
            statements = list(run)
            code = self._expressions(() if nested else statements)
            for statement in statements:
                self._statement(statement, code)
                code.next_statement()

    def _expressions(self, statements: Sequence[Statement]) -> Expressions:
        roots = [value for statement in statements for value in parts_of(statement)[0]]
        stores = [s for s in statements if isinstance(s, Store | StoreTransposed)]
        return Expressions(self.simd, self.names, self.integers, self, roots, stores)

    def _statement(self, statement: Statement, code: Expressions) -> None:
        match statement:
            case Loop():
                self._loop(statement, code)
            case Branch(conditions, then, otherwise):
                with self.block(f"if ({code.test(conditions)})"):
                    self.body(then)
                if otherwise:
                    with self.block("else"):
                        self.body(otherwise)
            case Store():
                self._store(statement, code)
            case Assign(register, value):
                text = code.value(value, register.width)
                if register in self.names:
                    self.line(f"{self.names[register]} = {text};")
                else:
                    kind = self.simd.type(register.dtype, register.width)
                    self.line(f"{kind} {self.name(register, 'acc')} = {text};")
            case Point(pointer, buffer, index, conditions, fallback):
                target = code.address(buffer, index)
                if fallback is not None:
                    target = f"{code.test(conditions)} ? {target} : {self.names[fallback]}"
                element = self.simd.element(pointer.dtype)
                self.line(f"const {element} *{self.name(pointer, 'row')} = {target};")
            case Reserve(buffer):
                element, name = self.simd.element(buffer.dtype), self.name(buffer, "tile")
                self.line(f"_Alignas({ALIGNMENT}) {element} {name}[{buffer.size}];")
            case Prefetch(buffer, index):
                self.line(f"PREFETCH({code.address(buffer, index)});")
            case StoreTransposed():
                self._store_transposed(statement, code)
            case SortRow():
                self._sort(statement, code)
            case FindExtreme(fn, source, result, length):
                function = self.support.find_extreme(source.buffer.dtype, fn)
                found = f"{function}({code.address(*source)}, {code.size(length)})"
                self.line(f"{self.simd.store(INT64, 1, code.address(*result), found)};")
            case Invoke(function, operands, results, sizes):
                addresses = ", ".join(f"(void *){self.names[b]}" for b in (*operands, *results))
                numbers = ", ".join(map(code.size, sizes))
                lists = f"(void *const[]){{{addresses}}}", f"(const int64_t[]){{{numbers}}}"
                self.line(f"{self.support.function(function)}({', '.join(lists)});")
            case FindTrue(mask, positions):
                arrays = (f"{self.names[b]}, {code.size(b.size)}" for b in (mask, positions))
                self.line(f"{self.support.find_true()}({', '.join(arrays)});")

    def _loop(self, loop: Loop, code: Expressions) -> None:
        var = loop.var
        if var.extent == 1 and loop.window is None:
            self.body(loop.body)
            return
        start, stop = _limits(loop, code)
        i = self.name(var.serial, "i")
        self.loop(f"for (int64_t {i} = {start}; {i} < {stop}; {i}++)", var, i, loop.body)

    def _store(self, store: Store, code: Expressions) -> None:
        lane = lane_among(variables_in(store.conditions, [store.index]))
        stride, lanes = (store.index.step(lane), lane.width) if lane else (1, 1)
        value, dtype = code.value(store.value, lanes), store.buffer.dtype
        if store.streams and not value.isidentifier():
            value = self.temporary(self.simd.type(dtype, lanes), value)
        if stride:
            self._write(store, value, lane, stride, code)
            return
        assert lane is not None
        vector = self.temporary(self.simd.type(dtype, lanes), value)
        for i, position in enumerate(lane_positions(lane)):
            at, is_active = Substitution({lane: position}), within(Index.of(i), 0, lane.extent)
            if (conditions := conjunction([is_active, *map(at, store.conditions)])) is not None:
                one = Store(store.buffer, at.index(store.index), store.value, conditions)
                self._write(one, self.simd.lane(dtype, lanes, vector, str(i)), None, 1, code)

    def _write(
        self, store: Store, value: str, lane: Lane | None, stride: int, code: Expressions
    ) -> None:
        uniform = [condition for condition in store.conditions if condition.lanes == 1]
        mask = code.mask([c for c in store.conditions if c not in uniform], lane)
        address, lanes = code.address(store.buffer, store.index), lane.width if lane else 1
        text = self.simd.store(store.buffer.dtype, lanes, address, value, mask, stride)
        if store.streams and stride == 1 and not mask and not uniform:
            streaming = self.simd.stream(store.buffer.dtype, lanes, address, value)
            aligned = f"IS_ALIGNED({address}, {lanes * store.buffer.dtype.itemsize})"
            text = f"if ({aligned}) {streaming}; else {text}"
        self.line(f"if ({code.test(uniform)}) {text};" if uniform else f"{text};")

    def _sort(self, row: SortRow, code: Expressions) -> None:
        dtype, positions = row.source.buffer.dtype, row.positions is not None
        places = [row.source, row.keys, *[row.positions] * positions, row.spare]
        arguments = [code.address(*place) if place else "0" for place in places]
        edges = ", ".join(code.size(edge) for span in row.wanted for edge in span)
        wanted = f"(struct wanted){{{len(row.wanted)}, (const int64_t[]){{{edges}}}}}"
        arguments += [code.size(row.length), wanted]
        function = self.support.sort(dtype, row.length, positions=positions)
        self.line(f"{function}({', '.join(arguments)});")

    def _store_transposed(self, store: StoreTransposed, code: Expressions) -> None:
        dtype, width = store.buffer.dtype, store.width
        rows = ", ".join([code.value(row, width) for row in store.rows])
        array = self.fresh("rows")
        self.line(f"{self.simd.type(dtype, width)} {array}[{width}] = {{{rows}}};")
        self.line(f"{self.simd.transpose(dtype, width, array)};")
        for i in range(width):
            address = code.address(store.buffer, Index.of(i * width))
            self.line(f"{self.simd.store(dtype, width, address, f'{array}[{i}]')};")

    def lane_array(self, value: Value, lane: Lane) -> str:
        array, at = Buffer(value.dtype, lane.width), Var.fresh(lane.extent)
        element, name = self.simd.element(value.dtype), self.name(array, "lanes")
        self.line(f"_Alignas({ALIGNMENT}) {element} {name}[{lane.width}] = {{0}};")
        self.body((Loop(at, (Store(array, at.index, Substitution({lane: at.index})(value)),)),))
        return name

    def temporary(self, kind: str, text: str) -> str:
        name = self.fresh("v")
        self.line(f"const {kind} {name} = {text};")
        return name

    def pointer(self, element: str, address: str) -> str:
        name = self.fresh("p")
        self.line(f"{element} *{name} = {address};")
        return name

    def _parameter(self, symbol: Symbol) -> str:
        return self._symbols.setdefault(symbol, f"n{len(self._symbols)}")

    def fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def line(self, text: str) -> None:
        self.lines.append(INDENT * self._depth + text)


def _limits(loop: Loop, code: Expressions) -> tuple[str, str]:
    """Where a loop starts and stops: its variable's range, within its window if that can matter."""
    var = loop.var
    start, stop = code.size(var.start), code.size(var.stop)
    if loop.window is None:
        return start, stop
    low, high = loop.window
    if not is_static([var.start, var.stop]):  # a proof would cost more than it saves
        return f"MAX({code.index(low)}, {start})", f"MIN({code.index(high)}, {stop})"
    if possible(low.bounds[1] > var.start):
        text = code.index(low)
        start = text if proved(low.bounds[0] >= var.start) else f"MAX({text}, {start})"
    if possible(high.bounds[0] < var.stop):
        text = code.index(high)
        stop = text if proved(high.bounds[1] <= var.stop) else f"MIN({text}, {stop})"
    return start, stop
