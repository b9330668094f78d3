"""A product in strips, each of which reads only where a factor is not zero."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tensoregg.ir import Term, build, ops, scalar
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.guards import prefer, require
from tensoregg.rules.dsl.parts import part_of
from tensoregg.rules.dsl.support import Support, support_of
from tensoregg.rules.dsl.uses import users_of

# Each strip has kernels of its own, so there are few.
MAX_STRIPS = 32
# A strip costs as much as this many more rows, to read the other factor, and elements, to start.
STRIP_ROWS, STRIP_ELEMENTS = 16, 2**11
# Strips are proposed at this share of the whole, or for a large matrix at the second.
WORTHWHILE, WORTHWHILE_IF_LARGE, LARGE = 0.5, 0.75, 2**19


def in_strips(a: Term, b: Term, *, finite: bool) -> Term:
    """a @ b by strips of the rows of `a`, or else of the columns of `b`."""
    left, right = (support_of(x, finite=finite) for x in (a, b))
    support = left or (right and right.transposed())
    require(support, "nothing is known of either factor's zeros")
    assert support is not None
    require(finite or support.reaches_all_columns, "some of the other factor is never read")
    rows = len(support.starts)
    cuts = min(_cuts(support), key=lambda cuts: _work(support, cuts))
    whole = rows * support.columns
    share = WORTHWHILE_IF_LARGE if whole >= LARGE else WORTHWHILE
    prefer(_work(support, cuts) <= share * whole, "too few of its elements are zeros")
    product = next(y for y in users_of(a) if isinstance(y.op, ops.MatMul) and y.args == (a, b))
    batch, strips = list(map(Span, a.shape[:-2])), []
    for strip in (range(*ends) for ends in pairwise(cuts)):
        outer, inner = Span.of(strip), Span.of(support.of_rows(strip))
        if inner.count == 0:
            shape = (len(strip), b.shape[-1]) if left else (a.shape[-2], len(strip))
            strips.append(scalar(0, a.dtype, (*a.shape[:-2], *shape)))
        elif left:
            sparse = part_of(a, [*batch, outer, inner], product, finite=finite)
            strips.append(sparse @ b.select([*batch, inner, Span(b.shape[-1])]))
        else:
            sparse = part_of(b, [*batch, inner, outer], product, finite=finite)
            strips.append(a.select([*batch, Span(a.shape[-2]), inner]) @ sparse)
    return build.concatenate(strips, -2 if left else -1)


def _cuts(support: Support) -> Iterator[list[int]]:
    """Between the blocks, if there are few, and at every multiple of each power of two."""
    rows = len(support.starts)
    (changes,) = np.nonzero(np.diff(support.starts) | np.diff(support.stops))
    if len(changes) < MAX_STRIPS:
        yield [0, *(changes + 1).tolist(), rows]
    for height in (1 << power for power in range((rows - 1).bit_length())):
        if rows <= MAX_STRIPS * height:
            yield [*range(0, rows, height), rows]


def _work(support: Support, cuts: list[int]) -> int:
    strips = (range(*ends) for ends in pairwise(cuts))
    return sum((len(s) + STRIP_ROWS) * len(support.of_rows(s)) + STRIP_ELEMENTS for s in strips)
