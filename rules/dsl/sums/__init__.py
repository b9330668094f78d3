"""Sums of products in a normal form, in which no spelling hides an identity.

`regions` finds them in a program, `reading` writes one in the `form` of named indices, `factoring`
gives other forms of that, and `planner` makes terms of the cheapest.
"""

from collections.abc import Iterator, Sequence

from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.build import maximum
from tensoregg.ir.dims import hint
from tensoregg.ir.dtypes import BOOL, is_float
from tensoregg.ir.ordering import Step
from tensoregg.ir.traits import Role
from tensoregg.rules.dsl.guards import prefer, require
from tensoregg.rules.dsl.pinning import FEEDS_AN_EDGE, dropped, fresh, pin_of
from tensoregg.rules.dsl.sums.factoring import expanded, factored
from tensoregg.rules.dsl.sums.form import Formula
from tensoregg.rules.dsl.sums.planner import SumPlanner
from tensoregg.rules.dsl.sums.reading import read
from tensoregg.rules.dsl.sums.regions import Regions, under_views
from tensoregg.rules.dsl.uses import current_uses

# A plan is proposed if it is estimated at less than this share of the work as written.
WORTHWHILE = 0.98
# And one that multiplies out squares, which loses digits, at less than this share of the work
# that is left without doing so.
WORTH_CANCELLING = 0.5


def regrouped(x: Term, *, finite: bool) -> Term:
    """The sum of products `x`, in the order and with the factoring that take the least work.

    With `finite`, also by identities that hold only for finite values that do not cancel.
    """
    regions = current_uses().analysis(Regions, finite)
    require(regions.is_linear(x), "it is no sum or product")
    prefer(regions.is_root(x), "it is part of a larger sum of products")
    options = [
        (step.work / formula.work, formula, step)
        for formula in _readings(x, regions)
        for step in _plans(formula, finite)
    ]
    require(options, "its indices cannot be matched up")
    share, formula, step = min(options, key=lambda option: option[0])
    prefer(share < WORTHWHILE, "no other order or factoring is less work")
    result = formula.term_of(step.built())
    if not finite:
        return result
    old, loses_sign = current_uses().position, _loses_sign(result, x)
    if any(map(pin_of, gone := dropped([x], [result], old))):
        require(_may_precede_an_edge(fresh([result], old), gone, loses_sign), FEEDS_AN_EDGE)
    if not loses_sign:
        return result
    safe = (share for share, f, step in options if not _loses_sign(f.term_of(step.built()), x))
    prefer(share < WORTH_CANCELLING * min([1, *safe]), "it would cancel, and gain little")
    return maximum(result, 0)


def _may_precede_an_edge(new: Sequence[Term], gone: Sequence[Term], loses_sign: bool) -> bool:
    """Whether it only looks up what a product chose, or multiplies out squares to save an axis.

    The first rounds nothing, and the second is kept from going below zero.
    """
    return _largest(new) < _largest(gone) if loses_sign else not any(map(_rounds, new))


def _rounds(term: Term) -> bool:
    """A product with a mask does not."""
    if term.op == ops.Map(Fn.MUL):
        casts = (x for x in map(under_views, term.args) if isinstance(x.op, ops.Cast))
        if any(x.args[0].dtype == BOOL for x in casts):
            return False
    return is_float(term.dtype) and isinstance(term.op, ops.Map | ops.MatMul | ops.Reduce)


def _largest(terms: Sequence[Term]) -> int:
    return max((hint(x.size) for x in terms if x.traits.role is not Role.VIEW), default=0)


def _loses_sign(result: Term, x: Term) -> bool:
    """Multiplied out, a sum of squares may round to below zero, and a root may follow."""
    ranges = current_uses().ranges
    return is_float(x.dtype) and ranges[result].low < 0 <= ranges[x].low


def _readings(x: Term, regions: Regions) -> Iterator[Formula]:
    """With the terms that others use too as leaves, and then with them dissolved."""
    if formula := read(x, regions, dissolve_shared=False):
        yield formula
        if formula.has_shared and (other := read(x, regions, dissolve_shared=True)):
            yield other


def _plans(formula: Formula, finite: bool) -> Iterator[Step]:
    planner, indices = SumPlanner(formula, finite), formula.indices
    flat = expanded(formula.body, everywhere=finite)
    factorings = (factored(body, indices) for body in dict.fromkeys([formula.body, flat]))
    for body in dict.fromkeys([formula.body, *factorings]):
        if step := planner.plan(body):
            yield step
