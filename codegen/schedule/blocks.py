"""Runs neighbouring nests block by block, so that what passes between them stays in cache.

Nests fuse into `count` blocks if the leading loops of each can be cut into that many, such that
block b of a consumer reads only what block b of its producer wrote. That gives softmax, layer
norm, attention without its score matrix, and Winograd's stages, with no case for any of them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tensoregg.codegen.loops.affine import Index, Var, unflatten
from tensoregg.codegen.loops.values import Buffer, Load, Substitution, Value, looked_up, walk
from tensoregg.codegen.lower.nests import Contraction, Nest, Scatter
from tensoregg.codegen.schedule.estimate import blocked_cycles, separate_cycles
from tensoregg.ir.machine import Machine

# Longer groups gain little, and their kernels repeat less often in a model.
MAX_NESTS = 8


@dataclass(frozen=True)
class Group:
    nests: tuple[Nest, ...]
    cycles: float
    count: int = 0
    """The number of blocks; none for a nest that runs alone."""


@dataclass(frozen=True)
class Blocked:
    """Nests that do one block's work, for each value of `block`."""

    block: Var
    nests: tuple[Nest, ...]
    scratch: tuple[Buffer, ...]


def grouped(nests: Sequence[Nest], machine: Machine) -> list[Group]:
    """The nests in an order that they can run in, cut into the groups that take the least time."""
    order = _chained(nests)
    # best[i] is the cycles of the first i nests, and the last group of their best division.
    best: list[tuple[float, Group]] = [(0, Group((), 0))]
    for end, nest in enumerate(order, 1):
        last = Group((nest,), separate_cycles(nest, machine))
        cycles = best[-1][0] + last.cycles
        needed = set(nest.reads)
        for start in range(end - 2, max(end - MAX_NESTS, 0) - 1, -1):
            if order[start].result not in needed:
                break
            needed.update(order[start].reads)
            if group := _in_best_blocks(order[start:end], cycles - best[start][0], machine):
                cycles, last = best[start][0] + group.cycles, group
        best.append((cycles, last))
    groups, end = [], len(order)
    while end:
        groups.append(best[end][1])
        end -= len(groups[-1].nests)
    return groups[::-1]


def _chained(nests: Sequence[Nest]) -> list[Nest]:
    """Each nest after its producers, and straight after the likeliest to fuse with it."""
    position = {nest: i for i, nest in enumerate(nests)}
    writer: dict[Buffer, Nest] = {}
    producers: dict[Nest, list[Nest]] = {}
    for nest in nests:
        found = {writer[buffer] for buffer in (*nest.reads, nest.result) if buffer in writer}
        first_factor = walk(nest.operands[:1] if isinstance(nest, Contraction) else ())
        rows = {value.buffer for value in first_factor if isinstance(value, Load)}
        producers[nest] = sorted(found, key=lambda p: (p.result in rows, position[p]))
        writer[nest.result] = nest
    used = {producer for found in producers.values() for producer in found}
    order: dict[Nest, None] = {}
    stack = [nest for nest in reversed(nests) if nest not in used]
    while stack:
        if pending := [producer for producer in producers[stack[-1]] if producer not in order]:
            stack += reversed(pending)
        else:
            order[stack.pop()] = None
    return list(order)


def in_blocks(group: Group, readers: Counter[Buffer]) -> Blocked:
    """The group's nests for one block. A result with no reader outside shrinks to one block's."""
    block = Var.fresh(group.count)
    inside = Counter(buffer for nest in group.nests for buffer in nest.reads)
    scratch = {
        nest.result: Buffer(nest.result.dtype, nest.result.size // group.count)
        for nest in group.nests
        if inside[nest.result] == readers[nest.result]
    }

    def local(buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in scratch:
            return buffer, index
        return scratch[buffer], index - block.index * scratch[buffer].size

    def relocated(read: Load) -> Value:
        return read.moved(*local(read.buffer, read.index), read.conditions)

    nests = []
    for nest in group.nests:
        nest = _peeled(nest, block).substituted(Substitution(on_load=relocated))
        places = [(store, *local(store.buffer, store.index)) for store in nest.stores]
        stores = tuple(replace(store, buffer=buffer, index=at) for store, buffer, at in places)
        nests.append(replace(nest, stores=stores))
    return Blocked(block, tuple(nests), tuple(scratch.values()))


def _in_best_blocks(nests: Sequence[Nest], to_beat: float, machine: Machine) -> Group | None:
    """`nests` in the best number of blocks, if some number takes fewer cycles than `to_beat`."""
    common = math.gcd(*(math.prod(var.extent for var in _leading(nest)) for nest in nests))
    if any(isinstance(nest, Scatter) for nest in nests) or common == 1:
        return None
    extents = {n: [_left_in_block(nest, n) for nest in nests] for n in _divisors(common)[1:]}
    counts = [count for count, in_block in extents.items() if None not in in_block]
    # What cannot be cut in two or three cannot be cut finer: most runs of nests end here.
    primes = [n for n in counts if not any(n % smaller == 0 for smaller in counts if smaller < n)]
    barred = [prime for prime in primes if not _keeps_to_blocks(nests, prime)]
    plans = [
        (blocked_cycles(nests, filter(None, extents[count]), count, machine), count)
        for count in counts
        if all(count % prime for prime in barred)
    ]
    worthwhile = (Group(tuple(nests), *plan) for plan in sorted(plans) if plan[0] < to_beat)
    return next((group for group in worthwhile if _keeps_to_blocks(nests, group.count)), None)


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


def _peeled(nest: Nest, block: Var) -> Nest:
    return nest.rebound(*_cut(nest, block))


def _keeps_to_blocks(nests: Sequence[Nest], count: int) -> bool:
    """Whether every access to what passes between `nests` lies in the accessing block's share."""
    block = Var.fresh(count)
    passed = {nest.result for nest in nests} & {buffer for nest in nests for buffer in nest.reads}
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
    return {v.buffer for v in values if isinstance(v, Load)} | (
        _buffers_in(nested) if nested else set()
    )


@cache
def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})
