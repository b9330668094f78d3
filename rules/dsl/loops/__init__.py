"""Loops whose steps can be computed at once: as an axis, a reduction or a scan."""

from collections.abc import Callable, Iterable, Sequence

from tensoregg.ir import Graph, Term, ops, postorder
from tensoregg.ir.control import While
from tensoregg.ir.dims import MAX_EXTENT, Symbol, hint, symbols_in
from tensoregg.ir.fusion import partition
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.scopes import Scope
from tensoregg.rules.dsl.guards import GuardFailed, prefer, require
from tensoregg.rules.dsl.loops.solving import solved
from tensoregg.rules.dsl.uses import Uses, current_uses

# A loop needs the memory of one step. All at once, a tensor may have this many elements,
MAX_ELEMENTS = 1 << 22
# or this many times those of the largest that the loop had.
MAX_GROWTH = 2


def looped(count: int, x: Term, step: Callable[[int, Term], Term]) -> Term:
    """x after `for i in range(count): x = step(i, x)`."""
    loop = Scope().loop(count)
    return loop.close([step(loop.index, loop.carry(x))])[0]


def at_once(x: Term, *, rounding: bool = False) -> Term:
    """The result `x` of a loop, with no loop. With `rounding`, by summing floats in any order."""
    op = x.op
    require(isinstance(op, Result) and isinstance(x.args[0].op, While), "it is no loop's result")
    assert isinstance(op, Result)
    outcome = current_uses().analysis(_outcome, x.args[0])
    if isinstance(outcome, str):
        raise GuardFailed(outcome)
    results, rounds = outcome
    require(rounding or not rounds, "a sum of floats would change its order")
    prefer(rounds or not rounding, "no sum of floats changes its order")
    return results[op.index]


def _outcome(_: Uses, loop: Term) -> tuple[list[Term], bool] | str:
    """Made once for all of a loop's results: a reason, if it declines."""
    op = loop.op
    assert isinstance(op, While)
    try:
        room = max(MAX_ELEMENTS, MAX_GROWTH * _largest([*loop.args, *op.body.terms]))
        too_large = "all the steps at once would take too much memory"
        # A count that is no array's extent may be any number, and Ctrl-C ends only a loop.
        extents = symbols_in(extent for x in loop.args for extent in x.shape)
        is_bounded = _are_bounded(op.count, extents) and hint(op.count) <= room
        prefer(is_bounded, too_large)
        solution = solved(op)
        results = solution.given(dict(zip(op.body.inputs, loop.args, strict=True)))
        prefer(_largest(_folded(results, loop.args)) <= room, too_large)
        stages = partition(Graph(op.body.inputs, tuple(solution.results)))
        prefer(_largest(stage.result for stage in stages) <= room, too_large)
    except GuardFailed as failure:
        return str(failure)
    return results, solution.rounds


def _are_bounded(count: int, extents: Sequence[Symbol]) -> bool:
    """Whether each symbol of `count` is among `extents`, or has a bound, as an outer index has."""
    return all(
        symbol in extents or (symbol.high != MAX_EXTENT and _are_bounded(symbol.high, extents))
        for symbol in symbols_in([count])
    )


def _folded(results: Iterable[Term], operands: tuple[Term, ...]) -> list[Term]:
    """The new constants that would be evaluated while compiling, and their operands."""
    constants = (term for term in postorder(results, operands.__contains__) if term.is_constant)
    computed = (term for term in constants if not isinstance(term.op, ops.Broadcast | ops.Scalar))
    return [part for term in computed for part in (term, *term.args)]


def _largest(terms: Iterable[Term]) -> int:
    return max((hint(term.size) for term in terms), default=0)
