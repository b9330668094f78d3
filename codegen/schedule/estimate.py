"""The cycles that nests take, apart or block by block: just enough to choose between schedules."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.nests import Contraction, Nest
from tensoregg.codegen.schedule.threads import useful_parts
from tensoregg.codegen.tiles import panel_cycles, tile_rows
from tensoregg.ir.machine import Machine
from tensoregg.ir.types import ceil_div

INSTRUCTIONS_PER_CYCLE = 2.5
# What one core moves each cycle from its second-level cache, and from beyond it.
NEAR_BYTES_PER_CYCLE, FAR_BYTES_PER_CYCLE = 48, 16
# A barrier, with the wait for the slower thread; and starting a nest's loops once more.
BARRIER_CYCLES, RESTART_CYCLES = 1500, 40
# The share of a cache that a working set may fill and still be found there.
USABLE_SHARE = 0.75


def compute_cycles(nest: Nest, machine: Machine, extents: Mapping[Var, int] | None = None) -> float:
    """One core's cycles for a nest whose loops have `extents`, with all its data at hand."""
    extents = extents or {var: var.extent for var in (*nest.axes, *nest.inner)}
    steps = math.prod(extents.values())
    if nest.lane is None:
        return steps * nest.work / INSTRUCTIONS_PER_CYCLE
    vectors, others = ceil_div(extents[nest.lane], nest.width), steps // extents[nest.lane]
    if not isinstance(nest, Contraction):
        return others * vectors * nest.work / INSTRUCTIONS_PER_CYCLE
    shared = nest.operands[1].variables
    rows = math.prod(extents[var] for var in nest.axes if var not in shared)
    panel = panel_cycles(rows, tile_rows(rows, nest.vectors, machine), nest.vectors)
    return others / rows * vectors / nest.vectors * panel


def nest_parts(nests: Sequence[Nest], machine: Machine) -> int:
    """The number of threads that are worth sharing `nests` among."""
    nbytes = sum(sum(_touched(nest, {}).values()) for nest in nests)
    compute = sum(compute_cycles(nest, machine) for nest in nests)
    return useful_parts(compute + nbytes / NEAR_BYTES_PER_CYCLE, machine.threads)


def separate_cycles(nest: Nest, machine: Machine) -> float:
    """The cycles of a nest that is a kernel by itself."""
    compute, nbytes = compute_cycles(nest, machine), sum(_touched(nest, {}).values())
    parts = nest_parts([nest], machine)
    moving = nbytes / _bandwidth(nbytes / parts, machine)
    return (compute + moving) / parts + (BARRIER_CYCLES if parts > 1 else 0)


def blocked_cycles(
    nests: Sequence[Nest], extents: Iterable[Mapping[Var, int]], count: int, machine: Machine
) -> float:
    """The cycles of `nests` in `count` blocks, each with loops of `extents`."""
    compute, touched = 0.0, dict[Buffer, int]()
    for nest, in_block in zip(nests, extents, strict=True):
        compute += compute_cycles(nest, machine, in_block) + RESTART_CYCLES
        for buffer, nbytes in _touched(nest, in_block).items():
            touched[buffer] = max(nbytes, touched.get(buffer, 0))
    parts = min(count, useful_parts(compute * count, machine.threads))
    turns, working_set = ceil_div(count, parts), sum(touched.values())
    passed = {nest.result for nest in nests} & {buffer for nest in nests for buffer in nest.reads}
    fits = working_set <= USABLE_SHARE * machine.l2_bytes
    # A thread fetches what blocks share once if it stays in cache, and else once a block.
    outside = sum(
        max(nbytes, buffer.nbytes * turns / count) if fits else nbytes * turns
        for buffer, nbytes in touched.items()
        if buffer not in passed
    )
    inside = 2 * turns * sum(touched[buffer] for buffer in passed)
    moving = outside / _bandwidth(outside, machine)
    if working_set > USABLE_SHARE * machine.l1_bytes:
        moving += inside / _bandwidth(working_set, machine)
    return turns * compute + moving + (BARRIER_CYCLES if parts > 1 else 0)


def _touched(nest: Nest, extents: Mapping[Var, int]) -> dict[Buffer, int]:
    """The bytes of each buffer that a nest reaches, if its loops shrink to `extents`."""
    touched: dict[Buffer, int] = {}
    for access in nest.accesses:
        shrinkage = math.prod(extents.get(v, v.extent) / v.extent for v in access.index.variables)
        nbytes = math.ceil(access.buffer.nbytes * shrinkage)
        touched[access.buffer] = max(nbytes, touched.get(access.buffer, 0))
    return touched


def _bandwidth(working_set: float, machine: Machine) -> float:
    is_near = working_set <= USABLE_SHARE * machine.l2_bytes
    return NEAR_BYTES_PER_CYCLE if is_near else FAR_BYTES_PER_CYCLE
