"""Operators that make a tensor from a description."""

import numpy as np

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.table import Context, Extents, Flag, Floats, Ints, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.frontend.positions import coordinates, with_axis
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float


@operator("Constant")
def constant(
    *,
    value: Term | None = None,
    sparse_value: Term | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
) -> Term:
    given = [term for term in (value, sparse_value) if term is not None]
    given += [build.constant(v, INT64) for v in (value_int, value_ints) if v is not None]
    given += [build.constant(v, FLOAT32) for v in (value_float, value_floats) if v is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one value, but has {len(given)}")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Extents, *, value: Term | None = None, node: Context) -> Term:
    fill = np.float32(0) if value is None else node.known(value.reshape(())).flat[0]
    return scalar(fill, fill.dtype, shape)


@operator("Range", note="Its step is a setting.")
def arithmetic_range(
    start: Term, limit: Term, delta: Term, *, stash_type: Flag = 1, node: Context
) -> Term:
    if (step := node.known(delta).item()) == 0:
        raise ShapeError("its step is zero")
    first, end = (
        x.reshape(()).astype(FLOAT64 if is_float(x.dtype) else INT64) for x in (start, limit)
    )
    if is_float(start.dtype):
        count = apply(Fn.CEIL, (end - first) / step).astype(INT64)
    else:
        count = -((first - end) // step)
    (extent,) = node.extents(build.maximum(count, 0))
    first = layers.widened(start.reshape(()))
    return (build.iota(extent).astype(first.dtype) * step + first).astype(start.dtype)


@operator("EyeLike")
def eye_like(x: Term, *, k: int, dtype: int | None = None) -> Term:
    row, column = coordinates(x.shape)
    return apply(Fn.EQ, column - row, k).astype(x.dtype if dtype is None else dtype_of(dtype))


@operator("Trilu")
def triangle(x: Term, k: Term | None = None, *, upper: Flag) -> Term:
    row, column = coordinates(x.shape[-2:])
    diagonal = 0 if k is None else k.reshape(())
    return build.where(column - row >= diagonal if upper else column - row <= diagonal, x, 0)


@operator("OneHot")
def one_hot(indices: Term, classes: Term, values: Term, *, axis: int, node: Context) -> Term:
    (depth,) = node.extents(classes.astype(INT64))
    if values.shape != (2,) or depth < 1:
        raise ShapeError(f"it needs two values and a depth > 0, but got {values.type} and {depth}")
    index = with_axis(indices.astype(INT64), axis)
    shape = [1] * index.ndim
    shape[axis] = depth
    wrapped = build.where(index < 0, index + depth, index) if node.opset >= 11 else index
    return build.where(
        apply(Fn.EQ, wrapped, build.iota(depth).reshape(shape)), values[1], values[0]
    )
