"""Gathers made slices and windows, and taken after the work where they repeat it."""

import numpy as np

from tensoregg.rules.conditions import along, resized
from tensoregg.rules.dsl import *

# A table folded with constant weights may grow by this much.
MAX_TABLE_GROWTH = 2


@rule(numerics="exact")
def gather_to_slice(x: Tensor, indices: Constant, axis: int) -> Rewrite:
    """Constant indices that are evenly spaced are a slice."""

    def sliced() -> Tensor:
        extent = x.shape[axis]
        require(indices.size > 0 and proved(indices.size <= extent), "no indices, or too many")
        values = value_of(indices).reshape(-1)
        require(extent >= max(-int(values.min()), int(values.max()) + 1), "one is out of range")
        positions = values.astype(np.int64)
        if positions.min() < 0 <= positions.max():
            positions %= int(extent)
        steps = set(np.diff(positions).tolist()) or {1}
        require(len(steps) == 1 and steps != {0}, "the indices are not evenly spaced")
        spans = list(map(Span, x.shape))
        spans[axis] = Span(indices.size, spans[axis][positions[0]].start, steps.pop())
        return x.select(spans).reshape(replaced(x.shape, axis, *indices.shape))

    return gather(x, indices, axis), sliced


@rule(
    numerics="exact",
    examples=[
        Example("m9", lambda x: gather(x, constant(np.arange(3)[:, None] * 2 + [1, 4]), 1)),
        Example("9m", lambda x: gather(x, constant(np.arange(4)[:, None] - np.arange(3) + 3))),
        Example("9", lambda x: gather(x, constant(8 - np.arange(4)[:, None] - [0, 2]))),
    ],
)
def gather_to_windows(x: Tensor, indices: Constant, axis: int) -> Rewrite:
    """A table of indices that is evenly spaced both ways, as a Toeplitz matrix's is, is windows."""

    def windows() -> Tensor:
        require(indices.ndim == 2 and min(indices.shape) > 1, "the indices are no table")
        table = value_of(indices)
        first = int(table[0, 0])
        down, across = int(table[1, 0]) - first, int(table[0, 1]) - first
        rows, columns = map(np.arange, table.shape)
        corners = [
            first + i * down + j * across for i in (0, len(rows) - 1) for j in (0, len(columns) - 1)
        ]
        require(min(corners) >= 0 and max(corners) < x.shape[axis], "one is out of range")
        is_even = (table == first + rows[:, None] * down + columns * across).all()
        require(down and across and is_even, "the indices are not evenly spaced")
        # Read from the end that makes each window run forwards.
        count, forwards = max(corners) + 1 - min(corners), 1 if across > 0 else -1
        line = along(x, axis, Span(count, min(corners) if across > 0 else max(corners), forwards))
        y = apply(ops.Windows((axis,), (len(columns),), (abs(down),), (abs(across),)), line)
        y = y if down * across > 0 else along(y, axis, Span(len(rows), len(rows) - 1, -1))
        return y.moveaxis(-1, axis + 1)

    return gather(x, indices, axis), windows


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("4m", lambda x: gather(x, constant((np.arange(4)[:, None] - np.arange(4)) % 4))),
        Example("m5", lambda x: gather(x, constant(abs(np.arange(3)[:, None] + [-2, -1, 0])), 1)),
    ],
)
def gather_each_diagonal_once(x: Tensor, indices: Constant, axis: int) -> Rewrite:
    """A table with one index on each diagonal, as a circulant matrix's has, is windows of a line.

    So are windows that wrap around, or are reflected or held at the ends.
    """

    def windows() -> Tensor:
        require(indices.ndim == 2 and min(indices.shape) > 1, "the indices are no table")
        table = value_of(indices)
        order = slice(None, None, 1 if _slides(table) else -1)
        require(_slides(table := table[order]), "the indices vary along the diagonals")
        line = gather(x, constant(np.concatenate([table[0], table[1:, -1]])), axis)
        y = apply(ops.Windows((axis,), (table.shape[1],), (1,), (1,)), line)
        return y[(*[slice(None)] * axis, order)].moveaxis(-1, axis + 1)

    return gather(x, indices, axis), windows


@rule(numerics="exact")
def reshape_indices(x: Tensor, indices: Tensor, shape: Shape) -> Rewrite:
    """reshape(x[i]) = x[reshape(i)], where each gathered row stays whole."""

    def gathered() -> Tensor:
        lead = shape[: len(shape) + 1 - x.ndim]
        require((*lead, *x.shape[1:]) == shape and 0 not in shape, "the rows are reshaped")
        return gather(x, indices.reshape(lead))

    return gather(x, indices).reshape(shape), gathered


@rule(numerics="exact", phase="explore")
def gather_after_matmul(table: Tensor, indices: Tensor, w: Tensor) -> Rewrite:
    """table[i] @ w = (table @ w)[i], where rows are looked up more than once, or are constant."""

    def looked_up() -> Tensor:
        require(table.ndim == 2 and indices.ndim == 1, "it is no look-up of rows")
        product = table @ w
        folds = product.is_constant and product.size <= MAX_TABLE_GROWTH * table.size
        prefer(folds or table.shape[0] < indices.size, "the table is larger than what is read")
        return gather(product, indices)

    return gather(table, indices) @ w, looked_up


@rule(numerics="exact", phase="explore")
def gather_after_map(
    f: ops.Map, before: Tensors, x: Tensor, indices: Tensor, axis: int, after: Tensors
) -> Rewrite:
    """f(x[i]) = f(x)[i], where elements are looked up more than once."""

    def looked_up() -> Tensor:
        prefer(x.shape[axis] < indices.size, "the table is larger than what is read")
        require(
            all(isinstance(s.op, ops.Scalar) for s in before + after), "an operand is no scalar"
        )
        left, right = ([resized(s, x.shape) for s in side] for side in (before, after))
        return gather(apply(f, *left, x, *right), indices, axis)

    return apply(f, *before, gather(x, indices, axis), *after), looked_up


def _slides(table: np.ndarray) -> bool:
    """Whether each row is the one before, moved on by one place."""
    return bool((table[1:, :-1] == table[:-1, 1:]).all())
