"""What fuses with what: the one statement of it, for the cost model and the code generator.

A graph is cut into stages. Each stores one term, and computes everything between that term and
the stored terms below it on the way. A stage has at most one anchor, an operator that needs loops
of its own; the maps between the anchor and the stage's result are its epilogue.
"""

import heapq
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensoregg.ir import ops
from tensoregg.ir.bytewise import byte_factors
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.roles import Role, keeps_rows, reduced_shape, role
from tensoregg.ir.term import Term
from tensoregg.ir.types import Shape, ceil_div

# What storing an element and loading it again costs, in vector instructions, in and out of cache.
STORE_WORK_NEAR, STORE_WORK_FAR, NEAR_BYTES = 4, 12, 1 << 18
# Bounds on a stage's expression, and so on recursion and on the C compiler's time.
MAX_DEPTH, MAX_COPIES = 48, 64
# Selections nest, one for each guard. This many count as one level of depth.
CHOICES_PER_LEVEL = 3
# Bounds on a stage's indices, which double in length with each reshape after a transpose.
MAX_INDEX_COPIES, MAX_EPILOGUE_VIEWS = 128, 10
# A lone element that several stages use is worth a kernel of its own above this much work.
MAX_REPEATED_SCALAR_WORK = 64
# Work counts a shared operand once for each use, so it must be capped to stay a small number.
MAX_WORK = 1e6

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


def _nesting(term: Term) -> int:
    """How many levels `term` adds to the depth of an expression."""
    match op := term.op:
        case ops.Pad():
            choices = sum(map(operator.ne, term.shape, term.args[0].shape))
        case ops.Update():
            partial = sum(map(operator.ne, term.shape, term.args[1].shape))
            choices = partial + sum(abs(step) > 1 for step in op.steps)
        case ops.Concat():
            choices = (len(term.args) - 1).bit_length()
        case _:
            choices = 0
    return max(1, ceil_div(choices, CHOICES_PER_LEVEL))


def _index_copies(reshape: Term) -> int:
    """How many of its operand's indices a reshape divides out of one offset, at most."""

    def sizes(shape: Shape) -> set[int]:
        return set(itertools.accumulate(shape, operator.mul, initial=1))

    return 1 + len(sizes(reshape.args[0].shape) - sizes(reshape.shape))


def _addressing(term: Term) -> Hashable:
    """What decides where `term` reads its operands."""
    positions = term.args[1] if isinstance(term.op, ops.Gather) else None
    extents = [arg.shape for arg in term.args if isinstance(term.op, ops.Concat | ops.Update)]
    return term.op, positions, *extents


def _epilogues(
    terms: list[Term], roles: Mapping[Term, Role], outputs: set[Term]
) -> dict[Term, list[Term]]:
    """For each anchor, itself and its epilogue, keyed by the last of them."""
    consumers: dict[Term, set[int]] = defaultdict(set)
    for position, term in enumerate(terms):
        for arg in term.args if roles[term] is not Role.LEAF else ():
            consumers[arg].add(position)
    claimed: set[Term] = set()
    epilogues = {}
    for anchor in (term for term in reversed(terms) if roles[term] in ANCHORS):
        members = [anchor]
        if roles[anchor] is not Role.OPAQUE:
            members = _with_epilogue(anchor, terms, consumers, outputs, claimed)
        claimed.update(members)
        epilogues[members[-1]] = members
    return epilogues


