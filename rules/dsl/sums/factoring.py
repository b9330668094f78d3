"""Other forms of a sum of products: multiplied out, or with what summands share taken out."""

import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from tensoregg.ir import Term, ops
from tensoregg.ir.dims import hint, is_static
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.sums.form import (
    Factor,
    Group,
    Index,
    Indices,
    Part,
    Product,
    Sum,
    size_of,
    sum_of,
)

# A product is multiplied out into this many summands at most.
MAX_SUMMANDS = 32
# Fewer summands than this are as well written out as summed over an index.
MIN_ROLLED = 3
# Factoring nests sums no deeper, which bounds recursion.
MAX_DEPTH = 40


def expanded(body: Product, *, everywhere: bool) -> Product:
    """`body` multiplied out. Unless `everywhere`, not where two sums meet: both may cancel."""
    choices: list[Sequence[Product]] = []
    for factor in body.factors:
        if isinstance(factor, Sum):
            flat = sum_of(expanded(part, everywhere=everywhere) for part in factor.summands)
            assert isinstance(flat.factors[0], Sum)
            choices.append(flat.factors[0].summands)
        else:
            choices.append([Product((factor,))])
    counts = [len(choice) for choice in choices if len(choice) > 1]
    if not counts or math.prod(counts) > MAX_SUMMANDS or (len(counts) > 1 and not everywhere):
        return body
    start = replace(body, factors=())
    return sum_of(reduce(Product.times, parts, start) for parts in product(*choices))


def factored(body: Product, indices: Indices) -> Product:
    """`body` with each factor that summands share taken out, the largest first."""
    return _Factoring(indices).product(body, 0)


class _Row(NamedTuple):
    x: Term
    axis: int
    place: int
    """How many of the factor's indices come before that axis."""
    position: int


