"""What fuses with what: the one statement of it, for the cost model and the code generator.

A graph is cut into stages. Each stores one term, and computes everything between that term and
the stored terms below it on the way. A stage has at most one anchor, an operator that needs loops
of its own; the maps between the anchor and the stage's result are its epilogue.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensoregg.ir import ops
from tensoregg.ir.bytewise import byte_factors
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.roles import Role, keeps_rows, reduced_shape, role
from tensoregg.ir.term import Term
from tensoregg.ir.types import Shape

# What storing an element and loading it again costs, in vector instructions, in and out of cache.
STORE_WORK_NEAR, STORE_WORK_FAR, NEAR_BYTES = 4, 12, 1 << 18
# Bounds on a stage's expression, and so on recursion and on the C compiler's time.
MAX_DEPTH, MAX_COPIES = 48, 64

ANCHORS = (Role.TILED, Role.REDUCTION, Role.OPAQUE)


@dataclass(frozen=True)
class Stage:
    result: Term
    anchor: Term | None
    epilogue: tuple[Term, ...]
    """The terms after the anchor, in order, up to the result."""
    computed: Mapping[Term, float]
    """Every term that the stage computes, with the number of its elements that are evaluated."""
    reads: Mapping[Term, float]
    """The inputs, folded constants and results of earlier stages, with the number of loads."""


def partition(graph: Graph) -> list[Stage]:
    """The stages that compute `graph`'s outputs, each after those that it reads."""
    folded = folded_terms(graph)
    terms = postorder(graph.outputs, lambda term: term in folded or term.size == 0)
    roles = {term: Role.LEAF if term in folded else role_of(term) for term in terms}
    outputs = {storage_of(output, folded) for output in graph.outputs}
    epilogues = _epilogues(terms, roles, outputs)
    stored = outputs | set(epilogues) | {term for term in terms if roles[term] is Role.LEAF}
    stored |= {_addressed(term, stored) for term in terms if roles[term] is Role.TILED}
    return _Inliner(terms, roles, stored, epilogues).stages()


def role_of(term: Term) -> Role:
    return role(term.op, [arg.type for arg in term.args]) if term.size else Role.LEAF


def summed_shape(term: Term) -> Shape:
    return reduced_shape(term.op, [arg.type for arg in term.args])


def storage_of(term: Term, folded: set[Term]) -> Term:
    """The term whose memory holds `term`: a reshape shares its operand's."""
    while isinstance(term.op, ops.Reshape) and term not in folded:
        term = term.args[0]
    return term


def work_of(term: Term) -> int:
    """Roughly, the vector instructions that a view or map adds to each evaluation."""
    match op := term.op:
        case ops.Map():
            return op.fn.work
        case ops.Cast() | ops.Iota() | ops.Concat() | ops.Update():
            return 1
        case ops.Combine():
            return math.ceil(sum(c != 0 for row in op.matrix for c in row) / len(op.matrix))
        case ops.Reduce() | ops.MatMul() | ops.Conv():
            return _terms_summed(term)
    return 0


def _widens(term: Term) -> bool:
    return isinstance(term.op, ops.Cast) and term.dtype.itemsize > term.args[0].dtype.itemsize


def _terms_summed(term: Term) -> int:
    return math.prod(summed_shape(term))


def _epilogues(
    terms: list[Term], roles: Mapping[Term, Role], outputs: set[Term]
) -> dict[Term, list[Term]]:
    """For each anchor, itself and its epilogue, keyed by the last of them."""
    position = {term: i for i, term in enumerate(terms)}
    consumers: dict[Term, set[int]] = defaultdict(set)
    for term in terms:
        for arg in term.args if roles[term] is not Role.LEAF else ():
            consumers[arg].add(position[term])
    claimed: set[Term] = set()

    def grow(anchor: Term) -> list[Term]:
        # A member's route is the views between it and the anchor: maps join equal routes only.
        routes: dict[Term, tuple[ops.Op, ...]] = {anchor: ()}
        waiting, best, last, is_wide = sorted(consumers[anchor]), 1, anchor, False
        while waiting and last not in outputs and len(routes) < MAX_DEPTH:
            last = terms[heapq.heappop(waiting)]
            joined = {routes[arg] for arg in last.args if arg in routes}
            moves = keeps_rows(last.op, last.args[0].type)
            maps = isinstance(last.op, ops.Map | ops.Cast) and len(joined) == 1
            if last in claimed or not (moves or maps):
                break
            routes[last] = (*joined.pop(), last.op) if moves else joined.pop()
            if not moves:
                is_wide = _widens(last)
            # What only widens the result is cheaper to repeat than to store.
            if (
                not waiting
                and not isinstance(last.op, ops.Reshape)
                and (last in outputs or not is_wide)
            ):
                best = len(routes)
            waiting = sorted(consumers[last].union(waiting))
        return list(routes)[:best]

    epilogues = {}
    for anchor in reversed(terms):
        if roles[anchor] in ANCHORS:
            members = [anchor] if roles[anchor] is Role.OPAQUE else grow(anchor)
            claimed.update(members)
            epilogues[members[-1]] = members
    return epilogues


