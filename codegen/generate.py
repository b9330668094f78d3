"""The code generator from end to end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from tensoregg.codegen.control.building import is_structured, structured
from tensoregg.codegen.control.pace import UNWATCHED, cycles, may_stop
from tensoregg.codegen.control.tree import (
    Program,
    Unit,
    buffers_of,
    inlined,
    kernels_in,
    threads_of,
    threads_of_each,
    units_in,
)
from tensoregg.codegen.emit.entry import Entry, stamps_per_thread
from tensoregg.codegen.emit.program import Emitter, HeadStart, Source
from tensoregg.codegen.loops.sizes import typical
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.legalize import legalize
from tensoregg.codegen.lower.stages import lower
from tensoregg.codegen.memory import plan_memory
from tensoregg.codegen.report import KernelInfo, kernel_info
from tensoregg.codegen.schedule.kernels import schedule
from tensoregg.codegen.segments import segmented
from tensoregg.codegen.widths import inner_width
from tensoregg.codegen.work import Work, passed_in_blocks, work_of_each
from tensoregg.ir import Graph, Term, scalar
from tensoregg.ir.dims import Sizes
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.precision import Precision
from tensoregg.machine.layout import STATUS_WORDS, Layout, Segment
from tensoregg.machine.machine import Machine
from tensoregg.machine.target import Target

# Multiply-adds are fused where the generator says so, and never at the C compiler's whim.
FLAGS = ("-ffp-contract=off",)


@dataclass(frozen=True)
class Generated:
    source: Source
    flags: tuple[str, ...]
    layout: Layout
    weights: Mapping[int, Term]
    """The constant term whose value each of the weights' pointers leads to."""
    kernels: tuple[KernelInfo, ...]
    work: Callable[[Sizes], list[Work]] | None = None
    """Of each kernel, in a timed program."""


def generate(
    graph: Graph,
    target: Target,
    threads: int,
    precision: Precision,
    *,
    timed: bool = False,
    head_start: HeadStart | None = None,
) -> Generated:
    """A `timed` program has the same kernels and weights, and writes to one more input, its first:
    int64[layout.threads, stamps_per_thread(kernels)].
    """
    machine, emitter = target.machine(threads), Emitter(target, head_start)
    if is_structured(graph):
        program = structured(graph, machine, precision)
    else:
        program = _straight(graph, machine, precision, emitter)
    kernels, units = kernels_in(program.block), units_in(program.block)
    zeros = {b: scalar(0, b.dtype, [b.size]) for kernel in kernels for b in kernel.routine.zeros}
    known = {**program.constants, **zeros}
    used = (program.home(b) for item in inlined(program.block) for b in buffers_of(item))
    constants = {buffer: known[buffer] for buffer in used if buffer in known}
    threads = threads_of(program.block)
    has_status = may_stop(program.block) or cycles(program.block) > UNWATCHED
    status = [Buffer(INT64, STATUS_WORDS)] * has_status
    stamps = [Buffer(INT64, threads * stamps_per_thread(len(units)))] * timed
    arguments = [*status, *stamps, *program.arguments]
    plan = plan_memory(program, arguments, list(constants))
    arenas = zip(program.segments, plan.arenas, strict=False)
    layout = Layout(
        outputs=program.outputs,
        index_extents=program.index_extents,
        weight_bytes=plan.weight_bytes,
        arena_bytes=plan.shared_bytes + threads * plan.scratch_bytes,
        threads=threads,
        segments=tuple(Segment(symbols, *arena) for (symbols, _), arena in arenas),
        decided=program.decided,
        requirements=tuple(graph.requirements.items()),
        failures=tuple(program.failures) if has_status else None,
        aliases=tuple((output, x + timed) for output, x in graph.aliases),
    )
    source = emitter.source(Entry(program, plan, layout, len(arguments), machine.speeds, *stamps))
    return Generated(
        source,
        flags_for(target),
        layout,
        {plan.places[buffer].offset: term for buffer, term in constants.items()},
        tuple(
            map(kernel_info, units, source.names, _widths(units), threads_of_each(program.block))
        ),
        partial(work_of_each, program, constants) if timed else None,
    )


def flags_for(target: Target) -> tuple[str, ...]:
    return *target.flags, *FLAGS


def grouping(graph: Graph, machine: Machine, precision: Precision) -> list[int]:
    """The likely bytes of each load and store that would be done block by block, loops aside."""
    if is_structured(graph):
        return []
    legal = legalize(graph).graph
    parts = segmented(lower(legal, machine, precision), legal)
    kernels = (kernel for _, part in parts for kernel in schedule(part, machine))
    return [typical(nbytes) for kernel in kernels for nbytes in passed_in_blocks(kernel)]


def _straight(graph: Graph, machine: Machine, precision: Precision, emitter: Emitter) -> Program:
    """Kernels in a row, whose indices the caller checks afterwards."""
    legal = legalize(graph)
    lowered = lower(legal.graph, machine, precision)
    parts = segmented(lowered, legal.graph)
    return Program(
        [
            (symbols, tuple(map(emitter.foreseen, schedule(part, machine))))
            for symbols, part in parts
        ],
        lowered.arguments,
        lowered.constants,
        tuple(term.type for term in (*legal.graph.outputs, *dict(graph.sizes).values())),
        tuple(dict(graph.sizes)),
        legal.index_extents,
        graphs=[legal.graph],
    )


def _widths(units: Sequence[Unit]) -> Iterator[int]:
    """A scalar that is written out between vector loops says nothing of them."""
    width_of = cache(inner_width)
    for unit in units:
        looping = [k for k in unit.kernels if any(nest.axes or nest.inner for nest in k.nests)]
        yield min((width_of(kernel.routine) for kernel in looping), default=1)
