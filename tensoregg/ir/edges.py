"""What must be computed as it is written. The optimizer and the code generator both obey this.

At an edge, a change in an operand's last bit changes the result by far more: a comparison, a
rounding, a divisor, the end of a function's domain. An edge that its operand's range can reach
makes a demand, which passes back through the program and pins the terms on its way.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum, auto
from itertools import zip_longest
from math import isfinite
from typing import NamedTuple

from tensoregg.ir import ops
from tensoregg.ir.control import Control, While
from tensoregg.ir.dtypes import BOOL, float_limits, is_float
from tensoregg.ir.elementwise import COMPARISONS, Fn
from tensoregg.ir.graph import Graph
from tensoregg.ir.ops.tuples import Result, SortPairs, TupleType
from tensoregg.ir.ranges import SLACK, Range, Ranges
from tensoregg.ir.term import Term
from tensoregg.ir.training import are_learned_weights, is_learned_layer
from tensoregg.ir.traits import Role


class Demand(IntEnum):
    """What a term's users need of its value. Each includes those before it."""

    NOTHING = 0
    ZEROS = auto()
    """That its exact zeros stay zero, as on silence."""
    SIGN = auto()
    BITS = auto()


class Pin(IntEnum):
    """How a term's own operator may be rewritten."""

    FREE = 0
    ZEROS = auto()
    """Into products and sums, which keep zeros, but into nothing that subtracts."""
    WRITTEN = auto()
    """Only in ways that keep its bits."""


Demands = tuple[Demand, ...]
_Solved = dict[tuple[Control, Demands], tuple[Demands, Demands]]


class Edges(NamedTuple):
    demands: dict[Term, Demand]
    pins: dict[Term, Pin]
    bodies: dict[Control, Demands]
    """For each loop or branch, what is wanted of the outputs of its bodies."""


_ROUNDINGS = {Fn.FLOOR, Fn.CEIL, Fn.TRUNC, Fn.RINT, Fn.FLOOR_DIV, Fn.MOD, Fn.FMOD}
_LOGARITHMS = (Fn.LOG, Fn.LOG2, Fn.LOG10)
_DOMAIN_ENDS = {
    **dict.fromkeys((Fn.SQRT, Fn.CBRT, Fn.SIGN, *_LOGARITHMS), (0,)),
    **dict.fromkeys((Fn.ASIN, Fn.ACOS, Fn.ATANH), (-1, 1)),
    Fn.LOG1P: (-1,),
    Fn.ACOSH: (1,),
}
_SELECTIONS = {Fn.ROUNDED, Fn.NEG, Fn.MAX, Fn.MIN, Fn.WHERE}
# These are zero where an operand is, and near there they have its sign.
_KEEP_ZEROS = {Fn.SQRT, Fn.CBRT, Fn.POW, Fn.EXPM1, Fn.LOG1P, Fn.ERF, Fn.COPYSIGN, Fn.ATAN2}
_KEEP_ZEROS |= {Fn.SIN, Fn.TAN, Fn.ASIN, Fn.ATAN, Fn.SINH, Fn.TANH, Fn.ASINH, Fn.ATANH}
_SATURATING = {Fn.TANH, Fn.ERF}


def edges(graph: Graph, wanted: Demands = ()) -> Edges:
    """What `graph`'s own edges ask of its terms, with what is `wanted` of each output."""
    return _edges(graph, wanted, {})


def _edges(graph: Graph, wanted: Demands, solved: _Solved) -> Edges:
    ranges, found = Ranges(), Edges(defaultdict(lambda: Demand.NOTHING), {}, {})
    demands = found.demands

    def ask(pairs: Iterable[tuple[Term, Demand]]) -> None:
        for x, demand in pairs:
            demands[x] = max(demands[x], demand)

    ask(zip(graph.outputs, wanted, strict=False))
    for term in reversed(graph.terms):
        if isinstance(op := term.op, Control):
            of_results = _strongest(tuple(demands[x] for x in term.results), found.bodies.get(op))
            found.bodies[op], of_operands = _through_bodies(op, of_results, solved)
            ask(zip(reversed(term.args), reversed(of_operands), strict=False))
        elif any(map(_holds_floats, term.args)):
            ask(_made_by(term, ranges))
            if (demand := demands.get(term)) and _can_matter(term, demand, ranges):
                found.pins[term], passed = _passed_through(term, demand, ranges)
                ask((x, passed) for x in term.args)
    return found


