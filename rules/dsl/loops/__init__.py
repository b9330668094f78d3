"""Loops whose steps can be computed at once: as an axis, a reduction or a scan."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from tensoregg.ir import Graph, Term, ops, postorder
from tensoregg.ir.control import While
from tensoregg.ir.dims import MAX_EXTENT, Symbol, hint, symbols_in
from tensoregg.ir.fusion import partition
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.scopes import Scope, rebuilt
from tensoregg.rules.dsl.guards import GuardFailed, prefer, require
from tensoregg.rules.dsl.loops.hoisting import hoisted
from tensoregg.rules.dsl.loops.solving import solved
from tensoregg.rules.dsl.uses import Uses, current_uses

Found = TypeVar("Found")

# A loop needs the memory of one step. All at once, a tensor may have this many elements,
MAX_ELEMENTS = 1 << 22
# or this many times those of the largest that the loop had.
MAX_GROWTH = 2
_TOO_LARGE = "all the steps at once would take too much memory"


def looped(count: int, x: Term, step: Callable[[int, Term], Term]) -> Term:
    """x after `for i in range(count): x = step(i, x)`."""
    loop = Scope().loop(count)
    return loop.close([step(loop.index, loop.carry(x))])[0]


def at_once(x: Term, *, rounding: bool = False) -> Term:
    """The result `x` of a loop, with no loop. With `rounding`, by summing floats in any order."""
    (results, rounds), index = _of_its_loop(x, _at_once)
    require(rounding or not rounds, "a sum of floats would change its order")
    prefer(rounds or not rounding, "no sum of floats changes its order")
    return results[index]


def ahead(x: Term) -> Term:
    """The result `x` of a loop, before which all is computed that needs no earlier step."""
    loop, index = _of_its_loop(x, _ahead)
    return loop.results[index]


def _at_once(op: While, operands: tuple[Term, ...]) -> tuple[list[Term], bool]:
    solution = solved(op)
    return _in_room(solution.results, op, operands), solution.rounds


def _ahead(op: While, operands: tuple[Term, ...]) -> Term:
    rest, tables = hoisted(op)
    return Term(rest, *operands, *_in_room(tables, op, operands))


def _of_its_loop(x: Term, make: Callable[[While, tuple[Term, ...]], Found]) -> tuple[Found, int]:
    """What is made once for all of a loop's results, and which of them `x` is."""
    require(isinstance(x.op, Result) and isinstance(x.args[0].op, While), "it is no loop's result")
    assert isinstance(x.op, Result)
    outcome = current_uses().analysis(_attempt, make, x.args[0])
    if isinstance(outcome, str):
        raise GuardFailed(outcome)
    return outcome, x.op.index


def _attempt(_: Uses, make: Callable[..., Found], loop: Term) -> Found | str:
    """A reason, if it declines."""
    op = loop.op
    assert isinstance(op, While)
    try:
        # A count that is no array's extent may be any number, and Ctrl-C ends only a loop.
        extents = symbols_in(extent for x in loop.args for extent in x.shape)
        is_bounded = _is_bounded(op.count, extents) and hint(op.count) <= _room(op, loop.args)
        prefer(is_bounded or op.is_conditional, _TOO_LARGE)
        return make(op, loop.args)
    except GuardFailed as failure:
        return str(failure)


def _is_bounded(count: int, extents: Sequence[Symbol]) -> bool:
    """Whether each symbol of `count` is among `extents`, or has a bound, as an outer index has."""
    return all(
        symbol in extents or (symbol.high != MAX_EXTENT and _is_bounded(symbol.high, extents))
        for symbol in symbols_in([count])
    )


def _in_room(terms: Sequence[Term], op: While, operands: tuple[Term, ...]) -> list[Term]:
    """`terms` on the operands of the loop whose body they are of, unless they store too much."""
    results = rebuilt(terms, dict(zip(op.body.inputs, operands, strict=True)), {})
    stored = (stage.result for stage in partition(Graph(op.body.inputs, tuple(terms))))
    prefer(_largest(_folded(results, operands)) <= _room(op, operands), _TOO_LARGE)
    prefer(_largest(stored) <= _room(op, operands), _TOO_LARGE)
    return results


def _room(op: While, operands: Sequence[Term]) -> int:
    return max(MAX_ELEMENTS, MAX_GROWTH * _largest([*operands, *op.body.terms]))


def _folded(results: Iterable[Term], operands: tuple[Term, ...]) -> list[Term]:
    """The new constants that would be evaluated while compiling, and their operands."""
    constants = (term for term in postorder(results, operands.__contains__) if term.is_constant)
    computed = (term for term in constants if not isinstance(term.op, ops.Broadcast | ops.Scalar))
    return [part for term in computed for part in (term, *term.args)]


def _largest(terms: Iterable[Term]) -> int:
    return max((hint(term.size) for term in terms), default=0)
