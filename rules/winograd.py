"""Winograd's minimal filtering: F(m, 3) makes m x m outputs from (m + 2)² products, not 9 m².

Filters and tiles are evaluated at m + 1 points and at infinity, multiplied there, and interpolated.
"""

from functools import cache

import numpy as np

from tensoregg.rules.conditions import is_float
from tensoregg.rules.dsl import *

Matrix = tuple[tuple[float, ...], ...]

# With fewer channels, the transforms cost more than the products that they save.
MIN_CHANNELS = 8
# Transformed filters that outgrow the caches must serve this many tiles to repay their streaming.
MIN_TILES, MAX_CACHED_BYTES = 16, 8 << 20


@rule(numerics="rounding", trades_infinities=True, phase="lower")
def winograd_2x2(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A 3x3 convolution by F(2, 3), with 2.25 times fewer products."""
    return apply(conv, x, w), lambda: _winograd(conv, x, w, (0, 1, -1))


@rule(numerics="rounding", trades_infinities=True, phase="lower")
def winograd_4x4(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A 3x3 convolution by F(4, 3), with 4 times fewer products."""
    # Points that are nearly each other's reciprocals lose fewer digits than ±1 and ±2.
    return apply(conv, x, w), lambda: _winograd(conv, x, w, (0, 0.625, -0.625, 1.5, -1.5))


def _winograd(conv: ops.Conv, x: Tensor, w: Tensor, points: tuple[float, ...]) -> Tensor:
    require(conv.channels_last and conv.groups == 1, "it is not dense and channels-last")
    require(w.shape[:-2] == (3, 3) and is_float(x), "the kernel is not 3x3 floats")
    require(conv.strides == conv.dilations == (1, 1), "it is strided or dilated")
    prefer(min(w.shape[2:]) >= MIN_CHANNELS, "it has too few channels")
    to_tiles, to_filters, to_outputs = _transforms(points)
    m, side = len(to_outputs), len(to_tiles)
    n, height, width, outputs = shape = apply(conv, x, w).shape
    high = (0, conv.high[0] + -height % m, conv.high[1] + -width % m, 0)

    image = pad(x, conv.padding()[0], high)
    tiles = apply(ops.Windows((1, 2), (side, side), (m, m), (1, 1)), image).moveaxis(3, -1)
    _, down, across, _, _, inputs = tiles.shape
    if side * side * hint(inputs * outputs) * w.dtype.itemsize > MAX_CACHED_BYTES:
        prefer(n * down * across >= MIN_TILES, "its large filters would serve too few tiles")
    left = _both_ways(to_tiles, tiles, 3).transpose((3, 4, 0, 1, 2, 5))
    right = _both_ways(to_filters, w, 0).reshape((side * side, inputs, outputs))
    products = left.reshape((side * side, -1, inputs)) @ right
    products = products.reshape((side, side, n, down, across, outputs))
    y = _both_ways(to_outputs, products.transpose((2, 3, 0, 4, 1, 5)), 2, 4)
    return y.reshape((n, down * m, across * m, outputs)).select(map(Span, shape))


def _both_ways(matrix: Matrix, x: Tensor, first: int, second: int | None = None) -> Tensor:
    down = apply(ops.Combine(first, matrix), x)
    return apply(ops.Combine(first + 1 if second is None else second, matrix), down)


@cache
def _transforms(points: tuple[float, ...]) -> tuple[Matrix, ...]:
    """Toom and Cook's matrices Bᵀ, G and Aᵀ, for which y = Aᵀ ((G w) · (Bᵀ x))."""
    others = [np.delete(points, i) for i in range(len(points))]
    to_tiles = [[*np.poly(roots)[::-1], 0] for roots in others] + [list(np.poly(points)[::-1])]
    weights = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    to_filters = _evaluations(points, 3) / np.array([*weights, 1])[:, None]
    to_outputs = _evaluations(points, len(points) - 1).T
    matrices = (np.array(to_tiles, float), to_filters, to_outputs)
    return tuple(tuple(map(tuple, (matrix + 0.0).tolist())) for matrix in matrices)


def _evaluations(points: tuple[float, ...], length: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of `length` coefficients at `points` and infinity."""
    return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])
