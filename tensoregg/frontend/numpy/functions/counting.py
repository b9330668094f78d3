"""Counts and histograms, and bits packed into bytes."""

import math
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy.functions.ordering import searchsorted
from tensoregg.frontend.numpy.functions.reductions import along
from tensoregg.frontend.numpy.functions.table import Extents, Operand, implements
from tensoregg.frontend.numpy.recording import apply, check
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray, is_weak
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.frontend.numpy.values.symbolic import static
from tensoregg.frontend.positions import padded
from tensoregg.ir import Fn, Term, build, dims, scalar
from tensoregg.ir.dtypes import BOOL, FLOAT64, INT64, UINT8, is_float
from tensoregg.ir.types import ceil_div


def _tally(bins: Term, extent: int, weights: Term | None) -> Term:
    """What falls into each of `extent` bins. Bin `extent` is for what is not counted."""
    weights = scalar(1, INT64, bins.shape) if weights is None else weights
    if not same_shape(weights.shape, bins.shape):
        raise ShapeError(f"weights of shape {weights.shape} do not fit values {bins.shape}")
    totals = scalar(0, weights.dtype, [extent + 1])
    bins = build.minimum(build.maximum(bins, 0), extent)  # which spares the check of each index
    totals = build.scatter(totals, bins.reshape([bins.size]), weights.reshape([bins.size]), Fn.ADD)
    return totals[:-1]


@implements(np.bincount)
def bincount(
    x: Traced, weights: Traced | None = None, minlength: Extents = 0, *, where: Traced | None = None
) -> Term:
    if x.ndim != 1 or is_float(x.dtype):
        raise DTypeError(f"np.bincount counts a vector of integers, not {x!r}")
    bins = (
        x.term.astype(INT64) if where is None else build.where(where.term, x.term.astype(INT64), 0)
    )
    check((bins >= 0).reduce(Fn.AND), ArgumentError("np.bincount got a negative element"))
    kept = scalar(True, BOOL, bins.shape) if where is None else where.term
    if (extent := minlength) == 0:
        greatest = build.maximum(build.where(kept, bins, -1).max(), -1)
        extent = dims.extent(Traced.python(greatest + 1))
    else:
        too_long = UnsupportedError(
            "np.bincount got an element that its minlength= does not exceed. In a compiled "
            "function that is the result's length: pass a greater one, or none."
        )
        check((bins < extent).reduce(Fn.AND), too_long)
    amounts = None if weights is None else weights.term.astype(FLOAT64)
    return _tally(build.where(kept, bins, extent), extent, amounts)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: Traced, bins: Operand = 10, range: Operand = None, *, where: Traced | None = None
) -> Traced:
    if isinstance(bins, str):
        raise UnsupportedError(f"with bins={bins!r} the data decide how many. Pass a number.")
    if np.ndim(bins):
        edges = Traced.array(as_term(bins))
        check(as_term((edges[:-1] <= edges[1:]).all()), ArgumentError("the bins' edges must rise"))
        return edges
    if (count := static(bins, "the number of bins")) < 1:
        raise ArgumentError(f"the number of bins must be positive, not {count}")
    low, high = _range_of(a, where) if range is None else range
    is_range = apply(np.isfinite, low) & apply(np.isfinite, high) & (low <= high)
    check(as_term(is_range), ArgumentError("the range of a histogram must be finite, and rise"))
    # They are spaced in the dtype of the range, and only then rounded to that of the data.
    wide, dtype = result_type(low, high, 1.0), result_type(low, high, a, 1.0)
    first, last = as_term(_apart(low, high, -0.5), wide), as_term(_apart(high, low, 0.5), wide)
    inner = build.iota(count).astype(wide) * ((last - first) / count) + first
    return Traced.array(build.concatenate([inner, last[None]], 0).astype(dtype))


def _apart(end: Any, other: Any, margin: float) -> Any:
    """One end of a range, moved if the range has no width."""
    if is_weak(end) and is_weak(other):
        return end + margin * (end == other)
    return apply(np.where, end == other, end + margin, end)


def _range_of(a: Traced, where: Traced | None) -> tuple[Any, Any]:
    """The least and the greatest element; of none, 0 and 1."""
    x = a.term.astype(UINT8) if a.dtype == BOOL else a.term
    mask = scalar(True, BOOL, x.shape) if where is None else where.term
    ends = (build.where(mask, x, fn.identity(x.dtype)).reduce(fn) for fn in (Fn.MIN, Fn.MAX))
    low, high = (build.where(mask.reduce(Fn.OR), end, i) for i, end in enumerate(ends))
    return Traced.result(low), Traced.result(high)


