"""The order in which to multiply many factors, by dynamic programming over sets of them.

A few factors are ordered exactly. More are first put in a line by greedy pairing, and then only
runs of that line are tried, which is exact for a chain of matrices.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import TypeAlias

from tensoregg.ir.dims import hint
from tensoregg.ir.labelled import Labelled, Labels, contract_pair

# Work is counted in multiply-adds of a register tile. These are for an element of a map, for one
# that a sum reads or writes, and for an operator of any size.
MAP_WORK, MOVE_WORK, STEP_WORK = 3, 8, 64
# What is folded counts for little, but enough that no huge constant is made on the way.
FOLDED_SHARE = 1e-4
# Up to this many factors, every order is tried: 3ⁿ pairs. And up to this many, every run: n³/6.
MAX_EXACT, MAX_RUNS = 7, 64

LabelSet: TypeAlias = frozenset[Hashable]
_Splits: TypeAlias = Iterator[tuple[int, list[int]]]
"""Sets of factors as bits, each after its subsets, with the ways to take a part out of it."""


@dataclass(frozen=True, eq=False)
class Step:
    """A tensor that could be made. Its term is built only if it is chosen."""

    labels: LabelSet
    work: float
    """Its own, and that of the steps before it."""
    is_constant: bool
    make: Callable[..., Labelled]
    operands: "tuple[Step, ...]" = ()

    @classmethod
    def given(cls, x: Labelled) -> "Step":
        return cls(frozenset(x.labels), 0, x.term.is_constant, lambda: x)

    @classmethod
    def of(
        cls, labels: LabelSet, work: float, make: Callable[..., Labelled], *operands: "Step"
    ) -> "Step":
        """`make` of `operands`. Of constants, it is done once, at compile time."""
        is_constant = all(x.is_constant for x in operands)
        total = work * (FOLDED_SHARE if is_constant else 1) + sum(x.work for x in operands)
        return cls(labels, total, is_constant, make, operands)

    def built(self) -> Labelled:
        made: dict[Step, Labelled] = {}
        stack = [self]
        while stack:
            if missing := [x for x in stack[-1].operands if x not in made]:
                stack += missing
            elif (step := stack.pop()) not in made:
                made[step] = step.make(*(made[x] for x in step.operands))
        return made[self]


def sum_work(products: float, *sizes: float) -> float:
    """The work of a sum of so many products, whose operands and result have these sizes."""
    return STEP_WORK + products + MOVE_WORK * sum(sizes)


def map_work(size: float) -> float:
    return STEP_WORK + MAP_WORK * size


class Planner:
    """Orders products on the way to one result, whose labels are `output`."""

    def __init__(self, extents: Mapping[Hashable, int], output: Labels) -> None:
        self.extents, self.output = extents, output
        self._sizes: dict[LabelSet, int] = {}

    def size(self, labels: LabelSet) -> int:
        if (size := self._sizes.get(labels)) is None:
            size = self._sizes[labels] = math.prod(hint(self.extents[x]) for x in labels)
        return size

    def summed(self, x: Step, kept: LabelSet) -> Step:
        if x.labels <= kept:
            return x
        work = sum_work(0, self.size(x.labels), self.size(x.labels & kept))
        return Step.of(x.labels & kept, work, lambda x: x.summed(kept), x)

    def shortcut(self, factor: Step, other: Step | None, kept: LabelSet) -> Step | None:
        """Another way to multiply one of the given factors by `other`, if any, and to sum."""
        return None

    def product(self, factors: Sequence[Step], kept: LabelSet) -> Step:
        """The product of `factors`, summed over every label that is not `kept`."""
        holders: dict[Hashable, int] = defaultdict(int)
        for i, factor in enumerate(factors):
            for label in factor.labels:
                holders[label] |= -1 if label in kept else 1 << i

        def left_of(labels: LabelSet, subset: int) -> LabelSet:
            return frozenset(label for label in labels if holders[label] & ~subset)

        singles = {1 << i: factor for i, factor in enumerate(factors)}
        best: dict[int, Step] = {}
        for bit, factor in singles.items():
            labels = left_of(factor.labels, bit)
            other = None if labels == factor.labels else self.shortcut(factor, None, labels)
            best[bit] = _cheapest(self.summed(factor, labels), other)
        is_few = len(factors) <= MAX_EXACT
        for subset, parts in _all_splits(len(factors)) if is_few else self._runs(best, left_of):
            pairs = [(best[part], best[subset ^ part]) for part in parts]
            labels = left_of(pairs[0][0].labels | pairs[0][1].labels, subset)
            ends = [p for part in parts for p in (part, subset ^ part) if p in singles]
            others = [self.shortcut(singles[p], best[subset ^ p], labels) for p in ends]
            best[subset] = _cheapest(self._cheapest_pair(pairs, labels), *others)
        return best[(1 << len(factors)) - 1]

    def _cheapest_pair(self, pairs: Sequence[tuple[Step, Step]], kept: LabelSet) -> Step:
        size = self.size

        def work(a: Step, b: Step) -> float:
            if len(labels := a.labels | b.labels) == len(kept):
                return map_work(size(kept))
            return sum_work(size(labels), size(a.labels), size(b.labels), size(kept))

        a, b = min(pairs, key=lambda pair: pair[0].work + pair[1].work + work(*pair))
        return Step.of(kept, work(a, b), lambda a, b: contract_pair(a, b, kept, self.output), a, b)

    def _runs(
        self, singles: Mapping[int, Step], left_of: Callable[[LabelSet, int], LabelSet]
    ) -> _Splits:
        """Pair off the factors, taking first the pair that takes little work and shrinks most."""
        labels = {bit: step.labels for bit, step in singles.items()}
        lines = {bit: [bit] for bit in singles}

        def growth(pair: tuple[int, int]) -> tuple[int, int]:
            a, b = map(labels.__getitem__, pair)
            added = self.size(left_of(a | b, sum(pair))) - self.size(a) - self.size(b)
            return self.size(a | b) + MOVE_WORK * added, sum(pair)

        def joined(a: list[int], b: list[int]) -> list[int]:
            """End to end, with the ends that share most side by side."""
            turns = ((left, right) for left in (a, a[::-1]) for right in (b, b[::-1]))
            left, right = max(turns, key=lambda t: len(labels[t[0][-1]] & labels[t[1][0]]))
            return left + right

        while len(lines) > 1:
            holders = defaultdict(list)
            for subset in sorted(lines, key=lambda subset: subset & -subset):
                for label in labels[subset]:
                    holders[label].append(subset)
            pairs = [pair for group in holders.values() for pair in pairwise(group)]
            smallest = sorted(lines, key=lambda subset: self.size(labels[subset]))
            a, b = min(pairs or [(smallest[0], smallest[1])], key=growth)
            labels[a | b] = left_of(labels[a] | labels[b], a | b)
            lines[a | b] = joined(lines.pop(a), lines.pop(b))
            if len(singles) > MAX_RUNS:
                yield a | b, [a]
        if len(singles) <= MAX_RUNS:
            yield from _run_splits(*lines.values())


def contract(factors: Sequence[Labelled], output: Labels) -> Labelled:
    """The product of `factors`, summed over every label that `output` lacks."""
    extents = {label: n for factor in factors for label, n in factor.extents.items()}
    steps = list(map(Step.given, factors))
    return Planner(extents, output).product(steps, frozenset(output)).built()


def _cheapest(*steps: Step | None) -> Step:
    return min(filter(None, steps), key=lambda step: step.work)


def _all_splits(count: int) -> _Splits:
    bits = [1 << i for i in range(count)]
    for size in range(2, count + 1):
        for first, *rest in combinations(bits, size):
            # Longest first, so that of equal orders the one from left to right wins.
            parts = (part for n in reversed(range(size - 1)) for part in combinations(rest, n))
            yield first + sum(rest), [first + sum(part) for part in parts]


def _run_splits(line: Sequence[int]) -> _Splits:
    before = [sum(line[:i]) for i in range(len(line) + 1)]
    for length in range(2, len(line) + 1):
        for start in range(len(line) - length + 1):
            end = start + length
            parts = [before[cut] - before[start] for cut in range(end - 1, start, -1)]
            yield before[end] - before[start], parts
