"""A transposed convolution, without the zeros that it spreads between its input's elements."""

from dataclasses import replace

from tensoregg.rules.dsl import *


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def transposed_conv_to_phases(
    conv: ops.Conv, spread: ops.Update, x: Tensor, zeros: Scalar, w: Tensor
) -> Rewrite:
    """Every s-th output meets every s-th weight: convolve x with each phase, and interleave."""

    def interleaved() -> Tensor:
        require(not conv.channels_last and set(conv.strides) == {1}, "it is no transposed one")
        require(number_of(zeros) == 0, "what lies between the elements is not zero")
        steps = spread.steps[2:]
        whole = x.shape[:2] == zeros.shape[:2] and spread.steps[:2] == (1, 1)
        require(whole and min(steps) > 0, "it does not spread an image")
        prefer(max(steps) > 1, "there is one phase")
        shape = apply(conv, zeros, w).shape
        filters = _phase_filters(conv, w, steps)
        low, high, kept = [], [], list(map(Span, shape[:2]))
        for i, step in enumerate(steps):
            lead, length = conv.low[i] + spread.starts[2 + i], shape[2 + i]
            first = step - 1 - lead % step
            positions = (first + length - 1) // step + 1
            low.append(lead // step)
            reach = positions + filters.shape[2 + i] - 1
            high.append(max(reach - low[-1] - x.shape[2 + i], 0))
            kept.append(Span(length, first))
        dense = replace(conv, dilations=(1,) * conv.rank, low=tuple(low), high=tuple(high))
        return _interleave(apply(dense, x, filters), conv.groups, steps).select(kept)

    return apply(conv, apply(spread, zeros, x), w), interleaved


def _phase_filters(conv: ops.Conv, w: Tensor, steps: Shape) -> Tensor:
    """Filters [group * phase * o, c, *taps], in which phase r takes w[s - 1 - r :: s]."""
    spans = conv.windows(w.shape[2:]).spans
    sizes = [(-(-span // step), step) for span, step in zip(spans, steps, strict=True)]
    blank = scalar(0, w.dtype, (*w.shape[:2], *(taps * step for taps, step in sizes)))
    dense = apply(ops.Update((0,) * w.ndim, (1, 1, *conv.dilations)), blank, w)
    split = dense.reshape((conv.groups, -1, w.shape[1], *sum(sizes, ())))
    split = split[(..., *[slice(None), slice(None, None, -1)] * conv.rank)]
    tap_axes, phase_axes = (range(first, split.ndim, 2) for first in (3, 4))
    filters = split.transpose((0, *phase_axes, 1, 2, *tap_axes))
    return filters.reshape((-1, w.shape[1], *(taps for taps, _ in sizes)))


def _interleave(y: Tensor, groups: int, steps: Shape) -> Tensor:
    """From [n, group * phase * o, *positions] to [n, group * o, *(positions * phase)]."""
    rank, positions = len(steps), y.shape[2:]
    split = y.reshape((y.shape[0], groups, *steps, -1, *positions))
    pairs = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    extents = (count * step for count, step in zip(positions, steps, strict=True))
    return split.transpose((0, 1, 2 + rank, *pairs)).reshape((y.shape[0], -1, *extents))
