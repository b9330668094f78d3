"""Linear layers that commute with their neighbours, or that merge with those beside them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tensoregg.rules.conditions import MIN_THINNING, is_float, resized
from tensoregg.rules.dsl import *

# A resampling has at most so many steps, counted on every path: bicubic taps along two axes.
MAX_RESAMPLING = 256
# Each sibling's proposal lists them all, so their number is bounded.
MAX_SIBLINGS = 256
# Merged products are held together. So only a few are merged, unless they are narrow.
FEW_SIBLINGS, MAX_MERGED_COLUMNS = 4, 1024


def _conv(x: Tensor, w: Tensor, padding: int = 0) -> Tensor:
    return apply(ops.Conv((1,), (1,), (padding,), (padding,), 1, channels_last=False), x, w)


def _weights(x: Tensor, *shape: int) -> Tensor:
    return constant(np.random.default_rng(shape).standard_normal(shape) * 4, x.dtype)


def _branches(x: Tensor) -> Tensor:
    c = x.shape[1]
    wide, narrow = _conv(x, _weights(x, c, c, 3), 1), _conv(x, _weights(x, c, c, 1))
    return (wide + _weights(x, c, 1)) + (narrow + x * _weights(x, 1, c, 1))


def _totals(x: Tensor, groups: Tensor, count: int) -> Tensor:
    return apply(ops.Scatter(Fn.ADD), scalar(0, x.dtype, (count, x.shape[1])), groups, x)


def _interpolated(x: Tensor) -> Tensor:
    left, right = (gather(x, constant([0, 0, i, 1]), 2) for i in (0, 1))
    return left + (right - left) * constant([0, 0.25, 0.5, 0.75], x.dtype)


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[
        Example("bmk bm2 k", lambda x, y, w: concatenate([x, y], 2) @ pad(w, [1], [1], 3)[:, None]),
    ],
)
def multiply_each_part(x: Tensor, w: Tensor) -> Rewrite:
    """[a b] @ w = a @ w[:k] + b @ w[k:], where a part repeats rows that need multiplying once, or
    is a product that a thin w would shorten.
    """

    def by_parts() -> Tensor:
        joined = x.args[0] if isinstance(x.op, ops.Reshape) else x
        is_joined = joined.op == ops.Concat(joined.ndim - 1) and joined.shape[-1] == x.shape[-1]
        require(is_joined, "no parts lie side by side")
        is_thin = MIN_THINNING * hint(w.shape[-1]) <= hint(w.shape[-2])
        shortens = is_thin and any(isinstance(part.op, ops.MatMul) for part in joined.args)
        prefer(shortens or any(map(_repeats, joined.args)), "no part would take less work")
        first, *rest = (
            part.reshape((*x.shape[:-1], part.shape[-1])) @ w[..., span, :]
            for part, span in _spans(joined)
        )
        return sum(rest, first)

    return x @ w, by_parts


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[Example("b2n b3n o53", lambda x, y, w: _conv(concatenate([x, y], 1), w, 1))],
)
def convolve_each_part(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """The same for channels, as where a decoder joins an upsampled image to a finer one."""

    def by_parts() -> Tensor:
        require(x.op == ops.Concat(conv.channel_axis), "no parts lie side by side")
        require(conv.groups == 1, "it is grouped")
        prefer(set(conv.filter_shape(w.shape)[0]) == {1}, "the kernel is not 1x1")
        prefer(any(map(_repeats, x.args)), "no part is gathered or repeated")
        first, *rest = (
            apply(conv, part, w[..., span, :] if conv.channels_last else w[:, span])
            for part, span in _spans(x)
        )
        return sum(rest, first)

    return apply(conv, x, w), by_parts


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[Example("bc2 oc1", lambda x, w: _conv(_interpolated(x), w))],
)
def upsample_after_conv(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A 1x1 convolution of an image that is resampled is the convolution, resampled."""

    def resampled() -> Tensor:
        is_plain = set(conv.strides) == {1} and not any(conv.low + conv.high)
        require(is_plain and set(conv.filter_shape(w.shape)[0]) == {1}, "the kernel is not 1x1")
        return _before_resampling(lambda source: apply(conv, source, w), x, conv.channel_axis)

    return apply(conv, x, w), resampled


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[Example("bm2c co", lambda x, w: gather(x, constant([0, 0, 1]), 2) @ w)],
)
def upsample_after_matmul(x: Tensor, w: Tensor) -> Rewrite:
    """The same for a product with each pixel's channels."""

    def resampled() -> Tensor:
        image = x.args[0] if isinstance(x.op, ops.Reshape) else x
        is_image = image.ndim > 2 == w.ndim and image.shape[-1] == x.shape[-1]
        require(is_image, "its rows are not the pixels of an image")
        product = _before_resampling(lambda source: source @ w, image, image.ndim - 1)
        return product.reshape((x.shape[0], w.shape[1]))

    return x @ w, resampled


