"""The cycles that nests take, apart or block by block: just enough to choose between schedules."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.ragged import clipped, local
from tensoregg.codegen.loops.sizes import ample, typical
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.nests import Contraction, Nest, remembered
from tensoregg.codegen.schedule.cuts import Cut, shares
from tensoregg.codegen.schedule.halos import Halos
from tensoregg.ir.dims import greatest, least
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import panel_cycles, tile_rows

# The share of a contraction's traffic beyond the second level that its arithmetic does not hide.
CONTRACTION_EXPOSURE = 0.5
# A guard that tiling cannot settle: its test, and the mask for the loads behind it.
GUARD_WORK = 4
# Time that depends on symbols is counted in whole ticks, this many to a cycle.
TICKS = 256

_WHOLE = Cut(1)


class _Effort(NamedTuple):
    """Of a nest, or of one block of it."""

    cycles: float
    """One core's, with all its data at hand."""
    touched: Mapping[Buffer, int]
    """The bytes of each buffer that it reaches."""


def extents_of(nest: Nest, value: Callable[[int], int] = typical) -> dict[Var, int]:
    return {var: max(value(var.extent), 1) for var in (*nest.axes, *nest.inner)}


def compute_ticks(nest: Nest, machine: Machine) -> int:
    """`compute_cycles` for all sizes, in ticks."""
    extents = extents_of(nest, ample)
    ticks = compute_cycles(nest, machine, extents) * TICKS
    if nest.is_static:
        return math.ceil(ticks)
    return math.prod(var.extent for var in extents) * math.ceil(ticks / math.prod(extents.values()))


def compute_cycles(nest: Nest, machine: Machine, extents: Mapping[Var, int] | None = None) -> float:
    """One core's cycles for a nest whose loops have `extents`, with all its data at hand."""
    extents = extents or extents_of(nest)
    speeds, steps = machine.speeds, math.prod(extents.values())
    if nest.lane is None:
        return steps * nest.work / speeds.instructions_per_cycle
    vectors, others = ceil_div(extents[nest.lane], nest.width), steps // extents[nest.lane]
    if not isinstance(nest, Contraction):
        work = nest.work + _guard_work(nest, extents)
        return others * vectors * work / speeds.instructions_per_cycle
    shared = nest.operands[1].variables
    rows = math.prod(extents[var] for var in nest.axes if var not in shared)
    height = tile_rows(rows, nest.vectors, nest.registers, speeds)
    panel = panel_cycles(rows, height, nest.vectors, speeds)
    return others / rows * vectors / nest.vectors * panel


