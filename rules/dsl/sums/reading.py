"""From a term to its normal form, by handing indices down from the result to the leaves."""

import math
from typing import NamedTuple

from tensoregg.ir import Fn, Term, apply, ops
from tensoregg.ir.dims import hint
from tensoregg.ir.dtypes import BOOL
from tensoregg.ir.ordering import map_work, sum_work
from tensoregg.rules.dsl.constants import compact, unrepeated
from tensoregg.rules.dsl.shapes import picked
from tensoregg.rules.dsl.structure import Structure
from tensoregg.rules.dsl.sums.form import (
    Delta,
    Factor,
    Formula,
    Group,
    Indices,
    Part,
    Product,
    sum_of,
)
from tensoregg.rules.dsl.sums.regions import Regions, divisors_of, is_view, power_of
from tensoregg.rules.dsl.syntax import applies

# Past so many operators, or sums within sums, what is left of a region stays as it is written.
MAX_OPERATORS, MAX_DEPTH = 512, 24

Axes = tuple[Group, ...]


class _Use(NamedTuple):
    term: Term
    axes: Axes
    share: float
    """The part of the term's work that would be saved, since others use it too."""
    is_leaf: bool = False


def read(root: Term, regions: Regions, *, dissolve_shared: bool) -> Formula | None:
    """None if the two sides of an identity matrix are split in ways that do not fit."""
    reader = _Reader(root, regions, dissolve_shared)
    indices = reader.indices
    axes = tuple(map(indices.fresh, root.shape))
    body = reader.product(_Use(root, axes, 1.0), 0)
    if not reader.align_deltas():
        return None
    body = body.renamed({index: indices.atoms([index]) for index in indices.extents})
    axes = tuple(map(indices.atoms, axes))
    return Formula(root, body, axes, indices, reader.work, reader.has_shared)