class _Factoring:
    def __init__(self, indices: Indices) -> None:
        self.indices = indices
        self._numbers: dict[Term, int] = {}

    def product(self, body: Product, depth: int) -> Product:
        result = replace(body, factors=())
        for factor in body.factors:
            if isinstance(factor, Sum) and depth < MAX_DEPTH:
                summands = [self.product(part, depth + 1) for part in factor.summands]
                result = result.times(self._sum(self._rolled(summands), depth + 1))
            else:
                result = result.times(Product((factor,)))
        return result

    def _sum(self, summands: list[Product], depth: int) -> Product:
        while depth < MAX_DEPTH and (holders := self._most_shared(summands)):
            first, (position, bound) = next(iter(holders.items()))
            fresh = [self.indices.fresh(n) for n in self.indices.shape(bound)]
            common = summands[first].factors[position].renamed(dict(zip(bound, fresh, strict=True)))
            rests = [
                _without(summands[i], position, dict(zip(bound, fresh, strict=True)))
                for i, (position, bound) in holders.items()
            ]
            whole = Product((common,), sum(fresh, ())).times(self._sum(rests, depth + 1))
            summands = _replaced(summands, list(holders), whole)
        return sum_of(sorted(summands, key=self._outline))

    def _most_shared(self, summands: Sequence[Product]) -> dict[int, tuple[int, Group]]:
        """For each summand that has that factor, its position and its summed indices."""
        found: dict[Hashable, dict[int, tuple[int, Group]]] = defaultdict(dict)
        sizes: dict[Hashable, int] = {}
        for i, summand in enumerate(summands):
            for position, factor in enumerate(summand.factors):
                names: dict[Index, int] = {}
                key = self._key(factor, summand.summed, names)
                bound = tuple(index for index in names if index in summand.summed)
                found[key].setdefault(i, (position, bound))
                sizes[key] = hint(size_of(factor.free, self.indices))
        best = max(found, key=lambda key: (len(found[key]) - 1) * sizes[key], default=None)
        return found[best] if len(found.get(best, ())) > 1 else {}

    def _key(self, part: Part | Product, bound: Group, names: dict[Index, int]) -> Hashable:
        """The same for parts that differ only in the order of sums and the names of `bound`."""
        if isinstance(part, Sum):
            summands = sorted(part.summands, key=self._outline)
            return tuple(self._key(summand, bound, names) for summand in summands)
        if isinstance(part, Product):
            factors = sorted(part.factors, key=self._outline)
            keys = tuple(self._key(factor, bound + part.summed, names) for factor in factors)
            return part.is_negative, keys, self._named(part.summed, part.summed, names)
        return getattr(part, "term", None), self._named(part.free, bound, names)

    def _named(self, group: Group, bound: Group, names: dict[Index, int]) -> Hashable:
        extents = self.indices.extents
        return tuple(
            (names.setdefault(i, len(names)), extents[i]) if i in bound else i for i in group
        )

    def _outline(self, part: Part | Product) -> list[int]:
        """Something to sort by, which does not depend on indices."""
        match part:
            case Factor(term):
                return [self._numbers.setdefault(term, len(self._numbers))]
            case Product(factors):
                return sorted(n for x in factors if isinstance(x, Factor) for n in self._outline(x))
        return []

    def _rolled(self, summands: list[Product]) -> list[Product]:
        """x[0] · y[0] + x[1] · y[1] + ... is a sum over an index, as a Python loop leaves it."""
        runs: dict[Hashable, dict[int, int]] = defaultdict(dict)
        for i, summand in enumerate(summands):
            rows = list(map(self._row_of, summand.factors))
            if len(positions := {row.position for row in rows if row}) == 1:
                names: dict[Index, int] = {}
                named = [self._named(x.free, summand.summed, names) for x in summand.factors]
                parts = (
                    row[:2] if row else self._key(factor, summand.summed, names)
                    for row, factor in zip(rows, summand.factors, strict=True)
                )
                summed = self._named(summand.summed, summand.summed, names)
                key = *parts, *named, summed, summand.is_negative
                runs[key].setdefault(positions.pop(), i)
        for run in runs.values():
            steps = {b - a for a, b in pairwise(sorted(run))}
            if len(run) >= MIN_ROLLED and len(steps) == 1:
                taken = range(min(run), max(run) + 1, steps.pop())
                whole = self._over(summands[run[taken.start]], taken)
                return self._rolled(_replaced(summands, sorted(run.values()), whole))
        return summands

    def _over(self, summand: Product, taken: range) -> Product:
        """The sum of `summand` with each row that it reads at each of the positions `taken`."""
        index = self.indices.fresh(len(taken))
        factors: list[Part] = []
        for factor in summand.factors:
            if row := self._row_of(factor):
                x, axis, at, _ = row
                rows = x[(*[slice(None)] * axis, slice(taken.start, taken.stop, taken.step))]
                factors.append(Factor(rows, factor.free[:at] + index + factor.free[at:]))
            else:
                factors.append(factor)
        return Product(tuple(factors), summand.summed + index, summand.is_negative)

    def _row_of(self, factor: Part) -> _Row | None:
        """If the factor is all of some tensor at one position of an axis."""
        if not isinstance(factor, Factor) or not isinstance(op := factor.term.op, ops.Slice):
            return None
        x = factor.term.args[0]
        cut = [axis for axis, span in enumerate(op.spans) if span != Span(x.shape[axis])]
        if len(cut) != 1 or op.shape[cut[0]] != 1 or not is_static(op.starts):
            return None
        sizes = list(accumulate(self.indices.shape(factor.free), operator.mul, initial=1))
        if (before := math.prod(x.shape[: cut[0]])) not in sizes:
            return None
        return _Row(x, cut[0], sizes.index(before), op.starts[cut[0]])


def _without(summand: Product, position: int, names: dict[Index, Group]) -> Product:
    """The other factors. The indices in `names` are summed outside them, under those names."""
    factors = summand.factors[:position] + summand.factors[position + 1 :]
    summed = tuple(index for index in summand.summed if index not in names)
    return Product(factors, summed, summand.is_negative).renamed(names)


def _replaced(summands: Sequence[Product], places: Sequence[int], whole: Product) -> list[Product]:
    kept = (i for i in range(len(summands)) if i not in places[1:])
    return [whole if i == places[0] else summands[i] for i in kept]
