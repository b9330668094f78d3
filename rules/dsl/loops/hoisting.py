"""The part of a loop's step that needs no earlier step, computed for all of them beforehand."""

from dataclasses import replace
from itertools import count

from tensoregg.errors import ShapeError
from tensoregg.ir import Graph, Term, ops, postorder
from tensoregg.ir.captures import may_fail
from tensoregg.ir.control import Control, While
from tensoregg.ir.dims import Undecided, as_symbol, symbols_in
from tensoregg.rules.dsl.guards import GuardFailed, prefer, require
from tensoregg.rules.dsl.loops.batching import Batches
from tensoregg.rules.dsl.loops.steps import Steps
from tensoregg.rules.dsl.loops.tidying import tidied
from tensoregg.rules.dsl.pinning import pinned_body, unpin

# A function of one number that takes this many instructions is worth a vector of steps.
MIN_SCALAR_WORK = 8


def hoisted(loop: While) -> tuple[While, list[Term]]:
    """The loop with more operands, which have a row for each step; and those, from its body's."""
    require(as_symbol(loop.index.dim) is not None, "the loop has one step at most")
    prefer(not loop.is_conditional, "the loop may end early")
    body, steps = pinned_body(loop), Steps(loop.index)
    free = _free_terms(body, loop)
    used = {*body.roots, *(arg for term in body.terms if term not in free for arg in term.args)}
    parts = [x for x in body.terms if x in free and x in used and _gains(x, steps)]
    prefer(bool(parts), "all that is costly in a step needs the one before it")
    try:
        batches = Batches(steps)
        tables = tidied([steps.spread(batches.of(part)) for part in parts])
    except (ShapeError, Undecided) as error:
        raise GuardFailed(f"the steps do not fit one tensor: {error}") from None
    taken = {x.op.name for x in body.inputs if isinstance(x.op, ops.Parameter)}
    names = (name for i in count() if (name := f"p{i}") not in taken)
    given = [Term(ops.Parameter(next(names), table.type)) for table in tables]
    rows = {part: x[loop.index.dim] for part, x in zip(parts, given, strict=True)}
    rest = replace(body, inputs=(*body.inputs, *given)).mapped(lambda old, new: rows.get(old, new))
    return replace(loop, body=unpin(rest)), tables


def _free_terms(body: Graph, loop: While) -> set[Term]:
    """Those that cannot fail, and need nothing of the loop but its index and its invariants."""
    free, decided = set(body.inputs[loop.carried :]), dict(body.sizes).keys()
    for term in body.terms:
        is_plain = not isinstance(term.op, ops.Input | Control) and not may_fail(term)
        if is_plain and free.issuperset(term.args) and decided.isdisjoint(symbols_in(term.op.dims)):
            free.add(term)
    return free


def _gains(part: Term, steps: Steps) -> bool:
    """Whether it varies, and holds a product or a function that many steps compute faster."""
    terms = postorder([part], lambda term: term.is_constant)
    varies = steps.vary(size for term in terms for size in term.op.dims)
    is_costly = any(
        isinstance(x.op, ops.MatMul) or (x.size == 1 and x.traits.work >= MIN_SCALAR_WORK)
        for x in terms
        if not x.is_constant
    )
    return varies and is_costly and not steps.vary(part.shape)
