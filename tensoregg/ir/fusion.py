"""What fuses with what: the one statement of it, for the cost model and the code generator.

A graph is cut into stages. Each stores one term, or every result of a tuple, and computes on the
way everything down to the stored terms below it. A stage has at most one anchor, an operator that
needs loops of its own; the maps between the anchor and the stage's result are its epilogue.
Where sizes are symbolic, elements are counted at their hints.
"""

import heapq
import itertools
import operator
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensoregg.ir import ops
from tensoregg.ir.dims import hint, is_superlinear, likely
from tensoregg.ir.encodings import byte_factors
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Access, Folding, Role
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
# A table that outgrows all that it is made of, as a causal mask does, is never stored if this much
# work gives an element. That is a tenth of what attention spends on one of its scores.
MAX_TABLE_WORK = 16
# Work counts a shared operand once for each use, so it must be capped to stay a small number.
MAX_WORK = 1e6
# So many rows of at most so many bytes cost more to transpose than to read across.
MIN_SLENDER_ROWS, SLENDER_BYTES = 2048, 1024
# A transpose that more taps than a 3 x 3 window's would each turn again is stored.
MAX_TURNED_TAPS = 9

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
    """The stages that compute `graph`'s roots, each after those that it reads."""
    folded = folded_terms(graph)
    terms = postorder(graph.roots, lambda term: term in folded or term.size == 0)
    roles = {term: Role.LEAF if term in folded else role_of(term) for term in terms}
    outputs = {storage_of(root, folded) for root in graph.roots}
    epilogues = _epilogues(terms, roles, outputs)
    stored = outputs | set(epilogues) | {term for term in terms if roles[term] is Role.LEAF}
    tiled = [term for term in terms if roles[term] is Role.TILED]
    stored |= {_addressed(term, rows, stored) for term in tiled for rows in term.args[::2]}
    return _Inliner(terms, roles, stored, epilogues).stages()


def role_of(term: Term) -> Role:
    return term.traits.role if term.size != 0 else Role.LEAF


def elements(term: Term) -> int:
    """How many a term likely has. One whose size is symbolic counts as having some."""
    return term.size if term.type.is_static else max(hint(term.size), 1)


def storage_of(term: Term, folded: set[Term]) -> Term:
    """The term whose memory holds `term`: a reshape shares its operand's."""
    while isinstance(term.op, ops.Reshape) and term not in folded:
        term = term.args[0]
    return term


def joins_epilogue(term: Term) -> bool:
    """Whether `term` can follow an anchor: it maps its element, or moves it and keeps its row."""
    if isinstance(term.op, ops.Reshape | ops.Transpose):
        return term.traits.keeps_rows
    return term.traits.is_elementwise and term.traits.role is Role.MAP


def _widens(term: Term) -> bool:
    return isinstance(term.op, ops.Cast) and term.dtype.itemsize > term.args[0].dtype.itemsize


def _turns_rows(term: Term) -> bool:
    """Whether it reads across its operand's rows. One of windows only puts their channels last."""
    if not isinstance(term.op, ops.Transpose) or isinstance(term.args[0].op, ops.Windows):
        return False
    return not term.traits.keeps_rows


def _has_many_taps(term: Term) -> bool:
    """Whether it reads each element of its first operand for many overlapping windows."""
    if isinstance(term.op, ops.Conv) and role_of(term) is not Role.TILED:
        reads = elements(term) * term.traits.reads[0].evaluations
    else:
        reads = elements(term) if isinstance(term.op, ops.Windows) else 0
    return reads > MAX_TURNED_TAPS * elements(term.args[0])


def _picks_elements(term: Term) -> bool:
    """Whether it is a gather whose every lane has a position of its own."""
    return isinstance(term.op, ops.Gather) and term.size == term.args[1].size


def _index_copies(reshape: Term) -> int:
    """How many of its operand's indices a reshape divides out of one offset, at most."""

    def sizes(shape: Shape) -> set[int]:
        return set(itertools.accumulate(shape, operator.mul, initial=1))

    return 1 + len(sizes(reshape.args[0].shape) - sizes(reshape.shape))


def _addressing(term: Term) -> Hashable:
    """What decides where `term` reads its operands."""
    accesses = [(arg, read.access) for arg, read in zip(term.args, term.traits.reads, strict=True)]
    positions = (arg for arg, access in accesses if access is Access.POSITIONS)
    return term.op, *positions, *(arg.shape for arg, access in accesses if access is Access.PIECE)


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
        if last in claimed or other_routes or not joins_epilogue(last):
            break
        if last.traits.is_elementwise:
            routes[last], is_wide = route, _widens(last)
        elif len(route) < MAX_EPILOGUE_VIEWS:
            routes[last] = (*route, last.op)
        else:
            break
        # A reshape adds nothing, and what only widens is cheaper to repeat than to store.
        is_worth_storing = not isinstance(last.op, ops.Reshape) and (last in outputs or not is_wide)
        if is_worth_storing and not waiting:
            length = len(routes)
        waiting = sorted(consumers[last].union(waiting))
    return list(routes)[:length]


