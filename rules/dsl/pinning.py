"""Holds every rule to what `ir/edges.py` and `ir/roundings.py` find, so that none needs a guard.

Equality in an e-graph knows no context, so the context is written into the program before
saturation, and taken out again after extraction. A pinned operator becomes a subclass of itself. A
value that is seen twice goes behind `Fn.ROUNDED`, through which no pattern sees.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar

from tensoregg.ir import Fn, Graph, TensorType, Term, ops, postorder
from tensoregg.ir.control import While
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.edges import Demands, Pin, edges
from tensoregg.ir.roundings import needless_barriers, seen_twice
from tensoregg.ir.traits import Role
from tensoregg.rules.dsl.guards import require

FEEDS_AN_EDGE = "the result feeds a comparison, a rounding, a divisor or a domain's edge"

_ARITHMETIC = (ops.Map, ops.Cast, ops.Combine, ops.Reduce, ops.Scan, ops.MatMul, ops.Conv)
_PLAIN_ARITHMETIC = tuple(map(ops.Map, (Fn.ADD, Fn.SUB, Fn.MUL)))


class _Mark:
    pin: ClassVar[Pin]


class KeepsZeros(_Mark):
    """The second base of an operator whose exact zeros matter."""

    pin = Pin.ZEROS


class Pinned(_Mark):
    """The second base of an operator that must round as it is written."""

    pin = Pin.WRITTEN


@dataclass(frozen=True)
class _Whole(ops.Map):
    """The barrier of a value of which one use takes a part, which must not be computed anew."""


@dataclass(frozen=True)
class _Rigid(ops.Map):
    """The barrier of what is made of a symmetric value. No view may pass it."""


@dataclass(frozen=True, repr=False)
class _Demanded(While):
    """A loop, with what is wanted of its body's outputs, for a rule that opens the body."""

    wanted: Demands


def pin(graph: Graph, wanted: Demands = (), symmetric: Container[int] = ()) -> Graph:
    """The graph with its marks, given what is `wanted` of each output.

    `symmetric` holds the sizes of the values that `egraph/symmetry.py` has found.
    """
    (_, pins, bodies), shared = edges(graph, wanted), dict[Term, bool]()
    rigid = _made_of(graph, symmetric) if symmetric else ()
    for term, is_whole in seen_twice(graph, rigid).items():
        source = term  # rules may still see how a value is repeated or turned
        while isinstance(source.op, ops.Broadcast | ops.Transpose):
            source = source.args[0]
        shared[source] = is_whole or shared.get(source, False)

    def with_mark(old: Term, new: Term) -> Term:
        if isinstance(op := old.op, While) and any(bodies[op]):
            return Term(_Demanded(op.index, op.body, op.is_conditional, bodies[op]), *new.args)
        new = Term(_marked(old, pins[old]), *new.args) if pins.get(old) else new
        if old not in shared:
            return new
        barrier = _Rigid if old in rigid else _Whole if shared[old] else ops.Map
        return Term(barrier(Fn.ROUNDED), new)

    return graph.mapped(with_mark)


def pinned_body(loop: While) -> Graph:
    """The body of a loop of a marked graph, with its own marks."""
    return pin(loop.body, loop.wanted if isinstance(loop, _Demanded) else ())


def marked(term: Term, pin: Pin) -> Term:
    """The term with this mark on its own operator, if that rounds."""
    return Term(_marked(term, pin), *term.args)


def unpin(graph: Graph) -> Graph:
    """The graph without its marks, but for the barriers that keep a product out of a sum."""
    if not any(plain(term) is not term or is_barrier(term) for term in graph.terms):
        return graph
    graph = graph.rewritten(plain)
    needless = needless_barriers(graph)
    return graph.mapped(lambda old, new: new.args[0] if old in needless else new)


def is_barrier(term: Term) -> bool:
    return isinstance(term.op, ops.Map) and term.op.fn is Fn.ROUNDED


def pin_of(term: Term) -> Pin:
    return term.op.pin if isinstance(term.op, _Mark) else Pin.FREE


def plain_op(op: ops.Op) -> ops.Op:
    if isinstance(op, _Demanded):
        return While(op.index, op.body, op.is_conditional)
    return _recast(op, type(op).__bases__[0]) if isinstance(op, _Mark | _Whole | _Rigid) else op


def plain(term: Term) -> Term:
    """The term without the mark on its own operator."""
    op = plain_op(term.op)
    return term if op is term.op else Term(op, *term.args)


