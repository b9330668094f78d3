"""Means, variances and correlations."""

import math
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy.diagnostics import ZeroWeightsError
from tensoregg.frontend.numpy.functions.reductions import axes_of, kept
from tensoregg.frontend.numpy.functions.table import Axis, Operand, Out, check_cast, implements
from tensoregg.frontend.numpy.functions.ufuncs import is_nan
from tensoregg.frontend.numpy.recording import apply, check, current
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.ir import Axes, Fn, Term, build, dims, scalar
from tensoregg.ir import apply as map_
from tensoregg.ir.complex import real, squared_magnitude
from tensoregg.ir.dtypes import BOOL, FLOAT64, INT64, computed_in, is_complex, is_inexact


class _Sample:
    """The elements that a statistic is taken over, in the dtype in which it is accumulated."""

    def __init__(self, a: Traced, axis: Axis, dtype: Any, where: Any, *, skip_nan: bool) -> None:
        default = a.dtype if is_inexact(a.dtype) else FLOAT64
        self.dtype = default if dtype is None else np.dtype(dtype)
        self.x = a.term.astype(computed_in(self.dtype) if is_inexact(self.dtype) else FLOAT64)
        self.axes: Axes = axes_of(a, axis)
        self.mask = None if where is True else as_term(where, BOOL).broadcast_to(a.shape)
        if skip_nan and is_inexact(a.dtype):
            self.mask = ~is_nan(self.x) if self.mask is None else self.mask & ~is_nan(self.x)

    @property
    def count(self) -> Term:
        if self.mask is None:
            count = math.prod(self.x.shape[axis] for axis in self.axes)
            return scalar(count, self.x.dtype, kept(self.x.shape, self.axes))
        return self.mask.astype(INT64).sum(self.axes, keepdims=True).astype(self.x.dtype)

    def total(self, terms: Term) -> Term:
        counted = terms if self.mask is None else build.where(self.mask, terms, 0)
        return counted.sum(self.axes, keepdims=True)

    @property
    def mean(self) -> Term:
        return self.total(self.x) / self.count

    def delivered(self, statistic: Term, keepdims: bool) -> Term:
        return statistic.reshape(kept(self.x.shape, self.axes, keepdims)).astype(self.dtype)


@implements(np.mean, np.ndarray.mean, skip_nan=False)
@implements(np.nanmean, skip_nan=True)
def mean_(
    a: Traced,
    axis: Axis = None,
    dtype: Any = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
    skip_nan: bool,
) -> Term:
    if dtype is not None and not is_inexact(np.dtype(dtype)):  # the sum wraps, and then is divided
        if skip_nan and is_inexact(a.dtype):
            raise DTypeError(f"the mean of {a.dtype} without its NaNs needs a dtype of floats")
        sample = _Sample(a, axis, dtype, where, skip_nan=False)
        total = as_term(a.sum(axis, dtype, keepdims=True, where=where), FLOAT64)
        return sample.delivered(total / sample.count, keepdims)
    sample = _Sample(a, axis, dtype, where, skip_nan=skip_nan)
    return sample.delivered(sample.mean, keepdims)


@implements(np.var, np.ndarray.var, root=False, skip_nan=False)
@implements(np.std, np.ndarray.std, root=True, skip_nan=False)
@implements(np.nanvar, root=False, skip_nan=True)
@implements(np.nanstd, root=True, skip_nan=True)
def spread(
    a: Traced,
    axis: Axis = None,
    dtype: Any = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Operand = True,
    mean: Traced | None = None,
    correction: float = 0,
    root: bool,
    skip_nan: bool,
) -> Term:
    if dtype is not None and not is_inexact(np.dtype(dtype)):
        raise UnsupportedError(f"a variance cannot be taken in {np.dtype(dtype)}. Use floats.")
    sample = _Sample(a, axis, dtype, where, skip_nan=skip_nan)
    deviation = sample.x - (sample.mean if mean is None else mean.term.astype(sample.x.dtype))
    count = real(sample.count)
    freedom = count - (ddof or correction) if ddof or correction else count
    if skip_nan and is_inexact(a.dtype):
        freedom = build.where(freedom > 0, freedom, math.nan)
    elif ddof or correction:
        freedom = build.maximum(freedom, 0)
    variance = sample.total(squared_magnitude(deviation)) / freedom
    found = sample.delivered(map_(Fn.SQRT, variance) if root else variance, keepdims)
    return real(found) if dtype is None else found


@implements(np.average)
def average(
    a: Traced,
    axis: Axis = None,
    weights: Traced | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = scalar(a.layout.size, FLOAT64) / scalar(dims.maximum(mean.layout.size, 1), FLOAT64)
        total = total.astype(mean.dtype)
    else:
        weights = aligned_weights(a, weights, axis)
        dtype = result_type(a, weights, *([] if is_inexact(a.dtype) else [np.float64(0)]))
        total = as_term(weights.sum(axis, dtype, keepdims=keepdims))
        complaint = ZeroWeightsError("the weights sum to zero, and cannot be normalised")
        check(map_(Fn.NE, total, 0).reduce(Fn.AND), complaint)
        mean = (a.astype(dtype) * weights).sum(axis, keepdims=keepdims) / Traced.result(total)
    return (mean, total.broadcast_to(mean.shape)) if returned else mean


def aligned_weights(a: Traced, weights: Traced, axis: Axis) -> Traced:
    """`weights`, which may have only the axes that are averaged over, with all of `a`'s."""
    if weights.shape == a.shape:
        return weights
    axes = np.atleast_1d(() if axis is None else axis).astype(int) % max(a.ndim, 1)
    if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
        raise ArgumentError(f"weights {weights.shape} do not fit shape {a.shape} at axis={axis}")
    shape = [n if i in axes else 1 for i, n in enumerate(a.shape)]
    return Traced.array(weights.term.transpose(np.argsort(axes)).reshape(shape))


@implements(np.cov)
def cov(
    m: Traced,
    y: Traced | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: Any = None,
) -> Traced:
    given = [m] if y is None else [m, y]
    if any(x.ndim > 2 for x in given):
        raise ShapeError("np.cov needs arrays of one axis or two")
    dtype = result_type(*given, np.float64(0)) if dtype is None else dtype
    check_cast(FLOAT64, np.dtype(dtype), "same_kind")
    rows = [x.T if x.ndim == 2 and not rowvar else x for x in given]
    x = apply(np.vstack, rows).astype(dtype)
    centred = x - x.mean(1, keepdims=True)
    freedom = dims.maximum(x.extents[1] - (int(not bias) if ddof is None else ddof), 0)
    found = centred @ centred.T.conj() / freedom
    is_scalar = current().sizes.are_given(*found.extents) and not dims.differ(found.extents[0], 1)
    return Traced.array(found.term.reshape(()) if is_scalar else found.term)


@implements(np.corrcoef)
def corrcoef(x: Traced, y: Traced | None = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    return normalised(cov(x, y, rowvar, dtype=dtype))


def normalised(c: Traced) -> Any:
    """Covariances as correlations."""
    if not c.ndim:
        return c / c
    deviation = np.sqrt(c.diagonal().real)
    found = c / deviation[:, None] / deviation
    for part in (found.real, found.imag) if is_complex(found.dtype) else (found,):
        part[...] = part.clip(-1, 1)
    return found
