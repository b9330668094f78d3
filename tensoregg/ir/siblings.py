"""Joins stored maps that share work into tuples, so that one nest computes and stores them all.

Only maps that the same stages read are joined. Then none waits for another, and joining them
delays no reader.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from tensoregg.ir.fusion import Stage, partition, storage_of
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.ops.tuples import Tuple
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Access, Folding

# Each is a stream of stores, and a core combines the writes of only a few at once.
MAX_SIBLINGS = 4

# Any other access has loops or guards that suit it, and need not suit a sibling.
_PLAIN = (Access.SAME, Access.IN_ORDER, Access.ROWS)


def with_siblings_joined(graph: Graph) -> Graph:
    stages = partition(graph)
    families = {family[-1]: family for family in _families(stages, graph) if len(family) > 1}
    if not families:
        return graph
    new: dict[Term, Term] = {}
    # In the order of the stages, a whole family comes before anything that reads from it.
    for term in postorder([*(stage.result for stage in stages), *graph.roots]):
        new[term] = Term(term.op, *(new[arg] for arg in term.args))
        if family := families.get(term):
            joined = Term(Tuple(), *(new[sibling] for sibling in family))
            new.update(zip(family, joined.results, strict=True))
    return graph.with_roots(new[root] for root in graph.roots)


def _families(stages: Sequence[Stage], graph: Graph) -> list[list[Term]]:
    """The results of the plain maps, in groups of one type that have an operand in common."""
    readers: dict[Term, set[Term]] = defaultdict(set)
    for stage in stages:
        for term in stage.reads:
            readers[term].add(stage.result)
    families: list[list[Term]] = []
    sharing: dict[Hashable, list[Term]] = {}
    # Later stages wait for a size without reading it.
    sizes = {storage_of(term, set()) for _, term in graph.sizes}
    for stage in (s for s in stages if _is_plain_map(s) and s.result not in sizes):
        kind = stage.result.type, frozenset(readers[stage.result])
        keys = [(kind, term) for term in _elementwise_operands(stage)]
        found = (sharing[key] for key in keys if key in sharing)
        if (family := next((f for f in found if len(f) < MAX_SIBLINGS), None)) is None:
            families.append(family := [])
        family.append(stage.result)
        sharing |= dict.fromkeys(keys, family)
    return families


def _is_plain_map(stage: Stage) -> bool:
    reads = (read for term in stage.computed for read in term.traits.reads)
    return stage.anchor is None and all(read.access in _PLAIN for read in reads)


def _elementwise_operands(stage: Stage) -> list[Term]:
    """The terms that a stage loads or computes once for each element of its result."""
    terms = postorder([stage.result], lambda t: t in stage.reads or not t.traits.is_elementwise)
    repeated = {term for term in terms if term.args and term.traits.folding is Folding.NEVER}
    return [term for term in terms if not term.is_constant and term not in repeated]
