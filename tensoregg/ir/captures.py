"""Which of the terms that a body uses are computed outside it, and passed in as operands."""

from collections.abc import Collection, Iterable

from tensoregg.ir import ops
from tensoregg.ir.control import Control, While
from tensoregg.ir.dims import Symbol, hint, symbols_in
from tensoregg.ir.graph import postorder, requirements_of
from tensoregg.ir.ops.foreign import Outside
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.term import Term

_REARRANGEMENTS = ops.Reshape | ops.Transpose | ops.Broadcast | ops.Windows


class Captures:
    """`known` terms were computed before the body. A loop also gives what its steps vary in."""

    def __init__(
        self, known: Iterable[Term], carried: Collection[Term] = (), symbols: Iterable[Symbol] = ()
    ) -> None:
        self._known = set(known)
        self._known |= {term.args[0] for term in self._known if isinstance(term.op, Result)}
        self._carried, self._symbols = carried, frozenset(symbols)

    def is_at_hand(self, term: Term) -> bool:
        """Whether the graph around the body has it anyway."""
        if isinstance(term.op, ops.Input):
            return term not in self._carried
        is_sibling = isinstance(term.op, Result) and term.args[0] in self._known
        return term.is_constant or term in self._known or is_sibling

    def of(self, roots: Iterable[Term]) -> list[Term]:
        """The operands of the body that computes `roots`. Constants stay inside, to be packed."""
        roots = list(roots)
        outside: set[Term] = set()
        of_sizes: set[Term] = set()
        for term in postorder(roots, self.is_at_hand):
            if term.is_constant or (_is_formula(term) and of_sizes.issuperset(term.args)):
                of_sizes.add(term)
            is_known = self.is_at_hand(term) and self._symbols.isdisjoint(symbols_in(term.shape))
            if is_known or (outside.issuperset(term.args) and self._may_move_out(term)):
                outside.add(term)

        def is_operand(term: Term) -> bool:
            return term in outside and term not in of_sizes and not _is_cheap_view(term)

        passed: dict[Term, None] = {}
        pending = roots[::-1]
        seen = set(pending)
        while pending:
            term = pending.pop()
            # What lies under a known view is known too.
            if term in outside and _is_cheap_view(term) and not term.is_constant:
                outside.add(term.args[0])
            if is_operand(term) and not term.is_constant:
                passed[term] = None
            elif not term.is_constant:
                fresh = [arg for arg in reversed(term.args) if arg not in seen]
                seen.update(fresh)
                pending += fresh
        return list(passed)

    def _may_move_out(self, term: Term) -> bool:
        """Whether a term of invariants can be computed once, even for a loop of no steps."""
        if not self._symbols or term in self._carried or may_fail(term):
            return False
        return self._symbols.isdisjoint(symbols_in(term.op.dims))


def may_fail(term: Term) -> bool:
    """Whether computing it can raise, or never end."""
    match op := term.op:
        case ops.Gather() | ops.Scatter():
            return not term.args[1].is_constant or not term.args[0].type.is_static
        case While(is_conditional=True) | ops.Check() | ops.Position() | Outside():
            return True
        case Control():
            needs = any(body.sizes or body.requirements for body in op.bodies)
            return needs or any(may_fail(inner) for body in op.bodies for inner in body.terms)
    return bool(requirements_of(term))


def _is_formula(term: Term) -> bool:
    """Whether it costs less to compute than to load, if its operands are made of sizes alone."""
    return isinstance(term.op, ops.Size | ops.Iota) or (
        bool(term.args) and term.size == 1 and term.traits.is_elementwise
    )


def _is_cheap_view(term: Term) -> bool:
    """Whether to pass its operand instead. A small part is copied, so that the whole may change."""
    if isinstance(term.op, ops.Slice):
        return 2 * hint(term.size) > hint(term.args[0].size)
    return isinstance(term.op, _REARRANGEMENTS)
