"""Runs neighbouring nests block by block, so that what passes between them stays in cache.

Nests fuse into `count` blocks if the leading loops of each can be cut into that many, such that
block b of a consumer reads only what block b of its producer wrote. That gives softmax, layer
norm, attention without its score matrix, and Winograd's stages, with no case for any of them.
"""

import math
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from tensoregg.codegen.loops.affine import Index, Var, unflatten
from tensoregg.codegen.loops.values import (
    Buffer,
    Excerpt,
    Load,
    Substitution,
    Value,
    looked_up,
    walk,
)
from tensoregg.codegen.lower.nests import Contraction, Nest, Scatter
from tensoregg.codegen.schedule.estimate import blocked_cycles, separate_cycles
from tensoregg.codegen.schedule.steps import Step, pattern
from tensoregg.machine.machine import Machine

# Longer groups gain little, and their kernels repeat less often in a model.
MAX_NESTS = 8


@dataclass(frozen=True)
class Group:
    steps: tuple[Step, ...]
    private: tuple[Buffer, ...] = ()
    """The results that nothing outside the group reads."""
    count: int = 0
    """The number of blocks; none for a step that runs alone."""


@dataclass(frozen=True)
class Blocked:
    """Nests that do one block's work, for each value of `block`."""

    block: Var
    nests: tuple[Nest, ...]
    scratch: tuple[Buffer, ...]


def grouped(steps: Sequence[Step], readers: Mapping[Buffer, int], machine: Machine) -> list[Group]:
    """The steps in an order that they can run in, cut into the groups that take the least time.

    `readers` counts those of each buffer, the program's caller among them.
    """
    plans: dict[Hashable, _Plan] = {}

    def planned(run: Sequence[Step]) -> tuple[float, Group]:
        inside = Counter(buffer for step in run for buffer in step.reads)
        results = [result for step in run for result in step.results]
        private = tuple(result for result in results if 0 < inside[result] == readers[result])
        if (key := (pattern(run)[0], *(result in private for result in results))) not in plans:
            plans[key] = _best_plan([step.nest for step in run], private, machine)
        return plans[key].cycles, Group(tuple(run), private, plans[key].blocks)

    order = _chained(steps)
    # best[i] is the cycles of the first i steps, and the last group of their best division.
    best: list[tuple[float, Group]] = [(0, Group(()))]
    for end in range(1, len(order) + 1):
        lasts = map(planned, _runs_ending(order, end))
        options = ((best[end - len(last.steps)][0] + cycles, last) for cycles, last in lasts)
        best.append(min(options, key=lambda option: option[0]))
    groups, end = [], len(order)
    while end:
        groups.append(best[end][1])
        end -= len(groups[-1].steps)
    return groups[::-1]


