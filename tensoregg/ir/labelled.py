"""Terms whose axes go by name, and the sum of the product of two of them."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from tensoregg.ir import build
from tensoregg.ir.dims import hint, is_static
from tensoregg.ir.dtypes import BOOL
from tensoregg.ir.elementwise import Fn, logic_on_bools
from tensoregg.ir.term import Term
from tensoregg.ir.types import replaced

Labels = tuple[Hashable, ...]


@dataclass(frozen=True)
class Labelled:
    """A term whose axes go by distinct names, so that their order does not matter."""

    term: Term
    labels: Labels

    @classmethod
    def diagonal(cls, term: Term, labels: Sequence[Hashable]) -> "Labelled":
        """The elements of `term` at which axes that share a label have one position."""
        names = list(labels)
        for second in reversed(range(len(names))):
            if (first := names.index(names[second])) != second:
                n = term.shape[first]
                term = term.moveaxis(second, first + 1)
                flat = term.reshape(replaced(replaced(term.shape, first + 1), first, n * n))
                if is_static([n]):
                    term = flat[(*[slice(None)] * first, slice(None, None, n + 1))]
                else:
                    term = build.gather(flat, build.iota(n) * (n + 1), first)
                del names[second]
        return cls(term, tuple(names))

    @property
    def extents(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.term.shape, strict=True))

    def arranged(self, labels: Sequence[Hashable]) -> Term:
        """The term with an axis for each of `labels`, of extent one where it had none."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return self.term.transpose(order).reshape(self.extents.get(label, 1) for label in labels)

    def grouped(self, *groups: Labels) -> Term:
        """The term with one axis for each group of labels."""
        shape = (math.prod(self.extents[label] for label in group) for group in groups)
        return self.arranged([label for group in groups for label in group]).reshape(shape)

    def reduced(self, fn: Fn, kept: Collection[Hashable]) -> "Labelled":
        """`fn` over the axes that are not `kept`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return Labelled(self.term.reduce(fn, axes), among(self.labels, kept))

    def summed(self, kept: Collection[Hashable]) -> "Labelled":
        return self.reduced(logic_on_bools(Fn.ADD, self.term.dtype), kept)


def contract_pair(a: Labelled, b: Labelled, kept: Collection[Hashable], output: Labels) -> Labelled:
    """a · b, summed over the labels that are not `kept`, on the way to a result in order `output`.

    For booleans, the product is `and` and the sum is `or`.
    """
    a, b = a.summed((*kept, *b.labels)), b.summed((*kept, *a.labels))
    larger = max(a, b, key=lambda x: hint(x.term.size))
    shared = among(larger.labels, among(a.labels, b.labels))
    batch, inner = among(shared, kept), outside(shared, kept)
    if not inner or len(a.labels) == len(b.labels) == len(shared) or a.term.dtype == BOOL:
        order = common_order([a, b], output)
        x, y = a.arranged(order), b.arranged(order)
        return Labelled(x & y if x.dtype == BOOL else x * y, order).summed(kept)

    def turned(left: Labelled, right: Labelled) -> int:
        """The elements that `left @ right` needs to have moved out of their rows."""
        rows, columns = outside(left.labels, shared), outside(right.labels, shared)
        moves = [(x.labels, x.term.size) for x in (left, right)]
        moves.append((among(output[-1:], rows + columns), _size(a, b, batch + rows + columns)))
        ends = (inner, columns or inner, columns or rows)
        pairs = zip(moves, ends, strict=True)
        return sum(hint(size) for (old, size), new in pairs if old and old[-1] != new[-1])

    if turned(b, a) < turned(a, b):
        a, b = b, a
    rows, columns = outside(a.labels, shared), outside(b.labels, shared)
    stacks = [(label,) for label in batch]
    product = a.grouped(*stacks, rows, inner) @ b.grouped(*stacks, inner, columns)
    labels, extents = (*batch, *rows, *columns), a.extents | b.extents
    return Labelled(product.reshape(extents[label] for label in labels), labels)


def common_order(parts: Sequence[Labelled], output: Labels) -> Labels:
    """All the labels of `parts`: as one that has them all orders them, or else as `output` does."""
    labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
    wanted = (*among(output, labels), *outside(labels, output))
    whole = [part.labels for part in parts if len(part.labels) == len(labels)]
    return wanted if wanted in whole or not whole else whole[0]


def among(labels: Labels, others: Collection[Hashable]) -> Labels:
    """Those of `labels` that are in `others`, in their own order."""
    return tuple(label for label in labels if label in others)


def outside(labels: Labels, others: Collection[Hashable]) -> Labels:
    """Those of `labels` that are not in `others`, in their own order."""
    return tuple(label for label in labels if label not in others)


def _size(a: Labelled, b: Labelled, labels: Labels) -> int:
    extents = a.extents | b.extents
    return math.prod(extents[label] for label in labels)
