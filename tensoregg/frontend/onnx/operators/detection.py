"""The operators of object detectors."""

from functools import reduce
from typing import Literal

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.sampling import Tap, corners, linear_taps
from tensoregg.frontend.onnx.operators.selection import chosen
from tensoregg.frontend.onnx.table import Context, Flag, Ints, operator
from tensoregg.frontend.positions import (
    coordinates,
    descending_order,
    is_shaped,
    rows,
    stacked,
    unraveled,
)
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import BOOL, INT64
from tensoregg.ir.scopes import Scope
from tensoregg.ir.spans import Span

_LIKELY_RIVALS = 16


@operator("RoiAlign")
def roi_align(
    x: Term,
    regions: Term,
    items: Term,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
    node: Context,
) -> Term:
    if x.ndim != 4 or not is_shaped(regions, (items.size, 4)):
        raise ShapeError(f"{regions.type} is not four edges for each of {items.size} regions")
    centred = coordinate_transformation_mode == "half_pixel"
    # The axes are: region, row of bins, column of bins, row in a bin, column in a bin.
    edges = (layers.widened(regions) * spatial_scale - 0.5 * centred).mT[..., *[None] * 4]
    taps, counts, used = [], [], scalar(True, BOOL)
    for axis, bins in enumerate((output_height, output_width)):
        start, size = edges[1 - axis], edges[3 - axis] - edges[1 - axis]
        width = (size if centred else build.maximum(size, 1)) / bins
        count = scalar(sampling_ratio, width.dtype) if sampling_ratio else apply(Fn.CEIL, width)
        most = sampling_ratio or node.extents(build.maximum(count.max(), 1).astype(INT64))[0]
        shape = (1, bins, 1, most, 1) if axis == 0 else (1, 1, bins, 1, most)
        bin, sample = (i.astype(width.dtype) for i in coordinates(shape)[1 + axis :: 2])
        taps.append(
            _clamped_taps(start + bin * width + (sample + 0.5) * width / count, x.shape[2 + axis])
        )
        counts.append(count)
        used = used & (sample < count)

    item = build.position(items, x.shape[0])[..., *[None] * 4]
    pixels, used = corners(layers.widened(x), item, taps), used[..., None]
    if mode == "avg":
        shares = reduce(Term.__add__, pixels) / build.maximum(counts[0] * counts[1], 1)[..., None]
        y = build.where(used, shares, 0).sum((3, 4))
    else:  # of the weighted corners, not of their sums, as the standard's tests have it
        y = build.where(used, reduce(build.maximum, pixels), -np.inf).max((3, 4))
        y = build.where(used.reduce(Fn.OR, (3, 4)), y, 0)
    return y.moveaxis(-1, 1).astype(x.dtype)


def _clamped_taps(place: Term, extent: int) -> list[Tap]:
    """Within one pixel of the image, a sample moves to its edge. Further out it is zero."""
    near = (place >= -1) & (place <= extent)
    return linear_taps(build.where(near, layers.clip(place, 0, extent - 1), -2))


@operator("MaxRoiPool")
def max_roi_pool(x: Term, regions: Term, *, pooled_shape: Ints, spatial_scale: float) -> Term:
    if x.ndim != 4 or regions.shape[1:] != (5,) or len(pooled_shape) != 2:
        raise ShapeError(f"{regions.type} is not an image of {x.type} and four edges a region")
    scaled = layers.widened(regions[:, 1:]).mT[..., None, None] * spatial_scale
    edges = apply(Fn.TRUNC, scaled + apply(Fn.COPYSIGN, 0.5, scaled))
    y, filled = build.gather(x, regions[:, 0].astype(INT64)), []
    for axis, bins in enumerate(pooled_shape):
        start, extent = edges[1 - axis], x.shape[2 + axis]
        width = build.maximum(edges[3 - axis] - start + 1, 1) / bins
        bin, pixel = (i.astype(start.dtype) for i in coordinates((bins, extent)))
        low, high = apply(Fn.FLOOR, bin * width), apply(Fn.CEIL, (bin + 1) * width)
        inside = (pixel >= start + low) & (pixel < start + high)
        lines = y.moveaxis(2, -1)[..., None, :]  # the axis is pooled last, so both end in order
        y = build.where(inside[:, None, None], lines, -np.inf).max(-1)
        filled.append(inside.reduce(Fn.OR, -1))
    return build.where(filled[0][:, None, :, None] & filled[1][:, None, None], y, 0)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Term,
    scores: Term,
    most: Term | None = None,
    overlap_limit: Term | None = None,
    score_limit: Term | None = None,
    *,
    center_point_box: Flag,
    node: Context,
) -> Term:
    if scores.ndim != 3 or not is_shaped(boxes, (scores.shape[0], scores.shape[2], 4)):
        raise ShapeError(f"{boxes.type} and {scores.type} are not boxes and their scores")
    if most is None or scores.size == 0:
        return scalar(0, INT64, (0, 3))
    flat, count = rows(scores, 3), scores.shape[2]
    offsets = (
        build.iota(flat.size)
        if score_limit is None
        else chosen(flat > score_limit.reshape(()), node)
    )
    # By image and class, and within those the best first.
    offsets = build.gather(offsets, descending_order(build.gather(flat, offsets), 0))
    offsets = build.gather(offsets, build.sort(offsets // count, 0, positions=True))
    image, kind, box = unraveled(offsets, scores.shape)

    edges = build.gather(rows(boxes, 2), image * count + box).mT
    a, b = edges[:2], edges[2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
    corners = build.concatenate([build.minimum(a, b), build.maximum(a, b)], 0)
    limit = scalar(0, boxes.dtype) if overlap_limit is None else overlap_limit.reshape(())
    is_kept = _survivors(corners, offsets // count, most.reshape(()), limit, node.scope)
    return build.gather(stacked([image, kind, box], 1), chosen(is_kept, node))


def _survivors(corners: Term, groups: Term, most: Term, limit: Term, scope: Scope) -> Term:
    """Which boxes overlap none that their group has kept, as long as it has fewer than `most`."""
    loop, boxes = scope.loop(groups.size), groups.size
    is_kept = loop.carry(scalar(False, BOOL, groups.shape))
    kept = loop.carry(scalar(0, corners.dtype, corners.shape))
    filled, group = loop.carry(scalar(0, INT64)), loop.carry(scalar(-1, INT64))

    here = Span(1, loop.index)
    box, own_group = corners.select([Span(4), here]), groups.select([here]).reshape(())
    rivals = build.where(apply(Fn.EQ, own_group, group), filled, 0)
    slot = loop.size(rivals, high=boxes - 1, likely=_LIKELY_RIVALS)
    others = kept.select([Span(4), Span(slot)])
    common = _area(build.maximum(others[:2], box[:2]), build.minimum(others[2:], box[2:]))
    union = _area(others[:2], others[2:]) + _area(box[:2], box[2:]) - common
    stays = (rivals < most) & ~(common / union > limit).reduce(Fn.OR)
    after = [
        build.update(is_kept, [here], stays),
        build.update(kept, [Span(4), Span(1, slot)], box),
        rivals + stays.astype(INT64),
        own_group,
    ]
    return loop.close(after, known=[corners, groups])[0]


def _area(low: Term, high: Term) -> Term:
    sides = layers.relu(high - low)
    return sides[0] * sides[1]
