"""Why a rule found no match: the bounds that hid one, or else what came nearest to its pattern."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tensoregg.egraph.egraph import EGraph, Id
from tensoregg.egraph.encoding import MAX_ARITY, Head, Skeleton
from tensoregg.egraph.history import History
from tensoregg.egraph.matching import MAX_SIBLINGS
from tensoregg.ir import Term, ops
from tensoregg.rules.dsl import Rule
from tensoregg.rules.dsl.pattern import Node, Pattern, Variable, walk
from tensoregg.rules.dsl.pinning import is_barrier, plain_op
from tensoregg.rules.dsl.query import Bindings, matches


class _Miss(NamedTuple):
    agreed: float
    """How many parts of the pattern the term has. One that is there but differs counts half."""
    differences: list[str]


def site(term: Term) -> str:
    return f"{term.op.label}({', '.join(str(arg.type) for arg in term.args) or term.type})"


def bounds_on(history: History, rule: Rule) -> Iterator[str]:
    """The places in which the search does not look for the rule's pattern."""
    skeletons = [Skeleton.of(query) for query in rule.queries()]
    for egraph in (one.egraph for one in history.passes):
        if len(rule.roots) > 1:
            yield from _crowds(egraph, skeletons)
        if any(isinstance(part, Node) and part.operator is ops.Concat for part in walk(rule.roots)):
            widest = max(len(node.operands) for node in egraph.nodes.values())
            if widest > MAX_ARITY and rule.phase != "plan":
                yield f"a concatenation has {widest} parts, and patterns see at most {MAX_ARITY}."


def _crowds(egraph: EGraph, skeletons: list[Skeleton]) -> Iterator[str]:
    """The tensors at which the pattern's roots might meet, had they fewer users."""
    sought = {
        part.head
        for skeleton in skeletons
        for part in skeleton.parts
        if {*part.operands} & {*skeleton.junctions}
    }
    users: dict[Id, list[Term]] = defaultdict(list)
    for node in (egraph.nodes[i] for members in egraph.classes().values() for i in members):
        head = Head.of(node.term.op, len(node.operands))
        if {head, head._replace(fn=None)} & sought:
            for operand in set(map(egraph.find, node.operands)):
                users[operand].append(node.term)
    searched = set(egraph.uncrowded(MAX_SIBLINGS))
    for eclass, terms in users.items():
        if len(terms) > 1 and eclass not in searched:
            yield (
                f"{site(terms[0])} shares an operand with others. The roots of a pattern meet "
                f"only at a tensor that has at most {MAX_SIBLINGS} users of one kind."
            )


def nearest_miss(history: History, rule: Rule) -> Iterator[str]:
    """The verdict on a rule with no match, and then the term that is most like its pattern."""
    graphs = [history.written, *(one.egraph.graph for one in history.passes)]
    terms = dict.fromkeys(t for graph in graphs[1:] or graphs for t in graph.terms if t.args)
    arities = {len(term.args) for term in terms if isinstance(term.op, ops.Concat)}
    queries = rule.queries(arities & {*range(MAX_ARITY + 1)} or {2})
    misses = (
        (_compared(query.roots[0], term, {}), query, term)
        for query in queries
        for term in terms
        if _has_head(query.roots[0], term)
    )
    nearest = max(misses, key=lambda x: (x[0].agreed, -len(x[0].differences)), default=None)
    verdict = f"{rule.name} found no match: no part of the program has the form of its pattern."
    if nearest is None:
        yield verdict
        yield f"  The pattern ends in {_wanted(queries[0].roots[0])}, and the program has none."
        return
    miss, query, term = nearest
    if miss.differences:
        yield verdict
        yield f"  Nearest is {site(term)}, but {'; and '.join(miss.differences)}."
    elif len(query.roots) > 1:
        yield verdict
        yield f"  Nearest is {site(term)}, but nothing in the program matches the other roots."
    elif query.bind([term]) is None:
        yield verdict
        difference = _respelled(rule, query.roots[0], term)
        vague = "its axes, shapes or numbers are not the pattern's"
        yield f"  Nearest is {site(term)}, but {difference or vague}."
    else:
        yield f"{rule.name} found no match within the bounds of the search."
        yield f"  Not tried: {site(term)}, which is constant or empty, or lay past a limit."


