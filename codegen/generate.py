"""The code generator from end to end."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensoregg.codegen.emit.program import Source, emit
from tensoregg.codegen.lower.legalize import legalize
from tensoregg.codegen.lower.stages import lower
from tensoregg.codegen.memory import plan_memory
from tensoregg.codegen.report import KernelInfo, kernel_info
from tensoregg.codegen.schedule.kernels import schedule
from tensoregg.codegen.target import Target
from tensoregg.ir import Graph, Term, scalar
from tensoregg.ir.layout import Layout
from tensoregg.ir.precision import Precision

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


def generate(graph: Graph, target: Target, threads: int, precision: Precision) -> Generated:
    machine, legal = target.machine(threads), legalize(graph)
    lowered = lower(legal.graph, machine, precision)
    kernels = schedule(lowered.nests, lowered.arguments, machine)
    zeros = {b: scalar(0, b.dtype, [b.size]) for kernel in kernels for b in kernel.zeros}
    known = lowered.constants | zeros
    constants = {b: known[b] for kernel in kernels for b in kernel.buffers if b in known}
    plan = plan_memory(kernels, lowered.arguments, list(constants))
    source = emit(kernels, plan, target)
    threads = max((kernel.part.extent for kernel in kernels), default=1)
    layout = Layout(
        outputs=tuple(output.type for output in legal.graph.outputs),
        index_extents=legal.index_extents,
        weight_bytes=plan.weight_bytes,
        arena_bytes=plan.shared_bytes + threads * plan.scratch_bytes,
        threads=threads,
    )
    return Generated(
        source,
        (*target.flags, *FLAGS),
        layout,
        {plan.places[buffer].offset: term for buffer, term in constants.items()},
        tuple(map(kernel_info, kernels, source.names)),
    )
