"""Differences, integrals and convolutions of sampled signals."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensoregg.errors import ArgumentError, ShapeError
from tensoregg.frontend.numpy.functions.joining import joined
from tensoregg.frontend.numpy.functions.table import Axis, Operand, implements
from tensoregg.frontend.numpy.recording import apply, current
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.numpy.values.hazards import is_finite
from tensoregg.frontend.numpy.values.operands import operand, result_type
from tensoregg.ir import Fn, Term, build, dims
from tensoregg.ir.dtypes import BOOL, INT32, is_float, is_inexact
from tensoregg.ir.types import replaced

# From this length on, it pays to test a kernel for infinities when the program runs.
_MIN_TESTED_TAPS = 256


def _cut(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]


@implements(np.diff)
def diff(
    a: Traced,
    n: int = 1,
    axis: int = -1,
    prepend: Traced | None = None,
    append: Traced | None = None,
) -> Traced:
    if n < 0:
        raise ArgumentError(f"np.diff needs an order >= 0, not {n}")
    axis = normalize_axis_index(axis, a.ndim)
    parts = [x for x in (prepend, a, append) if x is not None]
    if n and len(parts) > 1:
        edge = replaced(a.shape, axis, 1)
        a = apply(np.concatenate, [x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = _cut(a, axis, 1, None), _cut(a, axis, None, -1)
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Traced, to_end: Operand = None, to_begin: Operand = None) -> Term:
    parts = [
        as_term(x, ary.dtype)
        for x in (to_begin, ary.flatten()[1:] - ary.flatten()[:-1], to_end)
        if x is not None
    ]
    return build.concatenate([x.reshape([x.size]) for x in parts], 0)


@implements(np.gradient)
def gradient(f: Traced, *varargs: Operand, axis: Axis = None, edge_order: int = 1) -> Any:
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError("np.gradient takes one spacing or one an axis, and edge_order 1 or 2")
    f = f if is_inexact(f.dtype) else f.astype(float)
    slopes = tuple(
        _slope(apply(np.moveaxis, f, axis, -1), operand(spacing), edge_order).moveaxis(-1, axis)
        for axis, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: Traced, spacing: Any, edge_order: int) -> Term:
    """Along the last axis: the slope of the parabola through each point and its neighbours."""
    if f.shape[-1] <= edge_order or np.shape(spacing) not in ((), f.shape[-1:]):
        raise ShapeError(
            f"np.gradient needs more than {edge_order} samples along an axis, and a coordinate for "
            f"each, but got {f.shape[-1]} and spacing of shape {np.shape(spacing)}"
        )
    step = diff(spacing * 1.0) if np.ndim(spacing) else spacing
    chords = diff(f) / step
    before, after = chords[..., :-1], chords[..., 1:]
    if np.ndim(spacing):
        share = step[:-1] / (step[:-1] + step[1:])
        middle, first, last = before + (after - before) * share, share[:1], 1 - share[-1:]
    else:
        middle, first, last = (f[..., 2:] - f[..., :-2]) / (2.0 * step), 0.5, 0.5
    start, end = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        bend = after - before
        start, end = start - bend[..., :1] * first, end + bend[..., -1:] * last
    return build.concatenate([as_term(x, f.dtype) for x in (start, middle, end)], -1)


@implements(np.trapezoid)
def trapezoid(y: Traced, x: Traced | None = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None and x.ndim == 1:
        dx = diff(x).reshape(replaced((1,) * y.ndim, axis, -1))
    elif x is not None:
        dx = diff(x, axis=axis - y.ndim)
    return (dx * (_cut(y, axis, 1, None) + _cut(y, axis, None, -1)) / 2.0).sum(axis)


@implements(np.unwrap)
def unwrap(
    p: Traced, discont: Operand = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Term:
    axis, dtype = normalize_axis_index(axis, p.ndim), result_type(p, period)
    jumps, half = diff(p, axis=axis), period / 2 if is_float(dtype) else period // 2
    wrapped = (jumps + half) % period - half
    if 2 * half == period:
        wrapped = np.where((wrapped == -half) & (jumps > 0), half, wrapped)
    fixes = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, wrapped - jumps)
    parts = _cut(p, axis, None, 1), _cut(p, axis, 1, None) + fixes.cumsum(axis)
    return build.concatenate([as_term(x, dtype) for x in parts], axis)


@implements(np.convolve)
def convolve(a: Traced, v: Traced, mode: str = "full") -> Term:
    longer, shorter = _by_length(a, v)
    return _correlation(longer, shorter[::-1], mode)


@implements(np.correlate)
def correlate(a: Traced, v: Traced, mode: str = "valid") -> Term:
    sums = _correlation(*_by_length(a, v.conj()), mode)
    return sums if a.size >= v.size else sums[::-1]


def _by_length(a: Traced, v: Traced) -> tuple[Traced, Traced]:
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(f"a convolution needs two vectors with elements, not {a!r} and {v!r}")
    a, v = asarray(a.flatten()), asarray(v.flatten())
    return (a, v) if a.size >= v.size else (v, a)


def _correlation(signal: Traced, kernel: Traced, mode: str) -> Term:
    taps, dtype = kernel.layout.size, result_type(signal, kernel)
    pads = {"valid": (0, 0), "same": (taps // 2, (taps - 1) // 2), "full": (taps - 1, taps - 1)}
    if mode not in pads:
        raise ArgumentError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    x, w = (v.term.astype(INT32 if dtype == BOOL else dtype)[None, None] for v in (signal, kernel))
    low, high = pads[mode]
    if not is_inexact(dtype) or (kernel.is_known and np.isfinite(kernel).all()):
        return build.conv(x, w, low=[low], high=[high]).reshape([-1]).astype(dtype)
    # Padding would meet a tap that is infinite or NaN, and spoil a sum that NumPy gets right.
    if low == high == 0 or dims.hint(taps) < _MIN_TESTED_TAPS:
        head = _overhanging(x[0, 0, : taps - 1], w[0, 0], low, 0) if low else x[0, 0, :0]
        end = x[0, 0, ::-1][: taps - 1][::-1]
        tail = _overhanging(end, w[0, 0], 0, high) if high else x[0, 0, :0]
        return joined([head, build.conv(x, w).reshape([-1]), tail], 0)
    scope, padded = current().sizes.scope, build.conv(x, w, low=[low], high=[high]).reshape([-1])
    sides = ((scope.branch(), [y]) for y in (padded, _overhanging(x[0, 0], w[0, 0], low, high)))
    return scope.choose(is_finite(w).reduce(Fn.AND), *sides, known=[x, w])[0]


def _overhanging(signal: Term, kernel: Term, low: int, high: int) -> Term:
    """The sums of a kernel that overhangs the signal's ends, without the taps that do."""
    windows = build.windows(build.pad(signal, [low], [high]), [0], [kernel.size])
    samples = build.iota(windows.shape[0])[:, None] + build.iota(kernel.size)
    sides = [samples >= low] * (low != 0) + [samples < low + signal.size] * (high != 0)
    return build.where(functools.reduce(operator.and_, sides), windows * kernel, 0).sum(1)
