"""Blocks whose consumers also read the blocks beside their own, as a convolution's rows do.

A thread takes its blocks in order. A producer runs some blocks ahead of its consumer, and keeps its
latest few in a ring. So a thread repeats work only at the two ends of its share.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tensoregg.codegen.loops.affine import Bindings, Index, Var
from tensoregg.codegen.loops.statements import Body, Loop, Store, provided
from tensoregg.codegen.loops.values import Buffer, Conditions, Load, conjunction, within
from tensoregg.codegen.lower.nests import Contraction, Nest, remembered
from tensoregg.codegen.schedule.cuts import (
    Blocked,
    confinement,
    in_block,
    keeps_to_share,
    looks_up,
    relocated,
)
from tensoregg.codegen.schedule.threads import window
from tensoregg.codegen.schedule.tiling import interior
from tensoregg.ir.types import ceil_div


class Reach(NamedTuple):
    """How far something extends past the start and the end of a block."""

    before: int = 0
    after: int = 0


class Halos(NamedTuple):
    reaches: tuple[Reach, ...]
    """For each nest, the blocks that it must compute beside those of a thread's share."""
    slots: tuple[int, ...]
    """For each nest, how many of its blocks are wanted at once."""


def widest_halo(nests: Sequence[Nest], count: int) -> float:
    """The largest share of a passed buffer that one of `count` blocks reads beside its own."""
    passed = {result for nest in nests[:-1] for result in nest.results}
    reads = ((nest, buffer) for nest in nests for buffer in nest.reads if buffer in passed)
    return max((max(_reach(nest, b, count)) / b.size for nest, b in reads), default=0)


def may_roll(nests: Sequence[Nest]) -> bool:
    """Whether each result is written once, before it is read, and at indices that are known."""
    results = [result for nest in nests for result in nest.results]
    is_ordered = all(
        buffer not in later.results
        for i, nest in enumerate(nests)
        for buffer in nest.reads
        for later in nests[i:]
    )
    is_plain = not any(looks_up(nest, set(results)) for nest in nests)
    return len(set(results)) == len(results) and is_ordered and is_plain


def halos_of(nests: Sequence[Nest], count: int, private: Collection[Buffer]) -> Halos | None:
    """What `count` equal blocks need of each nest; None if two threads would write one element."""
    reaches, slots = {nests[-1]: Reach()}, {nests[-1]: 1}
    for nest in reversed(nests[:-1]):
        if any(b.size % count or any(_reach(nest, b, count)) for b in nest.results):
            return None
        # For each read of its results: where the reader runs, and the blocks that it then wants.
        reads = [
            (reaches[reader], [ceil_div(n, b.size // count) for n in _reach(reader, b, count)])
            for b in nest.results
            for reader in reaches
            if b in reader.reads
        ]
        before = max((at.before + back for at, (back, _) in reads), default=0)
        after = max((at.after + on for at, (_, on) in reads), default=0)
        if (before or after) and not all(result in private for result in nest.results):
            return None
        reaches[nest] = Reach(before, after)
        slots[nest] = 1 + max((after - at.after + back for at, (back, _) in reads), default=0)
    return Halos(tuple(reaches[nest] for nest in nests), tuple(slots[nest] for nest in nests))


def in_rings(
    nests: Sequence[Nest], count: int, halos: Halos, private: Collection[Buffer]
) -> Blocked:
    """The nests for one block. A `private` result shrinks to a ring of its latest blocks."""
    block = Var.fresh(count)
    rings = {
        buffer: Buffer(buffer.dtype, buffer.size // count * slots)
        for nest, slots in zip(nests, halos.slots, strict=True)
        for buffer in nest.results
        if buffer in private
    }

    def moved(access: Load | Store) -> tuple[Buffer, Index]:
        if access.buffer not in rings:
            return access.buffer, access.index
        ring, share = rings[access.buffer], access.buffer.size // count
        number = _block_of(access.index, access.conditions, block, share)
        return ring, access.index + (number % (ring.size // share) - number) * share

    confined = (relocated(in_block(nest, block), moved) for nest in nests)
    return Blocked(block, tuple(confined), tuple(rings.values()))


def staggered(stages: Sequence[Body], halos: Halos, block: Var, part: Var) -> Body:
    """The loop over a part's blocks. In each turn a stage does one, if any is wanted of it."""
    delay = max(map(sum, halos.reaches))
    turn, (first, end) = (
        Var.fresh(block.extent + delay),
        window(block.extent, part.index, part.extent),
    )
    body: Body = ()
    for stage, reach in zip(stages, halos.reaches, strict=True):
        number = turn.index + (reach.after - delay)
        is_wanted = within(turn.index - first, delay - sum(reach), turn.stop)
        body += provided([is_wanted], (Loop(block, stage, (number, number + 1)),))
    return (Loop(turn, body, (first, end + delay)),)


@remembered
def _reach(nest: Nest, buffer: Buffer, count: int) -> Reach:
    """The elements of `buffer` that a block accesses on either side of its share.

    A vector cannot go round a ring, so one that crosses into another block reaches everything.
    """
    if keeps_to_share(nest, buffer, count):
        return Reach()
    (block, confine, lane), share = confinement(nest, count), buffer.size // count
    innermost, low, high = [lane, *nest.inner[-1:] * isinstance(nest, Contraction)], 0, share
    for access in (access for access in nest.accesses if access.buffer is buffer):
        if (conditions := conjunction(map(confine, access.conditions))) is not None:
            index = confine.index(access.index)
            if not _block_of(index, conditions, block, share).variables.isdisjoint(innermost):
                return Reach(buffer.size)
            narrowed = index.substitute(_narrowed(conditions, block))
            least, greatest = (narrowed - block.index * share).bounds
            low, high = min(low, least), max(high, greatest + access.span)
    return Reach(-low, high - share)


def _block_of(index: Index, conditions: Conditions, block: Var, share: int) -> Index:
    """The number of the block that an index falls in, wherever the conditions hold."""
    narrowed = _narrowed(conditions, block)
    widened = {var: old.index for old, new in narrowed.items() for var in new.variables}
    return (index.substitute(narrowed) // share).substitute(widened)


def _narrowed(conditions: Conditions, block: Var) -> Bindings:
    """The variables that a condition limits by themselves, in the ranges where it holds.

    Padding at the end of a row then no longer seems to read the start of the next.
    """
    alone = [c for c in conditions if len(c.variables) == 1 and block not in c.variables]
    narrowed = {var: interior(var, alone) for c in alone for var in c.variables}
    return {var: inner.index for var, inner in narrowed.items() if inner}
