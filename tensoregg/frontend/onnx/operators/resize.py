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
from tensoregg.frontend.onnx.table import Context, Flag, Floats, Ints, operator
from tensoregg.frontend.positions import along, repeated
from tensoregg.ir import Fn, Term, apply, build
from tensoregg.ir.dtypes import is_integer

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


@dataclass(frozen=True)
class _Stretch:
    """What becomes of one axis."""

    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, mapping: _Mapping, dtype: type[np.floating]) -> np.ndarray:
        """Where on the old axis each new element lies."""
        TABLE.check(self.new, "positions on a resized axis")
        x, scale = np.arange(self.new, dtype=dtype), dtype(self.scale)
        last, (start, end) = self.old - 1, self.region
        match mapping:
            case "asymmetric":
                return x / scale
            case "tf_half_pixel_for_nn":
                return (x + 0.5) / scale
            case "align_corners" | "pytorch_half_pixel" if self.new == 1:
                return x
            case "align_corners":
                return x * last / (self.new - 1)
            case "tf_crop_and_resize" if self.new == 1:
                return x + (start + end) / 2 * last
            case "tf_crop_and_resize":
                return start * last + x * (end - start) * last / (self.new - 1)
            case "half_pixel_symmetric":
                offset = self.old / 2 * (1 - self.new / (scale * self.old))
                return offset + (x + 0.5) / scale - 0.5
        return (x + 0.5) / scale - 0.5


@operator("Upsample", "Resize")
def upsample(x: Term, scales: Floats, *, mode: Literal["nearest", "linear"]) -> Term:
    y = x if mode == "nearest" else in_floats(x)
    for stretch in _changes(_scaled(x, x.axes(None), scales)):
        if mode == "nearest":
            y = _nearest(y, stretch, "asymmetric", "floor" if stretch.scale >= 1 else "ceil")
        else:
            y = _blend(y, stretch, "asymmetric", _Filter())
    return _in_dtype(y, x.dtype)


@operator("Resize", since=11, note="With `tf_crop_and_resize`, `roi` is a setting.")
def resize(
    x: Term,
    roi: Term | None = None,
    scales: Floats = (),
    sizes: Ints = (),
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
    plan = _sized(x, axes, sizes, keep_aspect_ratio_policy) if sizes else _scaled(x, axes, scales)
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
        sources = stretch.sources(mapping, np.float32)
        outside = build.constant((sources < 0) | (sources > stretch.old - 1))
        y = build.where(along(outside, stretch.axis, y.ndim), extrapolation_value, y)
    return _in_dtype(y, x.dtype)


def _scaled(x: Term, axes: Ints, scales: Floats) -> list[_Stretch]:
    if len(scales) != len(axes) or not all(0 < scale < math.inf for scale in scales):
        raise ShapeError(f"{scales} is not a positive scale for each of the axes {axes}")
    # In float32, where ten elements scaled by 0.7 are seven.
    return [
        _Stretch(axis, x.shape[axis], int(np.float32(scale) * x.shape[axis]), scale)
        for axis, scale in zip(axes, scales, strict=True)
    ]


def _sized(x: Term, axes: Ints, sizes: Ints, policy: _Policy) -> list[_Stretch]:
    if len(sizes) != len(axes) or min(sizes) < 0:
        raise ShapeError(f"{sizes} is not a size >= 0 for each of the axes {axes}")
    olds = [x.shape[axis] for axis in axes]
    scales = [new / old if new != old else 1 for old, new in zip(olds, sizes, strict=True)]
    if policy != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
        sizes = tuple(int(old * scales[0] + 0.5) for old in olds)
    return list(map(_Stretch, axes, olds, sizes, scales))


def _changes(plan: list[_Stretch]) -> list[_Stretch]:
    """The axes that change, the last first."""
    return [s for s in reversed(plan) if (s.new, s.scale, s.region) != (s.old, 1, (0, 1))]


def _nearest(x: Term, stretch: _Stretch, mapping: _Mapping, rounding: _Rounding) -> Term:
    sources, axis = stretch.sources(mapping, np.float32), stretch.axis  # ties fall as in float32
    nudge = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    to_whole = np.floor if rounding in ("floor", "round_prefer_ceil") else np.ceil
    positions = to_whole(sources.astype(float) + nudge).clip(0, stretch.old - 1).astype(np.int64)
    times = stretch.new // max(stretch.old, 1)
    if np.array_equal(positions, np.arange(stretch.old).repeat(times)):  # a view, with no table
        return repeated(x, axis, times)
    return build.gather(x, build.constant(positions), axis)


@dataclass(frozen=True)
class _Filter:
    cubic: float | None = None
    """The coefficient of Keys's cubic, or None for a triangle."""
    antialias: Flag = 0
    exclude_outside: Flag = 0

    def taps(self, sources: np.ndarray, stretch: _Stretch) -> tuple[np.ndarray, np.ndarray]:
        """The positions that each new element is blended from, and their weights: [taps, new]."""
        squeeze = min(stretch.scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.cubic is None else 2) / squeeze)
        TABLE.check(2 * reach * stretch.new, "weights of a resized axis")
        positions = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
        d = np.abs(positions - sources) * squeeze
        if (a := self.cubic) is None:
            weights = np.maximum(1 - d, 0)
        else:
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
            weights = np.select([d < 1, d < 2], [near, far])
        inside = positions.clip(0, stretch.old - 1)
        weights = np.where(inside == positions, weights, 0) if self.exclude_outside else weights
        total = weights.sum(0)
        return inside.astype(np.int64), weights / np.where(total == 0, 1, total)


def _blend(x: Term, stretch: _Stretch, mapping: _Mapping, kernel: _Filter) -> Term:
    positions, weights = kernel.taps(stretch.sources(mapping, np.float64), stretch)
    terms = [
        build.gather(x, build.constant(position), stretch.axis)
        * along(build.constant(weight, x.dtype), stretch.axis, x.ndim)
        for position, weight in zip(positions, weights, strict=True)
    ]
    return reduce(Term.__add__, terms)


def _in_dtype(y: Term, dtype: np.dtype) -> Term:
    if is_integer(dtype) and y.dtype != dtype:
        y = layers.clip(apply(Fn.RINT, y), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return y.astype(dtype)
