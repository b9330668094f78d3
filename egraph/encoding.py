"""Terms and patterns in egglog's language.

Attributes and types stay in Python, so every column that crosses over is an integer:

    (Ref id)                the e-class of the node with this id
    (Map2 fn op a b)        a node: one table for each operator and arity; `op` numbers attributes
    (Leader class)          the least id in an e-class
    (Leader_scalar class)   the same, only if it is a scalar's; `Leader_constant` likewise
    (Written class)         may be one of several roots of a pattern
    (Uncrowded class)       may be where those roots meet
    (Moved id leader)       reports that a node's e-class has a new leader
    (Match5 search ...)     reports a match: its nodes' `op`s and its variables' leaders

Rows go in through staging relations, which is 40 times faster than a command for each.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

from tensoregg.ir import Fn, ops
from tensoregg.ir.ops.base import OPERATORS
from tensoregg.rules.dsl.pattern import Kind, Node, Pattern, Variable
from tensoregg.rules.dsl.query import Query

# Ids come from three ranges. So an e-class is led by its scalar if it has one, or else by a
# constant, and one comparison tells either.
FIRST_SCALAR, FIRST_CONSTANT, FIRST_VARYING = 0, 1 << 28, 1 << 29
ID_BOUNDS = {"scalar": FIRST_CONSTANT, "constant": FIRST_VARYING}

# egglog's memory grows with the square of a table's width. To it, a wider concatenation is a leaf.
MAX_ARITY = 64

_FN_NUMBERS: dict[Fn | None, int] = {fn: number for number, fn in enumerate([None, *Fn])}
_ALL_ROWS = 1 << 40

PRELUDE = """
(sort Class)
(constructor Ref (i64) Class)
(function Leader (Class) i64 :merge (min old new))
(ruleset load) (ruleset report) (ruleset forget)
(ruleset simplify) (ruleset explore) (ruleset lower)
(relation NewLeaf (i64))
(rule ((NewLeaf i)) ((set (Leader (Ref i)) i) (delete (NewLeaf i))) :ruleset load)
(relation NewUnion (i64 i64))
(rule ((NewUnion i j)) ((union (Ref i) (Ref j)) (delete (NewUnion i j))) :ruleset load)
(relation Written (Class)) (relation NewWritten (i64))
(rule ((NewWritten i)) ((Written (Ref i))) :ruleset load)
(relation Uncrowded (Class)) (relation NewUncrowded (i64))
(rule ((NewUncrowded i)) ((Uncrowded (Ref i))) :ruleset load)
(relation Moved (i64 i64))
(rule ((= c (Ref i)) (= j (Leader c)) (!= i j)) ((Moved i j)) :ruleset report)
(rule ((Moved i j)) ((delete (Moved i j))) :ruleset forget)
"""
# A comparison would apply only after a search's joins, where a small table leads them.
PRELUDE += "".join(
    f"(function Leader_{kind} (Class) i64 :merge (min old new))"
    f"(rule ((NewLeaf i) (< i {bound})) ((set (Leader_{kind} (Ref i)) i)) :ruleset load)"
    for kind, bound in ID_BOUNDS.items()
)


class Head(NamedTuple):
    """What egglog can tell of a node without its attributes."""

    operator: str
    arity: int
    fn: Fn | None

    @classmethod
    def of(cls, op: ops.Op, arity: int) -> "Head":
        return cls(_operator_name(type(op)), arity, getattr(op, "fn", None))

    @classmethod
    def sought_by(cls, pattern: Node) -> "Head":
        return cls(_operator_name(pattern.operator), len(pattern.operands), pattern.fn)

    @property
    def table(self) -> str:
        return f"{self.operator}{self.arity}"

    @property
    def fn_number(self) -> int:
        return _FN_NUMBERS[self.fn]


def _operator_name(operator: type[ops.Op]) -> str:
    """A subclass of an operator shares its table."""
    return OPERATORS[operator.saved_as[0]].__name__


def declare_table(head: Head) -> str:
    """An operator's table, and the relation `New<table>` through which it is filled."""
    operands = [f"a{i}" for i in range(head.arity)]
    row = f"(New{head.table} i fn op {' '.join(operands)})"
    node = f"({head.table} fn op {' '.join(f'(Ref {a})' for a in operands)})"
    return (
        f"(constructor {head.table} (i64 i64{' Class' * head.arity}) Class)"
        f"(relation New{head.table} (i64 i64 i64{' i64' * head.arity}))"
        f"(rule ({row}) ((union (Ref i) {node}) (set (Leader (Ref i)) i) (delete {row}))"
        " :ruleset load)"
    )


