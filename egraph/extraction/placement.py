"""An e-graph as an extraction problem that knows what fuses.

Whether a result costs a trip to memory depends on its users. So a goal is a value in a place, and
moving between places is a choice like any other:

    FUSED --write--> STORED --read--> INLINED --> FUSED            STORED --> ADDRESSED

A value is an e-class together with its reshapes, which are free in every place. This follows
`tensoregg.ir.fusion` as closely as a sum over choices can; `CostModel.program` has the last word.
"""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import product
from typing import NamedTuple

from tensoregg.egraph.cost import Prices
from tensoregg.egraph.egraph import EGraph, Id
from tensoregg.egraph.extraction.problem import Choice, Goal, Problem, Selection
from tensoregg.egraph.extraction.segments import segments
from tensoregg.ir import Graph, Term, ops
from tensoregg.ir.control import Control
from tensoregg.ir.dtypes import INT32
from tensoregg.ir.encodings import as_bytes, byte_factors
from tensoregg.ir.fusion import ANCHORS, joins_epilogue, role_of
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.traits import Role

# Costs are whole picoseconds. The cap stands in for an infinite cost.
_TICKS_PER_SECOND, _MAX_TICKS = 1e12, 1e40
# Ties go to the program as written, and to a map that any number of stages can inline.
_REWRITTEN_TICKS, _FUSED_TICKS = 2, 1


class Place(IntEnum):
    STORED = 0
    """In memory, row-major."""
    ADDRESSED = 1
    """In memory, behind views that a contraction's microkernel can follow."""
    INLINED = 2
    """An expression in stored values, which any stage can evaluate."""
    FUSED = 3
    """That, or else an anchor with its epilogue so far."""


class _Recipe(NamedTuple):
    """The label of a choice that computes a node. One that only moves a value has none."""

    node: Id
    operands: tuple[Goal, ...]
    casts: tuple[Id | None, ...] = ()
    """For each operand, the node that widens it on the way, if any."""

    def as_choice(self, goal: Goal, cost: int) -> Choice:
        return Choice(goal, cost, tuple(dict.fromkeys(self.operands)), self)


