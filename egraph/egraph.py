"""The e-graph: egglog's equivalences, joined to the attributes and types that stay in Python.

Nodes and unions are queued here, and `rebuild` hands them to egglog in bulk. It answers with the
nodes whose e-class changed, congruence included, so no step reads the whole graph back.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tensoregg.egraph import encoding
from tensoregg.egraph.encoding import FIRST_CONSTANT, FIRST_SCALAR, FIRST_VARYING, Head
from tensoregg.egraph.engine import RESET, Engine, Insert, Row, Step
from tensoregg.ir import Graph, TensorType, Term, ops, postorder

Id = int
"""Names a node. The least id in an e-class, its leader, also names the e-class."""


@dataclass(frozen=True, eq=False)
class Rewrite:
    """One application of a rule."""

    rule: str
    premises: tuple[tuple[Id, Id], ...]
    """The equalities that the match relied on: a node's operand, and the node found there."""
    before: tuple[Term, ...]
    after: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class ENode:
    """An operator on e-classes, or else a whole term of constants, which has no operands."""

    term: Term
    """The operator on terms of the operands' types."""
    operands: tuple[Id, ...]
    origin: Rewrite | None


class Union(NamedTuple):
    old: Id
    new: Id
    cause: Rewrite | None
    """None for congruence."""


