"""A product or a reduction in strips, each of which reads only where a mask leaves something."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tensoregg.ir import Fn, Term, build, scalar
from tensoregg.ir.spans import Span
from tensoregg.rules.dsl.guards import prefer, require
from tensoregg.rules.dsl.parts import part_of
from tensoregg.rules.dsl.support import Support, support_of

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
    sparse = a if left else b
    if sparse.is_constant and (count := _equal_blocks(support)) > MAX_STRIPS:
        return _by_blocks(a, b, count) if left else _by_blocks(b.mT, a.mT, count).mT
    batch, strips = list(map(Span, a.shape[:-2])), []
    for strip in _strips(support):
        outer, inner = Span.of(strip), Span.of(support.of_rows(strip))
        if inner.count == 0:
            shape = (len(strip), b.shape[-1]) if left else (a.shape[-2], len(strip))
            strips.append(scalar(0, a.dtype, (*a.shape[:-2], *shape)))
        elif left:
            part = part_of(a, [*batch, outer, inner], finite=finite)
            strips.append(part @ b.select([*batch, inner, Span(b.shape[-1])]))
        else:
            part = part_of(b, [*batch, inner, outer], finite=finite)
            strips.append(a.select([*batch, Span(a.shape[-2]), inner]) @ part)
    return build.concatenate(strips, -2 if left else -1)


def reduced_in_strips(fn: Fn, x: Term, *, finite: bool) -> Term:
    """`fn` along each row of `x`, by strips of rows, where they hold more than its identity."""
    support = support_of(x, fn.identity(x.dtype).item(), finite=finite)
    require(support and support.reaches_all_rows, "no mask is known to leave some of each row")
    assert support is not None
    batch = list(map(Span, x.shape[:-2]))
    boxes = ([*batch, Span.of(rows), Span.of(support.of_rows(rows))] for rows in _strips(support))
    return build.concatenate([part_of(x, box, finite=finite).reduce(fn, -1) for box in boxes], -1)


def _equal_blocks(support: Support) -> int:
    """How many blocks of one shape lie corner to corner, if that is all that there is."""
    rows, width = len(support.starts), int(support.stops[0])
    count = support.columns // width if width else 0
    if not count or support.columns % width or rows % count:
        return 0
    starts = np.arange(rows) // (rows // count) * width
    return count * bool(((support.starts >= starts) & (support.stops <= starts + width)).all())


def _by_blocks(a: Term, b: Term, count: int) -> Term:
    *batch, rows, columns = a.shape
    height, width = rows // count, columns // count
    grid = a.reshape((*batch, count, height, count, width)).moveaxis(-2, -3)
    blocks = grid.reshape((*batch, count * count, height, width))[..., :: count + 1, :, :]
    products = blocks @ b.reshape((*batch, count, width, b.shape[-1]))
    return products.reshape((*batch, rows, b.shape[-1]))


def _strips(support: Support) -> list[range]:
    cuts = min(_cuts(support), key=lambda cuts: _work(support, cuts))
    whole = len(support.starts) * support.columns
    share = WORTHWHILE_IF_LARGE if whole >= LARGE else WORTHWHILE
    prefer(_work(support, cuts) <= share * whole, "too few of its elements are zeros")
    return [range(*ends) for ends in pairwise(cuts)]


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
