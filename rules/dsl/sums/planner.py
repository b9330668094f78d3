"""From a normal form to terms: the order of each product, and the sums that it is spread over."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import INT64, is_float
from tensoregg.ir.labelled import Labelled, common_order, outside
from tensoregg.ir.ordering import LabelSet, Planner, Step, map_work
from tensoregg.rules.dsl.sums.form import Delta, Factor, Formula, Group, Index, Part, Product, Sum
from tensoregg.rules.dsl.sums.shortcuts import shortcut_for, validity_of
from tensoregg.rules.dsl.syntax import applies
from tensoregg.rules.dsl.uses import current_uses

# The products that are ordered for one formula. Past this, no more sums are distributed over.
MAX_PRODUCTS = 2000


class _LosesElements(Exception):
    """A delta would skip elements of a factor altogether, and any NaN among them."""


class SumPlanner(Planner):
    def __init__(self, formula: Formula, finite: bool) -> None:
        extents: Mapping[Any, int] = formula.indices.extents
        super().__init__(extents, formula.output)
        self.indices, self.dtype, self.finite = formula.indices, formula.source.dtype, finite
        self.may_choose = finite or not is_float(self.dtype)
        """Whether a one-hot factor may leave rows unread. An integer has no NaN to lose."""
        self._products = 0
        self._steps: dict[Part, Step] = {}
        self._parts: dict[Step, Part] = {}

    def plan(self, body: Product) -> Step | None:
        self._products = 0
        try:
            return self._sum([body], None, frozenset(self.output).intersection(body.free))
        except _LosesElements:
            return None

    def shortcut(self, factor: Step, other: Step | None, kept: LabelSet) -> Step | None:
        part = self._parts.get(factor)
        if isinstance(part, Factor) and other is not None:
            return shortcut_for(part, other, kept, self.indices, may_choose=self.may_choose)
        if not isinstance(part, Sum) or factor.labels <= kept or self._products > MAX_PRODUCTS:
            return None
        # Every summand reads the one copy of `other`.
        shared = other and Step(other.labels, 0, other.is_constant, lambda x: x, (other,))
        try:
            step = self._sum(part.summands, shared, kept, factor.labels - kept)
        except _LosesElements:
            return None
        return replace(step, work=step.work + (other.work if other else 0))

    def _step(self, part: Factor | Sum) -> Step:
        if part not in self._steps:
            labels: LabelSet = frozenset(part.free)
            if isinstance(part, Sum):
                step = self._sum(part.summands, None, labels)
            else:
                step = Step(labels, 0, part.term.is_constant, lambda: part.labelled(self.indices))
            self._steps[part], self._parts[step] = step, part
        return self._steps[part]

    def _sum(
        self,
        summands: Sequence[Product],
        other: Step | None,
        kept: LabelSet,
        summed: LabelSet = frozenset(),
    ) -> Step:
        """The sum of each summand times `other`, over `summed`. It has every label of `kept`."""
        steps = [self._product(part, other, kept, summed) for part in summands]
        signs = [part.is_negative for part in summands]
        # The small and the constant are added up before they meet the large.
        ranked = sorted(zip(steps, signs, strict=True), key=lambda pair: self.size(pair[0].labels))
        total, is_negative = ranked[0]
        for step, sign in ranked[1:]:
            a, b = (step, total) if is_negative and not sign else (total, step)
            total = self._added(Fn.ADD if sign == is_negative else Fn.SUB, a, b)
            is_negative = is_negative and sign

        def finished(x: Labelled) -> Labelled:
            labels = (*x.labels, *sorted(kept.difference(x.labels), key=hash))
            term = Labelled(-x.term if is_negative else x.term, x.labels).arranged(labels)
            return Labelled(term.broadcast_to(self.extents[label] for label in labels), labels)

        return Step.of(kept, is_negative * map_work(self.size(total.labels)), finished, total)

    def _added(self, fn: Fn, a: Step, b: Step) -> Step:
        def make(a: Labelled, b: Labelled) -> Labelled:
            order = common_order([a, b], self.output)
            x, y = a.arranged(order), b.arranged(order)
            return Labelled(_with_one_shift(x, y) if fn is Fn.ADD else x - y, order)

        return Step.of(a.labels | b.labels, map_work(self.size(a.labels | b.labels)), make, a, b)

    def _product(self, body: Product, other: Step | None, kept: LabelSet, outer: LabelSet) -> Step:
        """Its sign aside. A delta makes its indices one, and is applied last if both are kept."""
        self._products += 1
        parts = [part for part in body.factors if not isinstance(part, Delta)]
        names, diagonals = _unified([x for x in body.factors if isinstance(x, Delta)], kept)
        if names:
            held = [*(part.free for part in parts), other.labels if other else ()]
            if not self.finite and any(_merges(labels, names) for labels in held):
                raise _LosesElements
            parts = [part.renamed({old: (new,) for old, new in names.items()}) for part in parts]
            other = other and _relabelled(other, names)
        if self.may_choose:
            parts += [
                v for x in parts if isinstance(x, Factor) for v in validity_of(x, self.indices)
            ]
        steps = [*map(self._step, parts), *filter(None, [other])]
        used = frozenset().union(*(step.labels for step in steps))
        if (unused := outer.union(body.summed) - used - names.keys()) or not steps:
            count = math.prod(self.extents[label] for label in unused)
            steps.append(Step.given(Labelled(scalar(count, INT64).astype(self.dtype), ())))
        numbers = [step for step in steps if not step.labels]
        if 1 < len(numbers) < len(steps):
            steps = [*(step for step in steps if step.labels), self.product(numbers, frozenset())]
        result = self.product(steps, kept & used)
        for row, column in diagonals:
            result = self._on_diagonal(result, row, column)
        return result

    def _on_diagonal(self, x: Step, row: Index, column: Index) -> Step:
        def make(x: Labelled) -> Labelled:
            order = (*outside(x.labels, (row, column)), row, column)
            positions: Term = build.iota(self.extents[row])
            mask = apply(Fn.EQ, positions[:, None], positions)
            return Labelled(build.where(mask, x.arranged(order), 0), order)

        labels = x.labels | {row, column}
        return Step.of(labels, map_work(self.size(labels)), make, x)


def _with_one_shift(x: Term, y: Term) -> Term:
    """x + y, with the constants of nested sums merged, as a stack of linear layers has them."""
    total, shift = sorted((x, y), key=lambda term: term.is_constant)
    if shift.is_constant and applies(total, Fn.ADD) and total not in current_uses().position:
        rest, earlier = sorted(total.args, key=lambda term: term.is_constant)
        if earlier.is_constant:
            return rest + (earlier + shift)
    return x + y


def _unified(
    deltas: Sequence[Delta], kept: LabelSet
) -> tuple[dict[Index, Index], list[tuple[Index, Index]]]:
    """The new name of each index that deltas equate with another, and the pairs that are kept."""
    names: dict[Index, Index] = {}
    diagonals = []
    for pair in (pair for x in deltas for pair in zip(x.row, x.column, strict=True)):
        new, old = sorted((names.get(i, i) for i in pair), key=lambda i: i not in kept)
        if old != new:
            names = {i: new if name == old else name for i, name in names.items()} | {old: new}
            diagonals += [(new, old)] * (old in kept)
    return names, diagonals


def _merges(labels: Group | LabelSet, names: Mapping[Any, Hashable]) -> bool:
    return len({names.get(label, label) for label in labels}) < len(set(labels))


def _relabelled(x: Step, names: Mapping[Any, Hashable]) -> Step:
    def make(x: Labelled) -> Labelled:
        return Labelled.diagonal(x.term, [names.get(label, label) for label in x.labels])

    return Step.of(frozenset(names.get(label, label) for label in x.labels), 0, make, x)
