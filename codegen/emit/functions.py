"""A routine as a C function."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensoregg.codegen.emit.expressions import Expressions, Name
from tensoregg.codegen.emit.support import Support
from tensoregg.codegen.loops.affine import Index, Lane, lane_among
from tensoregg.codegen.loops.statements import (
    Assign,
    Body,
    Branch,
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
from tensoregg.codegen.loops.values import Substitution, conjunction, variables_in
from tensoregg.codegen.memory import ALIGNMENT
from tensoregg.codegen.schedule.kernels import Routine

INDENT = "    "


def function_text(routine: Routine, support: Support) -> tuple[list[str], str]:
    """A routine's parameters and its body. Equal routines get equal texts."""
    writer = _Writer(support)
    parameters = ["struct team team"]
    for buffer, is_written in routine.parameters.items():
        prefix = "s" if buffer in routine.scratch else "y" if is_written else "x"
        element = f"{'' if is_written else 'const '}{support.simd.element(buffer.dtype)}"
        parameters.append(f"{element} *restrict {writer.name(buffer, prefix)}")
    writer.names[routine.part.serial] = "part"
    with writer.block(f"EACH_PART({routine.part.extent})"):
        writer.body(routine.body)
    if any(isinstance(s, Store) and s.streams for s in flattened(routine.body)):
        writer.lines.append(f"{INDENT}{support.simd.stream_fence()};")
    return parameters, "\n".join(writer.lines)


class _Writer:
    def __init__(self, support: Support) -> None:
        self.support, self.simd = support, support.simd
        self.names: dict[Name, str] = {}
        self.lines: list[str] = []
        self._counts: Counter[str] = Counter()
        self._depth = 1

    def name(self, thing: Name, prefix: str) -> str:
        if thing not in self.names:
            self.names[thing] = self._fresh(prefix)
        return self.names[thing]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self._line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def body(self, body: Body) -> None:
        for nested, run in itertools.groupby(body, lambda s: isinstance(s, Loop | Branch)):
            statements = list(run)
            code = self._expressions(() if nested else statements)
            for statement in statements:
                self._statement(statement, code)
                code.next_statement()

    def _expressions(self, statements: Sequence[Statement]) -> Expressions:
        roots = [value for statement in statements for value in parts_of(statement)[0]]
        written = {s.buffer for s in statements if isinstance(s, Store | StoreTransposed)}
        return Expressions(self.simd, self.names, self._declare, roots, written)

    def _statement(self, statement: Statement, code: Expressions) -> None:
        match statement:
            case Loop():
                self._loop(statement, code)
            case Branch(conditions, then, otherwise):
                with self.block(f"if ({code.test(conditions)})"):
                    self.body(then)
                with self.block("else"):
                    self.body(otherwise)
            case Store():
                self._store(statement, code)
            case Assign(register, value):
                text = code.value(value, register.width)
                if register in self.names:
                    self._line(f"{self.names[register]} = {text};")
                else:
                    kind = self.simd.type(register.dtype, register.width)
                    self._line(f"{kind} {self.name(register, 'acc')} = {text};")
            case Point(pointer, buffer, index, conditions, fallback):
                target = code.address(buffer, index)
                if fallback is not None:
                    target = f"{code.test(conditions)} ? {target} : {self.names[fallback]}"
                element = self.simd.element(pointer.dtype)
                self._line(f"const {element} *{self.name(pointer, 'row')} = {target};")
            case Reserve(buffer):
                element, name = self.simd.element(buffer.dtype), self.name(buffer, "tile")
                self._line(f"_Alignas({ALIGNMENT}) {element} {name}[{buffer.size}];")
            case Prefetch(buffer, index):
                self._line(f"PREFETCH({code.address(buffer, index)});")
            case StoreTransposed():
                self._store_transposed(statement, code)
            case SortRow(keys, positions):
                carried = self.names[positions] if positions else "0"
                arguments = f"{self.names[keys]}, {carried}, {keys.size // 2}"
                self._line(f"{self.support.sort(keys.dtype)}({arguments});")

    def _loop(self, loop: Loop, code: Expressions) -> None:
        var = loop.var
        if var.extent == 1 and loop.window is None:
            self.body(loop.body)
            return
        start, stop = _limits(loop, code)
        i = self.name(var.serial, "i")
        with self.block(f"for (int64_t {i} = {start}; {i} < {stop}; {i}++)"):
            self.body(loop.body)

    def _store(self, store: Store, code: Expressions) -> None:
        lane = lane_among(variables_in(store.conditions, [store.index]))
        stride, lanes = (store.index.stride(lane), lane.width) if lane else (1, 1)
        value, dtype = code.value(store.value, lanes), store.buffer.dtype
        if store.streams and not value.isidentifier():
            value = self._declare(self.simd.type(dtype, lanes), value)
        if stride:
            self._write(store, value, lane, stride, code)
            return
        assert lane is not None
        vector = self._declare(self.simd.type(dtype, lanes), value)
        for i in range(lane.extent):
            at = Substitution({lane: Index.of(i)})
            if (conditions := conjunction(map(at, store.conditions))) is not None:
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
        self._line(f"if ({code.test(uniform)}) {text};" if uniform else f"{text};")

    def _store_transposed(self, store: StoreTransposed, code: Expressions) -> None:
        dtype, width = store.buffer.dtype, store.width
        rows = ", ".join([code.value(row, width) for row in store.rows])
        array = self._fresh("rows")
        self._line(f"{self.simd.type(dtype, width)} {array}[{width}] = {{{rows}}};")
        self._line(f"{self.simd.transpose(dtype, width, array)};")
        for i in range(width):
            address = code.address(store.buffer, Index.of(i * width))
            self._line(f"{self.simd.store(dtype, width, address, f'{array}[{i}]')};")

    def _declare(self, kind: str, text: str) -> str:
        name = self._fresh("v")
        self._line(f"const {kind} {name} = {text};")
        return name

    def _fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def _line(self, text: str) -> None:
        self.lines.append(INDENT * self._depth + text)


def _limits(loop: Loop, code: Expressions) -> tuple[str, str]:
    """Where a loop starts and stops: its variable's range, within its window if that can matter."""
    var = loop.var
    start, stop = str(var.start), str(var.stop)
    if loop.window is None:
        return start, stop
    low, high = loop.window
    if low.bounds[1] > var.start:
        text = code.index(low)
        start = text if low.bounds[0] >= var.start else f"MAX({text}, {start})"
    if high.bounds[0] < var.stop:
        text = code.index(high)
        stop = text if high.bounds[1] <= var.stop else f"MIN({text}, {stop})"
    return start, stop