@rule(numerics="exact", phase="explore")
def repeat_after_map(
    f: ops.Map, before: Tensors, x: Tensor, copies: Shape, shape: Shape, after: Tensors
) -> Rewrite:
    """f(x.repeat(k)) = f(x).repeat(k)"""

    def repeated() -> Tensor:
        require(all(isinstance(s.op, ops.Scalar) for s in before + after), "an operand varies")
        left, right = ([resized(s, x.shape) for s in side] for side in (before, after))
        return apply(f, *left, x, *right).broadcast_to(copies).reshape(shape)

    return apply(f, *before, x.broadcast_to(copies).reshape(shape), *after), repeated


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[Example("mk kn m<3", lambda x, w, i: _totals(x @ w, i, 3))],
)
def multiply_after_scatter(
    scatter: ops.Scatter, zeros: Scalar, indices: Tensor, x: Tensor, w: Tensor
) -> Rewrite:
    """The rows of x @ w, added up by group, are the rows of x so added, times w."""

    def of_totals() -> Tensor:
        require(scatter.fn is Fn.ADD and number_of(zeros) == 0, "the rows are not added to zeros")
        require(x.ndim == 2, "it is a batch of products")
        prefer(zeros.shape[0] < x.shape[0], "there are more groups than rows")
        return _totals(x, indices, zeros.shape[0]) @ w

    return apply(scatter, zeros, indices, x @ w), of_totals


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[Example("bcn", _branches)],
)
def merge_parallel_convs(a: Tensor, b: Tensor) -> Rewrite:
    """Convolutions of one image that are added up, with it or not, are one, as in RepVGG."""

    def one() -> Tensor:
        summands = list(_summands(a + b))
        convs = [y for y in summands if isinstance(y.op, ops.Conv) and y.args[1].is_constant]
        require(convs and is_float(a), "no summand is a convolution by constants")
        widest = max(convs, key=lambda y: y.args[1].size)
        filters = [_as_filters(y, widest) for y in summands]
        first, *others = filter(None, filters)
        require(others, "no other summand is a part of that convolution")
        rest = [y for y, w in zip(summands, filters, strict=True) if w is None]
        merged = apply(widest.op, widest.args[0], sum(others, first))
        if biases := [y for y in rest if y.is_constant]:
            merged += sum(biases[1:], biases[0])
        return sum((y for y in rest if not y.is_constant), merged)

    return a + b, one


@rule(
    numerics="exact",
    phase="plan",
    examples=[Example("mk kn kp k1", lambda x, *ws: concatenate([x @ w for w in ws], 1))],
)
def merge_sibling_products(x: Tensor, w: Tensor) -> Rewrite:
    """Any number of x @ u, x @ v, ..., such as queries, keys and values, are slices of one."""

    def sliced() -> Tensor:
        require(_is_given(w), "the second factor is computed")
        users = users_of(x)
        prefer(len(users) <= MAX_SIBLINGS, f"its first factor has more than {MAX_SIBLINGS} users")
        products = (y for y in users if isinstance(y.op, ops.MatMul) and y.args[0] is x)
        weights = [y.args[1] for y in products if y.args[1].is_constant == w.is_constant]
        weights = list(dict.fromkeys(filter(_is_given, weights)))
        prefer(len(weights) > 1, "no other product has that first factor")
        widest = max(MAX_MERGED_COLUMNS, FEW_SIBLINGS * max(hint(u.shape[-1]) for u in weights))
        prefer(sum(u.shape[-1] for u in weights) <= widest, "all would be in memory at once")
        start = sum(u.shape[-1] for u in weights[: weights.index(w)])
        return (x @ concatenate(weights, -1))[..., start : start + w.shape[-1]]

    return x @ w, sliced


def _is_given(w: Tensor) -> bool:
    while isinstance(w.op, ops.Reshape | ops.Transpose | ops.Slice):
        w = w.args[0]
    return w.is_constant or isinstance(w.op, ops.Input)


def _repeats(x: Tensor) -> bool:
    while isinstance(x.op, ops.Reshape | ops.Transpose):
        x = x.args[0]
    is_stretched = isinstance(x.op, ops.Gather | ops.Broadcast) and not x.is_constant
    return x.is_constant or (is_stretched and hint(x.args[0].size) < hint(x.size))


