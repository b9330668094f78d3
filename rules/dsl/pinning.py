"""Arithmetic whose last bit matters, because a step follows: `floor(x / 0.1)` must not move.

Equality in an e-graph knows no context, so the context is written into the operator before
saturation, and taken out again after extraction.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensoregg.ir import Fn, Graph, Term, ops
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.elementwise import COMPARISONS
from tensoregg.ir.ops.tuples import SortPairs
from tensoregg.rules.dsl.constants import as_scalar, number_of

ARITHMETIC = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV})
_ROUNDINGS = frozenset({Fn.FLOOR, Fn.CEIL, Fn.TRUNC, Fn.RINT})
_STEPS = COMPARISONS | _ROUNDINGS | {Fn.SIGN, Fn.FLOOR_DIV, Fn.MOD, Fn.FMOD}
_SIGN_READERS = (ops.Map(Fn.ATAN2), ops.Map(Fn.COPYSIGN))


@dataclass(frozen=True)
class Pinned(ops.Map):
    """A map that must round as it is written."""


def pin(graph: Graph) -> Graph:
    """The graph with `Pinned` for the arithmetic that feeds a rounding, comparison or integer cast.

    So is an `x + 0` that feeds a function which reads signs: it is there to turn -0 into 0.
    """
    signed = _feeding(graph, lambda term: term.op in _SIGN_READERS)
    fixed = _feeding(graph, _is_step) | set(filter(_adds_zero, signed))
    new: dict[Term, Term] = {}
    for term in graph.terms:
        op = pinned(term) if term in fixed else term.op
        new[term] = Term(op, *(new[arg] for arg in term.args))
    return graph.with_roots(new[root] for root in graph.roots)


def unpin(graph: Graph) -> Graph:
    return graph.rewritten(
        lambda term: Term(ops.Map(term.op.fn), *term.args) if isinstance(term.op, Pinned) else term
    )


def pinned(term: Term) -> ops.Op:
    """The term's operator, pinned if it is arithmetic on floats."""
    match term.op:
        case ops.Map(fn) if fn in ARITHMETIC and is_float(term.dtype):
            return Pinned(fn)
    return term.op


def _feeding(graph: Graph, is_sink: Callable[[Term], bool]) -> set[Term]:
    """The floats under each sink, as far as a sum of products, whose last bits are not promised."""
    feeding: set[Term] = set()
    for term in reversed(graph.terms):
        if is_sink(term) or (term in feeding and not isinstance(term.op, ops.MatMul | ops.Conv)):
            feeding.update(x for x in term.args if is_float(x.dtype) and not x.is_constant)
    return feeding


def _adds_zero(term: Term) -> bool:
    if term.op not in (ops.Map(Fn.ADD), ops.Map(Fn.SUB)):
        return False
    scalars = (as_scalar(x) for x in term.args if x.is_constant)
    return any(s is not None and number_of(s) == 0 for s in scalars)


def _is_step(term: Term) -> bool:
    match term.op:
        case ops.Map(fn):
            # `x != x` only asks whether x is a NaN.
            return fn in _STEPS and not (fn in COMPARISONS and term.args[0] is term.args[1])
        case ops.Cast(dtype):
            return not is_float(dtype)
        case ops.Sort(positions=positions):
            return positions
    return isinstance(term.op, ops.ArgReduce | SortPairs)
