"""A loop's results with no loop, where its steps are independent but for running sums."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from tensoregg.errors import ShapeError
from tensoregg.ir import Fn, Term, build, ops, postorder
from tensoregg.ir.captures import may_fail
from tensoregg.ir.control import If, While
from tensoregg.ir.dims import Undecided, as_symbol, proved
from tensoregg.ir.graph import requirements_of
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.scopes import rebuilt
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.guards import GuardFailed, require
from tensoregg.rules.dsl.loops.accesses import Access, forwarded, reads_of, writes_of
from tensoregg.rules.dsl.loops.batching import Batches
from tensoregg.rules.dsl.loops.recurrences import DEPENDS, Recurrence
from tensoregg.rules.dsl.loops.steps import Steps
from tensoregg.rules.dsl.loops.tidying import tidied
from tensoregg.rules.dsl.pinning import marked, pinned_body

_MAY_FAIL = "a step may fail, or reads a size from data"


class Solution(NamedTuple):
    results: list[Term]
    """In terms of the body's parameters, which stand for the loop's operands."""
    rounds: bool
    """Whether a sum of floats has changed its order."""


def solved(loop: While) -> Solution:
    """Declines, with a reason, unless it is proved."""
    body = loop.body
    require(not loop.is_conditional, "the loop tests a condition")
    require(not (body.checks or body.sizes or body.requirements), _MAY_FAIL)
    require(not any(isinstance(op, If) for op in loop.nested), "a step branches")
    is_long = as_symbol(loop.index.dim) is not None and not proved(loop.count <= 1)
    require(is_long, "the loop has one step at most")
    try:
        outputs, rounds = _straightened(loop)
        solver = _Solver(Steps(loop.index), dict(zip(body.inputs, outputs, strict=False)))
        rounds |= any(x.rounds for x in solver.recurrences)
        return Solution(tidied(solver.results()), rounds)
    except (ShapeError, Undecided) as error:
        raise GuardFailed(f"the steps do not fit one tensor: {error}") from None


def _straightened(loop: While) -> tuple[list[Term], bool]:
    """The body's outputs with no inner loop, and whether that changes their rounding."""
    body, rounds = pinned_body(loop), False
    new: dict[Term, Term] = {}
    for term in body.terms:
        args = [new[arg] for arg in term.args] if not isinstance(term.op, Result) else []
        if isinstance(term.op, While):
            inner = solved(term.op)
            results = rebuilt(inner.results, dict(zip(term.op.body.inputs, args, strict=True)), {})
            new.update(zip(term.results, _forwarded(results, new.values()), strict=True))
            rounds |= inner.rounds
        elif term not in new:
            require(not isinstance(term.op, Result), "a term has several results")
            new[term] = forwarded(Term(term.op, *args))
    outputs = [new[y] for y in body.outputs]
    terms = postorder(outputs)
    require(not any(map(requirements_of, terms)), _MAY_FAIL)
    require(proved(loop.count > 0) or not any(map(may_fail, terms)), _MAY_FAIL)
    return outputs, rounds


def _forwarded(roots: Sequence[Term], done: Iterable[Term]) -> list[Term]:
    new = {term: term for term in done}
    for term in postorder(roots, new.__contains__):
        if term not in new:
            new[term] = forwarded(Term(term.op, *(new[arg] for arg in term.args)))
    return [new[root] for root in roots]


class _Solver:
    """Each store is made for all the steps before the next one is, from the initial values."""

    def __init__(self, steps: Steps, after: Mapping[Term, Term]) -> None:
        self._steps, self._batches, self._arrays = steps, Batches(steps), list(after)
        self._writes = [write for x, y in after.items() for write in writes_of(x, y)]
        for first, second in combinations(self._writes, 2):
            require(not first.may_follow(second, steps.index), "steps store to the same place")
        reads = reads_of(after, (write.value for write in self._writes))
        self.recurrences = [found for read in reads if (found := self._recurrence(read))]
        self._totals: dict[Access, Term] = {}

    def results(self) -> list[Term]:
        pending = list(self.recurrences)
        while pending:
            unknown = {x.read.value for x in pending}
            ready = [x for x in pending if unknown.isdisjoint(postorder([x.operand]))]
            require(bool(ready), DEPENDS)
            for recurrence in ready:
                self._accumulate(recurrence)
                pending.remove(recurrence)
        results = {x: x for x in self._arrays}
        for write in self._writes:
            results[write.array] = self._stored(results[write.array], write)
        return list(results.values())

    def _recurrence(self, read: Access) -> Recurrence | None:
        """None if it finds the initial value in every step."""
        index = self._steps.index
        sources = [write for write in self._writes if read.may_follow(write, index)]
        if not sources:
            return None
        require(len(sources) == 1, DEPENDS)
        (write,) = sources
        if self._moves(write):
            require(not self._steps.vary(write.value.shape), DEPENDS)
            require(read.region == write.at(index, index.dim - 1), DEPENDS)
        else:
            require(read.region == write.region, DEPENDS)
        return Recurrence.of(read, write)

    def _accumulate(self, found: Recurrence) -> None:
        steps, fn, read, write = self._steps, found.fn, found.read, found.write
        shape, count = read.value.shape, steps.count
        region = read.at(steps.index, 0) if self._moves(write) else self._frame(write)
        initial = read.array.select(region)
        rows = steps.spread(self._batches.of(found.operand))
        rows = steps.masked(rows, shape, range(len(shape)), fn.identity(rows.dtype))
        others = [x.operand for x in self.recurrences]
        others += [x.value for x in self._writes if x != write]
        if not self._moves(write) and read.value not in postorder(others):
            total = Term(found.op, initial, marked(rows.reduce(fn, 0), found.pin))
            self._totals[write] = marked(total, found.pin)
            return
        rows = build.concatenate([initial[None], -rows if found.op.fn is Fn.SUB else rows], 0)
        running = marked(build.scan(fn, rows, 0), found.pin)
        stored = write.value
        while isinstance(stored.op, ops.Reshape):
            stored = stored.args[0]
        after = _rows(running, Span(count, 1)).reshape((count, *steps.frame(stored.shape)))
        self._batches.known |= {read.value: _rows(running, Span(count)), stored: after}
        if not self._moves(write):
            self._totals[write] = _rows(running, Span(1, count)).reshape(initial.shape)

    def _stored(self, x: Term, write: Access) -> Term:
        steps, frame, shape = self._steps, self._frame(write), write.value.shape
        if write in self._totals:
            return build.update(x, frame, self._totals[write])
        patches = steps.spread(self._batches.of(write.value))
        if not self._moves(write):
            require(proved(steps.count > 0) and not steps.vary(shape), "no step is the last")
            return build.update(x, frame, _rows(patches, Span(1, steps.count - 1)).reshape(shape))
        if steps.vary(shape):
            patches = steps.masked(patches, shape, range(len(shape)), steps.taken(x, frame))
        return steps.stored(x, frame, patches)

    def _frame(self, access: Access) -> tuple[Span, ...]:
        return tuple(map(self._steps.framed, access.region))

    def _moves(self, access: Access) -> bool:
        return bool(self._steps.moving(self._frame(access)))


def _rows(x: Term, span: Span) -> Term:
    return x.select([span, *map(Span, x.shape[1:])])
