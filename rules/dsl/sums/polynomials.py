"""Elementwise arithmetic as a polynomial with numbers for coefficients, whatever its spelling."""

from collections import defaultdict
from typing import TypeAlias

from tensoregg.ir import Fn, Term, ops, postorder
from tensoregg.ir.dtypes import is_float
from tensoregg.rules.dsl.numerics import MODERATE
from tensoregg.rules.dsl.pinning import Pinned
from tensoregg.rules.dsl.uses import current_uses

Polynomial: TypeAlias = dict[tuple[Term, ...], float]
"""The coefficient of each product of atoms, which are in the order of the program."""

# An atom is a term that is no arithmetic, lies deeper than this, or would multiply out to more.
MAX_OPERATORS, MAX_MONOMIALS, MAX_DEGREE = 16, 2, 4

_ARITHMETIC = frozenset({Fn.ADD, Fn.MUL, Fn.DIV, Fn.POW})


def polynomial(x: Term) -> Polynomial:
    """`x` in atoms. Below the top, a sum is opened only if it is in one atom."""
    opened = [x]
    for term in opened:
        if _is_arithmetic(term) and len(opened) < MAX_OPERATORS:
            opened += (arg for arg in term.args if _is_arithmetic(arg))
    found: dict[Term, Polynomial] = {}
    for term in postorder([x], lambda term: term not in opened or not _is_arithmetic(term)):
        parts = [found.get(arg) for arg in term.args] if term in opened else []
        whole = _combined(term, *parts) if _is_arithmetic(term) and parts else None  # type: ignore[arg-type]
        found[term] = whole if whole and _is_plain(whole, is_top=term is x) else _atom(term)
    return found[x]


def _is_arithmetic(term: Term) -> bool:
    op = term.op
    is_map = isinstance(op, ops.Map) and op.fn in _ARITHMETIC and not isinstance(op, Pinned)
    return is_map and is_float(term.dtype) and not term.is_constant


def _atom(term: Term) -> Polynomial:
    return {(): float(term.op.value)} if isinstance(term.op, ops.Scalar) else {(term,): 1.0}


def _is_plain(terms: Polynomial, *, is_top: bool) -> bool:
    """Whether it is small and, if a sum, has no different atoms that could cancel."""
    is_small = len(terms) <= MAX_MONOMIALS and max(map(len, terms)) <= MAX_DEGREE
    is_moderate = all(1 / MODERATE <= abs(c) <= MODERATE for c in terms.values())
    atoms = {atom for monomial in terms for atom in monomial}
    return is_small and is_moderate and (is_top or len(terms) == 1 or len(atoms) == 1)


def _combined(term: Term, a: Polynomial, b: Polynomial) -> Polynomial | None:
    number = b[()] if b.keys() == {()} else None
    match term.op:
        case ops.Map(Fn.ADD) if a.keys().isdisjoint(b):
            return a | b
        case ops.Map(Fn.MUL):
            return _product(a, b)
        case ops.Map(Fn.DIV) if number:
            return _product(a, {(): 1 / number})
        case ops.Map(Fn.POW) if number in (2, 3):
            return _product(_product(a, a), a if number == 3 else {(): 1.0})
    return None


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    position, terms = current_uses().position, defaultdict[tuple[Term, ...], float](float)
    for left, c in a.items():
        for right, d in b.items():
            terms[tuple(sorted(left + right, key=position.__getitem__))] += c * d
    return dict(terms)
