"""Turns nests into kernels: the functions that a program calls, one after another."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.statements import Body, Branch, Invoke, Loop, Scheduled, buffers_in
from tensoregg.codegen.loops.values import Buffer, Substitution, conjunction, within
from tensoregg.codegen.lower.nests import Calling, Contraction, Finding, Nest, Sorting
from tensoregg.codegen.lower.stages import Lowered
from tensoregg.codegen.schedule.blocks import Group, grouped
from tensoregg.codegen.schedule.contractions import schedule_contraction
from tensoregg.codegen.schedule.cuts import in_blocks
from tensoregg.codegen.schedule.estimate import TICKS, compute_ticks, nest_parts
from tensoregg.codegen.schedule.halos import in_rings, staggered
from tensoregg.codegen.schedule.maps import map_tilings, schedule_map
from tensoregg.codegen.schedule.plans import Plan
from tensoregg.codegen.schedule.regions import regions
from tensoregg.codegen.schedule.steps import Step, nests_of, pattern, steps_of
from tensoregg.codegen.schedule.streaming import next_block, streamed
from tensoregg.codegen.schedule.sweeps import schedule_finding, schedule_sort, schedule_sweep
from tensoregg.codegen.schedule.threads import window
from tensoregg.codegen.schedule.tiling import are_guards_slight, interior
from tensoregg.codegen.schedule.transposing import is_large_transposition, schedule_transposition
from tensoregg.ir.dims import greatest, is_static
from tensoregg.machine.machine import Machine


@dataclass(frozen=True, eq=False)
class Routine:
    """`body`, for each value of `part`, in any order and on any thread."""

    part: Var
    body: Body
    scratch: tuple[Buffer, ...]
    """Buffers of which each thread has its own."""
    zeros: tuple[Buffer, ...]
    ticks: int
    """About how long its arithmetic would take one thread."""

    @cached_property
    def parameters(self) -> dict[Buffer, bool]:
        """Each buffer that the routine is given, and whether it writes to it."""
        return buffers_in(self.body)


@dataclass(frozen=True)
class Kernel:
    """A routine applied to buffers. The layers of a model share their routines."""

    nests: tuple[Nest, ...]
    routine: Routine
    arguments: tuple[Buffer, ...]
    """The buffer for each of the routine's parameters."""

    @property
    def part(self) -> Var:
        return self.routine.part

    @property
    def kernels(self) -> "list[Kernel]":
        return [self]

    @property
    def kind(self) -> str:
        return "+".join(nest.kind for nest in self.nests)

    @cached_property
    def buffers(self) -> dict[Buffer, bool]:
        """Each whole buffer that the kernel uses, and whether it writes to it."""
        pairs = zip(self.arguments, self.routine.parameters.values(), strict=True)
        return {buffer.whole: is_written for buffer, is_written in pairs}


