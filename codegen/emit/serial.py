"""A serial part of a program as one C function, with its scalars in variables."""

from tensoregg.codegen.control.pace import may_stop
from tensoregg.codegen.control.tree import Item, Program, Serial, Test
from tensoregg.codegen.emit.flow import Flow
from tensoregg.codegen.emit.functions import Function, Writer
from tensoregg.codegen.emit.support import Support
from tensoregg.codegen.loops.values import Buffer, Excerpt
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dtypes import is_float
from tensoregg.machine.layout import ALIGNMENT


def serial_text(serial: Serial, program: Program, support: Support) -> Function:
    """If it may stop, its first parameter is the call's status."""
    flow = _Inline(Writer(support), program)
    writer, parameters, results = flow.writer, [], []
    for buffer, is_written in serial.buffers.items():
        name, element = writer.fresh("y" if is_written else "x"), support.simd.element(buffer.dtype)
        parameters.append(f"{'' if is_written else 'const '}{element} *restrict {name}")
        flow.places[buffer] = name
        if buffer.size == 1:
            flow.declare(buffer, f" = *{name}")
            results += [f"*{name} = {flow.scalar(buffer)};"] * is_written
    for buffer in serial.own:
        flow.declare(buffer)
    flow.block(serial.body)
    for line in results:
        writer.line(line)
    return writer.function("struct status *status" if may_stop([serial]) else None, parameters)


class _Inline(Flow):
    def __init__(self, writer: Writer, program: Program) -> None:
        super().__init__(writer, program)
        self.places: dict[Buffer, str] = {}

    def declare(self, buffer: Buffer, value: str = "") -> None:
        name, element = self.writer.fresh("t"), self.writer.simd.element(buffer.dtype)
        if buffer.size == 1:
            self.places[buffer] = f"(&{name})"
            self.writer.line(f"{element} {name}{value};")
        else:
            self.places[buffer] = name
            self.writer.line(f"_Alignas({ALIGNMENT}) {element} {name}[{max(buffer.size, 1)}];")

    def place(self, home: Buffer) -> str:
        return self.places[home]

    def scalar(self, buffer: Buffer) -> str:
        return self.places[self.program.home(buffer)].strip("(&)")

    def run(self, item: Item) -> None:
        if isinstance(item, Test):
            self._test(item)
            return
        assert isinstance(item, Kernel)
        pointers = {}
        for parameter, buffer in zip(item.routine.parameters, item.arguments, strict=True):
            whole = self.pointer(self.program.home(buffer))
            start = buffer.start if isinstance(buffer, Excerpt) else 0
            pointers[parameter] = f"({whole} + {start})" if start else whole
        self.writer.inline(item.routine.body, pointers)

    def end_step(self, is_due: str | None) -> None:
        if is_due:
            self.writer.line(f"if (UNLIKELY({is_due}) && gives_up(status)) return;")

    def _test(self, test: Test) -> None:
        writer = self.writer
        with writer.block(f"if (UNLIKELY(!{self.scalar(test.holds)}))"):
            for i, value in enumerate(test.values):
                field = "real" if is_float(value.dtype) else "integer"
                writer.line(f"status->values[{i}].{field} = {self.scalar(value)};")
            writer.line(f"status->code = {1 + self.program.failures[test.kind]};")
            writer.line("return;")
