"""By how much a rule lost: the price of the program that is forced to use its result."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from tensoregg.egraph.cost import Prices
from tensoregg.egraph.egraph import Id, Rewrite
from tensoregg.egraph.extraction.exchange import exchange
from tensoregg.egraph.extraction.greedy import greedy
from tensoregg.egraph.extraction.placement import Placement
from tensoregg.egraph.history import History, Pass
from tensoregg.ir import Graph

# Each trial is an extraction of the whole program.
TRIALS = 4


class Loss(NamedTuple):
    rewrite: Rewrite
    cost: float | None
    """None if no program can be made to use the result."""
    best: float


def narrowest_loss(history: History, rule: str) -> Loss:
    """The closest call among the rule's most promising applications. It must have one."""
    prices = history.prices
    tried = (one for one in reversed(history.passes) if rule in one.activity)
    last = next(one for one in tried if one.activity[rule].rewrites)

    def local_loss(rewrite: Rewrite) -> float:
        return prices.program(Graph((), rewrite.after)) - prices.program(Graph((), rewrite.before))

    promising = sorted(last.activity[rule].rewrites, key=local_loss)[:TRIALS]
    losses = list(_forced(last, promising, prices))
    fallback = Loss(promising[0], None, last.result.cost)
    return min(losses, key=lambda loss: loss.cost or 0.0, default=fallback)


def _forced(one: Pass, rewrites: list[Rewrite], prices: Prices) -> Iterator[Loss]:
    egraph, placement = one.egraph, Placement(one.egraph, prices)
    routes = _routes(one, placement)
    for rewrite in rewrites:
        forced: dict[Id, Id] = {}
        for node in (union.new for union in egraph.unions if union.cause is rewrite):
            while placement.is_reshape(node):
                node = egraph.nodes[node].operands[0]
            step: Id | None = node
            while step is not None:
                forced[placement.value_of(step)] = step
                step = routes.get(placement.value_of(step))
        problem = placement.restricted(forced)
        selection = (first := greedy(problem)) and exchange(problem, first)
        if selection and set(forced.values()) & {node for _, node in placement.links(selection)}:
            yield Loss(rewrite, prices.program(placement.graph(selection)), one.result.cost)


def _routes(one: Pass, placement: Placement) -> dict[Id, Id | None]:
    """For each value, the user by which it soonest reaches the extracted program."""
    nodes: dict[Id, list[Id]] = defaultdict(list)
    for members in one.egraph.classes().values():
        nodes[placement.value_of(members[0])] += members
    routes: dict[Id, Id | None] = dict.fromkeys(map(placement.value_of, sorted(one.result.nodes)))
    queue = deque(routes)
    while queue:
        for node in nodes[queue.popleft()]:
            for operand in map(placement.value_of, one.egraph.nodes[node].operands):
                if operand not in routes:
                    routes[operand] = node
                    queue.append(operand)
    return routes
