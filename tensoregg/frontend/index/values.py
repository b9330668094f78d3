"""The value of a subexpression: a term whose axes are labelled with the statement's axes."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from tensoregg.errors import DTypeError
from tensoregg.frontend.index.affine import Affine, Axis
from tensoregg.ir import Term, build, ops, scalar
from tensoregg.ir.dtypes import BOOL, FLOAT32, INT32, INT64, is_float, is_integer
from tensoregg.ir.labelled import Labelled, Labels

# A bare number has no dtype until it meets a tensor.
Value = Labelled | int | float


@dataclass(frozen=True)
class Window:
    """The label of an axis that is read at position * stride + tap * dilation.

    Left as one axis for as long as possible, it lets a sum recognise a convolution, and lets
    arithmetic run once an element rather than once for each window that holds the element.
    """

    position: Axis
    stride: int
    tap: Axis
    dilation: int


def windows_of(labels: Labels) -> list[Window]:
    return [label for label in labels if isinstance(label, Window)]


def unfolded(x: Labelled) -> Labelled:
    """`x` with an axis for the position and one for the tap of each window."""
    if not (windows := windows_of(x.labels)):
        return x
    term = build.windows(
        x.term,
        map(x.labels.index, windows),
        [window.tap.extent for window in windows],
        [window.stride for window in windows],
        [window.dilation for window in windows],
    )
    labels = (label.position if isinstance(label, Window) else label for label in x.labels)
    return Labelled(term, (*labels, *(window.tap for window in windows)))


def spread(x: Labelled, extents: dict[Hashable, int]) -> Term:
    """`x` with just the axes that `extents` has, repeated along those that it lacked."""
    if isinstance(x.term.op, ops.Scalar):
        return scalar(x.term.op.value, x.term.dtype, extents.values())
    return x.arranged(list(extents)).broadcast_to(extents.values())


def over(x: Labelled, axes: Sequence[Axis]) -> Term:
    """`x` at every point of `axes`."""
    return spread(unfolded(x), {axis: axis.extent for axis in axes})


def elementwise(function: Callable[..., Term], *operands: Labelled) -> Labelled:
    """`function` of operands that are first spread over all their labels."""
    labels = {label for x in operands for label in x.labels}
    uses = Counter(
        axis
        for label in labels
        for axis in ((label.position, label.tap) if isinstance(label, Window) else (label,))
    )
    if max(uses.values(), default=0) > 1:
        operands = tuple(map(unfolded, operands))
    extents: dict[Hashable, int] = {}
    for x in sorted(operands, key=lambda x: -len(x.labels)):  # the widest keeps its layout
        extents |= x.extents
    return Labelled(function(*(spread(x, extents) for x in operands)), tuple(extents))


def cast(x: Value, dtype: np.dtype) -> Labelled:
    """`x` converted to `dtype`, as by `astype`."""
    if isinstance(x, Labelled):
        return Labelled(x.term.astype(dtype), x.labels)
    if is_integer(dtype) and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        raise DTypeError(f"{x} does not fit {dtype}")
    try:
        return Labelled(scalar(x, dtype), ())
    except OverflowError:
        raise DTypeError(f"the number does not fit {dtype}") from None


def common_dtype(*operands: Value) -> np.dtype:
    """The widest float among the tensors, or float32 beside a bare float, or the widest integer."""
    dtypes = [x.term.dtype for x in operands if isinstance(x, Labelled)]
    numbers = [x for x in operands if not isinstance(x, Labelled | bool)]
    if floats := [dtype for dtype in dtypes if is_float(dtype)]:
        return np.result_type(*floats)
    if any(isinstance(x, float) for x in numbers):
        return FLOAT32
    dtype = np.result_type(BOOL, *dtypes)
    if is_float(dtype):
        raise DTypeError("no integer type holds both uint64 and a signed integer")
    return _integer_dtype(*numbers) if numbers and dtype == BOOL else dtype


def positions(index: Affine) -> Labelled:
    """The values of an affine function, as int32 unless they need more."""
    dtype = _integer_dtype(index.span.start, index.span.stop, *index.steps.values())
    total = None if index.steps and not index.offset else cast(index.offset, dtype)
    for axis, step in index.steps.items():
        counted = build.iota(axis.extent).astype(dtype)
        part = Labelled(counted if step == 1 else counted * step, (axis,))
        total = part if total is None else elementwise(Term.__add__, total, part)
    assert total is not None
    return total


def _integer_dtype(*numbers: float) -> np.dtype:
    return INT32 if all(abs(x) <= np.iinfo(INT32).max for x in numbers) else INT64
