"""Finds the values that an e-graph takes to equal themselves in another order.

xᵀ @ x · s is its own transpose, and so, once a transpose has passed it, is its barrier. But the two
halves of (xᵀ · s) @ x round differently, so the minimum of a row is no longer that of a column.
"""

import math
import random
from collections import defaultdict
from functools import lru_cache

from tensoregg.egraph.egraph import EGraph, Id
from tensoregg.ir import ops
from tensoregg.ir.dims import hint, substitute, symbols_in
from tensoregg.ir.types import Shape, inverse

# So many elements are followed. A transpose that moves any leaves half of them in place at most.
FOLLOWED = 32

_Places = tuple[int, ...]
_Move = tuple[Id, Shape, tuple[int, ...]]
"""Where a view leads, and how: the shape that the elements lie in, and the order of its axes."""


def symmetric_sizes(egraph: EGraph) -> set[int]:
    """The size of each, which its views share."""
    moves, sizes = _moves(egraph), set()
    while moves:
        start = next(iter(moves))
        if _comes_back_moved(start, size := egraph.nodes[start].term.size, moves):
            sizes.add(size)
    return sizes


def _moves(egraph: EGraph) -> dict[Id, list[_Move]]:
    moves = defaultdict[Id, list[_Move]](list)
    for node, enode in egraph.nodes.items():
        if isinstance(op := enode.term.op, ops.Transpose | ops.Reshape) and enode.operands:
            view, source = egraph.find(node), egraph.find(enode.operands[0])
            order = op.permutation if isinstance(op, ops.Transpose) else ()
            moves[source].append((view, enode.term.args[0].shape, order))
            moves[view].append((source, enode.term.shape, inverse(order)))
    return moves


def _comes_back_moved(start: Id, size: int, moves: dict[Id, list[_Move]]) -> bool:
    """Whether two ways through views take an element to two places. It uses up those `moves`."""
    places, pending, is_moved = {start: _drawn(size)}, [start], False
    for eclass in pending:
        for other, shape, order in moves.pop(eclass):
            moved = _transposed(places[eclass], shape, order) if order else places[eclass]
            if other not in places:
                pending.append(other)
            is_moved |= places.setdefault(other, moved) != moved
    return is_moved


@lru_cache(maxsize=256)
def _drawn(size: int) -> _Places:
    rng, (count,) = random.Random(0), _example((size,))
    return tuple(rng.randrange(count) for _ in range(FOLLOWED))


@lru_cache(maxsize=1024)
def _transposed(places: _Places, shape: Shape, order: tuple[int, ...]) -> _Places:
    extents = _example(shape)
    moved = [0] * len(places)
    for axis in order:
        stride, extent = math.prod(extents[axis + 1 :]), extents[axis]
        moved = [y * extent + x // stride % extent for x, y in zip(places, moved, strict=True)]
    return tuple(moved)


def _example(shape: Shape) -> list[int]:
    """A likely shape, in which no open axis is too short to show a move."""
    sizes = {symbol: max(symbol.hint, 2) for symbol in symbols_in(shape)}
    return [max(hint(substitute(extent, sizes)), 1) for extent in shape]
