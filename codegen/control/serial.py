"""Gathers small kernels and the loops around them into functions with no calls and no barriers."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tensoregg.codegen.control.tree import (
    Abreast,
    Block,
    Choice,
    Item,
    Let,
    Program,
    Repeat,
    Serial,
    buffers_of,
    flattened,
    is_parallel,
    kernels_in,
    overlaps,
)
from tensoregg.codegen.loops.statements import Store
from tensoregg.codegen.loops.statements import flattened as statements_in
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.schedule.estimate import TICKS
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import least, proved

# A kernel that always takes more cycles gains nothing by it, and has its own line in a profile.
MAX_INLINED_CYCLES = 2000
# Outside loops, one that takes these is called too. Layers then share its code, and the C compiler,
# whose time grows faster than a function does, gets short ones.
MIN_CALLED_CYCLES = 100
# The statements of one function, which bound the C compiler's time.
MAX_STATEMENTS = 1500
# A buffer of up to this many bytes may be a variable of the function.
MAX_OWN_BYTES = 256


def with_serial_parts(program: Program) -> Program:
    uses = _uses(program.block, program) + Counter([*program.arguments, *program.constants])

    def serial(body: Block) -> Serial:
        inside, written = _uses(body, program), set()
        for item in flattened(body):
            written |= {program.home(b) for b, writes in buffers_of(item).items() if writes}
        # What it only reads, such as the zeros that pad a convolution, comes from elsewhere.
        own = [b for b in inside if b in written and inside[b] == uses[b]]
        own = [b for b in own if isinstance(b.size, int) and proved(b.nbytes <= MAX_OWN_BYTES)]
        return Serial(body, {b: b in written for b in inside if b not in own}, tuple(own))

    def gathered(block: Block, is_repeated: bool = True) -> Iterator[Item]:
        def is_inlined(item: Item) -> bool:
            return (is_repeated or not _hides_a_call(item)) and _is_small(item)

        for are_small, items in itertools.groupby(block, is_inlined):
            for run in _short_runs(tuple(items)) if are_small else [tuple(items)]:
                if are_small and not (len(run) == 1 and isinstance(run[0], Kernel)):
                    yield serial(run)
                else:
                    yield from map(within, run)

    def within(item: Item) -> Item:
        match item:
            case Repeat(waves=None):
                return replace(item, body=tuple(gathered(item.body)))
            case Choice(condition, then, otherwise):
                return Choice(condition, tuple(gathered(then)), tuple(gathered(otherwise)))
            case Abreast():
                return Abreast(tuple(tuple(gathered(loop)) for loop in item.loops))
        return item

    segments = [(symbols, tuple(gathered(block, False))) for symbols, block in program.segments]
    return replace(program, segments=segments)


def _uses(block: Block, program: Program) -> Counter[Buffer]:
    return Counter(program.home(b) for item in flattened(block) for b in buffers_of(item))


def _is_small(item: Item) -> bool:
    """A size is not: what follows it in its block must see it."""
    kernels = kernels_in([item])
    are_plain = (
        all(map(_can_inline, kernels)) and not isinstance(item, Let) and not is_parallel([item])
    )
    are_plain = are_plain and not any(map(overlaps, flattened([item])))
    return are_plain and _length(item) <= MAX_STATEMENTS


def _hides_a_call(item: Item) -> bool:
    return isinstance(item, Kernel) and least(item.routine.ticks) > MIN_CALLED_CYCLES * TICKS


def _can_inline(kernel: Kernel) -> bool:
    routine = kernel.routine
    streams = any(isinstance(s, Store) and s.streams for s in statements_in(routine.body))
    is_short = least(routine.ticks) <= MAX_INLINED_CYCLES * TICKS
    return is_short and kernel.part.extent == 1 and not routine.scratch and not streams


def _short_runs(items: Block) -> Iterator[Block]:
    start = length = 0
    for i, item in enumerate(items):
        if (length := length + _length(item)) > MAX_STATEMENTS:
            yield items[start:i]
            start, length = i, _length(item)
    yield items[start:]


def _length(item: Item) -> int:
    return sum(1 for kernel in kernels_in([item]) for _ in statements_in(kernel.routine.body))
