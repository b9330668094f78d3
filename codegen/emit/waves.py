"""A loop that is tiled in time, as C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensoregg.codegen.control.tree import Repeat, Waves, kernels_in
from tensoregg.codegen.emit.flow import Flow
from tensoregg.codegen.schedule.kernels import Kernel

Call = Callable[[Kernel, str, str], None]
"""Writes a kernel's call, given when to make it, and whether that counts as a run of the kernel."""


def write_waves(flow: Flow, loop: Repeat, call: Call, end_pass: Callable[[], None]) -> None:
    """All its steps. `end_pass` follows each pass over the threads' shares of the grid."""
    writer, waves = flow.writer, loop.waves
    assert waves is not None
    writer.support.include("waves.h")
    first, count = writer.fresh("first"), writer.integers.size(loop.index.high + 1)
    with writer.block(f"for (int64_t {first} = 0; {first} < {count}; {first} += {waves.steps})"):
        writer.line(f"const int64_t steps = MIN({waves.steps}, {count} - {first});")
        start, end = (1, -1) if waves.skew and waves.parts > 1 else (0, 0)
        with writer.block(f"for (int slope = {start}; slope >= {end}; slope -= 2)"):
            with _fronts(flow, waves), flow.swapping(loop, restores=False) as swap:
                _steps(flow, loop, first, call, swap)
            end_pass()
        for pair in loop.swaps:
            turns = ", ".join(map(flow.pointer, (pair.carried, pair.spare)))
            writer.line(f"if (steps % 2) SWAP({turns});")


@contextmanager
def _fronts(flow: Flow, waves: Waves) -> Iterator[None]:
    """The gaps at the grid's two ends are half as large as the others, and fall to one thread."""
    writer, end = flow.writer, f"last_front(shape, steps * {waves.skew})"
    with writer.block(f"EACH_PART({waves.parts} + (slope < 0))"):
        shape = f"trapezoid_of(part, {waves.parts}, {waves.bands}, slope)"
        writer.line(f"const struct trapezoid shape = {shape};")
        with writer.block(
            f"for (int64_t front = shape.start; front < {end}; front += {waves.width})"
        ):
            yield


def _steps(flow: Flow, loop: Repeat, first: str, call: Call, swap: Callable[[], None]) -> None:
    """Each sweep of each step of the wave moves on once."""
    writer, waves, header = flow.writer, loop.waves, "for (int64_t step = 0; step < steps; step++)"
    assert waves is not None
    with writer.block(header), writer.binding(loop.index, f"({first} + step)"):
        for kernel, lag in zip(kernels_in(loop.body), waves.lags, strict=True):
            _sweep(flow, waves, kernel, f"step * {waves.skew} + {lag}", call)
        swap()


def _sweep(flow: Flow, waves: Waves, kernel: Kernel, lag: str, call: Call) -> None:
    writer = flow.writer
    start, stop = writer.fresh("start"), writer.fresh("stop")
    writer.line(f"const int64_t {start} = band_at(shape, front, {lag});")
    writer.line(f"const int64_t {stop} = band_at(shape, front + {waves.width}, {lag});")
    with writer.binding(waves.ends[0], start), writer.binding(waves.ends[1], stop):
        call(kernel, f"{start} < {stop}", "!part && !front && slope >= 0")
