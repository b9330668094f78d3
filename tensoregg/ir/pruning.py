"""Narrows the border between a body and the graph around it, which no rewrite can see across."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from tensoregg.ir.control import Control, While
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.term import Term


def pruned(graph: Graph) -> Graph:
    """Its loops and branches without unused results and operands, and with constants inside."""
    if not any(isinstance(term.op, Control) for term in graph.terms):
        return graph
    used: dict[Term, set[int]] = defaultdict(set)
    for term in graph.terms:
        if isinstance(term.op, Result):
            used[term.args[0]].add(term.op.index)
    new: dict[Term, Term] = {}
    for term in graph.terms:
        if isinstance(term.op, Control):
            kept = _needed(term.op, used[term])
            narrow = _narrowed(term.op, [new[arg] for arg in term.args], kept)
            new.update(zip((term.results[i] for i in kept), narrow.results, strict=True))
        elif term not in new:
            new[term] = Term(term.op, *(new[arg] for arg in term.args))
    roots = tuple(new[root] for root in graph.roots)
    return graph if roots == graph.roots else graph.with_roots(roots)


def _needed(op: Control, used: Collection[int]) -> list[int]:
    """The results that are used, and the carried values that these depend on."""
    if not isinstance(op, While):
        return sorted(used)
    body, needed = op.body, {*used, *range(op.is_conditional)}
    position = {x: i for i, x in enumerate(body.inputs[: op.carried])}
    seen: set[Term] = set()
    pending = [*replace(body, outputs=()).roots, *(body.outputs[i] for i in needed)]
    while pending:
        found = postorder(pending, seen.__contains__)
        seen.update(found)
        fresh = {position[term] for term in found if term in position} - needed
        needed, pending = needed | fresh, [body.outputs[i] for i in fresh]
    return sorted(needed)


def _narrowed(op: Control, args: Sequence[Term], kept: Sequence[int]) -> Term:
    """With the `kept` results alone, and an operand for each distinct invariant that they read."""
    is_loop = isinstance(op, While)
    condition, operands = args[: not is_loop], args[not is_loop :]
    bodies = [replace(body, outputs=tuple(body.outputs[i] for i in kept)) for body in op.bodies]
    read = {i for body in bodies for i in _read(body)}
    carried = list(kept) if is_loop else []
    first: dict[Term, int] = {}
    for i in sorted(read.difference(carried)):
        first.setdefault(operands[i], i)
    passed = [*carried, *(i for operand, i in first.items() if not operand.is_constant)]

    def closed(body: Graph) -> Graph:
        meant = {
            body.inputs[i]: x if (x := operands[i]).is_constant else body.inputs[first[x]]
            for i in read.difference(carried)
        }
        if any(x is not y for x, y in meant.items()):
            body = body.rewritten(lambda term: meant.get(term, term))
        return replace(body, inputs=tuple(body.inputs[i] for i in passed))

    narrow = op.with_bodies(list(map(closed, bodies)))
    return Term(narrow, *condition, *(operands[i] for i in passed))


def _read(body: Graph) -> list[int]:
    terms = set(body.terms)
    return [i for i, x in enumerate(body.inputs) if x in terms]
