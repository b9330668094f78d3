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
from tensoregg.codegen.loops.values import Buffer, Load, Substitution, Value, load, looked_up, walk
from tensoregg.codegen.lower.nests import Contraction, Nest, Scatter
from tensoregg.codegen.schedule.estimate import blocked_cycles, separate_cycles
from tensoregg.ir.machine import Machine

# Longer groups gain little, and their kernels repeat less often in a model.
MAX_NESTS = 8


@dataclass(eq=False)
class Group:
    nests: list[Nest]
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
    """The nests in groups, each after those that it reads. A nest joins a producer if that pays."""
    groups: dict[Group, None] = {}
    writer: dict[Buffer, Group] = {}
    needed: set[Group] = set()
    for nest in nests:
        alone = Group([nest], separate_cycles(nest, machine))
        producers = dict.fromkeys(writer[b] for b in (*nest.reads, nest.result) if b in writer)
        latest = next((group for group in reversed(groups) if group in producers), None)
        # A group that nothing has read yet can move to the end, after the nest's other producers.
        candidates = [group for group in producers if group is latest or group not in needed]
        joins = [(g, plan) for g in candidates if (plan := _best_blocks(g, alone, machine))]
        if joins:
            group, (cycles, count) = min(joins, key=lambda join: join[1][0] - join[0].cycles)
            group.nests, group.cycles, group.count = [*group.nests, nest], cycles, count
            if group is not latest:
                groups[group] = groups.pop(group)
        else:
            group, groups[alone] = alone, None
        needed.update(producer for producer in producers if producer is not group)
        writer[nest.result] = group
    return list(groups)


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
        return load(*local(read.buffer, read.index), read.conditions)

    nests = []
    for nest in group.nests:
        nest = _peeled(nest, block).substituted(Substitution(on_load=relocated))
        places = [(store, *local(store.buffer, store.index)) for store in nest.stores]
        stores = tuple(replace(store, buffer=buffer, index=at) for store, buffer, at in places)
        nests.append(replace(nest, stores=stores))
    return Blocked(block, tuple(nests), tuple(scratch.values()))


def _best_blocks(group: Group, joiner: Group, machine: Machine) -> tuple[float, int] | None:
    """The cycles and the number of blocks of the two together, if that beats running them apart."""
    nests = [*group.nests, *joiner.nests]
    if len(nests) > MAX_NESTS or any(isinstance(nest, Scatter) for nest in nests):
        return None
    common = math.gcd(*(math.prod(var.extent for var in _leading(nest)) for nest in nests))
    plans = []
    for count in _divisors(common):
        extents = [_left_in_block(nest, count) for nest in nests]
        if count > 1 and None not in extents:
            plans.append((blocked_cycles(nests, filter(None, extents), count, machine), count))
    worthwhile = (plan for plan in sorted(plans) if plan[0] < group.cycles + joiner.cycles)
    return next((plan for plan in worthwhile if _keeps_to_blocks(nests, plan[1])), None)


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
            if rest or not (access.index.substitute(bindings) - block.index * share).lies_within(
                0, share
            ):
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