def _through_bodies(op: Control, wanted: Demands, solved: _Solved) -> tuple[Demands, Demands]:
    """The demands on the bodies' outputs, and on their parameters. A loop's feed each other."""
    key = op, wanted
    while key not in solved:
        inner = [(body, _edges(body, wanted, solved).demands) for body in op.bodies]
        asked = _strongest(*(tuple(demands[x] for x in body.inputs) for body, demands in inner))
        carried = asked[: op.carried] if isinstance(op, While) else wanted
        if (more := _strongest(wanted, carried)) == wanted:
            # A loop of no steps gives its operands back.
            given_back = wanted if isinstance(op, While) else ()
            solved[key] = wanted, _strongest(asked, given_back)
        wanted = more
    return solved[key]


def _strongest(*lists: Demands | None) -> Demands:
    return tuple(map(max, zip_longest(*filter(None, lists), fillvalue=Demand.NOTHING)))


def _made_by(term: Term, ranges: Ranges) -> Iterator[tuple[Term, Demand]]:
    """The demands of a term that is an edge."""
    first, last = term.args[0], term.args[-1]
    match term.op:
        case ops.Map(fn) if fn in _DOMAIN_ENDS:
            first = _unguarded(first, ranges) if fn in _LOGARITHMS else first
            ends = (end for end in _DOMAIN_ENDS[fn] if ranges[first].reaches(end))
            yield from ((first, Demand.BITS if end else Demand.SIGN) for end in ends)
        case ops.Map(fn) if fn in COMPARISONS and first is not last:  # `x != x` finds a NaN
            yield first, _to_compare(ranges[first], ranges[last])
            yield last, _to_compare(ranges[last], ranges[first])
        case ops.Map(fn) if fn in _ROUNDINGS:
            yield from ((x, Demand.BITS) for x in term.args)
        case ops.Map(Fn.POW):
            low, high = ranges[last]
            if ranges[first].low <= 0 and not (low == high >= 0 and float(low).is_integer()):
                yield first, Demand.SIGN
                yield last, Demand.BITS
        case ops.Map(Fn.ATAN2):
            yield from ((x, Demand.SIGN) for x in term.args)
        case ops.Map(Fn.DIV):
            yield _unguarded(last, ranges), Demand.SIGN
        case ops.Map(Fn.COPYSIGN):
            yield last, Demand.SIGN
        case ops.Cast(dtype) if not is_float(dtype):
            yield first, Demand.SIGN if dtype == BOOL else Demand.BITS
        case ops.ArgReduce() | ops.Sort(_, True) | ops.Partition(_, True) | SortPairs():
            yield first, Demand.BITS


def _unguarded(x: Term, ranges: Ranges) -> Term:
    """`x` without an epsilon that keeps it from zero, but is too small to hide a rounding of 1."""
    guard = x
    while guard.traits.role is Role.VIEW and not guard.is_constant:
        guard = guard.args[0]
    if not isinstance(guard.op, ops.Map) or guard.op.fn not in (Fn.ADD, Fn.MAX):
        return x
    value, epsilon = sorted(guard.args, key=lambda arg: arg.is_constant)
    if ranges[guard].reaches(0) or not is_float(guard.dtype) or not epsilon.is_constant:
        return x
    is_tiny = ranges[epsilon].magnitude.high < SLACK * float(float_limits(guard.dtype).eps)
    return value if is_tiny else x


def _to_compare(x: Range, other: Range) -> Demand:
    is_fixed = other.low == other.high
    if x.high < other.low or other.high < x.low or (is_fixed and not isfinite(other.low)):
        return Demand.NOTHING
    return Demand.SIGN if is_fixed and other.low == 0 else Demand.BITS


def _can_matter(term: Term, demand: Demand, ranges: Ranges) -> bool:
    if not _holds_floats(term) or is_learned_layer(term):
        return False
    return demand is Demand.BITS or ranges[term].reaches(0)


