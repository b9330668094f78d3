"""Einstein summation, spelled out as transposes, reshapes, matmuls, products and sums."""

import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.ir import Term
from tensoregg.ir.dims import equal
from tensoregg.ir.dtypes import computed_in
from tensoregg.ir.labelled import Labelled, Labels
from tensoregg.ir.ordering import contract
from tensoregg.ir.term import common_shape

_SUBSCRIPT = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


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
            if not equal(own.setdefault(label, n), n) or not _broadcasts(known, n):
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
