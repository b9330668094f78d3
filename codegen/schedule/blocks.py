"""Runs neighbouring nests block by block, so that what passes between them stays in cache.

Nests fuse if their leading loops can be cut into blocks, such that block b of a consumer reads only
what block b of its producer wrote. That gives softmax, layer norm, attention without its score
matrix, and Winograd's stages, with no case for any of them.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensoregg.codegen.loops.sizes import degree, typical
from tensoregg.codegen.loops.values import Buffer, Excerpt, Load, Value, walk
from tensoregg.codegen.lower.nests import Contraction
from tensoregg.codegen.schedule.cuts import Cut
from tensoregg.codegen.schedule.halos import Halos
from tensoregg.codegen.schedule.plans import OUTSIZE_CYCLES, Plan, best_plan
from tensoregg.codegen.schedule.steps import Step, nests_of, pattern
from tensoregg.machine.machine import Machine

# Longer groups gain little, and their kernels repeat less often in a model.
MAX_NESTS = 8
# The price of storing whole a result that outgrows the program's arguments, whatever the hints.
OUTGROWING_CYCLES = 1e11


@dataclass(frozen=True)
class Group:
    steps: tuple[Step, ...]
    private: tuple[Buffer, ...] = ()
    """The results that nothing outside the group reads."""
    cut: Cut | None = None
    """None for a step that runs alone."""
    halos: Halos | None = None
    """None if no block reads another's results."""


def grouped(
    steps: Sequence[Step],
    readers: Mapping[Buffer, int],
    arguments: Sequence[Buffer],
    machine: Machine,
    plans: dict[Hashable, Plan],
) -> Iterator[Group]:
    """The steps in an order that they can run in, cut into the groups that take the least time.

    `readers` counts those of each buffer, the program's caller among them. `plans` keeps those
    that have been made for this machine. A group comes as soon as no later step can change it.
    """
    prices = _memory_prices(steps, arguments)

    def planned(run: Sequence[Step]) -> tuple[float, Group]:
        inside = Counter(buffer for step in run for buffer in step.reads)
        results = [result for step in run for result in step.results]
        private = tuple(result for result in results if 0 < inside[result] == readers[result])
        if (key := (pattern(run)[0], *(result in private for result in results))) not in plans:
            plans[key] = best_plan(nests_of(run), private, machine)
        price = sum(prices.get(result, 0) for result in results if result not in private)
        cycles, cut, halos = plans[key]
        return cycles + price, Group(tuple(run), private, cut, halos)

    order = _chained(steps)
    # best[i] is the cycles of the first i steps, and the last group of their best division.
    best: list[tuple[float, Group]] = [(0, Group(()))]
    given = 0
    for end in range(1, len(order) + 1):
        lasts = map(planned, _runs_ending(order, end))
        options = ((best[end - len(last.steps)][0] + cycles, last) for cycles, last in lasts)
        best.append(min(options, key=lambda option: option[0]))
        # No group is longer, so the final division has an end among these.
        ends = range(end if end == len(order) else max(end - MAX_NESTS + 1, given), end + 1)
        for group in _agreed(best, given, ends):
            given += len(group.steps)
            yield group


def _agreed(best: Sequence[tuple[float, Group]], start: int, ends: Iterable[int]) -> list[Group]:
    """The groups from `start` on that the best divisions up to each of `ends` all begin with."""
    apart, groups = set(ends), []
    while len(apart) > 1:
        apart.remove(end := max(apart))
        apart.add(end - len(best[end][1].steps))
    (end,) = apart
    while end > start:
        groups.append(best[end][1])
        end -= len(groups[-1].steps)
    return groups[::-1]


def _memory_prices(steps: Sequence[Step], arguments: Sequence[Buffer]) -> dict[Buffer, float]:
    """The cycles that it is worth not to hold a whole result that dwarfs the arguments."""
    growth = max((degree(buffer.size) for buffer in arguments), default=0)
    results = {buffer for step in steps for buffer in step.results}
    given = {buffer for step in steps for buffer in step.reads if buffer not in results}
    total = sum(typical(buffer.nbytes) for buffer in given.union(arguments))
    outsize = {b: OUTSIZE_CYCLES * n for b in results if (n := typical(b.nbytes)) > total}
    return outsize | {b: OUTGROWING_CYCLES for b in results if degree(b.size) > growth}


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
            rows, second = map(makers, step.lowered.operands[:2])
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