def _spans(joined: Tensor) -> Iterator[tuple[Tensor, slice]]:
    assert isinstance(joined.op, ops.Concat)
    extents = [part.shape[joined.op.axis] for part in joined.args]
    for part, n, end in zip(joined.args, extents, accumulate(extents), strict=True):
        yield part, slice(end - n, end)


def _before_resampling(layer: Callable[[Tensor], Tensor], x: Tensor, channels: int) -> Tensor:
    """`layer(x)`, for one that mixes only channels, on the image that `x` is upsampled from."""
    source, steps = _resampling(x, channels)
    prefer(source.size < x.size, "the image is not upsampled")
    new = {source: layer(source)}
    for step in steps:
        operands = (new[y] if y in new else compact(y) for y in step.args)
        if isinstance(step.op, ops.Map):
            new[step] = apply(step.op.fn, *operands)
        else:
            new[step] = apply(step.op, new[step.args[0]], step.args[1])
    return new[x]


def _resampling(x: Tensor, channels: int) -> tuple[Tensor, list[Tensor]]:
    """One tensor, and the steps by which `x` is linear in it, alike in each channel."""
    steps: list[Tensor] = []
    sources, pending = set(), [x]
    while pending:
        y = pending.pop()
        varying = [arg for arg in y.args if not arg.is_constant]
        match y.op:
            case ops.Gather(axis) if axis != channels and y.args[1].ndim == 1:
                pending.append(y.args[0])
            case ops.Map(Fn.ADD | Fn.SUB) if len(varying) == 2 and _is_sampled(y):
                pending += varying
            case ops.Map(Fn.MUL) if len(varying) == 1 and _is_sampled(y):
                weights = compact(y.args[y.args[0] is varying[0]])
                require(weights.shape[channels] == 1, "the channels are resampled differently")
                pending += varying
            case _:
                sources.add(y)
                continue
        steps.append(y)
        require(len(steps) <= MAX_RESAMPLING, "it is resampled in too many steps")
    require(steps and len(sources) == 1, "it is no resampling of one image")
    return sources.pop(), list(dict.fromkeys(reversed(steps)))


def _is_sampled(x: Tensor) -> bool:
    for _ in range(MAX_RESAMPLING):
        if not isinstance(x.op, ops.Map) or x.op.fn not in (Fn.ADD, Fn.SUB, Fn.MUL):
            break
        x = x.args[x.args[0].is_constant]
    return isinstance(x.op, ops.Gather)


def _summands(total: Tensor) -> Iterator[Tensor]:
    pending = list(reversed(total.args))
    while pending:
        y = pending.pop()
        if applies(y, Fn.ADD) and len(users_of(y)) == 1:
            pending += reversed(y.args)
        else:
            yield y


def _as_filters(y: Tensor, widest: Tensor) -> Tensor | None:
    """The filters with which the convolution `widest` would give `y`, if there are any."""
    (x, w), conv = widest.args, widest.op
    assert isinstance(conv, ops.Conv)
    kernel, inputs, outputs = conv.filter_shape(w.shape)
    if isinstance(op := y.op, ops.Conv) and y.args[0] is x and y.args[1].is_constant:
        if replace(op, low=conv.low, high=conv.high) != conv:
            return None
        filters, low = y.args[1], op.low
    elif (scale := _scale_of(y, x, conv.channel_axis)) and set(conv.strides) == {1}:
        picks = np.arange(outputs)[:, None] % inputs == np.arange(inputs)
        matrix, units = constant(picks, x.dtype) * scale.reshape((-1, 1)), (1,) * conv.rank
        if conv.channels_last:
            filters = matrix.mT.reshape((*units, inputs, outputs))
        else:
            filters = matrix.reshape((outputs, inputs, *units))
        low = (0,) * conv.rank
    else:
        return None
    before = np.subtract(conv.low, low)
    after = np.subtract(kernel, conv.filter_shape(filters.shape)[0]) - before
    if min(*before, *after) < 0 or (before.any() and set(conv.dilations) != {1}):
        return None
    low, high = ((*n, 0, 0) if conv.channels_last else (0, 0, *n) for n in (before, after))
    return pad(filters, low, high)


def _scale_of(y: Tensor, x: Tensor, channels: int) -> Tensor | None:
    """The constant for each channel by which `y` is `x`."""
    if y is x:
        return scalar(1, x.dtype, (1,))
    if applies(y, Fn.MUL) and x in y.args:
        scale = y.args[y.args[0] is x]
        if scale.is_constant and (core := compact(scale)).size == core.shape[channels]:
            return core
    return None
