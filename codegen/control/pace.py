"""How long the parts of a tree take: whether threads repay barriers, and when to heed Ctrl-C."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from tensoregg.codegen.control.tree import (
    Abreast,
    Choice,
    Item,
    Patch,
    Repeat,
    Serial,
    Test,
    inlined,
    with_runs,
)
from tensoregg.codegen.loops.sizes import ample, typical
from tensoregg.codegen.loops.values import Apply
from tensoregg.codegen.lower.nests import Contraction, Nest
from tensoregg.codegen.schedule.estimate import TICKS
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import MAX_EXTENT, Symbol, greatest, substitute, symbols_in
from tensoregg.machine.machine import Machine

# In a loop, threads share a run of nests if it takes one thread as long as this many barriers.
LEAST_BARRIERS = 5
UNFORESEEN_EXTENT = 64
# In cycles: what may run without a look at the clock, and how often a longer loop takes one.
UNWATCHED, BETWEEN_LOOKS = 1e8, 1e6
# However short its steps seem, a loop looks after this many: its sizes may far exceed its hints.
MAX_PERIOD = 4096


def machine_for(
    nests: Sequence[Nest], machine: Machine, unforeseen: Collection[Symbol], *, is_repeated: bool
) -> Machine:
    """The machine to schedule `nests` for: of one thread, unless they are likely long.

    The `unforeseen` sizes come from data within a loop. A barrier costs far more where they are
    small than threads gain where they are large.
    """

    def likely(extent: int) -> int:
        read = [symbol for symbol in symbols_in([extent]) if symbol in unforeseen]
        small = {symbol: min(symbol.hint, UNFORESEEN_EXTENT) for symbol in read}
        return min(typical(substitute(extent, small)), UNFORESEEN_EXTENT if read else MAX_EXTENT)

    if not (is_repeated or unforeseen or all(nest.is_static for nest in nests)):
        return machine  # each call then shares them as its sizes deserve
    speeds = machine.speeds
    least = LEAST_BARRIERS * speeds.barrier if is_repeated else speeds.team
    if sum(likely_cycles(nest, machine, likely) for nest in nests) < least:
        machine = replace(machine, threads=1)
    resident = int(machine.levels[1].capacity) * machine.threads * is_repeated
    return replace(machine, speeds=replace(speeds, team=0), resident_bytes=resident)


def cycles(block: Iterable[Item]) -> float:
    """About one thread's, where no size is small."""
    total = 0.0
    for item in block:
        match item:
            case Kernel():
                total += 1 + max(ample(item.routine.ticks), 0) / TICKS
            case Serial():
                total += cycles(item.body)
            case Choice():
                total += max(cycles(item.then), cycles(item.otherwise))
            case Abreast():
                total += sum(map(cycles, item.loops))
            case Repeat():
                total += max(ample(item.index.atom), item.runs, 1) * cycles(item.body)
    return total


def pays_abreast(loops: Sequence[Repeat], machine: Machine) -> bool:
    """Whether a thread for each loop beats all threads for each step, and is worth a team."""
    sharing = LEAST_BARRIERS * machine.speeds.barrier / 2
    steps = [
        sum(
            runs * likely_cycles(nest, machine, typical)
            for item, runs in with_runs(loop.body)
            if isinstance(item, Kernel | Patch)
            for nest in (item.kernel if isinstance(item, Patch) else item).nests
        )
        for loop in loops
    ]
    pairs = list(zip(loops, steps, strict=True))
    longest = max(loop.runs * step for loop, step in pairs)
    in_turn = sum(loop.runs * min(step, step / machine.threads + sharing) for loop, step in pairs)
    return len(loops) > 1 and longest + machine.speeds.team < in_turn


def period(loop: Repeat) -> int | None:
    """The steps, a power of two, from one look at the clock to the next. None if it is short."""
    step = max(cycles(loop.body), 1)
    if (greatest(loop.index.high) + 1) * step <= UNWATCHED / 10:
        return None
    return min(2 ** max(math.floor(math.log2(BETWEEN_LOOKS / step)), 0), MAX_PERIOD)


def may_stop(block: Iterable[Item]) -> bool:
    """Whether it has a check, or a loop that looks at the clock."""
    items = list(inlined(block))
    return any(isinstance(x, Test) or (isinstance(x, Repeat) and period(x)) for x in items)


def likely_cycles(nest: Nest, machine: Machine, likely: Callable[[int], int]) -> float:
    """Its arithmetic in whole vectors, and its traffic with the second cache."""
    steps = math.prod(likely(var.extent) for var in (*nest.axes, *nest.inner))
    speeds, vectors = machine.speeds, steps * nest.result.dtype.itemsize / machine.vector_bytes
    if isinstance(nest, Contraction):
        computing = vectors / speeds.fmas_per_cycle
    else:
        work = sum(value.fn.work if isinstance(value, Apply) else 1 for value in nest.values)
        computing = vectors * work / speeds.instructions_per_cycle
    touched = {
        access.buffer: math.prod(likely(var.extent) for var in access.index.variables)
        for access in nest.accesses
    }
    nbytes = sum(count * buffer.dtype.itemsize for buffer, count in touched.items())
    return computing + nbytes / machine.levels[1].bytes_per_cycle
