"""Computes neighbours together where they share loads, as a stencil's or a convolution's do."""

import itertools

from tensoregg.codegen.loops.affine import Index, Var
from tensoregg.codegen.lower.nests import Nest

# Worth it if two neighbours spare this share of their loads, and each has this many.
MIN_SHARED_LOADS, MIN_LOADS = 0.2, 4
# How many to take: the first of these that divides the axis, and else the first.
COPIES = (4, 7, 5, 6)
MAX_JAMMED_VALUES = 500


def jammed(nest: Nest, unrolled: Var | None = None) -> dict[Var, int]:
    """The axis along which neighbours share most, and how many to take; or nothing.

    The body holds a copy for each value of `unrolled`.
    """
    vectors = [read for read in nest.loads if nest.lane in read.index.variables]
    steps = [{unrolled: Index.of(i)} for i in range(unrolled.extent)] if unrolled else [{}]

    def loads(axis: Var, copies: int) -> int:
        places = itertools.product(steps, range(copies), vectors)
        return len(
            {(r.buffer, r.index.substitute({**at, axis: axis.index + i})) for at, i, r in places}
        )

    candidates = [axis for axis in reversed(nest.axes) if axis is not nest.lane]
    if not candidates or len(nest.values) * len(steps) * COPIES[0] > MAX_JAMMED_VALUES:
        return {}
    alone, best = loads(candidates[0], 1), min(candidates, key=lambda axis: loads(axis, 2))
    if alone < MIN_LOADS or loads(best, 2) > 2 * alone * (1 - MIN_SHARED_LOADS):
        return {}
    return {best: next((n for n in COPIES if best.extent % n == 0), COPIES[0])}
