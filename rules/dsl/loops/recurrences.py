"""What one step hands to the next, where that is a running sum or its like."""

from dataclasses import dataclass

from tensoregg.ir import Fn, Term, ops, postorder
from tensoregg.ir.dtypes import is_float, is_narrow
from tensoregg.ir.edges import Pin
from tensoregg.ir.elementwise import REDUCERS
from tensoregg.rules.dsl.guards import require
from tensoregg.rules.dsl.loops.accesses import Access
from tensoregg.rules.dsl.pinning import FEEDS_AN_EDGE, pin_of

DEPENDS = "a step needs the one before it, and not as a sum does"


@dataclass(frozen=True)
class Recurrence:
    """Each step stores `op(read, operand)`, and the next one reads that."""

    read: Access
    write: Access
    op: ops.Map
    operand: Term
    pin: Pin

    @classmethod
    def of(cls, read: Access, write: Access) -> "Recurrence":
        shape, (first, *rest) = read.value.shape, _links(read.value, write.value)
        op, operand = first[0].op, first[1].reshape(shape)
        assert isinstance(op, ops.Map)
        fn = _reducer(op)
        for link, other in rest:  # (x - a) + b = x - (a - b)
            assert isinstance(link.op, ops.Map)
            require(_reducer(link.op) is fn, DEPENDS)
            joined = ops.Map(fn if link.op.fn is op.fn else Fn.SUB)
            operand = Term(joined, operand, other.reshape(shape))
        found = cls(read, write, op, operand, max(pin_of(link) for link, _ in (first, *rest)))
        if found.rounds:
            require(fn is Fn.ADD, "a product in another order may overflow")
            require(not is_narrow(operand.dtype), "a narrow float rounds at each step")
            is_plain = not rest and op.fn is Fn.ADD
            require(found.pin < (Pin.WRITTEN if is_plain else Pin.ZEROS), FEEDS_AN_EDGE)
        return found

    @property
    def fn(self) -> Fn:
        return _reducer(self.op)

    @property
    def rounds(self) -> bool:
        """Whether another order changes the result."""
        return is_float(self.operand.dtype) and self.fn in (Fn.ADD, Fn.MUL)


def _reducer(op: ops.Map) -> Fn:
    return Fn.ADD if op.fn is Fn.SUB else op.fn


def _links(start: Term, end: Term) -> list[tuple[Term, Term]]:
    """The maps that lead from `start` to `end`, each with its other operand."""
    following = {start}
    for term in postorder([end], following.__contains__):
        if not following.isdisjoint(term.args):
            following.add(term)
    links = []
    while end is not start:
        sides = [side for side, arg in enumerate(end.args) if arg in following]
        require(len(sides) == 1, DEPENDS)
        if not isinstance(end.op, ops.Reshape):
            fn = end.op.fn if isinstance(end.op, ops.Map) else None
            require(fn in REDUCERS or (fn is Fn.SUB and sides == [0]), DEPENDS)
            links.append((end, end.args[1 - sides[0]]))
        end = end.args[sides[0]]
    require(bool(links), DEPENDS)
    return links[::-1]
