"""Gathers and scatters. An index out of range is an IndexError when the program runs."""

from typing import Literal

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.table import Flag, operator
from tensoregg.frontend.positions import (
    along,
    conformed,
    coordinates,
    is_shaped,
    offsets_along,
    raveled,
    rows,
    taken_along,
)
from tensoregg.ir import Fn, Term, build, scalar
from tensoregg.ir.dims import equal
from tensoregg.ir.dtypes import INT64, is_float
from tensoregg.ir.elementwise import logic_on_bools
from tensoregg.ir.types import replaced

_Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


@operator("Gather")
def gather(x: Term, indices: Term, *, axis: int) -> Term:
    return build.gather(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int) -> Term:
    return taken_along(x, indices, axis)


@operator("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    return build.gather(*_addressed_rows(x, indices, batch_dims))


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Term, indices: Term, updates: Term, *, axis: int, reduction: _Reduction = "none"
) -> Term:
    offsets = offsets_along(x, indices, axis)
    return _scattered(rows(x, x.ndim), offsets, updates, reduction).reshape(x.shape)


@operator("ScatterND")
def scatter_nd(x: Term, indices: Term, updates: Term, *, reduction: _Reduction = "none") -> Term:
    return _scattered(*_addressed_rows(x, indices, 0), updates, reduction).reshape(x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Term,
    update: Term,
    starts: Term | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Term:
    axis = cache.axis(axis)
    if not is_shaped(update, replaced(cache.shape, axis, *update.shape[axis : axis + 1])):
        raise ShapeError(f"{update.type} and {cache.type} must differ at axis {axis} alone")
    *leading, step = coordinates(update.shape[: axis + 1])
    step = step if starts is None else step + along(starts, 0, axis + 1)
    step = step % cache.shape[axis] if mode == "circular" else step
    offsets = raveled([*leading, build.position(step, cache.shape[axis])], cache.shape[: axis + 1])
    return _scattered(rows(cache, axis + 1), offsets, update, "none").reshape(cache.shape)


@operator("ReverseSequence")
def reverse_sequence(x: Term, lengths: Term, *, batch_axis: Flag, time_axis: Flag) -> Term:
    if batch_axis == time_axis or not is_shaped(lengths, x.shape[batch_axis : batch_axis + 1]):
        raise ShapeError(f"{lengths.type} is not a length for each sequence of {x.type}")
    position, length = coordinates(x.shape[:2]), along(lengths, batch_axis, 2)
    time = position[time_axis]
    source = build.where(time < length, length - 1 - time, time)
    position[time_axis] = build.position(source, x.shape[time_axis])
    return build.gather(rows(x, 2), raveled(position, x.shape[:2]))


def _addressed_rows(x: Term, indices: Term, batch: int) -> tuple[Term, Term]:
    """`x` as a list of slices, and the place in it of each tuple of indices."""
    fits = 0 <= batch < indices.ndim and batch + int(indices.shape[-1]) <= x.ndim
    if not fits or not all(map(equal, indices.shape[:batch], x.shape[:batch])):
        raise ShapeError(f"{indices.type} does not index {x.type} after {batch} shared axes")
    extents = x.shape[: batch + int(indices.shape[-1])]
    position = coordinates(indices.shape[:-1])[:batch]
    position += [build.position(indices[..., i], n) for i, n in enumerate(extents[batch:])]
    offsets = raveled(position, extents) if position else scalar(0, INT64)
    return rows(x, len(extents)), offsets.broadcast_to(indices.shape[:-1])


def _scattered(x: Term, offsets: Term, updates: Term, reduction: _Reduction) -> Term:
    updates = conformed(updates, offsets.shape + x.shape[1:])
    if updates.shape != offsets.shape + x.shape[1:]:
        raise ShapeError(f"its updates are {updates.type}, not {offsets.shape + x.shape[1:]}")
    offsets, updates = rows(offsets, offsets.ndim), rows(updates, offsets.ndim)
    match reduction:
        case "none":
            return build.scatter(x, offsets, updates)
        case "mean":
            total = build.scatter(_summable(x), offsets, _summable(updates), Fn.ADD)
            ones = (scalar(1, total.dtype, shape) for shape in (x.shape[:1], offsets.shape))
            count = along(build.scatter(next(ones), offsets, next(ones), Fn.ADD), 0, x.ndim)
            return (total / count if is_float(x.dtype) else total // count).astype(x.dtype)
    return build.scatter(x, offsets, updates, logic_on_bools(Fn[reduction.upper()], x.dtype))


def _summable(x: Term) -> Term:
    return layers.widened(x) if is_float(x.dtype) else x.astype(f"{x.dtype.kind}8")