def obeying_pins(
    roots: Sequence[Term],
    terms: Sequence[Term],
    old: Container[Term],
    numerics: str,
    *,
    keeps_marks: bool = False,
) -> tuple[Term, ...]:
    """`terms`, which replace `roots`, with the marks of what they drop; or else decline.

    `old` holds the terms that were there before, as far as `terms` may reach. A rule that
    `keeps_marks` sees them, and has repeated them on the operators that it only narrows.
    """
    if not any(pin_of(t) or is_barrier(t) for t in dropped(roots, terms, old)):
        return tuple(terms)
    terms = _rebuilt(terms, old, lambda term: _as_matched(term, old))
    gone = dropped(roots, terms, old)
    if any(isinstance(term.op, _Whole) for term in gone):
        takes_part = any(isinstance(term.op, ops.Slice | ops.Gather) for term in gone)
        require(not takes_part, "the part meets the whole again, so both must round alike")
    is_rigid = any(isinstance(term.op, _Rigid) for term in gone)
    require(not is_rigid, "the value is symmetric, but its rounding need not be")
    demanded = _unshielded(roots, set(gone))
    if keeps_marks:
        repeated = set(map(_kind, fresh(terms, old)))
        gone = [term for term in gone if _kind(term) not in repeated]
    strongest = max(map(pin_of, demanded.intersection(gone)), default=Pin.FREE)
    if numerics == "rounding":
        require(not any(map(is_barrier, gone)), "the value has another use, which must agree")
        subtracts = any(map(_subtracts, fresh(terms, old)))
        require(strongest < (Pin.ZEROS if subtracts else Pin.WRITTEN), FEEDS_AN_EDGE)
    is_whole = any(isinstance(term.op, _Whole) for term in gone)

    def with_mark(term: Term) -> Term:
        pin = Pin.WRITTEN if strongest and _clears_sign(term) else strongest
        op = _Whole(Fn.ROUNDED) if is_whole and is_barrier(term) else _marked(term, pin)
        return Term(op, *term.args)

    return _rebuilt(terms, old, with_mark)


def fresh(terms: Sequence[Term], old: Container[Term]) -> list[Term]:
    """What is computed under `terms`, and was not there before."""
    return [term for term in postorder(terms, old.__contains__) if term not in old]


def dropped(roots: Sequence[Term], terms: Sequence[Term], old: Container[Term]) -> list[Term]:
    """What is computed under `roots`, and no longer under `terms`."""
    kept = set(postorder(terms, lambda term: term.is_constant or term in old))
    under = postorder(roots, lambda term: term.is_constant or term in kept)
    return [term for term in under if term.args and not (term.is_constant or term in kept)]


def _made_of(graph: Graph, sizes: Container[int]) -> set[Term]:
    """The computed floats of these sizes, and their views and maps.

    Sizes survive the rewrites between a term and its symmetric form. A term that has one only by
    chance loses some freedom of layout.
    """
    found = set[Term]()
    for term in graph.terms:
        if term.args and not term.is_constant and isinstance(term.type, TensorType):
            follows = term.traits.role is Role.VIEW or isinstance(term.op, ops.Map | ops.Cast)
            if term.size in sizes or (follows and not found.isdisjoint(term.args)):
                found.add(term)
    return {term for term in found if is_float(term.dtype)}


def _kind(term: Term) -> object:
    return type(term.op), getattr(term.op, "fn", None)


def _unshielded(roots: Sequence[Term], gone: Container[Term]) -> set[Term]:
    """Under a sum or a product that is free, a mark is for another use, which keeps its term."""

    def shields(term: Term) -> bool:
        sums = isinstance(term.op, ops.MatMul | ops.Conv) or term.op in _PLAIN_ARITHMETIC
        return term not in gone or (sums and not pin_of(term))

    return set(postorder(roots, shields))


def _rebuilt(
    terms: Sequence[Term], old: Container[Term], change: Callable[[Term], Term]
) -> tuple[Term, ...]:
    new: dict[Term, Term] = {}
    for term in fresh(terms, old):
        if not term.is_constant:
            new[term] = change(Term(term.op, *(new.get(arg, arg) for arg in term.args)))
    return tuple(new.get(term, term) for term in terms)


def _as_matched(term: Term, old: Container[Term]) -> Term:
    """A rule sees no marks, so it leaves them out where it repeats a part of its pattern."""
    if not all(arg in old for arg in term.args):
        return term
    spellings = [_marked(term, pin) for pin in Pin]
    spellings += [_Whole(Fn.ROUNDED), _Rigid(Fn.ROUNDED)] if is_barrier(term) else []
    return next((twin for op in spellings if (twin := Term(op, *term.args)) in old), term)


def _clears_sign(term: Term) -> bool:
    """Whether it is x + 0, by which a rule that takes a sum apart keeps its zeros positive."""
    last = term.args[-1].op if term.op == ops.Map(Fn.ADD) else None
    return isinstance(last, ops.Scalar) and last.value == 0


def _subtracts(term: Term) -> bool:
    """Whether a new term may leave a residue where the pattern gave an exact zero."""
    match term.op:
        case ops.Map(Fn.SUB | Fn.NEG) | ops.Combine():
            return is_float(term.dtype)
        case ops.Map(Fn.ADD):
            return is_float(term.dtype) and sum(arg.is_constant for arg in term.args) == 1
        case ops.Constant(data=data):
            return is_float(term.dtype) and bool((data < 0).any())
    return False


def _marked(term: Term, pin: Pin) -> ops.Op:
    op = term.op
    kind: type = type(op)
    rounds = kind in _ARITHMETIC and is_float(term.dtype) and not is_barrier(term)
    return _recast(op, _subclass(kind, pin)) if pin and rounds and not term.is_constant else op


def _recast(op: ops.Op, kind: Any) -> Any:
    return kind(*(getattr(op, field.name) for field in fields(op)))


@cache
def _subclass(kind: type, pin: Pin) -> type:
    return type(kind.__name__, (kind, Pinned if pin is Pin.WRITTEN else KeepsZeros), {})