def nest_parts(nests: Sequence[Nest], machine: Machine) -> int:
    """The number of threads that are worth sharing `nests` among, which may depend on symbols."""
    if all(nest.is_static for nest in nests):
        return _typical_parts(nests, machine)
    nbytes = sum(buffer.nbytes for nest in nests for buffer in (*nest.reads, *nest.results))
    ticks = sum(compute_ticks(nest, machine) for nest in nests)
    ticks += nbytes * math.ceil(TICKS / machine.levels[1].bytes_per_cycle)
    share = math.ceil(machine.speeds.least_part * TICKS)
    low, high = (max(1, min(machine.threads, end(ticks) // share)) for end in (least, greatest))
    return clipped(local(ticks) // share, low, high, _typical_parts(nests, machine))


def _typical_parts(nests: Sequence[Nest], machine: Machine) -> int:
    efforts = [_effort(nest, _WHOLE, machine) for nest in nests]
    nbytes = sum(sum(touched.values()) for _, touched in efforts)
    compute = sum(cycles for cycles, _ in efforts)
    return _useful_parts(compute + nbytes / machine.levels[1].bytes_per_cycle, machine)


@remembered
def separate_cycles(nest: Nest, machine: Machine) -> float:
    """The cycles of a nest that is a kernel by itself."""
    cycles, touched = _effort(nest, _WHOLE, machine)
    parts, nbytes = _typical_parts([nest], machine), sum(touched.values())
    moving = nbytes * _cycles_per_byte(nest, max(nbytes / parts, machine.l1_bytes), machine)
    return (cycles + moving) / parts + _waiting([nest], parts, machine)


def blocked_cycles(
    nests: Sequence[Nest],
    cut: Cut,
    private: Container[Buffer],
    machine: Machine,
    halos: Halos | None = None,
) -> float:
    """The cycles of `nests` in the blocks of `cut`."""
    count = typical(cut.count) * cut.typical_blocks(machine.threads)
    efforts = [_effort(nest, cut, machine) for nest in nests]
    compute = [effort.cycles + machine.speeds.call for effort in efforts]
    parts = min(count, _useful_parts(sum(compute) * count, machine))
    turns = ceil_div(count, parts)
    touched = {nest: effort.touched for nest, effort in zip(nests, efforts, strict=True)}
    blocks = {buffer: nbytes for sizes in touched.values() for buffer, nbytes in sizes.items()}
    repeated = 0.0
    for nest, cycles, reach, slots in zip(nests, compute, *halos, strict=True) if halos else ():
        blocks |= {buffer: touched[nest][buffer] * slots for buffer in nest.results}
        # The first thread has nothing before its share, and the last nothing after.
        repeated += cycles * (sum(reach) if parts > 2 else max(reach) * (parts - 1))
    passed = {b for nest in nests for b in nest.results} & {b for nest in nests for b in nest.reads}
    own = {
        b: n if b in private else max(n, typical(b.nbytes) * turns / count)
        for b, n in blocks.items()
    }
    # A thread fetches once what comes from outside, and what it passes on but has no room to keep.
    # Every other use is served by whichever cache holds a block's working set.
    fetched = {b: n for b, n in own.items() if b not in passed or n > machine.levels[1].capacity}
    streamed, working_set = max(sum(fetched.values()), machine.l1_bytes), sum(blocks.values())
    moving = 0.0
    for nest in nests:
        new = sum(fetched.pop(buffer, 0) for buffer in touched[nest])
        again = sum(touched[nest].values()) * turns - new
        moving += new * _cycles_per_byte(nest, streamed, machine)
        moving += again * _cycles_per_byte(nest, working_set, machine)
    return turns * sum(compute) + repeated + moving + _waiting(nests, parts, machine)


@remembered
def _effort(nest: Nest, cut: Cut, machine: Machine) -> _Effort:
    found = shares(nest, cut) or {}
    extents = extents_of(nest) | {var: typical(share.rest) for var, share in found.items()}
    for var in [var for var, share in found.items() if share.rows != 1][-1:]:
        extents[var] *= ceil_div(typical(cut.rows), cut.typical_blocks(machine.threads))
    return _Effort(compute_cycles(nest, machine, extents), _touched(nest, extents))


def _waiting(nests: Sequence[Nest], parts: int, machine: Machine) -> float:
    """Threads meet after a kernel that may be shared, whether or not it turns out to be."""
    return machine.speeds.barrier * (parts > 1 or not all(nest.is_static for nest in nests))


def _useful_parts(cycles: float, machine: Machine) -> int:
    return max(1, min(machine.threads, int(cycles // machine.speeds.least_part)))


def _guard_work(nest: Nest, extents: Mapping[Var, int]) -> int:
    """Blocks keep their borders apart along one axis only. Guards on a second stay in the loops."""
    cut = [var for var in nest.axes if extents[var] < typical(var.extent)]
    return GUARD_WORK * sum(not g.variables.isdisjoint(cut) for g in nest.guards) if cut[1:] else 0


def _touched(nest: Nest, extents: Mapping[Var, int]) -> dict[Buffer, int]:
    """The bytes of each buffer that a nest reaches, if its loops shrink to `extents`."""
    touched: dict[Buffer, int] = {}
    for buffer, whole, loops in _footprint(nest):
        shrinkage = math.prod([extents[var] / extent for var, extent in loops if var in extents])
        touched[buffer] = max(math.ceil(whole * shrinkage), touched.get(buffer, 0))
    return touched


@remembered
def _footprint(nest: Nest) -> list[tuple[Buffer, int, list[tuple[Var, int]]]]:
    """For each way that a nest accesses a buffer: its bytes, and the loops that move over it.

    The loops are in order, so that a product of their shares always rounds alike.
    """
    footprint = []
    for buffer, variables in dict.fromkeys((a.buffer, a.index.variables) for a in nest.accesses):
        loops = [(var, typical(var.extent)) for var in sorted(variables, key=lambda v: v.serial)]
        footprint.append((buffer, typical(buffer.nbytes), loops))
    return footprint


def _cycles_per_byte(nest: Nest, working_set: float, machine: Machine) -> float:
    """What a nest waits for each byte, if one thread cycles through `working_set` bytes."""
    level = sum(working_set > cache.capacity for cache in machine.levels)
    wait = 1 / machine.levels[level].bytes_per_cycle
    if isinstance(nest, Contraction):
        return CONTRACTION_EXPOSURE * wait if level > 1 else 0
    return wait