def _passed_through(term: Term, demand: Demand, ranges: Ranges) -> tuple[Pin, Demand]:
    """What `demand` makes of a term, and what it asks of the term's operands."""
    if _only_selects(term):
        return Pin.FREE, demand
    match term.op:
        case ops.MatMul() | ops.Conv():
            return _through_contraction(term, demand, ranges)
        case ops.Map(Fn.POW) if demand is Demand.BITS:
            return Pin.ZEROS, demand  # products are as near to a power as the library's function
        case _ if demand is Demand.BITS:
            pass
        case ops.Map(Fn.ADD | Fn.SUB) | ops.Reduce(Fn.ADD) | ops.Scan(Fn.ADD) | ops.Scatter(Fn.ADD):
            return _through_sum(term, demand, ranges)
        case ops.Map(Fn.COS):
            return Pin.FREE, Demand.NOTHING  # no float is one of its zeros
        case ops.Map() if _drops_signs(term, ranges):
            return Pin.ZEROS, Demand.ZEROS
        case ops.Map(Fn.MUL | Fn.DIV) | ops.Reduce(Fn.MUL) | ops.Scan(Fn.MUL):
            # Moved into a sum that cancels, a factor would be rounded with each of its terms.
            may_cancel = demand is Demand.SIGN and not ranges[term].sign
            return Pin.WRITTEN if may_cancel else Pin.ZEROS, demand
        case ops.Map(fn) if fn in _KEEP_ZEROS:
            return Pin.ZEROS, demand
        case ops.Cast():
            return Pin.ZEROS, demand
    return Pin.WRITTEN, Demand.BITS


def _through_sum(term: Term, demand: Demand, ranges: Ranges) -> tuple[Pin, Demand]:
    parts = [ranges[x] for x in term.args if is_float(x.dtype)]
    if _fn(term) is Fn.SUB:
        parts[1] = -parts[1]
    if Range(0, 0) in parts and isinstance(term.op, ops.Map):  # x + 0 turns -0 into 0
        return Pin.WRITTEN if demand is Demand.SIGN else Pin.ZEROS, demand
    if {part.sign for part in parts} in ({1}, {-1}):
        return Pin.ZEROS, demand
    if demand is Demand.ZEROS:
        if not isinstance(term.op, ops.Map):
            return Pin.ZEROS, demand
        if all(x.is_constant or _fn(x) in _SATURATING for x in term.args):
            return Pin.FREE, Demand.NOTHING  # a gate such as 1 + tanh(x) shuts at any rounding
    return Pin.WRITTEN, Demand.BITS


def _through_contraction(term: Term, demand: Demand, ranges: Ranges) -> tuple[Pin, Demand]:
    """The order of its sum is not promised. It is exact where its products are, in any grouping."""
    if any(map(are_learned_weights, term.args)):
        return Pin.ZEROS, Demand.ZEROS
    if demand is not Demand.BITS and ranges[term].sign:
        return Pin.ZEROS, demand
    if any(x.is_constant for x in term.args):
        return Pin.WRITTEN, Demand.BITS
    return Pin.ZEROS, Demand.ZEROS if demand is Demand.ZEROS else Demand.BITS


def _only_selects(term: Term) -> bool:
    moves = ops.Concat | ops.Update | ops.Pad | ops.Sort | ops.Partition | SortPairs | Result
    replaces = isinstance(term.op, ops.Scatter) and term.op.fn is None
    is_view = term.traits.role is Role.VIEW
    return is_view or replaces or isinstance(term.op, moves) or _fn(term) in _SELECTIONS


def _drops_signs(term: Term, ranges: Ranges) -> bool:
    match _fn(term):
        case Fn.MUL:
            return term.args[0] is term.args[1]
        case Fn.POW:
            low, high = ranges[term.args[1]]
            return low == high and low % 2 == 0
    return _fn(term) in (Fn.ABS, Fn.HYPOT)


def _holds_floats(term: Term) -> bool:
    return isinstance(term.type, TupleType) or is_float(term.dtype)


def _fn(term: Term) -> Fn | None:
    return getattr(term.op, "fn", None)