def _addressed(contraction: Term, stored: set[Term]) -> Term:
    """The term in whose memory a microkernel finds the rows of its first operand."""
    term, is_bytewise = contraction.args[0], byte_factors(contraction) is not None
    while term not in stored:
        match op := term.op:
            case ops.Slice() | ops.Broadcast() | ops.Windows() | ops.Gather(axis=0):
                pass
            case ops.Cast() if is_bytewise and _widens(term):
                pass
            case _ if not (term.args and keeps_rows(op, term.args[0].type)):
                break
        term = term.args[0]
    return term


class _Use(NamedTuple):
    """The demand for a term's elements from one stage, through one chain of views."""

    stage: Term
    evaluations: float
    copies: int
    """How many times the term's expression stands in the stage's code."""
    is_packed: bool = False
    """Whether it is evaluated in the order of a contraction's panels, across its own rows."""


class _Inliner:
    """Decides, from the outputs down, whether each map is stored or computed where it is used."""

    def __init__(
        self,
        terms: list[Term],
        roles: Mapping[Term, Role],
        stored: set[Term],
        epilogues: Mapping[Term, list[Term]],
    ) -> None:
        self.terms, self.roles, self.stored, self.epilogues = terms, roles, stored, epilogues
        self.members = {term for members in epilogues.values() for term in members}
        # Uses are keyed by a number for the chain of views, so that a diamond of maps counts once.
        self.uses: dict[Term, dict[int, _Use]] = defaultdict(dict)
        self.chains: dict[object, int] = {}
        self.depth: dict[Term, int] = defaultdict(int)
        self.cone: dict[Term, float] = {}
        for term in terms:
            below = (
                1 if term in stored else work_of(term) + sum(self.cone[arg] for arg in term.args)
            )
            self.cone[term] = min(below, 1e6)

    def stages(self) -> list[Stage]:
        computed: dict[Term, dict[Term, float]] = defaultdict(lambda: defaultdict(float))
        reads: dict[Term, dict[Term, float]] = defaultdict(lambda: defaultdict(float))
        for term in reversed(self.terms):
            uses = self.uses.pop(term, {})
            if term in self.stored or self._pays_to_store(term, list(uses.values())):
                for use in uses.values():
                    reads[use.stage][term] += use.evaluations
                if self.roles[term] is Role.LEAF:
                    continue
                uses, self.depth[term] = {self._chain(term): _Use(term, term.size, 1)}, 0
            for chain, use in uses.items():
                computed[use.stage][term] += use.evaluations
                for arg, arg_chain, arg_use in self._demands(term, chain, use):
                    self.uses[arg][arg_chain] = arg_use
                    self.depth[arg] = max(self.depth[arg], self.depth[term] + 1)
        stages = []
        for result in (term for term in self.terms if term in computed):
            members = self.epilogues.get(result, [])
            anchor, epilogue = next(iter(members), None), tuple(members[1:])
            inside = dict(reversed(computed[result].items()))
            stages.append(Stage(result, anchor, epilogue, inside, dict(reads[result])))
        return stages

    def _pays_to_store(self, term: Term, uses: list[_Use]) -> bool:
        if not uses or term in self.members or not term.args:
            return False
        if isinstance(term.op, ops.Broadcast | ops.Windows):
            return False
        copies = sum(use.copies for use in uses)
        if self.depth[term] > MAX_DEPTH or copies > MAX_COPIES:
            return True
        if self.roles[term] is Role.VIEW or _widens(term):
            return False
        if isinstance(term.op, ops.Combine) and any(use.stage in self.epilogues for use in uses):
            return True  # only a plain map can unroll its axis
        if any(use.is_packed for use in uses) and self.cone[term] > STORE_WORK_NEAR:
            return True
        if term.size == 1:
            return len({use.stage for use in uses}) > 1 and self.cone[term] > MAX_COPIES
        repeats = sum(use.evaluations for use in uses) / term.size - 1
        store_work = STORE_WORK_NEAR if term.type.nbytes <= NEAR_BYTES else STORE_WORK_FAR
        return repeats * self.cone[term] > store_work

    def _demands(self, term: Term, chain: int, use: _Use) -> Iterator[tuple[Term, int, _Use]]:
        """What one use of `term` asks of each of its operands."""
        for i, arg in enumerate(term.args):
            share, copies = 1.0, 1
            match op := term.op:
                case ops.Map() | ops.Cast():
                    yield arg, chain, use
                    continue
                case _ if self.roles[term] in (Role.TILED, Role.OPAQUE):
                    share = arg.size / term.size
                case ops.Reduce() | ops.MatMul() | ops.Conv():
                    share = _terms_summed(term)
                    copies = _terms_summed(term) if self.roles[term] is Role.MAP else 1
                case ops.Combine():
                    share, copies = arg.size / term.size, arg.shape[op.axis]
                case ops.Concat() | ops.Update() | ops.Pad():
                    share = arg.size / term.size
            is_packed = use.is_packed or (i == 1 and self.roles[term] is Role.TILED)
            demand = _Use(use.stage, use.evaluations * share, use.copies * copies, is_packed)
            yield arg, self._chain((chain, term.op, i)), demand

    def _chain(self, key: object) -> int:
        return self.chains.setdefault(key, len(self.chains))