class Scheduler:
    """Schedules the runs of nests of one program. What they repeat is scheduled once."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, int] = {}
        self._ticks = defaultdict[Machine, dict[int, int]](dict)
        self._plans = defaultdict[Hashable, dict[Hashable, Plan]](dict)
        self._routines: dict[Hashable, tuple[Routine, list[Buffer]]] = {}

    def schedule(self, lowered: Lowered, offered: Machine) -> list[Kernel]:
        return list(self.one_by_one(lowered, offered))

    def one_by_one(self, lowered: Lowered, offered: Machine) -> Iterator[Kernel]:
        steps = steps_of(lowered.nests, offered, self._kinds)
        machine = offered if self._repays_a_team(steps, offered) else replace(offered, threads=1)
        readers = Counter(buffer for step in steps for buffer in step.reads) + Counter(lowered.kept)
        plans, wanted = self._plans[offered, machine], readers + Counter(lowered.arguments)
        for group in grouped(steps, wanted, lowered.arguments, machine, plans):
            wiring, buffers = pattern(group.steps)
            is_final = not any(readers[result] for result in group.steps[-1].results)
            key = offered, machine, wiring, is_final, *map(buffers.index, group.private)
            if key not in self._routines:
                self._routines[key] = _routine(group, is_final, machine), buffers
            routine, originals = self._routines[key]
            actual = dict(zip(originals, buffers, strict=True))
            arguments = tuple(actual.get(parameter, parameter) for parameter in routine.parameters)
            yield Kernel(tuple(step.lowered for step in group.steps), routine, arguments)

    def _repays_a_team(self, steps: Sequence[Step], machine: Machine) -> bool:
        ticks, total = self._ticks[machine], 0
        for step in steps:
            if step.kind not in ticks:
                ticks[step.kind] = greatest(compute_ticks(step.nest, machine))
            if (total := total + ticks[step.kind]) >= machine.speeds.team * TICKS:
                return True
        return False


def schedule(lowered: Lowered, machine: Machine) -> Iterator[Kernel]:
    return Scheduler().one_by_one(lowered, machine)


def _routine(group: Group, is_final: bool, machine: Machine) -> Routine:
    nests = nests_of(group.steps)
    if is_final:
        nests[-1] = streamed(nests[-1], machine)
    parts, ticks = nest_parts(nests, machine), sum(compute_ticks(nest, machine) for nest in nests)
    if group.cut is None:
        (nest,) = nests
        part = Var.fresh(parts if nest.axes else 1)
        alone = _scheduled(nest, part, machine)
        return Routine(part, alone.body, alone.scratch, alone.zeros, ticks)
    if halos := group.halos:
        blocked = in_rings(nests, group.cut.count, halos, group.private)
    else:
        blocked = in_blocks(nests, group.cut, group.private, parts, machine)
    count = blocked.block.extent
    part = Var.fresh(min(parts, count) if is_static([parts, count]) else parts)
    stages = [_in_block(nest, blocked.block, machine) for nest in blocked.nests]
    if halos:
        body = staggered([stage.body for stage in stages], halos, blocked.block, part)
    else:
        own_blocks = window(count, part.index, part.extent) if part.extent != 1 else None
        body = (Loop(blocked.block, sum((stage.body for stage in stages), ()), own_blocks),)
    return Routine(
        part,
        body,
        (*blocked.scratch, *(buffer for stage in stages for buffer in stage.scratch)),
        tuple(buffer for stage in stages for buffer in stage.zeros),
        ticks,
    )


def _in_block(nest: Nest, block: Var, machine: Machine) -> Scheduled:
    """One block's work. A map may get a second version, without guards, for the inner blocks."""
    alone = Var.fresh(1)
    if type(nest) is not Nest:
        return _scheduled(nest, alone, machine)
    general = schedule_map(nest, alone, next_block(nest, {block: block.index + 1}, machine))
    inner = interior(block, nest.guards)
    if inner is None or are_guards_slight(block, nest, map_tilings(nest)):
        return Scheduled(general)
    unguarded = schedule_map(nest.substituted(Substitution({block: inner.index})), alone)
    conditions = conjunction([within(block.index, inner.start, inner.stop)]) or ()
    return Scheduled((Branch(conditions, unguarded, general),))


def _scheduled(nest: Nest, part: Var, machine: Machine) -> Scheduled:
    match nest:
        case Contraction():
            return schedule_contraction(nest, part, machine)
        case Calling():
            return Scheduled((Invoke(nest.function, nest.arguments, nest.results, nest.sizes),))
        case Finding():
            return schedule_finding(nest)
        case Sorting():
            return schedule_sort(nest, part)
        case _ if type(nest) is Nest:
            boxes = regions(nest, machine)
            return Scheduled(tuple(s for box in boxes for s in _mapped(box, part, machine)))
    return Scheduled(schedule_sweep(nest, part, machine))


def _mapped(nest: Nest, part: Var, machine: Machine) -> Body:
    if is_large_transposition(nest):
        return schedule_transposition(nest, part, machine)
    return schedule_map(nest, part)
