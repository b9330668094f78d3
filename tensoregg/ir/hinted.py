"""Terms as they likely are, with plain integers for sizes: what a cost model is shown."""

import math
from collections.abc import Iterable
from dataclasses import replace

from tensoregg.ir import ops
from tensoregg.ir.control import Control
from tensoregg.ir.dims import Dim, Sizes, substitute, symbols_in
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.term import Term
from tensoregg.ir.types import MAX_ELEMENTS, TensorType


class Hinted:
    """Gives each term a twin whose symbols have their hints, and which is only for pricing.

    Specializing would give another program, in which a short sum is unrolled and an iota is a
    constant. A twin keeps its term's traits and constancy, and no type rule can reject its sizes.
    """

    def __init__(self, sizes: Sizes | None = None) -> None:
        """`sizes` stand in for the hints of some symbols."""
        self._sizes = sizes or {}
        self._twins: dict[Term, Term] = {}
        self._extents: dict[int, int] = {}

    def term(self, root: Term) -> Term:
        twins = self._twins
        if not (root.is_static or root in twins):
            for term in postorder([root], lambda term: term.is_static or term in twins):
                if not (term.is_static or term in twins):
                    twins[term] = self._twin(term, tuple(twins.get(x, x) for x in term.args))
        return twins.get(root, root)

    def graph(self, graph: Graph) -> Graph:
        if all(term.is_static for term in (*graph.inputs, *graph.roots)):
            return graph
        twin = graph.with_roots(map(self.term, graph.roots))
        return replace(twin, inputs=tuple(map(self.term, graph.inputs)))

    def extent(self, size: int) -> int:
        """No symbolic extent is taken for zero, which would make everything free."""
        if not isinstance(size, Dim):
            return size
        if (likely := self._extents.get(size)) is None:
            likely = self._extents[size] = max(substitute(size, self._likely([size])), 1)
        return likely

    def _likely(self, sizes: Iterable[int]) -> Sizes:
        return {s: max(self._sizes.get(s, s.hint), 1) for s in symbols_in(sizes)}

    def _twin(self, term: Term, args: tuple[Term, ...]) -> Term:
        op, likely = term.op, self._type(term.type)
        if isinstance(op, ops.Input | ops.Scalar):
            op = replace(op, type=likely)
        elif not isinstance(op, Control):
            op = op.specialized(self._likely(op.dims))
        if (traits := term.traits).summed:
            traits = replace(traits, summed=tuple(map(self.extent, traits.summed)))
        return term.lookalike(op, args, likely, traits)

    def _type(self, x: TensorType) -> TensorType:
        if isinstance(x, TupleType):
            return TupleType.holding(*map(self._type, x.parts))
        if math.prod(shape := tuple(map(self.extent, x.shape))) > MAX_ELEMENTS:  # no call has these
            shape = tuple(1 if isinstance(n, Dim) else n for n in x.shape)
        return x.with_shape(shape)
