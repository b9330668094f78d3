"""Which rewrites a program owes its form to.

Every union joins two nodes for a reason. Over a spanning forest of the unions, the path between
two nodes of an e-class lists the rewrites that show them equal.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from tensoregg.egraph.egraph import EGraph, Id, Rewrite, Union
from tensoregg.ir import ops


def rewrites_behind(egraph: EGraph, links: Iterable[tuple[Id, Id]]) -> list[Rewrite]:
    """The rewrites that justify using the second node of each pair in place of the first."""
    forest = _Forest(egraph)
    rewrites: dict[Rewrite, None] = {}
    crossed: set[Union] = set()
    pending = list(links)
    while pending:
        for union in forest.path(*pending.pop()):
            if union in crossed:
                continue
            crossed.add(union)
            if union.cause is None:
                operands = (egraph.nodes[node].operands for node in (union.old, union.new))
                pending += zip(*operands, strict=True)
            elif union.cause not in rewrites:
                rewrites[union.cause] = None
                pending += union.cause.premises
    return list(rewrites)


class _Forest:
    def __init__(self, egraph: EGraph) -> None:
        edges: dict[Id, list[tuple[Id, Union | None]]] = defaultdict(list)
        # Extraction moves freely between a value's reshapes, which takes no rule.
        for node, enode in egraph.nodes.items():
            if enode.operands and isinstance(enode.term.op, ops.Reshape):
                edges[node].append((enode.operands[0], None))
                edges[enode.operands[0]].append((node, None))
        for union in egraph.unions:
            edges[union.old].append((union.new, union))
            edges[union.new].append((union.old, union))
        self._parents: dict[Id, tuple[Id, Union | None]] = {}
        self._depths: dict[Id, int] = {}
        for root in sorted(edges):
            queue = deque([] if root in self._depths else [root])
            self._depths.setdefault(root, 0)
            while queue:
                node = queue.popleft()
                for neighbour, edge in edges[node]:
                    if neighbour not in self._depths:
                        self._depths[neighbour] = self._depths[node] + 1
                        self._parents[neighbour] = node, edge
                        queue.append(neighbour)

    def path(self, a: Id, b: Id) -> Iterator[Union]:
        while a != b:
            if self._depths[a] < self._depths[b]:
                a, b = b, a
            a, union = self._parents[a]
            if union is not None:
                yield union
