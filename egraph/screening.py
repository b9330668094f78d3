"""Which patterns a small e-graph cannot match.

To declare a search costs egglog half a millisecond, and a program of ten terms has the operators of
a hundred. In most of them the operators are not joined as the pattern joins them.
"""

from collections import defaultdict
from collections.abc import Sequence

from tensoregg.egraph.egraph import EGraph, Id
from tensoregg.egraph.encoding import ID_BOUNDS, Head, Skeleton

# In a larger e-graph, to screen the patterns again at each iteration costs more than it saves.
MAX_SCREENED_NODES = 150


class Screen:
    """Of an e-graph that has just been rebuilt."""

    def __init__(self, egraph: EGraph) -> None:
        self._is_used = len(egraph) <= MAX_SCREENED_NODES
        self._nodes: dict[Head, list[tuple[Id, Sequence[Id]]]] = defaultdict(list)
        for node, enode in egraph.nodes.items() if self._is_used else ():
            head = Head.of(enode.term.op, len(enode.operands))
            row = egraph.find(node), [*map(egraph.find, enode.operands)]
            for sought in {head, Head(head.operator, head.arity, None)}:
                self._nodes[sought].append(row)

    def passes(self, skeleton: Skeleton) -> bool:
        """False only if there is no match. A variable that repeats is taken for several."""
        if not self._is_used:
            return True
        parts, found = skeleton.parts, dict[int, set[Id]]()

        def fits(part: int, eclass: Id) -> bool:
            if part in found:
                return eclass in found[part]
            return eclass < ID_BOUNDS.get(parts[part].kind, eclass + 1)

        for i, (head, operands, _) in enumerate(parts):
            if head:
                rows = self._nodes[head]
                found[i] = {eclass for eclass, row in rows if all(map(fits, operands, row))}
                if not found[i]:
                    return False
        return True
