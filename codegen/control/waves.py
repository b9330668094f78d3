"""Tiles a loop of maps in time: several steps pass over the grid together, in one wave.

Each sweep trails the one before it by as many bands as its stencil reaches, so a wave works in
place, and finds in cache what the sweep ahead has just left there.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tensoregg.codegen.control.bands import Grid, Sweep, lags
from tensoregg.codegen.control.pace import LEAST_BARRIERS, UNWATCHED, likely_cycles
from tensoregg.codegen.control.tree import (
    Block,
    Choice,
    Item,
    Program,
    Repeat,
    Waves,
    is_parallel,
)
from tensoregg.codegen.loops.sizes import typical
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.estimate import TICKS
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import is_static
from tensoregg.machine.machine import Machine

# The analysis compares every two maps.
MAX_SWEEPS = 32
# For each cache, the fewest sweeps of a wave that lies in it. The next is little slower than the
# first, but a short wave has many barriers.
MIN_SWEEPS = 32, 4, 4
# In cycles: on average, a call of a kernel does this much work, or more.
MIN_CALL_CYCLES = 400
# What a wave keeps in a cache fills this share of it at most: arrays of one size contend for sets.
CACHE_SHARE = 0.7


def with_waves(program: Program, machine: Machine) -> Program:
    def within(block: Block, is_nested: bool) -> Block:
        return tuple(tiled(item, is_nested) for item in block)

    def tiled(item: Item, is_nested: bool) -> Item:
        match item:
            case Repeat():
                found = _in_waves(item, program, machine, is_nested=is_nested)
                return found or replace(item, body=within(item.body, True))
            case Choice(condition, then, otherwise):
                return Choice(condition, within(then, is_nested), within(otherwise, is_nested))
        return item

    segments = [(symbols, within(block, False)) for symbols, block in program.segments]
    return replace(program, segments=segments)


def _in_waves(
    loop: Repeat, program: Program, machine: Machine, *, is_nested: bool
) -> Repeat | None:
    """None unless a step is only maps, and waves pay."""
    nests = [nest for item in loop.body if isinstance(item, Kernel) for nest in item.nests]
    are_kernels = all(isinstance(item, Kernel) for item in loop.body)
    are_maps = all(type(nest) is Nest and nest.is_static for nest in nests)
    if loop.condition or not (are_kernels and are_maps and 0 < len(nests) <= MAX_SWEEPS):
        return None
    arrays = {program.home(access.buffer) for nest in nests for access in nest.accesses}
    if not is_static(array.size for array in arrays):
        return None
    nbytes, speeds = sum(array.nbytes for array in arrays), machine.speeds
    step = sum(likely_cycles(nest, machine, typical) for nest in nests)
    if step < 2 * MIN_CALL_CYCLES * len(nests):
        return None
    # Within another loop, the data would pass to the team and back at each of its steps.
    is_shared = is_parallel([loop]) or (not is_nested and loop.runs * step > 2 * speeds.team)
    machine = machine if is_shared else replace(machine, threads=1)
    if machine.threads == 1 and nbytes <= machine.levels[1].capacity:
        return None

    swapped = {swap.spare: swap.carried for swap in loop.swaps}

    def home(buffer: Buffer) -> Buffer:
        return swapped.get(own := program.home(buffer), own)

    written = {home(result) for nest in nests for result in nest.results}
    sweeps = [Sweep(nest, written, home, machine) for nest in nests]
    grid = Grid.of(sweeps)
    nbytes = min(nbytes, math.ceil(nbytes * grid.band * grid.count))
    if (waves := _planned(sweeps, grid, nbytes, machine)) is None:
        return None
    # Each wave ends in two barriers, which only a loop that had its own is sure to gain by.
    is_brief = min(waves.steps, loop.runs) * step < 2 * LEAST_BARRIERS * speeds.barrier
    if is_brief and machine.threads > 1 and not is_parallel([loop]):
        return None
    return replace(loop, body=tuple(sweep.kernel(grid) for sweep in sweeps), waves=waves)


def _planned(sweeps: Sequence[Sweep], grid: Grid, nbytes: int, machine: Machine) -> Waves | None:
    """The most steps that keep a wave in the nearest cache that has room for enough of them."""
    behind, skew = lags(sweeps, grid)
    cycles, own = sum(sweep.ticks for sweep in sweeps) / TICKS, grid.count // machine.threads
    width = max(1, round(MIN_CALL_CYCLES * len(sweeps) * grid.count / max(cycles, 1)))
    most = max(int(UNWATCHED / 10 / max(cycles, 1)), *MIN_SWEEPS)  # so that Ctrl-C is heeded
    if skew and machine.threads > 1:
        most = min(most, own // (2 * skew))  # the gaps that open between threads must not meet
    for cache, least in zip(machine.levels, MIN_SWEEPS, strict=False):
        if not skew:
            steps, front = most, width
        elif nbytes <= cache.capacity * machine.threads:
            # Only the barriers are left to save.
            steps, front = most if machine.threads > 1 else 0, grid.count + most * skew
        else:
            room = int(CACHE_SHARE * cache.capacity * grid.count / nbytes)
            steps, front = min(most, (room - width) // skew), width
        if own > 1 and steps > 1 and steps * len(sweeps) >= least:
            ends = grid.start, grid.stop
            return Waves(grid.count, ends, tuple(behind), skew, steps, front, machine.threads)
    return None
