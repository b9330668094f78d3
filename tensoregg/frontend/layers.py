"""The layers of neural networks, spelled out as terms for every front end.

Each is written as its textbook formula, and making it fast is left to the rules. Images are
channels first. A layer of several steps computes float16 in float32, and rounds once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend.positions import is_shaped
from tensoregg.ir import Axes, Fn, Shape, Term, apply, build, scalar
from tensoregg.ir.dims import equal, maximum
from tensoregg.ir.dtypes import computed_in, is_float
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Number, Operand
from tensoregg.ir.types import ceil_div

_Settings = ParamSpec("_Settings")

# The cubic's coefficient in Hendrycks and Gimpel's tanh approximation of GELU.
_GELU_CUBIC = 0.044715
# A mean this many times the size of batch norm's results costs them four bits if it is folded.
_MAX_FOLDED_OFFSET = 16


def widened(x: Term) -> Term:
    """`x` in the dtype that it is computed in."""
    return x.astype(computed_in(x.dtype))


def _rounded_once(
    layer: Callable[Concatenate[Term, _Settings], Term],
) -> Callable[Concatenate[Term, _Settings], Term]:
    @wraps(layer)
    def rounded(x: Term, /, *args: _Settings.args, **kwargs: _Settings.kwargs) -> Term:
        if not is_float(x.dtype):
            raise DTypeError(f"{layer.__name__} needs floats, but got {x.type}")
        return layer(widened(x), *args, **kwargs).astype(x.dtype)

    return rounded


def relu(x: Term) -> Term:
    return build.maximum(x, 0)


def clip(x: Term, low: Term | Number | None, high: Term | Number | None) -> Term:
    x = x if low is None else build.maximum(x, low)
    return x if high is None else build.minimum(x, high)


@_rounded_once
def sigmoid(x: Term) -> Term:
    return 1 / (1 + apply(Fn.EXP, -x))


@_rounded_once
def softplus(x: Term) -> Term:
    """log(1 + exp(x)), in a form that does not overflow."""
    return relu(x) + apply(Fn.LOG1P, apply(Fn.EXP, -apply(Fn.ABS, x)))


@_rounded_once
def gelu(x: Term, *, approximate: bool = False) -> Term:
    if approximate:
        gate = apply(Fn.TANH, (x + x * x * x * _GELU_CUBIC) * math.sqrt(2 / math.pi))
    else:
        gate = apply(Fn.ERF, x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1)


@_rounded_once
def softmax(x: Term, axes: int | Iterable[int] = -1) -> Term:
    over = x.axes(axes)
    weights = apply(Fn.EXP, x - x.max(over, keepdims=True))
    return weights / weights.sum(over, keepdims=True)


@_rounded_once
def log_softmax(x: Term, axes: int | Iterable[int] = -1) -> Term:
    over = x.axes(axes)
    shifted = x - x.max(over, keepdims=True)
    return shifted - apply(Fn.LOG, apply(Fn.EXP, shifted).sum(over, keepdims=True))


def log_sum_exp(x: Term, axes: Axes, exp: Fn = Fn.EXP, log: Fn = Fn.LOG) -> Term:
    """log(sum(exp(x))) over `axes`, which are kept with extent one. It does not overflow."""
    peak = x.max(axes, keepdims=True)
    shift = build.where(apply(Fn.ABS, peak) < math.inf, peak, 0)
    return apply(log, apply(exp, x - shift).sum(axes, keepdims=True)) + shift


@_rounded_once
def mean(x: Term, axes: int | Iterable[int] | None = None, *, keepdims: bool = False) -> Term:
    over = x.axes(axes)
    return x.sum(over, keepdims=keepdims) / math.prod(x.shape[axis] for axis in over)


def moments(x: Term, axes: int | Iterable[int]) -> tuple[Term, Term]:
    """The mean and the variance over `axes`, which are kept with extent one."""
    over = x.axes(axes)
    center = mean(x, over, keepdims=True)
    return center, mean((x - center) * (x - center), over, keepdims=True)


@_rounded_once
def standardize(x: Term, axes: int | Iterable[int], epsilon: float) -> Term:
    """`x` with mean zero and variance one over `axes`."""
    center, variance = moments(x, axes)
    return (x - center) * (1 / apply(Fn.SQRT, variance + epsilon))


def layer_norm(
    x: Term,
    scale: Term | None = None,
    shift: Term | None = None,
    *,
    axes: int | Iterable[int] = -1,
    epsilon: float = 1e-5,
) -> Term:
    y = standardize(x, axes, epsilon)
    y = y if scale is None else y * scale
    return y if shift is None else y + shift


@_rounded_once
def batch_norm(
    x: Term, gain: Term, bias: Term, center: Term, variance: Term, *, epsilon: float = 1e-5
) -> Term:
    """Normalisation by known statistics, one of each for a channel."""
    gain, bias, center, variance = (p.astype(x.dtype) for p in (gain, bias, center, variance))
    scale = gain / apply(Fn.SQRT, variance + epsilon)
    if _is_small_offset(center * scale, gain, bias):
        return x * per_channel(scale, x) + per_channel(bias - center * scale, x)
    return (x - per_channel(center, x)) * per_channel(scale, x) + per_channel(bias, x)


def _is_small_offset(*terms: Term) -> bool:
    """Whether the first is known to be so near the others in size that it may be scaled first."""
    if not all(term.is_known for term in terms):
        return False
    offset, *others = (abs(values).max(initial=0) for values in evaluate(terms))
    return bool(offset <= _MAX_FOLDED_OFFSET * sum(others))


def per_channel(values: Term, x: Term) -> Term:
    """One value for each channel of `x`, shaped to broadcast against it."""
    if not is_shaped(values, x.shape[1 : 1 + max(values.ndim, 1)]):
        raise ShapeError(f"{values.type} does not hold one value for each channel of {x.type}")
    return values.reshape((1, *values.shape, *(1,) * (x.ndim - 1 - values.ndim)))


def biased(x: Term, bias: Term | None) -> Term:
    return x if bias is None else x + per_channel(bias, x)


@dataclass(frozen=True)
class Sliding:
    """How a window slides over the last axes of an image, padded by `low` and `high`.

    With `ceil`, a last window that overhangs the padding is kept, unless it starts in it.
    """

    sizes: Shape
    strides: Shape
    dilations: Shape
    low: Shape
    high: Shape
    ceil: bool = False

    def __post_init__(self) -> None:
        steps, pads = self.sizes + self.strides + self.dilations, self.low + self.high
        lengths = set(map(len, (self.sizes, self.strides, self.dilations, self.low, self.high)))
        if len(lengths) != 1 or min(steps, default=0) < 1 or any(pad < 0 for pad in pads):
            raise ShapeError(
                f"a window needs a positive size, stride and dilation and two pads >= 0 for each "
                f"axis, but got sizes {self.sizes}, strides {self.strides}, dilations "
                f"{self.dilations} and pads {self.low} and {self.high}"
            )

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.sizes, self.dilations, strict=True))

    @property
    def axes(self) -> Axes:
        """The axes that it slides over, which are also those within a window of `over`."""
        return tuple(range(-len(self.sizes), 0))

    @property
    def settings(self) -> dict[str, Any]:
        """As the keywords of a convolution."""
        return {name: getattr(self, name) for name in ("strides", "dilations", "low", "high")}

    def same_padding(self, extents: Shape) -> list[int]:
        """The padding of each axis, in all, that gives ceil(extent / stride) windows."""
        axes = zip(extents, self.spans, self.strides, strict=True)
        return [maximum(span - 1 - (extent - 1) % stride, 0) for extent, span, stride in axes]

    def over(self, x: Term, fill: Operand, beyond: Number | None = None) -> Term:
        """The windows of `x`, padded with `fill`, and with `beyond` where they overhang that."""
        if x.ndim < len(self.sizes):
            raise ShapeError(f"{x.type} has too few axes for a window of shape {self.sizes}")
        lead = (0,) * (x.ndim - len(self.sizes))
        overhang = self.overhang(x.shape[len(lead) :])
        if beyond is None:
            high = (a + b for a, b in zip(self.high, overhang, strict=True))
            x = build.pad(x, lead + self.low, (*lead, *high), fill)
        else:
            x = build.pad(x, lead + self.low, lead + self.high, fill)
            x = build.pad(x, (0,) * x.ndim, lead + overhang, beyond)
        return build.windows(x, self.axes, self.sizes, self.strides, self.dilations)

    def overhang(self, extents: Shape) -> Shape:
        """How far the last window on each axis reaches past the padding."""
        overhang = []
        for extent, span, stride, low, high in zip(
            extents, self.spans, self.strides, self.low, self.high, strict=True
        ):
            slack = low + extent + high - span
            last = ceil_div(slack, stride) * stride
            overhang.append(last - slack if self.ceil and last >= 0 and last < low + extent else 0)
        return tuple(overhang)


def max_pool(x: Term, window: Sliding) -> Term:
    return window.over(x, Fn.MAX.identity(x.dtype)).max(window.axes)


@_rounded_once
def average_pool(x: Term, window: Sliding, *, count_padding: bool = False) -> Term:
    total = window.over(x, 0).sum(window.axes)
    ones = scalar(1, x.dtype, x.shape[-len(window.sizes) :])
    counted = window.over(ones, int(count_padding), beyond=0)
    if counted is window.over(ones, 1, beyond=1):
        return total / math.prod(window.sizes)
    return total / counted.sum(window.axes)


def pad_or_crop(x: Term, low: Sequence[int], high: Sequence[int], fill: Operand = 0) -> Term:
    """Padding, in which a negative width takes elements away."""
    padded = build.pad(x, (max(n, 0) for n in low), (max(n, 0) for n in high), fill)
    return cropped(padded, low, high)


def cropped(x: Term, low: Sequence[int], high: Sequence[int]) -> Term:
    """`x` less what the negative ones among these pads take away."""
    cuts = ((n, min(0, a), min(0, b)) for n, a, b in zip(x.shape, low, high, strict=True))
    kept = [Span(n + a + b, -a) for n, a, b in cuts]
    if any(span.count < 0 for span in kept):
        raise ShapeError(f"pads {tuple(low)} and {tuple(high)} take more than all of {x.type}")
    return x.select(kept)


def conv_transpose(
    x: Term,
    w: Term,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[int],
    high: Sequence[int],
    groups: int = 1,
) -> Term:
    """The transpose of a convolution, with weights [c, o / groups, *kernel].

    `low` and `high` elements are taken from the ends of the full result, and a negative count adds
    zeros. It is a convolution of x, spread out by the strides, with the weights turned round.
    """
    if not (x.ndim == w.ndim > 2 and groups > 0 and equal(x.shape[1], w.shape[0])) or (
        w.shape[0] % groups or min(strides) < 1
    ):
        raise ShapeError(
            f"a transposed convolution in {groups} group(s) needs shapes [n, c, ...] and "
            f"[c, o / groups, ...] and positive strides, but got {x.type}, {w.type} and {strides}"
        )
    channels, width, *kernel = w.shape
    flipped = w[(slice(None), slice(None), *[slice(None, None, -1)] * len(kernel))]
    filters = flipped.reshape((groups, channels // groups, width, *kernel)).moveaxis(1, 2)
    filters = filters.reshape((groups * width, channels // groups, *kernel))

    places = [Span(n, 0, s) for n, s in zip(x.shape, (1, 1, *strides), strict=True)]
    spread = build.update(
        scalar(0, x.dtype, (span.at(span.count - 1) + 1 for span in places)), places, x
    )
    reach = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
    before, after = ([r - n for r, n in zip(reach, cut, strict=True)] for cut in (low, high))
    y = build.conv(
        spread,
        filters,
        dilations=dilations,
        low=(max(n, 0) for n in before),
        high=(max(n, 0) for n in after),
        groups=groups,
    )
    return cropped(y, [0, 0, *before], [0, 0, *after])
