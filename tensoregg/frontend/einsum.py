"""Einstein summation, spelled out as transposes, reshapes, matmuls, products and sums."""

import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend.positions import sliced
from tensoregg.ir import Fn, Term
from tensoregg.ir.dims import differ, equal, hint
from tensoregg.ir.dtypes import BOOL, computed_in
from tensoregg.ir.elementwise import logic_on_bools
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import replaced

Labels = tuple[Hashable, ...]

_SUBSCRIPT = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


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
                term = sliced(flat, first, slice(None, None, n + 1))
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


def einsum(subscripts: str, *operands: Term) -> Term:
    """`np.einsum`, for operands of one dtype."""
    inputs, output = _parse(subscripts, operands)
    dtype = operands[0].dtype
    if any(x.dtype != dtype for x in operands):
        listed = " and ".join(str(x.type) for x in operands)
        raise DTypeError(f"einsum {subscripts!r} needs operands of one dtype, but got {listed}")
    extents = _extents(subscripts, inputs, operands)
    factors = []
    for labels, x in zip(inputs, operands, strict=True):
        # An axis that broadcasts says nothing about its label, so it is dropped.
        full = [label for label, n in zip(labels, x.shape, strict=True) if equal(n, extents[label])]
        squeezed = x.reshape(extents[label] for label in full)
        factors.append(Labelled.diagonal(squeezed.astype(computed_in(dtype)), full))
    return contract(factors, output).arranged(output).astype(dtype)


def contract(factors: Sequence[Labelled], output: Labels) -> Labelled:
    """The product of `factors`, summed over every label that `output` lacks.

    The cheapest pair is taken first. For booleans, the product is `and` and the sum is `or`.
    """
    pending = list(factors)
    while len(pending) > 1:
        pairs = itertools.combinations(range(len(pending)), 2)
        i, j = min(pairs, key=lambda pair: _work(pending[pair[0]], pending[pair[1]]))
        b, a = pending.pop(j), pending.pop(i)
        needed = (*output, *(label for other in pending for label in other.labels))
        pending.insert(i, _contract_pair(a, b, tuple(dict.fromkeys(needed))))
    return _summed(pending[0], output)


def _work(a: Labelled, b: Labelled) -> tuple[bool, int]:
    """An outer product sums nothing away, so it waits however small it is."""
    is_outer = bool(a.labels and b.labels) and not among(a.labels, b.labels)
    return is_outer, hint(math.prod((a.extents | b.extents).values()))


def _contract_pair(a: Labelled, b: Labelled, needed: Labels) -> Labelled:
    a, b = _summed(a, (*needed, *b.labels)), _summed(b, (*needed, *a.labels))
    larger = max(a, b, key=lambda x: hint(x.term.size))
    shared = among(larger.labels, among(a.labels, b.labels))
    batch, inner = among(shared, needed), outside(shared, needed)
    rows, columns = outside(a.labels, shared), outside(b.labels, shared)
    if not inner or not (rows or columns) or a.term.dtype == BOOL:
        order = (*among(needed, (*a.labels, *b.labels)), *inner)
        if set(order) == set(larger.labels):
            order = larger.labels
        x, y = a.arranged(order), b.arranged(order)
        return _summed(Labelled(x & y if x.dtype == BOOL else x * y, order), needed)
    if rows and columns and among(needed, rows + columns)[-1] in rows:
        a, b, rows, columns = b, a, columns, rows  # the result's last axis is then the last needed
    stacks = [(label,) for label in batch]
    product = a.grouped(*stacks, rows, inner) @ b.grouped(*stacks, inner, columns)
    labels, extents = (*batch, *rows, *columns), a.extents | b.extents
    return Labelled(product.reshape(extents[label] for label in labels), labels)


def _summed(x: Labelled, kept: Labels) -> Labelled:
    return x.reduced(logic_on_bools(Fn.ADD, x.term.dtype), kept)


def among(labels: Labels, others: Collection[Hashable]) -> Labels:
    """Those of `labels` that are in `others`, in their own order."""
    return tuple(label for label in labels if label in others)


def outside(labels: Labels, others: Collection[Hashable]) -> Labels:
    """Those of `labels` that are not in `others`, in their own order."""
    return tuple(label for label in labels if label not in others)


def _parse(subscripts: str, operands: Sequence[Term]) -> tuple[list[Labels], Labels]:
    """A label for each axis of each operand and of the result. An ellipsis's are "...0" and on."""

    def malformed(complaint: str) -> ShapeError:
        return ShapeError(f"einsum {subscripts!r}: {complaint}")

    def split(text: str) -> tuple[str, str, str]:
        if not (match := _SUBSCRIPT.fullmatch(text)):
            raise malformed(f"{text!r} may hold only letters and one '...'")
        return match[1], match[2] or "", match[3]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise malformed(f"it names {len(texts)} operand(s), but got {len(operands)}")
    inputs: list[Labels] = []
    batch = 0
    for text, x in zip(texts, operands, strict=True):
        head, dots, tail = split(text)
        unnamed = x.ndim - len(head + tail)
        if unnamed < 0 or (unnamed and not dots):
            raise malformed(f"{text!r} names {len(head + tail)} axes, but its operand is {x.type}")
        inputs.append((*head, *_ellipsis(unnamed), *tail))
        batch = max(batch, unnamed)

    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        return inputs, (*_ellipsis(batch), *sorted(c for c in counts if counts[c] == 1))
    head, dots, tail = split(right)
    if batch and not dots:
        raise malformed("the operands have axes under '...', so the result needs '...' too")
    for label, count in Counter(head + tail).items():
        if count > 1 or label not in counts:
            raise malformed(f"the result's {label!r} must stand there once, and in an operand")
    return inputs, (*head, *_ellipsis(batch), *tail)


def _ellipsis(count: int) -> Labels:
    """Numbered from the last axis, since that is how shapes line up to broadcast."""
    return tuple(f"...{n}" for n in reversed(range(count)))


def _extents(
    subscripts: str, inputs: Sequence[Labels], operands: Sequence[Term]
) -> dict[Hashable, int]:
    """Each label's extent. An extent of one broadcasts between operands, but not within one."""
    extents: dict[Hashable, int] = {}
    for labels, x in zip(inputs, operands, strict=True):
        own: dict[Hashable, int] = {}
        for label, n in zip(labels, x.shape, strict=True):
            known = extents.get(label, 1)
            if differ(own.setdefault(label, n), n) or not _broadcasts(known, n):
                listed = " and ".join(str(operand.type) for operand in operands)
                name = str(label).rstrip(string.digits)
                raise ShapeError(
                    f"einsum {subscripts!r}: the axes labelled {name!r} "
                    f"must have one extent, but they have {known} and {n} in {listed}"
                )
            extents[label] = common_shape((known,), (n,))[0]
    return extents


def _broadcasts(a: int, b: int) -> bool:
    return 1 in (a, b) or equal(a, b) or equal(a, 1) or equal(b, 1)