class _Reader:
    def __init__(self, root: Term, regions: Regions, dissolve_shared: bool) -> None:
        self.root, self.regions, self.dissolve_shared = root, regions, dissolve_shared
        self.indices = Indices()
        self.deltas: list[Delta] = []
        self.work, self.operators, self.has_shared = 0.0, 0, False

    def product(self, use: _Use, depth: int) -> Product:
        result, pending = Product(()), [use]
        while pending:
            use = self._past_views(pending.pop())
            if (inner := self._entered(use, depth)) is None:
                result = result.times(Product(self._leaf(use)))
            elif _is_sum(inner.term):
                result = result.times(self._sum(inner, depth + 1))
            else:
                own, operands = self._operands(inner)
                result = result.times(own)
                pending += reversed(operands)
        return result

    def align_deltas(self) -> bool:
        """Split the two sides of each delta alike."""
        indices, count = self.indices, -1
        while count != len(indices.extents):
            count = len(indices.extents)
            for delta in self.deltas:
                for one, other in ((delta.row, delta.column), (delta.column, delta.row)):
                    if indices.regrouped(other, indices.shape(indices.atoms(one))) is None:
                        return False
        return True

    def _sum(self, use: _Use, depth: int) -> Product:
        summands, pending = [], [(use, False, True)]
        while pending:
            use, is_negative, is_entered = pending.pop()
            use = self._past_views(use)
            if not is_entered and _is_sum(use.term) and (inner := self._entered(use, depth - 1)):
                use, is_entered = inner, True
            if is_entered:
                left, right = (use._replace(term=x) for x in use.term.args)
                subtracts = applies(use.term, Fn.SUB)
                pending += [(right, is_negative != subtracts, False), (left, is_negative, False)]
            else:
                summands.append(Product((), (), is_negative).times(self.product(use, depth)))
        return sum_of(summands)

    def _entered(self, use: _Use, depth: int) -> _Use | None:
        """The use with its share of the term, whose work is now counted. None if it is a leaf."""
        term, regions = use.term, self.regions
        is_full = self.operators >= MAX_OPERATORS or (depth >= MAX_DEPTH and _is_sum(term))
        if use.is_leaf or is_full or not regions.is_linear(term):
            return None
        if term is not self.root and (readers := len(regions.readers[term])) > 1:
            # Shared sums within shared terms would be copied a number of times that doubles.
            if regions.is_needed(term) or (use.share < 1 and not applies(term, Fn.MUL)):
                return None
            self.has_shared = True
            if not self.dissolve_shared:
                return None
            use = use._replace(share=use.share / readers)
        self.operators += 1
        self.work += _work(term) * use.share
        return use

    def _past_views(self, use: _Use) -> _Use:
        term, axes = use.term, use.axes
        if term.is_constant:
            term = compact(term)
            axes = _stretched(term, axes)
        while is_view(term := _cast_first(term)) and not term.is_constant:
            if (inner := self._under(term, axes)) is None:
                break
            term, axes = term.args[0], inner
        return use._replace(term=term, axes=axes)

    def _under(self, view: Term, axes: Axes) -> Axes | None:
        x = view.args[0]
        match view.op:
            case ops.Transpose(permutation):
                return tuple(axes[permutation.index(axis)] for axis in range(x.ndim))
            case ops.Broadcast():
                return _stretched(x, axes)
            case ops.Windows(tiled):
                within = dict(zip(tiled, axes[x.ndim :], strict=True))
                return tuple(axes[axis] + within.get(axis, ()) for axis in range(x.ndim))
        return self.indices.regrouped(sum(axes, ()), x.shape)

    def _operands(self, use: _Use) -> tuple[Product, list[_Use]]:
        """What a linear operator other than a sum adds to a product, and its factors."""
        term, axes, fresh = use.term, use.axes, self.indices.fresh
        x, *others = term.args
        use = use._replace(is_leaf=self.regions.would_cancel(term))

        def at(operand: Term, *groups: Group) -> _Use:
            return use._replace(term=operand, axes=groups)

        def leaf(operand: Term) -> _Use:
            return use._replace(term=operand, is_leaf=True)

        match term.op:
            case ops.MatMul():
                (*batch, rows, columns), inner = axes, fresh(x.shape[-1])
                operands = [at(x, *batch, rows, inner), at(others[0], *batch, inner, columns)]
                return Product((), inner), operands
            case ops.Conv(channels_last=channels_last) as conv:
                channel, units = conv.channel_axis, [()] * conv.rank
                inner, outer = fresh(x.shape[channel]), axes[channel]
                image = at(x, *axes[:channel], inner, *axes[channel + 1 :])
                filters = (*units, inner, outer) if channels_last else (outer, inner, *units)
                return Product((), inner), [image, at(others[0], *filters)]
            case ops.Reduce(axes=reduced):
                kept = iter(axes)
                groups = [fresh(n) if i in reduced else next(kept) for i, n in enumerate(x.shape)]
                return Product((), sum(picked(groups, reduced), ())), [at(x, *groups)]
            case ops.Map(Fn.NEG):
                return Product((), (), is_negative=True), [at(x, *axes)]
            case ops.Map(Fn.DIV):
                reciprocals = map(_reciprocal, divisors_of(others[0]))
                return Product(()), [at(x, *axes), *map(leaf, reciprocals)]
            case ops.Map(Fn.POW):
                return Product(()), [at(x, *axes)] * (power_of(term) or 0)
            case ops.Map(Fn.WHERE) if Structure(x).is_identity:
                return Product((self._delta(axes),)), [at(others[0], *axes[:-1], axes[-2])]
            case ops.Map(Fn.WHERE):
                return Product(()), [leaf(x.astype(term.dtype)), at(others[0], *axes)]
        return Product(()), [at(operand, *axes) for operand in term.args]

    def _leaf(self, use: _Use) -> tuple[Part, ...]:
        term, axes = use.term, use.axes
        if isinstance(term.op, ops.Scalar) and term.op.value == 1:
            return ()
        structure = Structure(term)
        if (term.is_constant or not term.type.is_static) and structure.is_identity:
            return (self._delta(axes),)
        if term.is_constant and structure.is_diagonal:
            flat = term.reshape((*term.shape[:-2], math.prod(term.shape[-2:])))
            diagonal = compact(flat[..., :: term.shape[-1] + 1])
            return self._delta(axes), Factor(diagonal, sum(_stretched(diagonal, axes[:-1]), ()))
        return (Factor(term, sum(axes, ())),)

    def _delta(self, axes: Axes) -> Delta:
        self.deltas.append(Delta(*axes[-2:]))
        return self.deltas[-1]


def _is_sum(term: Term) -> bool:
    return applies(term, Fn.ADD, Fn.SUB)


def _cast_first(term: Term) -> Term:
    """A mask that is turned and then cast, the other way round."""
    if isinstance(term.op, ops.Cast) and (x := term.args[0]).dtype == BOOL and is_view(x):
        return term if term.is_constant else Term(x.op, x.args[0].astype(term.dtype))
    return term


def _stretched(x: Term, axes: Axes) -> Axes:
    return tuple(() if extent == 1 else axis for extent, axis in zip(x.shape, axes, strict=True))


def _reciprocal(repeated: Term) -> Term:
    """That of each element of a repeated term, computed once."""
    return apply(Fn.DIV, 1, unrepeated(repeated)).broadcast_to(repeated.shape)


def _work(term: Term) -> float:
    size = hint(term.size)
    if isinstance(term.op, ops.Map):
        return map_work(size * term.op.fn.work)
    operands = [hint(x.size) for x in term.args]
    if isinstance(term.op, ops.Reduce):
        return sum_work(0, *operands, size)
    return sum_work(size * hint(math.prod(term.traits.summed)), *operands, size)
