"""One value, one rounding: `y - y.max()` is zero at the maximum, however `y` comes to be computed.

A rule that looks into a value for one use, or a multiply-add that takes it in unrounded, gives that
use other bits. That shows where two uses meet again.
"""

import math
from collections import Counter
from collections.abc import Container

from tensoregg.ir import ops
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.edges import Demand, Demands, edges
from tensoregg.ir.elementwise import COMPARISONS, Fn
from tensoregg.ir.graph import Graph
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Role

# A term remembers this many of the shared values below it, the nearest, so that time stays linear.
MAX_REMEMBERED = 12

_BARRIER, _NEGATION = ops.Map(Fn.ROUNDED), ops.Map(Fn.NEG)
_MEETINGS = {Fn.ADD, Fn.SUB, Fn.DIV, *COMPARISONS}
_ARITHMETIC = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.POW}


def seen_twice(graph: Graph, others: Container[Term] = ()) -> dict[Term, bool]:
    """The rounded values and `others` whose uses meet again, and whether one takes only a part."""
    uses = _uses(graph)
    order = {term: i for i, term in enumerate(graph.terms)}
    below: dict[Term, dict[Term, bool]] = {}
    found: dict[Term, bool] = {}

    def meet(ours: dict[Term, bool], theirs: dict[Term, bool]) -> None:
        for value in ours.keys() & theirs.keys():
            found[value] = found.get(value, False) or ours[value] or theirs[value]

    for term in graph.terms:
        # A sum of products keeps none of its operands' bits.
        forgets = isinstance(term.op, ops.MatMul | ops.Conv)
        args = [] if forgets else list(dict.fromkeys(term.args))
        sides = [below[x] for x in args if below[x]]
        if len(sides) == 2 and isinstance(term.op, ops.Map) and term.op.fn in _MEETINGS:
            meet(*sides)
        takes_part, near = isinstance(term.op, ops.Slice | ops.Gather), dict[Term, bool]()
        for value, is_part in (item for side in sides for item in side.items()):
            near[value] = takes_part or is_part or near.get(value, False)
        if uses[term] > 1 and (term in others or _is_rounded(term)):
            near[term] = False
        below[term] = {v: near[v] for v in sorted(near, key=order.__getitem__)[-MAX_REMEMBERED:]}
    returned = dict.fromkeys(graph.outputs, False)
    for output in graph.outputs:
        meet({v: is_part for v, is_part in below[output].items() if v is not output}, returned)
    return found


def fusible_products(graph: Graph, wanted: Demands = ()) -> set[Term]:
    """The products that may be rounded together with the one sum that uses them."""
    uses, demands = _uses(graph), edges(graph, wanted).demands
    return {
        x
        for total in filter(_is_sum, graph.terms)
        if is_float(total.dtype) and not total.is_constant
        for x in _taken_unrounded(total)
        if uses[x] == 1
        if demands.get(x) is not Demand.BITS or abs(math.frexp(_factor(x))[0]) == 0.5
    }


def rounded_as(body: Graph, wanted: Demands) -> Graph:
    """`body` with the barriers that keep what is `wanted` of it, so that it can compile alone."""
    if not any(wanted) or not (kept := fusible_products(body) - fusible_products(body, wanted)):
        return body
    return body.mapped(lambda old, new: Term(_BARRIER, new) if old in kept else new)


def needless_barriers(graph: Graph) -> set[Term]:
    """Each `Fn.ROUNDED` but those without which a product would be fused."""
    uses = _uses(graph)
    summed = {x for term in graph.terms if _is_sum(term) for x in term.args if uses[x] == 1}
    return {
        term
        for term in graph.terms
        if term.op == _BARRIER
        if not (term in summed and _is_product(term.args[0]) and uses[term.args[0]] == 1)
    }


def _taken_unrounded(total: Term) -> list[Term]:
    """Its operands that are products, unless their rounding errors might be what cancels."""
    products = list(filter(_is_product, total.args))
    if isinstance(total.op, ops.Reduce):
        return [x for x in products if x.args[0] is x.args[1]]
    return [] if total.args[0] is total.args[1] or _may_cancel_its_twin(total) else products


def _may_cancel_its_twin(total: Term) -> bool:
    """Whether it is a difference of two products, as in x · s - max(x) · s."""
    a, b = map(_selected, total.args)
    if not (_is_product(a) and _is_product(b)) or a.is_constant or b.is_constant:
        return False
    return total.op == ops.Map(Fn.SUB) or _factor(a) == -_factor(b)


def _uses(graph: Graph) -> Counter[Term]:
    return Counter([*set(graph.roots), *(x for term in graph.terms for x in set(term.args))])


def _is_rounded(term: Term) -> bool:
    """Whether it comes of arithmetic, which can be done in more ways than one."""
    if term.is_constant or not is_float(term.dtype):
        return False
    while term.traits.role is Role.VIEW or isinstance(term.op, ops.Cast) or term.op == _NEGATION:
        term = term.args[0]
    match term.op:
        case ops.Map(fn) | ops.Reduce(fn) | ops.Scan(fn):
            return fn in _ARITHMETIC and is_float(term.dtype)
        case ops.MatMul() | ops.Conv():
            return is_float(term.dtype)
    return False


def _selected(term: Term) -> Term:
    """The term that the elements of `term` are taken from."""
    while term.traits.role is Role.VIEW or (
        isinstance(term.op, ops.Reduce) and term.op.fn in (Fn.MAX, Fn.MIN)
    ):
        term = term.args[0]
    return term


def _is_sum(term: Term) -> bool:
    is_reduction = isinstance(term.op, ops.Reduce) and term.op.fn is Fn.ADD
    return is_reduction or term.op in (ops.Map(Fn.ADD), ops.Map(Fn.SUB))


def _is_product(term: Term) -> bool:
    return term.op == ops.Map(Fn.MUL)


def _factor(product: Term) -> float:
    """Its scalar factor, or else NaN."""
    scalars = (x.op.value for x in product.args if isinstance(x.op, ops.Scalar))
    return float(next(scalars, math.nan))
