"""ATen's operators that make, move and pick elements."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.aten.arithmetic import as_term
from tensoregg.frontend.aten.sizes import Symbols, number_of
from tensoregg.frontend.positions import (
    descending_order,
    flipped,
    merged,
    raveled,
    sliced,
    taken_along,
    tiled,
)
from tensoregg.ir import TensorType, Term, build, scalar
from tensoregg.ir.dtypes import BOOL, is_float
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Operand
from tensoregg.ir.types import ceil_div, inverse


def _reshaped(x: Term, *_: Any, result: TensorType, **__: Any) -> Term:
    return x.reshape(result.shape)


def _view(x: Term, _: Any, *, result: TensorType) -> Term:
    if result.dtype != x.dtype:
        raise UnsupportedError("bits cannot be viewed as another dtype. Convert with .to(dtype).")
    return x.reshape(result.shape)


def _as_strided(x: Term, *_: Any, node: Any, symbols: Symbols) -> Term:
    """PyTorch's decompositions use it to rearrange the whole of `x`, which takes no gather."""
    old, new = node.args[0].meta["val"], node.meta["val"]
    is_whole = (old.numel(), old.storage_offset()) == (new.numel(), new.storage_offset())
    if not (is_whole and _is_dense(old) and _is_dense(new)):
        places = _places(old, new.shape, new.stride(), new.storage_offset())
        return build.gather(_as_stored(x, old), places)
    return _from_storage(_as_stored(x, old), new, symbols)


def _as_strided_scatter(
    x: Term,
    patch: Term,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    node: Any,
    symbols: Symbols,
) -> Term:
    """It is how PyTorch states a write to an argument that overlaps another."""
    old = node.args[0].meta["val"]
    places = _places(old, size, stride, storage_offset).reshape((patch.size,))
    written = build.scatter(_as_stored(x, old), places, patch.astype(x.dtype).reshape(places.shape))
    return _from_storage(written, old, symbols)


def _is_dense(example: Any) -> bool:
    return example.permute(example.dim_order()).is_contiguous()


def _as_stored(x: Term, example: Any) -> Term:
    return x.transpose(example.dim_order()).reshape((x.size,))


def _from_storage(flat: Term, example: Any, symbols: Symbols) -> Term:
    order = example.dim_order()
    in_memory = flat.reshape(number_of(example.shape[axis], symbols) for axis in order)
    return in_memory.transpose(inverse(order))