def in_blocks(nests: Sequence[Nest], count: int, private: Container[Buffer]) -> Blocked:
    """The nests for one block. A `private` result, read by no other, shrinks to one block's."""
    block = Var.fresh(count)
    results = (result for nest in nests for result in nest.results if result in private)
    scratch = {buffer: Buffer(buffer.dtype, buffer.size // count) for buffer in results}

    def local(buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in scratch:
            return buffer, index
        return scratch[buffer], index - block.index * scratch[buffer].size

    def relocated(read: Load) -> Value:
        return read.moved(*local(read.buffer, read.index), read.conditions)

    confined = []
    for nest in nests:
        nest = nest.rebound(*_cut(nest, block)).substituted(Substitution(on_load=relocated))
        places = [(store, *local(store.buffer, store.index)) for store in nest.stores]
        stores = tuple(replace(store, buffer=buffer, index=at) for store, buffer, at in places)
        confined.append(replace(nest, stores=stores))
    return Blocked(block, tuple(confined), tuple(scratch.values()))


def _chained(steps: Sequence[Step]) -> list[Step]:
    """Each step after its producers, and straight after the likeliest to fuse with it.

    A chain runs through the rows of its contractions, each block of which reads all of a second
    factor. So whatever makes that factor is hoisted: it runs before the chain is begun, by
    whichever of the chain's branches.
    """
    position = {step: i for i, step in enumerate(steps)}
    writer: dict[Buffer, Step] = {}
    producers: dict[Step, list[Step]] = {}
    hoisted: dict[Step, list[Step]] = {}

    def makers(value: Value) -> list[Step]:
        buffers = (read.buffer.whole for read in walk([value]) if isinstance(read, Load))
        return [writer[buffer] for buffer in buffers if buffer in writer]

    for step in steps:
        written = {writer[buffer] for buffer in (*step.reads, *step.results) if buffer in writer}
        found = sorted(written, key=position.__getitem__)
        if isinstance(step.lowered, Contraction):
            rows, second = map(makers, step.lowered.operands)
            found.sort(key=rows.__contains__)
            hoisted[step] = second if rows else []
        else:
            inherited = (s for producer in found for s in hoisted[producer][-MAX_NESTS:])
            hoisted[step] = list(dict.fromkeys(inherited))
        producers[step] = [*hoisted[step], *found]
        writer |= dict.fromkeys(step.results, step)
    used = {producer for found in producers.values() for producer in found}
    order: dict[Step, None] = {}
    stack = [step for step in reversed(steps) if step not in used]
    while stack:
        if pending := [producer for producer in producers[stack[-1]] if producer not in order]:
            stack += reversed(pending)
        else:
            order[stack.pop()] = None
    return list(order)


def _runs_ending(order: Sequence[Step], end: int) -> Iterator[Sequence[Step]]:
    """The runs up to `end` in which every step feeds a later one, shortest first."""
    read: set[Buffer] = set()
    for start in range(end - 1, max(end - MAX_NESTS, 0) - 1, -1):
        results = order[start].results
        is_excerpted = any(isinstance(b, Excerpt) and b.whole in results for b in read)
        if start < end - 1 and (read.isdisjoint(results) or is_excerpted):
            return
        read.update(order[start].lowered.reads)
        yield order[start:end]


class _Plan(NamedTuple):
    cycles: float
    blocks: int


def _best_plan(nests: Sequence[Nest], private: Container[Buffer], machine: Machine) -> _Plan:
    """One nest alone; or several in the best number of blocks, if that beats running them apart."""
    apart, impossible = sum(separate_cycles(nest, machine) for nest in nests), _Plan(math.inf, 0)
    if len(nests) == 1:
        return _Plan(apart, 0)
    if any(isinstance(nest, Scatter) for nest in nests):
        return impossible
    common = math.gcd(*(math.prod(var.extent for var in _leading(nest)) for nest in nests))
    extents = {n: [_left_in_block(nest, n) for nest in nests] for n in _divisors(common)[1:]}
    counts = [count for count, in_block in extents.items() if None not in in_block]
    # What cannot be cut in two or three cannot be cut finer: most runs of nests end here.
    primes = [n for n in counts if not any(n % smaller == 0 for smaller in counts if smaller < n)]
    barred = [prime for prime in primes if not _keeps_to_blocks(nests, prime)]
    plans = [
        _Plan(blocked_cycles(nests, filter(None, extents[count]), count, private, machine), count)
        for count in counts
        if all(count % prime for prime in barred)
    ]
    worthwhile = (plan for plan in sorted(plans) if plan.cycles < apart)
    return next((plan for plan in worthwhile if _keeps_to_blocks(nests, plan.blocks)), impossible)


def _leading(nest: Nest) -> tuple[Var, ...]:
    return nest.axes[:-1] if isinstance(nest, Contraction) else nest.axes


def _left_in_block(nest: Nest, count: int) -> dict[Var, int] | None:
    """The extent of each loop within one of `count` blocks; None if they cannot be cut so."""
    extents = {var: var.extent for var in (*nest.axes, *nest.inner)}
    for var in _leading(nest):
        taken = min(count, var.extent)
        if count % taken or var.extent % taken:
            return None
        extents[var], count = var.extent // taken, count // taken
    return extents if count == 1 else None


def _cut(nest: Nest, block: Var) -> tuple[dict[Var, Index], dict[Var, list[Var]]]:
    """The bindings that confine a nest to one block, and the loops that are left of those cut."""
    extents = _left_in_block(nest, block.extent)
    assert extents is not None
    cut = [var for var in nest.axes if extents[var] < var.extent]
    coordinates = unflatten(block.index, [var.extent // extents[var] for var in cut])
    rests = {var: Var.fresh(extents[var]) for var in cut}
    bindings = {
        var: at * extents[var] + rests[var].index for var, at in zip(cut, coordinates, strict=True)
    }
    return bindings, {var: [rest] if rest.extent > 1 else [] for var, rest in rests.items()}


def _keeps_to_blocks(nests: Sequence[Nest], count: int) -> bool:
    """Whether every access to what passes between `nests` lies in the accessing block's share."""
    block = Var.fresh(count)
    # Not only those that are read: a load may have been simplified away, while its store stays.
    passed = {result for nest in nests[:-1] for result in nest.results}
    for nest in reversed(nests):
        if not passed.isdisjoint(_buffers_in(nest.indices())):
            return False
        bindings, _ = _cut(nest, block)
        for access in (access for access in nest.accesses if access.buffer in passed):
            share, rest = divmod(access.buffer.size, count)
            local = access.index.substitute(bindings) - block.index * share
            span = access.span if isinstance(access, Load) else 1
            if rest or not local.lies_within(0, share - span + 1):
                return False
    return True


def _buffers_in(indices: Iterable[Index]) -> set[Buffer]:
    """The buffers from which `indices` look positions up."""
    values = walk(value for index in indices for value in looked_up(index))
    nested = [index for value in values for index in value.indices]
    buffers = {value.buffer for value in values if isinstance(value, Load)}
    return buffers | _buffers_in(nested) if nested else buffers


@cache
def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})