def _addressed(contraction: Term, term: Term, stored: set[Term]) -> Term:
    """The term in whose memory a microkernel finds the rows of `term`, one of its operands."""
    is_bytewise = byte_factors(contraction) is not None

    def is_followed(view: Term) -> bool:
        if is_bytewise:
            return view.traits.is_addressable or _widens(view)
        return view.traits.is_addressable or is_read_turned(contraction, view)

    while term not in stored and is_followed(term):
        term = term.args[0]
    return term


def is_read_turned(product: Term, view: Term) -> bool:
    """Whether a product's first operand, if it is a transposed matrix, is read as it lies.

    So it is if a slab of it is compact, or if it is the second operand, whose panels are.
    """
    if not isinstance(product.op, ops.MatMul) or not isinstance(view.op, ops.Transpose):
        return False
    if view.op.permutation[-2:] != (view.ndim - 1, view.ndim - 2):
        return False
    return view.args[0] is product.args[1] or is_slender(view.args[0])


def is_slender(x: Term) -> bool:
    """Whether a matrix has many short rows, as a table of samples does."""
    *_, rows, columns = x.shape
    return likely(rows >= MIN_SLENDER_ROWS) and likely(columns * x.dtype.itemsize <= SLENDER_BYTES)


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
    is_mixed: bool = False
    """Whether it is read in many copies that are then mixed, too many for a tile to transpose.

    The taps of a large window are such copies.
    """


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
        # The terms that outgrow their symbols, though no stored term that they read does.
        self.tables: set[Term] = set()
        for term in terms:
            large = (arg for arg in term.args if is_superlinear(arg.size))
            if term not in stored and is_superlinear(term.size) and self.tables.issuperset(large):
                self.tables.add(term)
            below = (self.work[arg] for arg in term.args)
            self.work[term] = 1 if term in stored else min(term.traits.work + sum(below), MAX_WORK)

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
                uses, self.depth[term] = {self._chain(term): _Use(term, elements(term))}, 0
            depth = self.depth[term] + max(1, ceil_div(term.traits.choices, CHOICES_PER_LEVEL))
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
        if term.traits.folding is Folding.NEVER:
            return False
        if self.depth[term] > MAX_DEPTH or sum(use.copies for use in uses) > MAX_COPIES:
            return True
        if any(use.index_copies > MAX_INDEX_COPIES for use in uses):
            return True
        if _turns_rows(term) and any(use.is_mixed for use in uses):
            return True
        if _picks_elements(term) and not is_superlinear(term.size):
            # As a mask of padding is for each query, it would be gathered again for each row.
            return any(is_superlinear(use.stage.size) for use in uses)
        if self.roles[term] is Role.VIEW or _widens(term):
            return False
        is_mixed = term.traits.reads[0].access is Access.MIXED
        if is_mixed and any(use.stage in self.epilogues for use in uses):
            return True  # only a plain map can unroll its axis
        if any(use.is_packed for use in uses) and self.work[term] > STORE_WORK_NEAR:
            return True
        if term in self.tables and self.work[term] <= MAX_TABLE_WORK:
            return False
        if term.size == 1:
            is_shared = len({use.stage for use in uses}) > 1
            return is_shared and self.work[term] > MAX_REPEATED_SCALAR_WORK
        repeats = sum(use.evaluations for use in uses) / elements(term) - 1
        store_work = STORE_WORK_NEAR if likely(term.type.nbytes <= NEAR_BYTES) else STORE_WORK_FAR
        return repeats * self.work[term] > store_work

    def _demands(self, term: Term, chain: int, use: _Use) -> Iterator[tuple[Term, int, _Use]]:
        """What one use of `term` asks of each of its operands."""
        if term.traits.is_elementwise:
            yield from ((arg, chain, use) for arg in term.args)
            return
        index_copies = 1 if self.roles[term] in ANCHORS else use.index_copies
        if isinstance(term.op, ops.Reshape):
            index_copies *= _index_copies(term)
        view = self._chain((chain, _addressing(term)))
        for i, (arg, read) in enumerate(zip(term.args, term.traits.reads, strict=True)):
            is_packed = use.is_packed or (i % 2 == 1 and self.roles[term] is Role.TILED)
            demand = _Use(
                use.stage,
                use.evaluations * read.evaluations,
                use.copies * read.copies,
                index_copies,
                is_packed,
                use.is_mixed or read.access is Access.MIXED or (i == 0 and _has_many_taps(term)),
            )
            yield arg, self._chain((view, i)), demand

    def _chain(self, key: object) -> int:
        return self.chains.setdefault(key, len(self.chains))