def _respelled(rule: Rule, outline: Pattern, term: Term) -> str | None:
    """The first attribute or number in which `term` is not what a pattern in NumPy would make."""
    bindings: Bindings = {}
    pairs = []
    if rule.spelling and matches(outline, term, bindings):
        with suppress(Exception):  # the pattern does not take these tensors
            pairs.append((rule.spelling.roots(bindings)[0], term))
    for wanted, found in pairs:
        op = plain_op(found.op)
        if type(op) is not type(wanted.op) or len(wanted.args) != len(found.args):
            continue
        if isinstance(op, ops.Scalar) and _found(found) != _found(wanted):
            return f"it has {_found(found)} where the pattern has {_found(wanted)}"
        ours, theirs = (", ".join(x.shown()) for x in (op, wanted.op))
        if found.args and ours != theirs:
            return f"{site(found)} has {ours} where the pattern has {theirs}"
        pairs += (
            pair for pair in zip(wanted.args, found.args, strict=True) if pair[0] is not pair[1]
        )
    return None


def _compared(pattern: Pattern, term: Term, bindings: Bindings) -> _Miss:
    if isinstance(pattern, Variable):
        if matches(pattern, term, bindings):
            return _Miss(1, [])
        if pattern.name in bindings:
            return _Miss(0.5, [f"`{pattern.name}` would stand for two different tensors"])
        return _Miss(0, [f"it has {_found(term)} where the pattern has {_wanted(pattern)}"])
    assert isinstance(pattern, Node)
    if is_barrier(term) and _has_head(pattern, term.args[0]):
        reason = "has uses that meet again, so that no pattern sees into it"
        return _Miss(0.5, [f"{site(term.args[0])} {reason}"])
    if term.is_constant and _has_head(pattern, term):
        return _Miss(0.5, [f"{site(term)} is a constant, and no pattern sees into one"])
    if not _has_head(pattern, term):
        return _Miss(0, [f"it has {_found(term)} where the pattern has {_wanted(pattern)}"])
    parts = [_compared(*pair, bindings) for pair in zip(pattern.operands, term.args, strict=True)]
    agreed = sum(part.agreed for part in parts)
    differences = [difference for part in parts for difference in part.differences]
    alone = replace(pattern, operands=tuple(Variable(f"#{id(arg)}") for arg in term.args))
    if matches(alone, term, bindings):
        return _Miss(agreed + 1, differences)
    shown = ", ".join(plain_op(term.op).shown()) or f"the type {term.type}"
    return _Miss(agreed + 0.5, [f"{site(term)} has {shown}, unlike the pattern", *differences])


def _has_head(pattern: Pattern, term: Term) -> bool:
    if not isinstance(pattern, Node):
        return True
    head = Head.of(term.op, len(term.args))
    return Head.sought_by(pattern) in (head, head._replace(fn=None))


def _wanted(pattern: Pattern) -> str:
    if isinstance(pattern, Variable):
        return f"a {pattern.kind}" if pattern.number is None else f"the number {pattern.number}"
    assert isinstance(pattern, Node)
    name = pattern.operator.__name__.lower()
    if pattern.fn is None:
        return name
    return repr(pattern.fn) if pattern.operator is ops.Map else f"{name}_{pattern.fn!r}"


def _found(term: Term) -> str:
    if isinstance(term.op, ops.Scalar):
        return f"the number {term.op.value}"
    if term.is_constant:
        return f"a constant {term.type}"
    term = term.args[0] if is_barrier(term) else term
    return site(term) if term.args else f"an input {term.type}"