class Part(NamedTuple):
    """A node of a pattern, or with no head, a variable."""

    head: Head | None
    operands: tuple[int, ...] = ()
    """Positions of earlier parts."""
    kind: Kind = "any"


@dataclass(frozen=True, eq=False)
class Skeleton:
    """All that egglog sees of a query. The rule itself checks attributes.

    Equal ones are one object.
    """

    parts: tuple[Part, ...]
    roots: tuple[int, ...]

    @staticmethod
    def of(query: Query) -> "Skeleton":
        parts: list[Part] = []
        named: dict[str, int] = {}

        def place(pattern: Pattern) -> int:
            match pattern:
                case Variable(name=name) if name in named:
                    return named[name]
                case Variable(name=name, kind=kind):
                    if name:
                        named[name] = len(parts)
                    parts.append(Part(None, kind=kind))
                case Node():
                    parts.append(Part(Head.sought_by(pattern), tuple(map(place, pattern.operands))))
            return len(parts) - 1

        roots = tuple(map(place, query.roots))
        return _skeleton(tuple(parts), roots)

    @cached_property
    def heads(self) -> set[Head]:
        return {part.head for part in self.parts if part.head}

    @cached_property
    def chains_constants(self) -> bool:
        """Whether it is all maps, and has several constants."""
        is_chain = all(head.operator == "Map" for head in self.heads)
        return is_chain and sum(part.kind == "constant" for part in self.parts) > 1

    @property
    def junctions(self) -> list[int]:
        """The parts that lie under more than one root."""
        above: list[set[int]] = [set() for _ in self.parts]
        for root in self.roots:
            above[root].add(root)
        for i, part in reversed(list(enumerate(self.parts))):
            for operand in part.operands:
                above[operand] |= above[i]
        return [i for i, roots in enumerate(above) if len(roots) > 1]

    @property
    def table(self) -> str:
        """The relation that its matches are reported in."""
        return f"Match{len(self.parts)}"


_skeleton = cache(Skeleton)


def declare_matches(skeleton: Skeleton) -> str:
    columns = [f"a{i}" for i in range(len(skeleton.parts) + 1)]
    row = f"({skeleton.table} {' '.join(columns)})"
    return (
        f"(relation {skeleton.table} ({' i64' * len(columns)}))"
        f"(rule ({row}) ((delete {row})) :ruleset forget)"
    )


def declare_search(number: int, skeleton: Skeleton, ruleset: str) -> str:
    """A rule that reports each new match as `number` and a column for each part."""
    facts = [f"(Uncrowded c{i})" for i in skeleton.junctions]
    if len(skeleton.roots) > 1:
        facts += (f"(Written c{i})" for i in skeleton.roots)
        facts += (f"(!= c{i} c{j})" for i, j in combinations(skeleton.roots, 2))
    for i, (head, operands, kind) in enumerate(skeleton.parts):
        if head is None:
            facts.append(f"(= n{i} (Leader{f'_{kind}' * (kind in ID_BOUNDS)} c{i}))")
        else:
            fn = f"fn{i}" if head.fn is None else head.fn_number
            classes = " ".join(f"c{operand}" for operand in operands)
            facts.append(f"(= c{i} ({head.table} {fn} n{i} {classes}))")
    columns = " ".join(f"n{i}" for i in range(len(skeleton.parts)))
    return f"(rule ({' '.join(facts)}) (({skeleton.table} {number} {columns})) :ruleset {ruleset})"


def print_table(name: str) -> str:
    return f"(print-function {name} {_ALL_ROWS})"