def _places(base: Any, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Term:
    """Where in the memory of the dense tensor `base` each element of a view lies."""
    first = 0 if offset is None else offset - base.storage_offset()
    steps = (np.arange(n) * int(stride) for n, stride in zip(map(int, shape), strides, strict=True))
    places = np.asarray(sum(np.ix_(*steps), int(first)))
    if not _is_dense(base) or ((places < 0) | (places >= int(base.numel()))).any():
        raise UnsupportedError("these strides reach outside the tensor. Use slices, or unfold.")
    return build.constant(places, np.int64)


def _filled(value: Operand, result: TensorType) -> Term:
    return as_term(value, result.dtype).broadcast_to(result.shape)


def _arange(*bounds: float, result: TensorType) -> Term:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    counted = build.iota(result.size)
    return (counted.astype(np.float64) if is_float(result.dtype) else counted) * step + start


def _ranges(
    x: Term, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> list[Span]:
    """An end that is within the axis at the symbols' hints is assumed to be, as PyTorch has it."""
    spans, extent = list(map(Span, x.shape)), x.shape[dim]

    def clamped(end: int) -> int:
        return (end if end <= extent else extent) if end >= 0 else max(end + extent, 0)

    first, last = 0 if start is None else clamped(start), extent if end is None else clamped(end)
    spans[dim] = Span(ceil_div(max(last - first, 0), step), first, operator.index(step))
    return spans


def _split(x: Term, sizes: Sequence[int], dim: int = 0) -> list[Term]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x.select(_ranges(x, dim, *edge)) for edge in edges]


def _cat(parts: Sequence[Term], dim: int = 0, *, result: TensorType) -> Term:
    # An empty vector may stand beside parts of any shape.
    present = [x.astype(result.dtype) for x in parts if x.size]
    return build.concatenate(present, dim) if present else _filled(0, result)


def _flip(x: Term, dims: Sequence[int]) -> Term:
    return reduce(flipped, dims, x) if x.ndim else x


def _pad(x: Term, widths: Sequence[int], value: float = 0) -> Term:
    """`widths` is a pair for each of the last axes, the very last first."""
    lead = [0] * (x.ndim - len(widths) // 2)
    low, high = ([*lead, *reversed(widths[side::2])] for side in (0, 1))
    return layers.pad_or_crop(x, low, high, as_term(value, x.dtype))


def _diagonal(x: Term, offset: int = 0, first: int = 0, second: int = 1) -> Term:
    pair = (x.axis(first), x.axis(second))
    x = x.transpose((*(axis for axis in range(x.ndim) if axis not in pair), *pair))
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = x.shape[-2:]
    flat = x.reshape((*x.shape[:-2], rows * columns))
    return flat[..., :: columns + 1][..., : min(rows, columns)]


def _index(x: Term, indices: Sequence[Term | None]) -> Term:
    """Advanced indexing, as NumPy's, where `None` stands for `:`."""
    picked = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype == BOOL or index.dtype == np.uint8 for index in picked.values()):
        raise UnsupportedError("a mask gives a size that depends on values. Use torch.where.")
    (first, flat), *others = picked.items()
    if not others:
        return build.gather(x, flat, first)
    extents = tuple(x.shape[axis] for axis in picked)
    flat = raveled(list(map(build.position, picked.values(), extents)), extents)
    at = first if list(picked) == list(range(first, first + len(picked))) else 0
    return build.gather(merged(x, tuple(picked), at), flat, at)


def _gather(x: Term, dim: int, index: Term, *, sparse_grad: bool = False) -> Term:
    if not x.ndim or not index.ndim:
        return build.gather(x.reshape((x.size,)), index)
    return taken_along(x, index, dim)


def _sort(
    x: Term, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Term, Term]:
    if not x.ndim:
        return x, scalar(0, np.int64)
    if not descending:
        return build.sort(x, dim), build.sort(x, dim, positions=True)
    return flipped(build.sort(flipped(x, dim), dim), dim), descending_order(x, dim)


def _topk(
    x: Term, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Term]:
    parts = _sort(x, dim, largest)
    return [part.select(_ranges(x, dim, 0, k)) for part in parts] if x.ndim else parts


_RESHAPES = (
    "_to_copy", "_unsafe_view", "alias", "clone", "convert_element_type", "detach",
    "lift_fresh_copy", "squeeze", "unsqueeze",
)  # fmt: skip
_EMPTIES = ("empty", "empty_like", "empty_permuted", "empty_strided")

OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_RESHAPES, _reshaped),
    **dict.fromkeys(_EMPTIES, lambda *_, result: _filled(0, result)),
    "full": lambda shape, value, *, result: _filled(value, result),
    "full_like": lambda x, value, *, result: _filled(value, result),
    "scalar_tensor": lambda value, *, result: _filled(value, result),
    "copy": lambda x, source, non_blocking=False, *, result: _filled(source, result),
    "expand": lambda x, shape, *, implicit=False, result: x.broadcast_to(result.shape),
    "arange": _arange,
    "view": _view,
    "as_strided": _as_strided,
    "as_strided_scatter": _as_strided_scatter,
    "permute": Term.transpose,
    "slice": lambda x, *where: x.select(_ranges(x, *where)),
    "slice_scatter": lambda x, patch, *where: build.update(
        x, _ranges(x, *where), patch.astype(x.dtype)
    ),
    "select": sliced,
    "split_with_sizes": _split,
    "cat": _cat,
    "flip": _flip,
    "repeat": tiled,
    "constant_pad_nd": _pad,
    "diagonal": _diagonal,
    "unfold": lambda x, dim, size, step: build.windows(x, [dim], [size], [step]),
    "embedding": lambda table, indices, *_: build.gather(table, indices),
    "index_select": lambda x, dim, index: build.gather(x.reshape(x.shape or (1,)), index, dim),
    "index": _index,
    "_unsafe_index": _index,
    "gather": _gather,
    "sort": _sort,
    "topk": _topk,
    "_assert_tensor_metadata": lambda *_, **__: None,
}
