"""Resizing, one axis after another: each element is a weighted sum of a few along the axis."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.limits import TABLE
from tensoregg.frontend.onnx.operators.arithmetic import in_floats
from tensoregg.frontend.onnx.table import Context, Extents, Flag, Floats, Ints, operator
from tensoregg.frontend.positions import along, repeated
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dims import exact_quotient, hint, is_static, maximum
from tensoregg.ir.dtypes import FLOAT32, FLOAT64, INT64, is_integer
from tensoregg.ir.interpreter import value_of

_Mode = Literal["nearest", "linear", "cubic"]
_Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_Policy = Literal["stretch", "not_larger", "not_smaller"]
_Mapping = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]

# As in ONNX Runtime, a position this near to a half is a tie.
_TIE = 0.5 + 1e-6

# By a whole factor, these treat each element alike, so a short axis shows what any other does.
_PERIODIC, _SAMPLE_EXTENT = ("asymmetric", "half_pixel", "pytorch_half_pixel"), 4


@dataclass(frozen=True)
class _Stretch:
    """What becomes of one axis."""

    axis: int
    old: int
    new: int
    scale: float | None
    """None for new / old, where that depends on open sizes."""
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, mapping: _Mapping, dtype: np.dtype) -> Term:
        """Where on the old axis each new element lies."""
        old, new, (start, end) = scalar(self.old, FLOAT64), scalar(self.new, FLOAT64), self.region
        scale = (new / old if self.scale is None else scalar(self.scale, FLOAT64)).astype(dtype)
        x, last, gaps = build.iota(self.new).astype(dtype), self.old - 1, maximum(self.new - 1, 1)
        match mapping:
            case "asymmetric":
                return x / scale
            case "tf_half_pixel_for_nn":
                return (x + 0.5) / scale
            case "align_corners":
                return x * last / gaps
            case "pytorch_half_pixel":
                return build.where(new > 1, (x + 0.5) / scale - 0.5, x)
            case "tf_crop_and_resize":
                first = build.where(new > 1, scalar(start, FLOAT64), (start + end) / 2) * last
                return first.astype(dtype) + x * (end - start) * last / gaps
            case "half_pixel_symmetric":
                offset = (old / 2).astype(dtype) * (1 - self.new / (scale * self.old))
                return offset + (x + 0.5) / scale - 0.5
        return (x + 0.5) / scale - 0.5


@operator("Upsample", "Resize")
def upsample(x: Term, scales: Floats, *, mode: Literal["nearest", "linear"], node: Context) -> Term:
    y = x if mode == "nearest" else in_floats(x)
    for stretch in _changes(_scaled(x, x.axes(None), scales, node)):
        if mode == "nearest":
            y = _nearest(y, stretch, "asymmetric", "ceil" if (stretch.scale or 1) < 1 else "floor")
        else:
            y = _blend(y, stretch, "asymmetric", _Filter())
    return _in_dtype(y, x.dtype)


@operator("Resize", since=11, note="With `tf_crop_and_resize`, `roi` is a setting.")
def resize(
    x: Term,
    roi: Term | None = None,
    scales: Floats = (),
    sizes: Extents = (),
    *,
    mode: _Mode,
    coordinate_transformation_mode: _Mapping,
    nearest_mode: _Rounding,
    cubic_coeff_a: float,
    exclude_outside: Flag,
    extrapolation_value: float,
    antialias: Flag = 0,
    axes: Ints = (),
    keep_aspect_ratio_policy: _Policy = "stretch",
    node: Context,
) -> Term:
    if bool(scales) == bool(sizes):
        raise ModelError("it needs either scales or sizes")
    mapping, axes = coordinate_transformation_mode, tuple(map(x.axis, axes)) or x.axes(None)
    plan = (
        _sized(x, axes, sizes, keep_aspect_ratio_policy)
        if sizes
        else _scaled(x, axes, scales, node)
    )
    crops = mapping == "tf_crop_and_resize"
    if crops and roi is not None and roi.size:
        regions = node.known(roi).reshape(2, len(axes)).T.tolist()
        plan = [replace(s, region=tuple(region)) for s, region in zip(plan, regions, strict=True)]

    kernel = _Filter(cubic_coeff_a if mode == "cubic" else None, antialias, exclude_outside)
    y = x if mode == "nearest" else in_floats(x)
    for stretch in _changes(plan):
        if mode == "nearest":
            y = _nearest(y, stretch, mapping, nearest_mode)
        else:
            y = _blend(y, stretch, mapping, kernel)
    for stretch in _changes(plan) if crops else []:
        sources = stretch.sources(mapping, FLOAT32)
        outside = _tabled((sources < 0) | (sources > stretch.old - 1))
        y = build.where(along(outside, stretch.axis, y.ndim), extrapolation_value, y)
    return _in_dtype(y, x.dtype)


def _scaled(x: Term, axes: Ints, scales: Floats, node: Context) -> list[_Stretch]:
    if len(scales) != len(axes) or not all(0 < scale < math.inf for scale in scales):
        raise ShapeError(f"{scales} is not a positive scale for each of the axes {axes}")

    def stretch(axis: int, scale: float) -> _Stretch:
        old = x.shape[axis]
        # In float32, where ten elements scaled by 0.7 are seven.
        (new,) = (
            (old,) if scale == 1 else node.extents((scalar(old, FLOAT32) * scale).astype(INT64))
        )
        return _Stretch(axis, old, new, scale)

    return list(map(stretch, axes, scales))


def _sized(x: Term, axes: Ints, sizes: Ints, policy: _Policy) -> list[_Stretch]:
    if len(sizes) != len(axes) or any(size < 0 for size in sizes):
        raise ShapeError(f"{sizes} is not a size >= 0 for each of the axes {axes}")
    olds = [x.shape[axis] for axis in axes]
    if policy == "stretch":
        return list(map(_Stretch, axes, olds, sizes, map(_ratio, sizes, olds)))
    ratios = [new / old if new != old else 1 for old, new in zip(olds, sizes, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [_Stretch(axis, x.shape[axis], int(x.shape[axis] * scale + 0.5), scale) for axis in axes]


def _ratio(new: int, old: int) -> float | None:
    if is_static([new, old]):
        return new / old if new != old else 1
    times = exact_quotient(new, old)
    return times if type(times) is int and times else None


def _changes(plan: list[_Stretch]) -> list[_Stretch]:
    """The axes that change, the last first."""
    return [s for s in reversed(plan) if (s.new, s.scale, s.region) != (s.old, 1, (0, 1))]


def _tabled(values: Term) -> Term:
    """As one constant, unless it depends on open sizes."""
    if not values.is_known:
        return values
    TABLE.check(values.size, "positions on a resized axis")
    return build.constant(value_of(values))


def _nearest(x: Term, stretch: _Stretch, mapping: _Mapping, rounding: _Rounding) -> Term:
    def positions(stretch: _Stretch) -> Term:
        sources = stretch.sources(mapping, FLOAT32).astype(FLOAT64)  # ties fall as in float32
        nudge = {"round_prefer_floor": -_TIE, "round_prefer_ceil": _TIE}.get(rounding, 0)
        to_whole = Fn.FLOOR if rounding in ("floor", "round_prefer_ceil") else Fn.CEIL
        whole = apply(to_whole, sources + nudge).astype(INT64)
        return _tabled(layers.clip(whole, 0, stretch.old - 1))

    sample, times = stretch, exact_quotient(stretch.new, stretch.old)
    if times == stretch.scale and not is_static([stretch.old]) and mapping in _PERIODIC:
        sample = replace(stretch, old=_SAMPLE_EXTENT, new=_SAMPLE_EXTENT * (times or 0))
    table = positions(sample)
    if (
        table.is_known
        and times
        and np.array_equal(value_of(table), np.arange(sample.old).repeat(times))
    ):
        return repeated(x, stretch.axis, times)  # a view, with no table
    return build.gather(x, positions(stretch), stretch.axis)


@dataclass(frozen=True)
class _Filter:
    cubic: float | None = None
    """The coefficient of Keys's cubic, or None for a triangle."""
    antialias: Flag = 0
    exclude_outside: Flag = 0

    def taps(self, sources: Term, stretch: _Stretch) -> list[tuple[Term, Term]]:
        """The positions that each new element is blended from, and their weights."""
        squeeze = min(stretch.scale or stretch.new / stretch.old, 1) if self.antialias else 1
        reach = math.ceil((1 if self.cubic is None else 2) / squeeze)
        TABLE.check(2 * reach * hint(stretch.new), "weights of a resized axis")
        offsets = build.constant(np.arange(1 - reach, reach + 1)[:, None], FLOAT64)
        positions = apply(Fn.FLOOR, sources) + offsets
        d = apply(Fn.ABS, positions - sources) * squeeze
        if (a := self.cubic) is None:
            weights = build.maximum(1 - d, 0)
        else:
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
            weights = build.where(d < 1, near, build.where(d < 2, far, 0))
        inside = layers.clip(positions, 0, stretch.old - 1)
        if self.exclude_outside:
            weights = build.where(apply(Fn.EQ, inside, positions), weights, 0)
        total = weights.sum(0)
        weights = _tabled(weights / build.where(apply(Fn.EQ, total, 0), 1, total))
        inside = _tabled(inside.astype(INT64))
        return [(inside[tap], weights[tap]) for tap in range(2 * reach)]


def _blend(x: Term, stretch: _Stretch, mapping: _Mapping, kernel: _Filter) -> Term:
    terms = [
        build.gather(x, _tabled(position), stretch.axis)
        * along(_tabled(weight.astype(x.dtype)), stretch.axis, x.ndim)
        for position, weight in kernel.taps(stretch.sources(mapping, FLOAT64), stretch)
    ]
    return reduce(Term.__add__, terms)


def _in_dtype(y: Term, dtype: np.dtype) -> Term:
    if is_integer(dtype) and y.dtype != dtype:
        y = layers.clip(apply(Fn.RINT, y), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return y.astype(dtype)