class EGraph:
    """It takes over `engine` from any earlier e-graph, which can then only be read."""

    def __init__(self, graph: Graph, engine: Engine) -> None:
        self.nodes: dict[Id, ENode] = {}
        self.unions: list[Union] = []
        self.heads: set[Head] = set()
        self.descriptions = 0
        """How often a rule has looked behind a stand-in."""
        self._engine = engine
        self._leaders: dict[Id, Id] = {}
        self._new_ids = {n: count(n) for n in (FIRST_SCALAR, FIRST_CONSTANT, FIRST_VARYING)}
        self._op_numbers: dict[ops.Op, int] = {}
        # Nodes by their operator's number and their operands' leaders, and the reverse.
        self._by_key: dict[Row, Id] = {}
        self._keys: dict[Id, Row] = {}
        self._users: dict[Id, list[Id]] = defaultdict(list)
        self._constants: dict[Term, Id] = {}
        self._stand_ins: dict[Id, Term] = {}
        self._kinds: dict[Id, int] = {}
        self._first_of_type: dict[TensorType, Id] = {}
        self._classes: dict[Term, Id] = {}
        self._expressions: dict[Id, Term] = {}
        self._tables: set[str] = set()
        self._declarations: list[Step] = [RESET, encoding.PRELUDE]
        self._queued: dict[str, list[Row]] = defaultdict(list)
        self.graph = graph
        self.roots = self.add(graph.roots, {}, None)

    def __len__(self) -> int:
        """The number of distinct nodes."""
        return len(self._keys) + len(self._constants)

    def find(self, node: Id) -> Id:
        return self._leaders.get(node, node)

    def classes(self) -> dict[Id, list[Id]]:
        """Each e-class's distinct nodes, oldest first."""
        members = defaultdict(list)
        for node in sorted([*self._constants.values(), *self._keys]):
            members[self.find(node)].append(node)
        return dict(members)

    def lookup(self, op_number: int, operands: Iterable[Id]) -> Id:
        """The node that egglog reported by its operator's number."""
        return self._by_key[(op_number, *map(self.find, operands))]

    def written(self) -> Iterator[Id]:
        """The e-classes of what the program computes as it is written, in any layout."""
        classes = self.classes()
        pending = [self.find(node) for node, enode in self.nodes.items() if enode.origin is None]
        for eclass in pending:
            if nodes := classes.pop(eclass, None):
                yield eclass
                for enode in map(self.nodes.__getitem__, nodes):
                    if isinstance(enode.term.op, ops.Transpose | ops.Reshape):
                        pending += map(self.find, enode.operands)

    def uncrowded(self, most: int) -> Iterator[Id]:
        """The e-classes that are an operand of at most so many nodes of any one operator."""
        for eclass, users in self._users.items():
            distinct = self._keys.keys() & users if len(users) > most else ()
            counts = Counter(type(self.nodes[user].term.op) for user in distinct)
            if max(counts.values(), default=0) <= most:
                yield eclass

    def stand_in(self, eclass: Id) -> Term:
        """What a rule sees of an e-class: its constant if it has one, or else only its type."""
        term = self.nodes[eclass].term
        if term.is_constant:
            return term
        if eclass not in self._stand_ins:
            name = f"class{eclass - FIRST_VARYING}"
            self._stand_ins[eclass] = Term(ops.Input(name, term.type))
            self._classes[self._stand_ins[eclass]] = eclass
        return self._stand_ins[eclass]

    def kind(self, eclass: Id) -> int:
        """A number that e-classes share if their stand-ins differ only in name."""
        if eclass < FIRST_VARYING:
            return eclass
        if eclass not in self._kinds:
            self._kinds[eclass] = self._first_of_type.setdefault(
                self.nodes[eclass].term.type, eclass
            )
        return self._kinds[eclass]

    def expression(self, term: Term) -> Term:
        """`term`, with the oldest form of each e-class in the place of its stand-in."""
        self.descriptions += 1
        new: dict[Term, Term] = {}
        for part in postorder([term], lambda part: part.is_constant):
            if part in self._classes:
                new[part] = self._oldest_form(self._classes[part])
            elif not part.is_constant:
                new[part] = Term(part.op, *(new.get(arg, arg) for arg in part.args))
        return new.get(term, term)

    def _oldest_form(self, root: Id) -> Term:
        forms, pending = self._expressions, [root]
        while pending:
            enode = self.nodes[pending[-1]]
            if missing := [operand for operand in enode.operands if operand not in forms]:
                pending += missing
            else:
                term, operands = enode.term, [forms[operand] for operand in enode.operands]
                forms[pending.pop()] = Term(term.op, *operands) if operands else term
        return forms[root]

    def add(self, roots: Sequence[Term], known: dict[Term, Id], origin: Rewrite | None) -> list[Id]:
        """Add what lies between `roots` and the `known` terms, which it joins."""
        for term in postorder(roots, lambda term: term.is_constant or term in known):
            if term in known:
                continue
            if term.is_constant:
                known[term] = self._add_constant(term, origin)
            else:
                operands = tuple(self.find(known[arg]) for arg in term.args)
                known[term] = self._add_node(ENode(term, operands, origin))
        return [known[root] for root in roots]

    def union(self, old: Id, new: Id, cause: Rewrite) -> bool:
        """Queue the union of two nodes' e-classes, unless they are one already."""
        if self.find(old) == self.find(new):
            return False
        self.unions.append(Union(old, new, cause))
        self._queued["NewUnion"].append((old, new))
        return True

    def rebuild(self) -> None:
        """Learn which e-classes merged. With no union queued, none did."""
        if "NewUnion" not in self._queued:
            return
        steps = ["(run report 1)", encoding.print_table("Moved"), "(run forget 1)"]
        moves = sorted(self.ask(steps))
        self._leaders.update((node, leader) for node, leader in moves)
        for node, leader in moves:
            users = self._users.pop(node, [])
            self._users[leader] += (user for user in users if self._file_again(user))

    def ask(self, steps: Sequence[Step]) -> list[Row]:
        """Send egglog what is queued and then `steps`, and return the rows that they print."""
        loading = [*self._declarations, *(Insert(*queued) for queued in self._queued.items())]
        rows = self._engine.run([*loading, *["(run load 1)"] * bool(loading), *steps])
        self._declarations, self._queued = [], defaultdict(list)
        return rows

    def _add_constant(self, term: Term, origin: Rewrite | None) -> Id:
        if term not in self._constants:
            first = FIRST_SCALAR if isinstance(term.op, ops.Scalar) else FIRST_CONSTANT
            new = self._constants[term] = next(self._new_ids[first])
            self.nodes[new] = ENode(term, (), origin)
            self._queued["NewLeaf"].append((new,))
        return self._constants[term]

    def _add_node(self, node: ENode) -> Id:
        key = (self._op_numbers.setdefault(node.term.op, len(self._op_numbers)), *node.operands)
        if key not in self._by_key:
            new = self._by_key[key] = next(self._new_ids[FIRST_VARYING])
            self.nodes[new], self._keys[new] = node, key
            self._queue(new, Head.of(node.term.op, len(node.operands)), key)
        return self._by_key[key]

    def _queue(self, node: Id, head: Head, key: Row) -> None:
        if head.arity > encoding.MAX_ARITY:
            self._queued["NewLeaf"].append((node,))
            return
        for operand in key[1:]:
            self._users[operand].append(node)
        self._declare(head)
        self._queued[f"New{head.table}"].append((node, head.fn_number, *key))

    def _declare(self, head: Head) -> None:
        if head not in self.heads:
            self.heads |= {head, head._replace(fn=None)}
            if head.table not in self._tables:
                self._tables.add(head.table)
                self._declarations.append(encoding.declare_table(head))

    def _file_again(self, node: Id) -> bool:
        """File a node under its operands' new leaders. Return whether it is still distinct."""
        if (old_key := self._keys.pop(node, None)) is None:
            return False
        del self._by_key[old_key]
        key = (old_key[0], *map(self.find, old_key[1:]))
        twin = self._by_key.get(key, node)
        if twin != node:
            self.unions.append(Union(twin, node, None))
            del self._keys[twin]
        oldest = self._by_key[key] = min(twin, node)
        self._keys[oldest] = key
        return oldest == node