def _binned(a: Traced, edges: Traced, bins: Any) -> tuple[Term, Term]:
    """Each element's bin, and whether it falls into one at all."""
    inside = as_term((a >= edges[0]) & (a <= edges[-1]))
    if np.ndim(bins):
        return searchsorted(edges[1:-1], a, "right"), inside
    # Among even bins arithmetic finds the place, and the edges correct its rounding.
    x, marks, last = a.term.astype(edges.dtype), edges.term, len(edges) - 2
    offset, span = (v.astype(FLOAT64) for v in (x - marks[0], marks[-1] - marks[0]))
    guess = build.where(inside, offset * ((last + 1) / span), 0).astype(INT64)
    guess = build.minimum(build.maximum(guess, 0), last)
    too_high, too_low = x < build.gather(marks, guess), x >= build.gather(marks[1:], guess)
    return build.minimum(guess - too_high.astype(INT64) + too_low.astype(INT64), last), inside


@implements(np.histogram)
def histogram(
    a: Traced,
    bins: Operand = 10,
    range: Operand = None,
    density: bool = False,
    weights: Traced | None = None,
    *,
    where: Traced | None = None,
) -> tuple[Any, Traced]:
    edges = histogram_bin_edges(a, bins, range, where=where)
    (found, inside), extent = _binned(a, edges, bins), len(edges) - 1
    counted = inside if where is None else inside & where.term
    amounts = None if weights is None else weights.term
    if amounts and is_float(amounts.dtype):
        amounts = amounts.astype(FLOAT64)
    totals = _tally(build.where(counted, found, extent), extent, amounts)
    counts = Traced.array(totals if weights is None else totals.astype(weights.dtype))
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Traced,
    y: Traced,
    bins: Operand = 10,
    range: Operand = None,
    density: bool = False,
    weights: Traced | None = None,
) -> tuple[Any, Traced, Traced]:
    per_axis = (
        bins if isinstance(bins, list | tuple | np.ndarray) and len(bins) == 2 else (bins, bins)
    )
    samples = [asarray(v.astype(result_type(x, y))) for v in (x, y)]
    ranges = (None, None) if range is None else range
    # Here NumPy leaves the edges in the dtype of a range that it is given.
    samples = [
        v if ends is None else asarray(v.astype(np.result_type(v.dtype, result_type(*ends, 1.0))))
        for v, ends in zip(samples, ranges, strict=True)
    ]
    of_x, of_y = map(histogram_bin_edges, samples, per_axis, ranges)
    (row, has_row), (column, has_column) = map(_binned, samples, (of_x, of_y), per_axis)
    shape = (len(of_x) - 1, len(of_y) - 1)
    cells = build.where(has_row & has_column, row * shape[1] + column, math.prod(shape))
    amounts = scalar(1, FLOAT64, x.shape) if weights is None else as_term(weights, FLOAT64)
    counts = Traced.array(_tally(cells, math.prod(shape), amounts).reshape(shape))
    if density:
        counts = counts / np.diff(of_x)[:, None] / np.diff(of_y) / counts.sum()
    return counts, of_x, of_y


def _bit_places(bitorder: str) -> Term:
    if bitorder not in ("big", "little"):
        raise ArgumentError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    return as_term(np.arange(8, dtype=UINT8)[:: 1 if bitorder == "little" else -1])


@implements(np.packbits)
def packbits(a: Traced, axis: int | None = None, bitorder: str = "big") -> Term:
    if is_float(a.dtype):
        raise DTypeError(f"np.packbits needs integers or bools, not {a.dtype}")
    x, axis = along(a, axis)
    bits, count = x.astype(BOOL).astype(UINT8).moveaxis(axis, -1), ceil_div(x.shape[axis], 8)
    bits = padded(bits, -1, 0, 8 * count - x.shape[axis]).reshape((*bits.shape[:-1], count, 8))
    return (bits << _bit_places(bitorder)).reduce(Fn.OR, -1).moveaxis(-1, axis)


@implements(np.unpackbits)
def unpackbits(
    a: Traced, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Term:
    if a.dtype != UINT8:
        raise DTypeError(f"np.unpackbits needs uint8, not {a.dtype}")
    x, axis = along(a, axis)
    bits = (x.moveaxis(axis, -1)[..., None] >> _bit_places(bitorder)) & 1
    bits = bits.reshape((*bits.shape[:-2], 8 * x.shape[axis]))
    spare = dims.maximum((count or 0) - bits.shape[-1], 0)
    return padded(bits, -1, 0, spare)[..., :count].moveaxis(-1, axis)
