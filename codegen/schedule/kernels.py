"""Turns nests into kernels: the functions that a program calls, one after another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.statements import Body, Branch, Loop, Scheduled, buffers_in
from tensoregg.codegen.loops.values import Buffer, Substitution, conjunction, within
from tensoregg.codegen.lower.nests import Contraction, Nest, Sorting
from tensoregg.codegen.schedule.blocks import Group, grouped, in_blocks
from tensoregg.codegen.schedule.contractions import schedule_contraction
from tensoregg.codegen.schedule.estimate import compute_cycles, nest_parts
from tensoregg.codegen.schedule.lanes import choose_lane
from tensoregg.codegen.schedule.maps import schedule_map
from tensoregg.codegen.schedule.normalize import normalize
from tensoregg.codegen.schedule.sweeps import schedule_sort, schedule_sweep
from tensoregg.codegen.schedule.threads import window
from tensoregg.codegen.schedule.tiling import interior
from tensoregg.ir.machine import Machine

# A shorter program is over before a team of threads has assembled.
MIN_PARALLEL_CYCLES = 25_000


@dataclass(frozen=True)
class Kernel:
    """`body`, for each value of `part`, in any order and on any thread."""

    nests: tuple[Nest, ...]
    part: Var
    body: Body
    scratch: tuple[Buffer, ...]
    """Buffers of which each thread has its own."""
    zeros: tuple[Buffer, ...]

    @cached_property
    def buffers(self) -> dict[Buffer, bool]:
        """Each buffer that the kernel is given, and whether it writes to it."""
        return buffers_in(self.body)


def schedule(nests: Sequence[Nest], outputs: Sequence[Buffer], machine: Machine) -> list[Kernel]:
    nests = [choose_lane(normalize(nest), machine) for nest in nests]
    if sum(compute_cycles(nest, machine) for nest in nests) < MIN_PARALLEL_CYCLES:
        machine = replace(machine, threads=1)
    readers = Counter([*outputs, *(buffer for nest in nests for buffer in nest.reads)])
    return [_kernel(group, readers, machine) for group in grouped(nests, machine)]


def _kernel(group: Group, readers: Counter[Buffer], machine: Machine) -> Kernel:
    parts = nest_parts(group.nests, machine)
    if not group.count:
        (nest,) = group.nests
        part = Var.fresh(parts if nest.axes else 1)
        alone = _scheduled(nest, part, machine)
        return Kernel((nest,), part, alone.body, alone.scratch, alone.zeros)
    blocked, part = in_blocks(group, readers), Var.fresh(min(parts, group.count))
    stages = [_in_block(nest, blocked.block, machine) for nest in blocked.nests]
    body = tuple(statement for stage in stages for statement in stage.body)
    own_blocks = window(group.count, part.index, part.extent) if part.extent > 1 else None
    return Kernel(
        group.nests,
        part,
        (Loop(blocked.block, body, own_blocks),),
        (*blocked.scratch, *(buffer for stage in stages for buffer in stage.scratch)),
        tuple(buffer for stage in stages for buffer in stage.zeros),
    )


def _in_block(nest: Nest, block: Var, machine: Machine) -> Scheduled:
    """One block's work. A map gets a second version, without guards, for the inner blocks."""
    general = _scheduled(nest, Var.fresh(1), machine)
    inner = interior(block, nest.guards) if type(nest) is Nest else None
    if inner is None:
        return general
    unguarded = schedule_map(nest.substituted(Substitution({block: inner.index})), Var.fresh(1))
    conditions = conjunction([within(block.index, inner.start, inner.stop)]) or ()
    return Scheduled((Branch(conditions, unguarded, general.body),))


def _scheduled(nest: Nest, part: Var, machine: Machine) -> Scheduled:
    match nest:
        case Contraction():
            return schedule_contraction(nest, part, machine)
        case Sorting():
            return schedule_sort(nest, part)
        case _ if type(nest) is Nest:
            return Scheduled(schedule_map(nest, part))
    return Scheduled(schedule_sweep(nest, part))
