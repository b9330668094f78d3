"""The code generator from end to end."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from tensoregg.codegen.emit.entry import Entry, stamps_per_thread
from tensoregg.codegen.emit.program import Source, emit
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.legalize import legalize
from tensoregg.codegen.lower.stages import lower
from tensoregg.codegen.memory import plan_memory
from tensoregg.codegen.report import KernelInfo, kernel_info
from tensoregg.codegen.schedule.kernels import schedule
from tensoregg.codegen.segments import segmented
from tensoregg.codegen.widths import inner_width
from tensoregg.codegen.work import Work, work_of_each
from tensoregg.ir import Graph, Term, scalar
from tensoregg.ir.dims import greatest
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.precision import Precision
from tensoregg.machine.layout import Layout, Segment
from tensoregg.machine.target import Target

# Multiply-adds are fused where the generator says so, and never at the C compiler's whim.
FLAGS = ("-ffp-contract=off",)


@dataclass(frozen=True)
class Generated:
    source: Source
    flags: tuple[str, ...]
    layout: Layout
    weights: Mapping[int, Term]
    """The constant term whose value belongs at each offset of the weights."""
    kernels: tuple[KernelInfo, ...]
    work: tuple[Work, ...] = ()
    """Of each kernel, in a timed program."""


def generate(
    graph: Graph, target: Target, threads: int, precision: Precision, *, timed: bool = False
) -> Generated:
    """A `timed` program has the same kernels and weights, and writes to one more input, its first:
    int64[layout.threads, stamps_per_thread(kernels)].
    """
    machine, legal = target.machine(threads), legalize(graph)
    lowered = lower(legal.graph, machine, precision)
    symbols, parts = zip(*segmented(lowered, legal.graph), strict=True)
    scheduled = [schedule(part, machine) for part in parts]
    kernels = [kernel for some in scheduled for kernel in some]
    edges = itertools.accumulate(map(len, scheduled), initial=0)
    runs = list(itertools.starmap(range, itertools.pairwise(edges))) if any(symbols) else []
    zeros = {b: scalar(0, b.dtype, [b.size]) for kernel in kernels for b in kernel.routine.zeros}
    known = lowered.constants | zeros
    constants = {b: known[b] for kernel in kernels for b in kernel.buffers if b in known}
    threads = max((greatest(kernel.part.extent) for kernel in kernels), default=1)
    stamps = [Buffer(INT64, threads * stamps_per_thread(len(kernels)))] if timed else []
    plan = plan_memory(kernels, [*stamps, *lowered.arguments], list(constants), runs)
    layout = Layout(
        outputs=tuple(term.type for term in (*legal.graph.outputs, *dict(graph.sizes).values())),
        index_extents=legal.index_extents,
        weight_bytes=plan.weight_bytes,
        arena_bytes=plan.shared_bytes + threads * plan.scratch_bytes,
        threads=threads,
        segments=tuple(
            Segment(new, *arena) for new, arena in zip(symbols, plan.arenas, strict=False)
        ),
        decided=tuple(dict(graph.sizes)),
        requirements=tuple(graph.requirements.items()),
    )
    entry = Entry(plan, layout, runs, len(stamps) + len(lowered.arguments), machine.speeds, *stamps)
    source = emit(kernels, entry, target)
    widths = (inner_width(kernel.routine) for kernel in kernels)
    return Generated(
        source,
        (*target.flags, *FLAGS),
        layout,
        {plan.places[buffer].offset: term for buffer, term in constants.items()},
        tuple(map(kernel_info, kernels, source.names, widths)),
        tuple(work_of_each(kernels, legal.graph, constants)) if timed else (),
    )
