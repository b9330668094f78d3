"""The body of the entry point: calls of kernels, the barriers between them, and loops of both."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tensoregg.codegen.control.pace import BETWEEN_LOOKS, cycles, may_stop, period
from tensoregg.codegen.control.tree import (
    Abreast,
    Block,
    Choice,
    Item,
    Program,
    Repeat,
    Serial,
    Unit,
    buffers_within,
    is_parallel,
    is_straight,
)
from tensoregg.codegen.emit.flow import Flow
from tensoregg.codegen.emit.functions import INDENT, Writer, call_text
from tensoregg.codegen.emit.waves import write_waves
from tensoregg.codegen.loops.values import Buffer, Excerpt
from tensoregg.codegen.memory import Hazards
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import Symbol, least

MEET = "meet(&barrier, team);"
# Stands for the parts of work that every thread takes part in.
_ALL = 2


class Call(NamedTuple):
    name: str
    symbols: tuple[Symbol, ...]
    arguments: tuple[Buffer, ...]


class Context(NamedTuple):
    """What the entry point gives the code of a segment."""

    segment: int
    calls: Mapping[Unit, Call]
    address: Callable[[Buffer], str]
    has_status: bool
    stamp: Callable[..., str] | None
    """Notes the time at which a unit ended, and by default that it has run once more."""
    meets_to_stamp: bool


class Alone(Flow):
    """Code that one thread runs. To stop, it goes to the end."""

    def __init__(self, writer: Writer, program: Program, context: Context) -> None:
        super().__init__(writer, program)
        self.context, self._label = context, ""
        self._unwatched = 0.0  # cycles since the last look at the clock

    def whole(self, block: Block) -> None:
        self.block(block)
        if self._label:
            self.writer.line(f"{self._label}:;")

    def place(self, home: Buffer) -> str:
        return self.context.address(home)

    def scalar(self, buffer: Buffer) -> str:
        element = self.writer.simd.element(buffer.dtype)
        return f"*(const {element} *){self._argument(buffer)}"

    def run(self, item: Item) -> None:
        assert isinstance(item, Kernel | Serial)
        if self._is_look_due():
            self.end_step("1")
        self._call(item)
        if may_stop([item]):
            self._stop_if("status->code")
        if self.context.stamp:
            self.writer.line(self.context.stamp(item))

    def end_step(self, is_due: str | None) -> None:
        if is_due:
            self._stop_if(_giving_up(is_due))

    def steps(self, loop: Repeat, swap: Callable[[], None]) -> None:
        if loop.waves:
            is_due = "1" if period(loop) else None
            write_waves(self, loop, self._sweep, lambda: self.end_step(is_due))
        else:
            super().steps(loop, swap)

    def _sweep(self, kernel: Kernel, condition: str, counts: str) -> None:
        with self.writer.block(f"if ({condition})"):
            self.writer.line("const struct team team = {0, 1};")
            self._call(kernel)
        if stamp := self.context.stamp:
            self.writer.line(f"if (!team.thread) {stamp(kernel, counts)}")

    def _call(self, unit: Unit) -> None:
        name, symbols, buffers = self.context.calls[unit]
        leading = ["team"] if isinstance(unit, Kernel) else ["status"] * may_stop([unit])
        sizes = [self.writer.integers.size(symbol.atom) for symbol in symbols]
        arguments = [*leading, *sizes, *map(self._argument, buffers)]
        for line in f"{call_text(name, arguments, INDENT * 2)};".splitlines():
            self.writer.line(line)
        self._unwatched += cycles([unit])

    def _argument(self, buffer: Buffer) -> str:
        home = self.program.home(buffer)
        if home not in self.moving:
            return self.context.address(buffer)
        return (
            f"{self.moving[home]} + {buffer.start}"
            if isinstance(buffer, Excerpt)
            else self.moving[home]
        )

    def _is_look_due(self) -> bool:
        is_due = self.context.has_status and self._unwatched >= BETWEEN_LOOKS
        self._unwatched *= not is_due
        return is_due

    def _stop_if(self, condition: str) -> None:
        self._label = self._label or self.writer.fresh(f"stop{self.context.segment}_")
        self.writer.line(f"if ({condition}) goto {self._label};")


class Team(Alone):
    """Code that every thread runs. All take the same turns, and stop at the same barrier."""

    def __init__(
        self, writer: Writer, program: Program, context: Context, hazards: Hazards
    ) -> None:
        super().__init__(writer, program, context)
        self._hazards = hazards
        _, block = program.segments[context.segment]
        self._is_straight = is_straight(block)
        self._parts: list[int] = []  # of each kernel since the last barrier that was written
        self._may_have_skipped = False

    def scalar(self, buffer: Buffer) -> str:
        self._wait({buffer: False})
        return super().scalar(buffer)

    def run(self, item: Item) -> None:
        if isinstance(item, Abreast):
            self._side_by_side(item)
            return
        if not isinstance(item, Kernel):
            self._on_first_thread(item)
            return
        self._wait(item.buffers, item.part.extent)
        self._call(item)
        if stamp := self.context.stamp:
            if self.context.meets_to_stamp:
                self._meet()
            self.writer.line("if (!team.thread) " * self.context.meets_to_stamp + stamp(item))

    def repeat(self, loop: Repeat) -> None:
        if not is_parallel([loop]):
            self._on_first_thread(loop)
            return
        if self._hazards.is_pending:
            self._meet()  # here, and not in every step
        super().repeat(loop)

    def end_step(self, is_due: str | None) -> None:
        self._meet(is_due)

    def after_loop(self, loop: Repeat) -> None:
        if loop.condition:
            self._wait({loop.condition: False})

    def choose(self, choice: Choice) -> None:
        if is_parallel([choice]):
            super().choose(choice)
        else:
            self._on_first_thread(choice)

    def branch(self, block: Block) -> None:
        with self._hazards.perhaps():
            self.block(block)

    def _on_first_thread(self, item: Item) -> None:
        self._wait(buffers_within([item]), 1)
        self._on_thread("!team.thread", (item,))
        self._heed([item])
        if self.context.stamp and not self.context.meets_to_stamp:
            assert isinstance(item, Serial)
            self.writer.line(self.context.stamp(item))

    def _side_by_side(self, item: Abreast) -> None:
        """Only the first thread takes laps, so a timed program runs the loops in turn."""
        self._wait(buffers_within([item]))
        for i, loop in enumerate(item.loops):
            is_first = not i or self.context.stamp
            self._on_thread("!team.thread" if is_first else f"team.thread == {i} % team.size", loop)
        if may_stop([item]):
            self._meet()  # or the first thread would not know of a check that fails after its own
        self._heed([item])

    def _on_thread(self, condition: str, block: Block) -> None:
        stamp = self.context.stamp if self.context.meets_to_stamp else None
        alone = Alone(
            self.writer, self.program, self.context._replace(has_status=False, stamp=stamp)
        )
        alone.moving = self.moving
        with self.writer.block(f"if ({condition})"):
            if not all(isinstance(item, Serial) for item in block):
                self.writer.line("const struct team team = {0, 1};")
            alone.whole(block)

    def _heed(self, block: Sequence[Item]) -> None:
        """Tells every thread if one has stopped in `block`."""
        if may_stop(block):
            self.writer.line("if (!team.thread) barrier.stopping = status->code != 0;")
            self._meet(may_be_stopping=True)

    def _wait(self, buffers: Mapping[Buffer, bool], parts: int = _ALL) -> None:
        """A kernel of one part runs on the first thread, and a call's sizes may leave it only one.

        Between two such no barrier is needed. It is made up for before the next that is shared.
        """
        if self._hazards.must_wait(buffers, is_serial=parts == 1):
            if self._is_straight and max(map(least, [*self._parts, parts])) <= 1:
                self._meet_if(self._is_shared([*self._parts, parts]))
                self._hazards.clear()
                self._parts, self._may_have_skipped = [], True
            else:
                self._meet()
        elif self._may_have_skipped and parts != 1 and max(map(least, self._parts)) <= 1:
            self._meet_if(f"!({self._is_shared(self._parts)}) && {self._is_shared([parts])}")
        self._hazards.start(buffers, is_serial=parts == 1)
        self._parts.append(parts)

    def _is_shared(self, parts: Sequence[int]) -> str:
        tests = (f"{self.writer.integers.size(n)} > 1" for n in dict.fromkeys(parts) if n != 1)
        return " || ".join(tests) or "0"

    def _meet_if(self, condition: str) -> None:
        with self.writer.block(f"if ({condition})"):
            self._barrier(None, may_be_stopping=False)

    def _meet(self, is_due: str | None = None, *, may_be_stopping: bool = False) -> None:
        self._barrier(is_due, may_be_stopping=may_be_stopping)
        self._hazards.clear()
        self._parts, self._may_have_skipped = [], False

    def _barrier(self, is_due: str | None, *, may_be_stopping: bool) -> None:
        if is_due := "1" if self._is_look_due() else is_due:
            self.writer.line(f"if (!team.thread && {_giving_up(is_due)}) barrier.stopping = 1;")
        self.writer.line(MEET)
        if is_due or may_be_stopping:
            self._stop_if("barrier.stopped")


def _giving_up(is_due: str) -> str:
    return "gives_up(status)" if is_due == "1" else f"{is_due} && gives_up(status)"
