"""Rules of the phase "plan", which see a whole program and propose other forms of its terms.

They are matched here and not in egglog, since their variables stand for whole expressions. What
they propose joins the e-graph like any other rewrite, and extraction decides.
"""

from collections.abc import Container, Iterable, Iterator, Sequence

from tensoregg.egraph.cost import Prices
from tensoregg.egraph.egraph import Id, Rewrite
from tensoregg.egraph.encoding import Head
from tensoregg.egraph.engine import OutOfTime
from tensoregg.egraph.likeness import Likeness
from tensoregg.egraph.matching import Matcher, forms_of
from tensoregg.ir import Term, ops, postorder
from tensoregg.rules.dsl import Rule
from tensoregg.rules.dsl.definition import Declined
from tensoregg.rules.dsl.pattern import Node, Pattern
from tensoregg.rules.dsl.pinning import dropped
from tensoregg.rules.dsl.query import Query
from tensoregg.rules.dsl.symbolic import is_ours
from tensoregg.rules.dsl.uses import Uses, current_uses, describing, planning

# One proposal uncovers the next: a trace moves into a product, which is then put in order.
MAX_ROUNDS = 5
# Later rounds build on a proposal whose own arithmetic is at most this much dearer.
SLACK = 1.25


def plan(matcher: Matcher, rules: Sequence[Rule], prices: Prices, *, nodes: int) -> None:
    """Add proposals for the program that the e-graph began as, and then for what follows them."""
    planner = _Planner(matcher, rules, prices, nodes)
    roots: Sequence[Term] = planner.egraph.graph.roots
    planner.egraph.add(roots, planner.ids, None)
    earlier = Uses(())
    try:
        for _ in range(MAX_ROUNDS):
            with planning(roots) as uses, describing(lambda term: term):
                followed = planner.round(uses, _changed(uses, earlier))
            if not followed:
                break
            earlier = uses
            planner.egraph.rebuild()
            roots = planner.follow(uses, followed)
        # What is dearer itself may lead to what is not, as a convolution leads to spectra.
        if dearer := dict(planner.dearer):
            with planning(dearer) as uses, describing(lambda term: term):
                planner.round(uses, dearer)
    except OutOfTime:  # the run of rules that comes next reports it
        return


class _Planner:
    def __init__(self, matcher: Matcher, rules: Sequence[Rule], prices: Prices, nodes: int) -> None:
        self.prices = prices
        self.matcher, self.egraph, self.rules = matcher, matcher.egraph, rules
        self.ceiling = len(self.egraph) + nodes
        self.ids: dict[Term, Id] = {}
        self.premises: dict[Term, tuple[Id, Id]] = {}
        """For a term that an earlier round put in another's place, the nodes of both."""
        self.dearer: dict[Term, None] = {}
        """The new terms of the proposals that were not promising."""
        self._likeness = Likeness()
        self._refusals: dict[tuple[Query, int], Declined | None] = {}

    def round(self, uses: Uses, changed: Container[Term]) -> dict[Term, Rewrite]:
        """The first promising proposal for each term that those above it still need."""
        followed: dict[Term, Rewrite] = {}
        live, kinds = set(uses.roots), self._likeness.of(uses)
        arities = {len(term.args) for term in uses.terms if isinstance(term.op, ops.Concat)}
        queries = [(r, q) for r in self.rules for q, _ in forms_of(r, frozenset(arities))]
        by_head: dict[Head, list[tuple[Rule, Query]]] = {}
        for term in reversed(uses.terms):
            if term not in live or term.is_constant or term.size == 0:
                continue
            if term in changed and len(self.egraph) < self.ceiling:
                self.matcher.engine.check_time()
                if (head := Head.of(term.op, len(term.args))) not in by_head:
                    by_head[head] = [(r, q) for r, q in queries if _may_match(q.roots[0], head)]
                for proposal in self._proposals(term, kinds.get(term), by_head[head]):
                    followed.setdefault(term, proposal)
            new = followed.get(term)
            live.update(postorder(new.after, uses.position.__contains__) if new else term.args)
        return followed

    def follow(self, uses: Uses, followed: dict[Term, Rewrite]) -> list[Term]:
        """The roots of the program in which each proposal has taken its term's place."""
        new: dict[Term, Term] = {}
        folded: dict[Term, Rewrite] = {}
        for term in uses.terms:
            source = followed[term].after[0] if term in followed else term
            for part in postorder([source], lambda part: part in new or part.is_constant):
                if part not in new:
                    args = part.args if part.is_constant else map(new.__getitem__, part.args)
                    new[part] = Term(part.op, *args)
                    if new[part].is_constant and not part.is_constant:
                        folded[part] = next(folded[x] for x in part.args if x in folded)
            new[term] = new[source]
            if term in followed:
                self.premises[new[term]] = self.ids[term], self.ids[source]
                if new[term].is_constant:
                    folded[term] = followed[term]
        roots = [new[root] for root in uses.roots]
        self.egraph.add(roots, self.ids, None)
        # A constant is one leaf, so congruence does not join it to the term that it was.
        for term, cause in folded.items():
            if new[term] in self.ids:
                self.egraph.union(self.ids[term], self.ids[new[term]], cause)
        return roots

    def _proposals(
        self, term: Term, kind: int | None, queries: Sequence[tuple[Rule, Query]]
    ) -> Iterator[Rewrite]:
        """Add them all, and give those that are promising."""
        program = current_uses().position
        for rule, query in queries:
            if (outcome := self._answer(rule, query, term, kind)) is None:
                continue
            activity = self.matcher.activity[rule.name]
            activity.matches += 1
            if isinstance(outcome, Declined):
                activity.refuse(outcome.reason, term)
                continue
            old = dropped([term], outcome, program)
            premises = tuple(self.premises[part] for part in old if part in self.premises)
            rewrite, size = Rewrite(rule.name, premises, (term,), outcome), len(self.egraph)
            (node,) = self.egraph.add(outcome, self.ids, rewrite)
            activity.nodes += len(self.egraph) - size
            if self.egraph.union(self.ids[term], node, rewrite):
                activity.rewrites.append(rewrite)
                parts = postorder(outcome, lambda part: part.is_constant or part in program)
                new = [part for part in parts if part not in program]
                if self._price(new) <= SLACK * self._price(old):
                    yield rewrite
                else:
                    self.dearer |= dict.fromkeys(new)

    def _answer(
        self, rule: Rule, query: Query, term: Term, kind: int | None
    ) -> tuple[Term, ...] | Declined | None:
        if kind is None or not is_ours(rule.function.__module__):
            return rule.rewrite(query, (term,))
        if (query, kind) in self._refusals:
            return self._refusals[query, kind]
        if not isinstance(outcome := rule.rewrite(query, (term,)), tuple):
            self._refusals[query, kind] = outcome
        return outcome

    def _price(self, terms: Iterable[Term]) -> float:
        return sum(self.prices.compute(term) for term in terms if not term.is_constant)


def _changed(uses: Uses, earlier: Uses) -> set[Term]:
    """The terms that are new, or in which a term has other users than it had."""
    changed: set[Term] = set()
    for term in uses.terms:
        is_reused = term.args and not term.is_constant and uses.users[term] != earlier.users[term]
        if is_reused or not changed.isdisjoint(term.args):
            changed.add(term)
    return changed


def _may_match(root: Pattern, head: Head) -> bool:
    return not isinstance(root, Node) or Head.sought_by(root) in (head, head._replace(fn=None))
