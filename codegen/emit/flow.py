"""Loops and branches as C: what the entry point and a serial function have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tensoregg.codegen.control.pace import period
from tensoregg.codegen.control.tree import Block, Choice, Item, Let, Program, Repeat
from tensoregg.codegen.emit.functions import Writer
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import MAX_EXTENT, is_static

# A loop of up to this many steps is written out by the C compiler, if a step is a few scalars.
MAX_UNROLLED_STEPS, MAX_UNROLLED_KERNELS = 16, 4


class Flow(ABC):
    def __init__(self, writer: Writer, program: Program) -> None:
        self.writer, self.program = writer, program
        self.moving: dict[Buffer, str] = {}
        """The pointers to the buffers that the enclosing loops swap."""

    @abstractmethod
    def place(self, home: Buffer) -> str:
        """A pointer to a buffer's own memory."""

    @abstractmethod
    def scalar(self, buffer: Buffer) -> str:
        """The one element of a buffer, to steer by."""

    @abstractmethod
    def run(self, item: Item) -> None:
        """An item that holds no other."""

    @abstractmethod
    def end_step(self, is_due: str | None) -> None:
        """`is_due` is whether to look at the clock after this step of a loop, if after any."""

    def pointer(self, home: Buffer) -> str:
        return self.moving.get(home) or self.place(home)

    def block(self, block: Block) -> None:
        with ExitStack() as sizes:
            for item in block:
                match item:
                    case Let(symbol, value):
                        name, text = self.writer.fresh("size"), self.scalar(value)
                        self.writer.line(f"const int64_t {name} = {text};")
                        sizes.enter_context(self.writer.binding(symbol, name))
                    case Repeat():
                        self.repeat(item)
                    case Choice():
                        self.choose(item)
                    case _:
                        self.run(item)

    def choose(self, choice: Choice) -> None:
        with self.writer.block(f"if ({self.scalar(choice.condition)})"):
            self.branch(choice.then)
        if choice.otherwise:
            with self.writer.block("else"):
                self.branch(choice.otherwise)

    def branch(self, block: Block) -> None:
        self.block(block)

    def repeat(self, loop: Repeat) -> None:
        with self.swapping(loop, restores=True) as swap:
            self.steps(loop, swap)

    def steps(self, loop: Repeat, swap: Callable[[], None]) -> None:
        writer, i, count = self.writer, self.writer.fresh("step"), loop.index.high + 1
        tests = [] if count == MAX_EXTENT else [f"{i} < {writer.integers.size(count)}"]
        tests += [self.scalar(loop.condition)] if loop.condition else []
        header = f"for (int64_t {i} = 0; {' && '.join(tests)}; {i}++)"
        if _is_short(loop):
            writer.line(f"#pragma GCC unroll {count}")
        with writer.block(header), writer.binding(loop.index, i):
            self.block(loop.body)
            swap()
            self.end_step(_every(steps, i) if (steps := period(loop)) else None)
        self.after_loop(loop)

    @contextmanager
    def swapping(self, loop: Repeat, *, restores: bool) -> Iterator[Callable[[], None]]:
        """Gives what writes the swaps of one step. If it `restores`, values then go home."""
        writer, outer = self.writer, self.moving
        pairs = [(self._variable(s.carried), self._variable(s.spare)) for s in loop.swaps]
        self.moving = outer | dict(variable for pair in pairs for variable in pair)

        def swap() -> None:
            for (_, carried), (_, spare) in pairs:
                writer.line(f"SWAP({carried}, {spare});")

        yield swap
        self.moving = outer
        for each, ((home, name), _) in zip(loop.swaps, pairs, strict=True) if restores else ():
            with writer.block(f"if ({name} != {self.pointer(home)})"):
                self.branch((each.homing,))

    def after_loop(self, loop: Repeat) -> None:  # noqa: B027 (a hook)
        pass

    def _variable(self, home: Buffer) -> tuple[Buffer, str]:
        name, element = self.writer.fresh("turn"), self.writer.simd.element(home.dtype)
        self.writer.line(f"{element} *{name} = {self.pointer(home)};")
        return home, name


def _is_short(loop: Repeat) -> bool:
    count, body = loop.index.high + 1, loop.body
    are_scalars = all(
        isinstance(item, Kernel) and not any(nest.axes or nest.inner for nest in item.nests)
        for item in body
    )
    is_light = are_scalars and len(body) <= MAX_UNROLLED_KERNELS and not loop.condition
    return is_light and is_static([count]) and 1 < count <= MAX_UNROLLED_STEPS


def _every(steps: int, index: str) -> str:
    return "1" if steps == 1 else f"({index} & {steps - 1}) == {steps - 1}"
