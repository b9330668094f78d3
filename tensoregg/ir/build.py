"""Builders for the terms that `Term` has no syntax for."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensoregg.ir import dims, ops
from tensoregg.ir.dtypes import BOOL, INT64
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Operand, Term, apply, integers, scalar
from tensoregg.ir.types import TensorType

# Each step of a partition looks through its spans, and so many leave little unsorted.
MAX_PARTITION_SPANS = 64


def placeholder(name: str, dtype: DTypeLike, shape: Iterable[int]) -> Term:
    """An input of the program."""
    return Term(ops.Input(name, TensorType(np.dtype(dtype), integers(shape))))


def constant(values: ArrayLike, dtype: DTypeLike | None = None, *, borrow: bool = False) -> Term:
    """`values` as they are now. With `borrow` they are not copied, and must never change."""
    data = np.array(values, dtype, order="C", copy=None if borrow else True).view()
    TensorType.of(data)  # refuses an unsupported dtype before its bits are read
    data.flags.writeable = False
    return Term(ops.Constant.of(data))


def iota(extent: int) -> Term:
    return Term(ops.Iota(dims.extent(extent)))


def size(value: int) -> Term:
    """An integer, which may be symbolic, as an int64 scalar."""
    return scalar(value, INT64)


def truth(holds: Term | bool | dims.Condition) -> Term:
    """A bool scalar as it is, or a comparison of sizes as one."""
    if isinstance(holds, dims.Condition):
        relation = {">=": Fn.LE, "==": Fn.EQ, "!=": Fn.NE}[holds.relation]
        return apply(relation, 0, size(holds.difference))
    return holds if isinstance(holds, Term) else scalar(holds, BOOL)


def nonzero(mask: Term, count: int) -> Term:
    return Term(ops.Nonzero(dims.extent(count)), mask)


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    return apply(Fn.WHERE, condition, then, otherwise)


def maximum(a: Operand, b: Operand) -> Term:
    return apply(Fn.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Term:
    return apply(Fn.MIN, a, b)


def has_value(x: Term, value: ArrayLike) -> Term:
    """Whether all of `x` equals `value`, where a NaN equals a NaN."""
    expected = constant(value, x.dtype)
    both_nan = apply(Fn.NE, x, x) & apply(Fn.NE, expected, expected)
    return (apply(Fn.EQ, x, expected) | both_nan).reduce(Fn.AND)


def combine(x: Term, axis: int, matrix: ArrayLike) -> Term:
    rows = tuple(map(tuple, np.asarray(matrix, float).tolist()))
    return Term(ops.Combine(x.axis(axis), rows), x)


def pad(x: Term, low: Iterable[int], high: Iterable[int], fill: Operand = 0) -> Term:
    op = ops.Pad(integers(low), integers(high))
    if op.low == op.high == (0,) * x.ndim:
        return x
    return Term(op, x, fill if isinstance(fill, Term) else scalar(fill, x.dtype))


def concatenate(parts: Sequence[Term], axis: int) -> Term:
    op = ops.Concat(parts[0].axis(axis))
    return parts[0] if len(parts) == 1 else Term(op, *parts)


def update(x: Term, ranges: Sequence[range | Span], patch: Term) -> Term:
    """`x` with `patch`, broadcast, in place of `x.select(ranges)`."""
    region = x.select(ranges)
    patch = patch.broadcast_to(region.shape)
    if region is x:
        return patch
    assert isinstance(region.op, ops.Slice)
    return Term(ops.Update(region.op.starts, region.op.steps), x, patch)


def with_row(x: Term, position: int, row: Term) -> Term:
    """`x` after `x[position] = row`."""
    return update(x, [Span(1, position), *map(Span, x.shape[1:])], row[None])


def windows(
    x: Term,
    axes: Iterable[int],
    sizes: Sequence[int],
    strides: Iterable[int] | None = None,
    dilations: Iterable[int] | None = None,
) -> Term:
    steps = (_or_all(values, 1, len(sizes)) for values in (strides, dilations))
    return Term(ops.Windows(tuple(map(x.axis, axes)), integers(sizes), *steps), x)


def position(indices: Term, extent: int, place: str = "") -> Term:
    return Term(ops.Position(dims.extent(extent), place), indices)


def gather(x: Term, indices: Term, axis: int = 0) -> Term:
    return Term(ops.Gather(x.axis(axis)), x, indices)


def scatter(x: Term, indices: Term, updates: Term, fn: Fn | None = None) -> Term:
    return Term(ops.Scatter(fn), x, indices, updates)


def arg_reduce(fn: Fn, x: Term, axis: int) -> Term:
    return Term(ops.ArgReduce(fn, x.axis(axis)), x)


def scan(fn: Fn, x: Term, axis: int) -> Term:
    return Term(ops.Scan(fn, x.axis(axis)), x)


def sort(x: Term, axis: int, *, positions: bool = False) -> Term:
    return Term(ops.Sort(x.axis(axis), positions), x)


def partition(
    x: Term, axis: int, spans: Sequence[tuple[int, int]], *, positions: bool = False
) -> Term:
    """`sort`, from each start up to its stop."""
    if not 0 < len(spans) <= MAX_PARTITION_SPANS:
        return sort(x, axis, positions=positions)
    starts, counts = zip(*((start, stop - start) for start, stop in spans), strict=True)
    return Term(ops.Partition(x.axis(axis), positions, starts, counts), x)


def conv(
    x: Term,
    w: Term,
    *,
    strides: Iterable[int] | None = None,
    dilations: Iterable[int] | None = None,
    low: Iterable[int] | None = None,
    high: Iterable[int] | None = None,
    groups: int = 1,
    channels_last: bool = False,
) -> Term:
    rank = x.ndim - 2
    op = ops.Conv(
        _or_all(strides, 1, rank),
        _or_all(dilations, 1, rank),
        _or_all(low, 0, rank),
        _or_all(high, 0, rank),
        int(groups),
        channels_last,
    )
    return Term(op, x, w)


def _or_all(values: Iterable[int] | None, default: int, count: int) -> tuple[int, ...]:
    return (default,) * count if values is None else integers(values)
