"""Finding the new matches of rules, and applying them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tensoregg.egraph import encoding
from tensoregg.egraph.egraph import EGraph, Id, Rewrite
from tensoregg.egraph.encoding import FIRST_VARYING, Skeleton
from tensoregg.egraph.engine import Engine, Insert, Row, Step
from tensoregg.egraph.screening import Screen
from tensoregg.ir import Term
from tensoregg.rules.dsl import Rule
from tensoregg.rules.dsl.definition import Declined, Phase
from tensoregg.rules.dsl.query import Query
from tensoregg.rules.dsl.symbolic import is_ours

# A pattern with k roots matches n siblings in n**k ways, and egglog cannot stop part way. So roots
# are values of the program as written, and meet at a tensor with at most so many users of a kind.
MAX_SIBLINGS = 12

# Each body of a loop has matchers of its own, and listing the forms is most of their cost.
_known_forms = WeakKeyDictionary[Rule, dict[frozenset[int], list[tuple[Query, Skeleton]]]]()


def forms_of(rule: Rule, arities: frozenset[int]) -> list[tuple[Query, Skeleton]]:
    """Where concatenations have these numbers of parts."""
    if arities not in (known := _known_forms.setdefault(rule, {})):
        known[arities] = [(query, Skeleton.of(query)) for query in rule.queries(arities)]
    return known[arities]


class Match(NamedTuple):
    rule: Rule
    query: Query
    skeleton: Skeleton
    row: Row

    @property
    def merges_constants(self) -> bool:
        """Whether it is a chain of maps that rounds several constants into fewer."""
        return self.rule.numerics != "exact" and self.skeleton.chains_constants


class _Answer(NamedTuple):
    terms: list[Term]
    """For each part of the pattern."""
    roots: tuple[Term, ...]
    outcome: tuple[Term, ...] | Declined | None


@dataclass
class Activity:
    """What one rule did in one e-graph."""

    matches: int = 0
    nodes: int = 0
    """The number that it added."""
    rewrites: list[Rewrite] = field(default_factory=list)
    """The applications that changed the e-graph."""
    refusals: Counter[str] = field(default_factory=Counter)
    first_refused: dict[str, Term] = field(default_factory=dict)

    def refuse(self, reason: str, place: Term) -> None:
        self.refusals[reason] += 1
        self.first_refused.setdefault(reason, place)


class Matcher:
    """A query is declared to egglog only once the e-graph may have a match for it."""

    def __init__(self, egraph: EGraph, engine: Engine, rules: Iterable[Rule]) -> None:
        self.egraph, self.engine = egraph, engine
        self.activity: dict[str, Activity] = defaultdict(Activity)
        self._rules = [rule for rule in rules if rule.phase != "plan"]
        self._arities: set[int] = set()
        self._waiting = list(self._forms())
        # Queries with one skeleton share a search.
        self._searches: dict[tuple[Phase, Skeleton], int] = {}
        self._listeners: list[list[tuple[Rule, Query, Skeleton]]] = []
        self._tables: dict[str, None] = {}
        self._marked: dict[str, set[Id]] = defaultdict(set)
        self._seen: set[tuple[Query, tuple[Id, ...]]] = set()
        self._answers: dict[Hashable, _Answer] = {}

    def search(self, phases: Collection[Phase]) -> list[Match]:
        """The matches that are new since the last search, in an order that never varies."""
        steps: list[Step] = [*self._declarations(phases), *self._marks(phases)]
        if not self._searches:
            return []
        steps += (f"(run {phase} 1)" for phase in phases)
        steps += [*map(encoding.print_table, self._tables), "(run forget 1)"]
        return [
            Match(*listener, row[1:])
            for row in sorted(self.egraph.ask(steps))
            for listener in self._listeners[row[0]]
        ]

    def apply(self, match: Match) -> bool:
        """Queue what the rule makes of a match. Return whether any of that is new."""
        rule, query, skeleton, _ = match
        ids = self._resolve(match)
        if skeleton.heads and all(self._is_free(ids[root]) for root in skeleton.roots):
            return False
        # A new leader makes an old match new only if it is a constant, which a rule can read.
        pairs = list(zip(skeleton.parts, ids, strict=True))
        key = (query, tuple(i for part, i in pairs if part.head or i < FIRST_VARYING))
        if key in self._seen and skeleton.heads:
            return False
        self._seen.add(key)
        terms, roots, outcome = self._answer(match, ids)
        if outcome is None:
            return False
        activity = self.activity[rule.name]
        activity.matches += 1
        if isinstance(outcome, Declined):
            activity.refuse(outcome.reason, roots[0])
            return False
        premises = tuple(
            (named, ids[operand])
            for part, node in pairs
            if part.head
            for named, operand in zip(self.egraph.nodes[node].operands, part.operands, strict=True)
        )
        rewrite = Rewrite(rule.name, premises, roots, outcome)
        size = len(self.egraph)
        results = self.egraph.add(outcome, dict(zip(terms, ids, strict=True)), rewrite)
        activity.nodes += len(self.egraph) - size
        unions = zip(skeleton.roots, results, strict=True)
        changed = [self.egraph.union(ids[root], result, rewrite) for root, result in unions]
        if any(changed):
            activity.rewrites.append(rewrite)
        return any(changed)

    def _answer(self, match: Match, ids: list[Id]) -> _Answer:
        """A rule sees only operators, types and constants, so a repeated layer is shown it once.

        The answer may then be in another place's stand-ins, which are of the same types.
        """
        rule, query, skeleton, row = match
        parts, egraph = zip(skeleton.parts, row, ids, strict=True), self.egraph
        key = query, *[op if part.head else (egraph.kind(i), ids.index(i)) for part, op, i in parts]
        if (answer := self._answers.get(key)) is None:
            terms, descriptions = self._terms(skeleton, ids), egraph.descriptions
            roots = tuple(terms[root] for root in skeleton.roots)
            answer = _Answer(terms, roots, rule.rewrite(query, roots))
            if egraph.descriptions == descriptions and is_ours(rule.function.__module__):
                self._answers[key] = answer
        return answer

    def _is_free(self, node: Id) -> bool:
        """A constant or an empty tensor costs nothing, and more forms of it only breed matches."""
        return self.egraph.find(node) < FIRST_VARYING or self.egraph.nodes[node].term.size == 0

    def _resolve(self, match: Match) -> list[Id]:
        """The node for each part of the pattern, and the leader for each variable."""
        ids: list[Id] = []
        for part, column in zip(match.skeleton.parts, match.row, strict=True):
            if part.head is None:
                ids.append(self.egraph.find(column))
            else:
                ids.append(self.egraph.lookup(column, (ids[i] for i in part.operands)))
        return ids

    def _terms(self, skeleton: Skeleton, ids: list[Id]) -> list[Term]:
        terms: list[Term] = []
        for part, node in zip(skeleton.parts, ids, strict=True):
            if part.head is None:
                terms.append(self.egraph.stand_in(node))
            else:
                op = self.egraph.nodes[node].term.op
                terms.append(Term(op, *(terms[i] for i in part.operands)))
        return terms

    def _forms(self, *arities: int) -> Iterator[tuple[Rule, Query, Skeleton]]:
        key = frozenset(arities)
        for rule in self._rules:
            yield from ((rule, *form) for form in forms_of(rule, key))

    def _declarations(self, phases: Collection[Phase]) -> Iterator[str]:
        self._await_new_arities()
        waiting, self._waiting = self._waiting, []
        heads, may_match = self.egraph.heads, cache(Screen(self.egraph).passes)
        for form in waiting:
            rule, _, skeleton = form
            if not (rule.phase in phases and skeleton.heads <= heads and may_match(skeleton)):
                self._waiting.append(form)
                continue
            if skeleton.table not in self._tables:
                self._tables[skeleton.table] = None
                yield encoding.declare_matches(skeleton)
            if (rule.phase, skeleton) not in self._searches:
                number = self._searches[rule.phase, skeleton] = len(self._listeners)
                self._listeners.append([])
                yield encoding.declare_search(number, skeleton, rule.phase)
            self._listeners[self._searches[rule.phase, skeleton]].append(form)

    def _marks(self, phases: Collection[Phase]) -> Iterator[Step]:
        if any(phase in phases and len(form.roots) > 1 for phase, form in self._searches):
            marks = (
                ("Written", self.egraph.written()),
                ("Uncrowded", self.egraph.uncrowded(MAX_SIBLINGS)),
            )
            for mark, classes in marks:
                new = [eclass for eclass in classes if eclass not in self._marked[mark]]
                self._marked[mark].update(new)
                yield Insert(f"New{mark}", [(eclass,) for eclass in new])
            yield "(run load 1)"

    def _await_new_arities(self) -> None:
        present = {head.arity for head in self.egraph.heads if head.operator == "Concat"}
        if new := present - self._arities:
            known = {(rule, skeleton) for rule, _, skeleton in self._forms(*self._arities)}
            self._arities |= new
            forms = self._forms(*self._arities)
            self._waiting += (form for form in forms if (form[0], form[2]) not in known)