def _with_epilogue(
    anchor: Term,
    terms: list[Term],
    consumers: Mapping[Term, set[int]],
    outputs: Container[Term],
    claimed: Container[Term],
) -> list[Term]:
    """`anchor` and the longest run of its consumers of which only the last is used elsewhere.

    `consumers` holds positions in `terms`, so that they are taken in an order that they can run in.
    """
    # A member's route is the views between it and the anchor: maps join equal routes only.
    routes: dict[Term, tuple[ops.Op, ...]] = {anchor: ()}
    waiting, length, last, is_wide = sorted(consumers[anchor]), 1, anchor, False
    while waiting and last not in outputs and len(routes) < MAX_DEPTH:
        last = terms[heapq.heappop(waiting)]
        route, *other_routes = {routes[arg] for arg in last.args if arg in routes}
        if last in claimed or other_routes:
            break
        if isinstance(last.op, ops.Map | ops.Cast):
            routes[last], is_wide = route, _widens(last)
        elif keeps_rows(last.op, last.args[0].type) and len(route) < MAX_EPILOGUE_VIEWS:
            routes[last] = (*route, last.op)
        else:
            break
        # A reshape adds nothing, and what only widens is cheaper to repeat than to store.
        is_worth_storing = not isinstance(last.op, ops.Reshape) and (last in outputs or not is_wide)
        if is_worth_storing and not waiting:
            length = len(routes)
        waiting = sorted(consumers[last].union(waiting))
    return list(routes)[:length]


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
    copies: int = 1
    """How many times the term's expression stands in the stage's code."""
    index_copies: int = 1
    """How many times a loop variable stands in the term's indices."""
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
        # The work of one element, if nothing more below it is stored.
        self.work: dict[Term, float] = {}
        for term in terms:
            operands = (self.work[arg] for arg in term.args)
            self.work[term] = 1 if term in stored else min(work_of(term) + sum(operands), MAX_WORK)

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
                uses, self.depth[term] = {self._chain(term): _Use(term, term.size)}, 0
            depth = self.depth[term] + _nesting(term)
            for chain, use in uses.items():
                computed[use.stage][term] += use.evaluations
                for arg, arg_chain, arg_use in self._demands(term, chain, use):
                    self.uses[arg][arg_chain] = arg_use
                    self.depth[arg] = max(self.depth[arg], depth)
        return [self._stage(t, computed[t], reads[t]) for t in self.terms if t in computed]

    def _stage(self, result: Term, computed: dict[Term, float], reads: dict[Term, float]) -> Stage:
        members = self.epilogues.get(result, [])
        anchor, epilogue = next(iter(members), None), tuple(members[1:])
        return Stage(result, anchor, epilogue, dict(reversed(computed.items())), dict(reads))

    def _pays_to_store(self, term: Term, uses: list[_Use]) -> bool:
        if not uses or term in self.members or not term.args:
            return False
        if isinstance(term.op, ops.Broadcast | ops.Windows):
            return False
        if self.depth[term] > MAX_DEPTH or sum(use.copies for use in uses) > MAX_COPIES:
            return True
        if any(use.index_copies > MAX_INDEX_COPIES for use in uses):
            return True
        if self.roles[term] is Role.VIEW or _widens(term):
            return False
        if isinstance(term.op, ops.Combine) and any(use.stage in self.epilogues for use in uses):
            return True  # only a plain map can unroll its axis
        if any(use.is_packed for use in uses) and self.work[term] > STORE_WORK_NEAR:
            return True
        if term.size == 1:
            is_shared = len({use.stage for use in uses}) > 1
            return is_shared and self.work[term] > MAX_REPEATED_SCALAR_WORK
        repeats = sum(use.evaluations for use in uses) / term.size - 1
        store_work = STORE_WORK_NEAR if term.type.nbytes <= NEAR_BYTES else STORE_WORK_FAR
        return repeats * self.work[term] > store_work

    def _demands(self, term: Term, chain: int, use: _Use) -> Iterator[tuple[Term, int, _Use]]:
        """What one use of `term` asks of each of its operands."""
        if isinstance(term.op, ops.Map | ops.Cast):
            yield from ((arg, chain, use) for arg in term.args)
            return
        index_copies = 1 if self.roles[term] in ANCHORS else use.index_copies
        if isinstance(term.op, ops.Reshape):
            index_copies *= _index_copies(term)
        view = self._chain((chain, _addressing(term)))
        for i, arg in enumerate(term.args):
            evaluations, copies = self._for_each_element(term, arg)
            is_packed = use.is_packed or (i == 1 and self.roles[term] is Role.TILED)
            demand = _Use(
                use.stage,
                use.evaluations * evaluations,
                use.copies * copies,
                index_copies,
                is_packed,
            )
            yield arg, self._chain((view, i)), demand

    def _for_each_element(self, term: Term, arg: Term) -> tuple[float, int]:
        """How often an operand is evaluated for an element of `term`, and how often written out."""
        match op := term.op:
            case _ if self.roles[term] in (Role.TILED, Role.OPAQUE):
                return arg.size / term.size, 1
            case ops.Reduce() | ops.MatMul() | ops.Conv():
                summed = _terms_summed(term)
                return summed, summed if self.roles[term] is Role.MAP else 1
            case ops.Combine():
                return arg.size / term.size, arg.shape[op.axis]
            case ops.Concat() | ops.Update() | ops.Pad():
                return arg.size / term.size, 1
        return 1, 1

    def _chain(self, key: object) -> int:
        return self.chains.setdefault(key, len(self.chains))