class Placement:
    def __init__(self, egraph: EGraph, prices: Prices) -> None:
        self._egraph, self._prices = egraph, prices
        self._members: dict[Id, list[Id]] = {}
        classes = egraph.classes()
        self._values = _values(egraph, classes)
        for eclass, nodes in classes.items():
            # A constant has no need of the nodes that would compute it at run time.
            known = [node for node in nodes if egraph.nodes[node].term.is_constant]
            computed = (node for node in nodes if not self.is_reshape(node))
            self._members.setdefault(self._values[eclass], []).extend(known or computed)
        # A value is computed as early as it can be, so that no size waits for itself.
        segment = segments(egraph)
        for nodes in self._members.values():
            earliest = min(map(segment.__getitem__, nodes), default=0)
            nodes[:] = (node for node in nodes if segment[node] == earliest)
        self._first_goals = {node: self.value_of(node) * len(_PLACES) for node in egraph.nodes}
        self.problem = self._problem()

    def value_of(self, node: Id) -> Id:
        return self._values[self._egraph.find(node)]

    def is_reshape(self, node: Id) -> bool:
        return _is_reshape(self._egraph, node)

    def graph(self, selection: Selection) -> Graph:
        """The program that a selection stands for."""
        nodes = self._egraph.nodes
        terms: dict[Goal, Term] = {}

        def fitted(goal: Goal, model: Term) -> Term:
            return terms[goal].reshape(model.shape).astype(model.dtype)

        for goal, choice in selection.items():
            match choice.label:
                case _Recipe(node, ()):
                    terms[goal] = nodes[node].term
                case _Recipe(node, operands):
                    model = nodes[node].term
                    terms[goal] = Term(model.op, *map(fitted, operands, model.args))
                case _:
                    terms[goal] = terms[choice.needs[0]]
        models = (nodes[root].term for root in self._egraph.roots)
        return self._egraph.graph.with_roots(map(fitted, self.problem.roots, models))

    def links(self, selection: Selection) -> Iterator[tuple[Id, Id]]:
        """For each root and operand, the node that it named and the node that now serves it."""
        nodes = self._egraph.nodes
        serving: dict[Goal, Id] = {}
        for goal, choice in selection.items():
            match choice.label:
                case _Recipe(node, operands, casts):
                    serving[goal] = node
                    for i, named in enumerate(nodes[node].operands):
                        if casts and (cast := casts[i]) is not None:
                            yield named, cast
                            named = nodes[cast].operands[0]
                        yield named, serving[operands[i]]
                case _:
                    serving[goal] = serving[choice.needs[0]]
        yield from zip(self._egraph.roots, (serving[g] for g in self.problem.roots), strict=True)

    def restricted(self, forced: Mapping[Id, Id]) -> Problem:
        """The problem in which each of some values has only one node to compute it."""

        def is_allowed(choice: Choice) -> bool:
            value, recipe = choice.goal // len(_PLACES), choice.label
            return recipe is None or forced.get(value, recipe.node) == recipe.node

        return Problem(list(filter(is_allowed, self.problem.choices)), self.problem.roots)

    def _problem(self) -> Problem:
        roots = tuple(self._goal(root, Place.STORED) for root in self._egraph.roots)
        choices: list[Choice] = []
        pending = list(dict.fromkeys(roots))
        seen = set(pending)
        while pending:
            for choice in self._choices(pending.pop()):
                choices.append(choice)
                for need in choice.needs:
                    if need not in seen:
                        seen.add(need)
                        pending.append(need)
        return Problem(choices, roots)

    def _goal(self, node: Id, place: Place) -> Goal:
        return self._first_goals[node] + place

    def _choices(self, goal: Goal) -> Iterator[Choice]:
        value, place = goal // len(_PLACES), _PLACES[goal % len(_PLACES)]
        nodes, members, is_fused = self._egraph.nodes, self._members[value], place is Place.FUSED
        if not (members and nodes[members[0]].term.is_constant):
            source, seconds = self._move(nodes[value].term, place)
            yield Choice(goal, _ticks(seconds), (self._goal(value, source),))
        for node in members:
            enode = nodes[node]
            ties = _REWRITTEN_TICKS * (enode.origin is not None) + _FUSED_TICKS * is_fused
            for places, seconds in self._ways(enode.term, place):
                recipe = _Recipe(node, tuple(map(self._goal, enode.operands, places)))
                yield recipe.as_choice(goal, _ticks(seconds) + ties)
            if is_fused and enode.term.dtype == INT32:
                for recipe, seconds in self._on_bytes(node):
                    yield recipe.as_choice(goal, _ticks(seconds) + ties)

    def _on_bytes(self, node: Id) -> Iterator[tuple[_Recipe, float]]:
        """An int32 contraction of casts, by a kernel that reads the bytes under them."""
        nodes, term = self._egraph.nodes, self._egraph.nodes[node].term
        if term.is_constant or role_of(term) is not Role.TILED:
            return
        for casts in product(*map(self._casts_of_bytes, nodes[node].operands)):
            sources, factors = list(nodes[node].operands), list(term.args)
            for i, cast in enumerate(casts):
                if cast is None:
                    factors[i] = self._egraph.stand_in(self._egraph.find(sources[i]))
                else:
                    sources[i], factors[i] = nodes[cast].operands[0], nodes[cast].term
            model = Term(term.op, *map(Term.reshape, factors, (x.shape for x in term.args)))
            if narrow := byte_factors(model):
                operands = tuple(map(self._goal, sources, (Place.ADDRESSED, Place.INLINED)))
                seconds = self._prices.compute(model) + self._prices.load(narrow[0])
                yield _Recipe(node, operands, casts), seconds

    def _casts_of_bytes(self, operand: Id) -> Iterator[Id | None]:
        """The nodes that widen bytes into an operand. None stands for a constant."""
        for node in self._members[self.value_of(operand)]:
            term = self._egraph.nodes[node].term
            if term.is_constant:
                yield None
            elif isinstance(term.op, ops.Cast) and as_bytes(term):
                yield node

    def _move(self, term: Term, place: Place) -> tuple[Place, float]:
        """Where a value can come from to reach `place`, and at what cost."""
        match place:
            case Place.STORED:
                return Place.FUSED, self._prices.store(term)
            case Place.ADDRESSED:
                return Place.STORED, 0.0
            case Place.INLINED:
                return Place.STORED, self._prices.load(term)
        return Place.INLINED, 0.0

    def _ways(self, term: Term, place: Place) -> Iterator[tuple[list[Place], float]]:
        """The ways to compute a node straight into `place`: its operands' places, and the cost."""
        prices, op, arity = self._prices, term.op, len(term.args)
        if term.is_constant:
            yield [], prices.constant(term, in_memory=place in (Place.STORED, Place.ADDRESSED))
            return
        if isinstance(op, Result):  # it is in memory once its tuple is, which is paid for once
            if place is Place.STORED:
                yield [Place.STORED], 0.0
            return
        inlined = [Place.INLINED] * arity
        role = role_of(term)
        match place:
            case Place.STORED if isinstance(op, Control):
                yield [Place.STORED] * arity, prices.compute(term)
            case Place.STORED if isinstance(op, ops.Update | ops.Scatter) and prices.may_overwrite:
                yield [Place.STORED, *inlined[1:]], prices.store(term.args[-1])
            case Place.STORED if not arity:
                yield [], 0.0
            case Place.STORED if role is Role.OPAQUE:
                yield inlined, prices.compute(term) + prices.store(term)
            case Place.ADDRESSED if term.traits.is_addressable:
                yield [Place.ADDRESSED, *inlined[1:]], prices.compute(term)
            case Place.INLINED if arity and role not in ANCHORS:
                yield inlined, prices.compute(term)
                if isinstance(op, ops.Slice | ops.Gather):  # these read only a part of memory
                    yield [Place.STORED, *inlined[1:]], prices.compute(term) + prices.load(term)
            case Place.FUSED if role is Role.TILED:
                seconds = prices.compute(term) + prices.load(term.args[0])
                if prices.reads_in_place(term):
                    yield [Place.ADDRESSED] * 2, seconds + prices.load(term.args[1])
                else:
                    yield [Place.ADDRESSED, Place.INLINED] * (arity // 2), seconds
            case Place.FUSED if role is Role.REDUCTION:
                yield inlined, prices.compute(term)
            case Place.FUSED if joins_epilogue(term):
                yield [Place.FUSED] * arity, prices.compute(term)


_PLACES = tuple(Place)


def _ticks(seconds: float) -> int:
    return int(min(seconds * _TICKS_PER_SECOND, _MAX_TICKS))


def _is_reshape(egraph: EGraph, node: Id) -> bool:
    enode = egraph.nodes[node]
    return bool(enode.operands) and isinstance(enode.term.op, ops.Reshape)


def _values(egraph: EGraph, classes: Mapping[Id, list[Id]]) -> dict[Id, Id]:
    """For each e-class, the least of those that are reshapes of it."""
    neighbours: dict[Id, list[Id]] = {eclass: [] for eclass in classes}
    for eclass, nodes in classes.items():
        for node in nodes:
            if _is_reshape(egraph, node):
                operand = egraph.find(egraph.nodes[node].operands[0])
                neighbours[eclass].append(operand)
                neighbours[operand].append(eclass)
    values: dict[Id, Id] = {}
    for least in sorted(classes):
        pending = [least]
        while pending:
            if (eclass := pending.pop()) not in values:
                values[eclass] = least
                pending += neighbours[eclass]
    return values
