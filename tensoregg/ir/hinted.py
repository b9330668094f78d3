"""Terms as they likely are, with plain integers for sizes: what a cost model is shown."""

import math
from dataclasses import replace

from tensoregg.ir import ops
from tensoregg.ir.control import Control
from tensoregg.ir.dims import Dim, substitute, symbols_in
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.term import Term
from tensoregg.ir.types import MAX_ELEMENTS, Shape, TensorType


class Hinted:
    """Gives each term a twin whose symbols have their hints, and which is only for pricing.

    Specializing would give another program, in which a short sum is unrolled and an iota is a
    constant. A twin keeps its term's traits and constancy, and no type rule can reject its sizes.
    """

    def __init__(self) -> None:
        self._twins: dict[Term, Term] = {}

    def term(self, root: Term) -> Term:
        twins = self._twins
        if not (root.is_static or root in twins):
            for term in postorder([root], lambda term: term.is_static or term in twins):
                if not (term.is_static or term in twins):
                    twins[term] = _twin(term, tuple(twins.get(x, x) for x in term.args))
        return twins.get(root, root)

    def graph(self, graph: Graph) -> Graph:
        if all(term.is_static for term in (*graph.inputs, *graph.roots)):
            return graph
        twin = graph.with_roots(map(self.term, graph.roots))
        return replace(twin, inputs=tuple(map(self.term, graph.inputs)))


def _twin(term: Term, args: tuple[Term, ...]) -> Term:
    sizes = {symbol: max(symbol.hint, 1) for symbol in symbols_in(term.op.dims)}
    op, likely = term.op, _type(term.type)
    if isinstance(op, ops.Input | ops.Scalar):
        op = replace(op, type=likely)
    elif not isinstance(op, Control):
        op = op.specialized(sizes)
    traits = replace(term.traits, summed=_shape(term.traits.summed))
    return term.lookalike(op, args, likely, traits)


def _type(x: TensorType) -> TensorType:
    if isinstance(x, TupleType):
        return TupleType.holding(*map(_type, x.parts))
    if math.prod(shape := _shape(x.shape)) > MAX_ELEMENTS:  # no call has these sizes
        shape = tuple(1 if isinstance(n, Dim) else n for n in x.shape)
    return x.with_shape(shape)


def _shape(shape: Shape) -> Shape:
    """No symbolic extent is taken for zero, which would make everything free."""
    sizes = {symbol: max(symbol.hint, 1) for symbol in symbols_in(shape)}
    return tuple(max(substitute(n, sizes), 1) if isinstance(n, Dim) else n for n in shape)
