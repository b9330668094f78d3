"""Medians, quantiles and percentiles."""

import math
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError
from tensoregg.frontend.numpy.functions.reductions import axes_of, kept
from tensoregg.frontend.numpy.functions.table import Axis, Operand, Out, implements, refuse
from tensoregg.frontend.numpy.functions.ufuncs import is_nan
from tensoregg.frontend.numpy.recording import apply, check, current
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray, is_weak, shown
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.frontend.positions import coordinates, merged, padded
from tensoregg.ir import Axes, Fn, Term, build, dims, scalar
from tensoregg.ir.dtypes import BOOL, FLOAT64, INT64, is_float
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import without
from tensoregg.support.networks import comparators

# Slices this short, a median filter's for one, are sorted by a network of minima and maxima,
# which works on many slices at once.
_MAX_NETWORK = 27


def _sorted(x: Term) -> Term:
    """Along the last axis. In a slice that has a NaN, any element may become one."""
    extent = x.shape[-1]
    if not dims.is_static([extent]):
        return padded(build.sort(x, -1), -1, 0, 0 if current().sizes.assured(extent > 0) else 1)
    if not extent:
        return scalar(0, x.dtype, (*x.shape[:-1], 1))
    if extent > _MAX_NETWORK or dims.hint(x.size) < extent * extent or x.dtype == BOOL:
        return build.sort(x, -1)
    wires = [x[..., i] for i in range(extent)]
    for i, j in comparators(extent):
        wires[i], wires[j] = build.minimum(wires[i], wires[j]), build.maximum(wires[i], wires[j])
    return build.concatenate([wire[..., None] for wire in wires], -1)


class _Ranked:
    """Each slice of an array over some axes, sorted, with the elements that count in front."""

    def __init__(self, a: Traced, axis: Axis, *, skip_nan: bool) -> None:
        self.axes: Axes = axes_of(a, axis)
        self.rest = without(a.extents, self.axes)
        self.extent = math.prod(a.extents[axis] for axis in self.axes)
        x, holds_floats = self._rows(a.term), is_float(a.dtype)
        self.spoilt = build.size(self.extent) < 1
        """Whether a slice has a NaN that counts, or no element that does."""
        self.count: Any = shown(self.extent)
        if holds_floats and skip_nan:
            counted = ~is_nan(x)
            x = build.where(counted, x, math.inf)
            self.count = Traced.result(counted.astype(INT64).sum(-1))
            self.spoilt |= ~counted.reduce(Fn.OR, -1)
        elif holds_floats:
            self.spoilt |= is_nan(x).reduce(Fn.OR, -1)
        self.sorted = Traced.array(_sorted(x))

    def _rows(self, x: Term) -> Term:
        return merged(x, self.axes, len(self.rest))

    def at(self, rank: Any) -> Any:
        """The element of each slice at `rank`, which may have axes of its own in front."""
        rank = asarray(apply(np.maximum, rank, 0))
        if (ranks := rank.term).is_known and ranks.size == 1:
            chosen = self.sorted.term[..., value_of(ranks).item()]
            return Traced.result(chosen.reshape(common_shape(rank.extents, self.rest)))
        return self.sorted[(*map(Traced.array, coordinates(self.rest)), rank)]

    def delivered(self, statistic: Any, shape: tuple[int, ...]) -> Term:
        found = as_term(statistic)
        if is_float(found.dtype):
            found = build.where(self.spoilt, math.nan, found)
        return found.reshape((*found.shape[: found.ndim - len(self.rest)], *shape))


@implements(np.median, skip_nan=False)
@implements(np.nanmedian, skip_nan=True)
def median(
    a: Traced,
    axis: Axis = None,
    out: Out = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    skip_nan: bool,
) -> Term:
    ranked = _Ranked(a, axis, skip_nan=skip_nan)
    dtype = a.dtype if is_float(a.dtype) else FLOAT64
    wide = np.promote_types(dtype, np.float32)
    low, high = (ranked.at(rank // 2).astype(wide) for rank in (ranked.count - 1, ranked.count))
    is_odd = ranked.count % 2 == 1
    middle = low if is_odd is True else apply(np.where, is_odd, low, (low + high) / 2)
    return ranked.delivered(middle.astype(dtype), kept(a.shape, ranked.axes, keepdims))


@implements(np.quantile, whole=1, skip_nan=False)
@implements(np.nanquantile, whole=1, skip_nan=True)
@implements(np.percentile, whole=100, skip_nan=False)
@implements(np.nanpercentile, whole=100, skip_nan=True)
def quantile(
    a: Traced,
    q: Operand,
    axis: Axis = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    whole: int,
    skip_nan: bool,
) -> Term:
    is_whole = whole == 1 and not is_float(result_type(q))  # then no element lies between two
    method = "lower" if is_whole and method == "linear" else method
    q = (q if is_weak(q) else asarray(q)) / whole
    in_range = as_term(apply(np.all, apply(np.logical_and, q >= 0, q <= 1)))
    check(in_range, ArgumentError("quantiles must lie in [0, 1], and percentiles in [0, 100]"))
    ranked = _Ranked(a, axis, skip_nan=skip_nan)
    shares = Traced.array(as_term(q, FLOAT64))
    place = shares[(..., *[None] * len(ranked.rest))] * (ranked.count - 1)
    shape = kept(a.shape, ranked.axes, keepdims)
    roundings = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
    if method in roundings:
        return ranked.delivered(ranked.at(roundings[method](place).astype(int)), shape)
    if method not in ("linear", "midpoint"):
        raise refuse(f"the method {method!r}", f"'linear', 'midpoint' and {list(roundings)} are.")
    dtype = result_type(a, q if is_weak(q) else asarray(q), 1.0)
    below = np.floor(place)
    above = np.minimum(below + 1, ranked.count - 1)
    low, high = (ranked.at(rank.astype(int)).astype(result_type(a, 1.0)) for rank in (below, above))
    share = (place - below if method == "linear" else (place > below) / 2).astype(dtype)
    between = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return ranked.delivered(between, shape)
