"""The layers of neural networks that NumPy lacks, for `jit` functions and for plain arrays.

Inside a traced function a layer becomes part of that function's program. On plain arrays it is
compiled on its own, once for each set of shapes. Conventions are PyTorch's.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.errors import ArgumentError, DTypeError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.attention import attention as scaled_attention
from tensoregg.frontend.numpy import Traced, as_term, is_traced
from tensoregg.frontend.plain import plain_array
from tensoregg.ir import Fn, Graph, Shape, Term, apply, build, scalar
from tensoregg.ir.dtypes import is_integer

__all__ = [
    "attention", "avg_pool", "batch_norm", "conv", "conv_transpose", "gelu", "layer_norm",
    "log_softmax", "max_pool", "q_multiply_shift", "relu", "rms_norm", "sigmoid", "silu", "softmax",
    "softplus",
]  # fmt: skip

_Ints = int | Sequence[int]
_Padding = int | Sequence[int | tuple[int, int]] | Literal["same"]

# More layers than a network has distinct shapes, so that running one by layers compiles it once.
_KEPT_PROGRAMS = 256


def relu(x: ArrayLike) -> np.ndarray:
    return _run(layers.relu, x)


def sigmoid(x: ArrayLike) -> np.ndarray:
    return _run(layers.sigmoid, x)


def silu(x: ArrayLike) -> np.ndarray:
    """x * sigmoid(x)."""
    return _run(lambda x: x * layers.sigmoid(x), x)


def softplus(x: ArrayLike) -> np.ndarray:
    """log(1 + exp(x)), without overflow."""
    return _run(layers.softplus, x)


def gelu(x: ArrayLike, *, approximate: bool | Literal["none", "tanh"] = False) -> np.ndarray:
    """x times the normal distribution function of x, or with `approximate`, its tanh form."""
    if approximate not in (False, "none", True, "tanh"):
        raise ArgumentError(f"approximate must be a bool, 'none' or 'tanh', not {approximate!r}")
    return _run(lambda x: layers.gelu(x, approximate=approximate in (True, "tanh")), x)


def softmax(x: ArrayLike, axis: _Ints = -1) -> np.ndarray:
    return _run(lambda x: layers.softmax(x, _axes(axis)), x)


def log_softmax(x: ArrayLike, axis: _Ints = -1) -> np.ndarray:
    return _run(lambda x: layers.log_softmax(x, _axes(axis)), x)


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: _Ints = -1,
    eps: float = 1e-5,
) -> np.ndarray:
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the statistics of `axis`."""

    def layer(x: Term, weight: Term | None, bias: Term | None) -> Term:
        return layers.layer_norm(x, weight, bias, axes=_axes(axis), epsilon=_real("eps", eps))

    return _run(layer, x, weight, bias)


def rms_norm(
    x: ArrayLike, weight: ArrayLike | None = None, *, axis: _Ints = -1, eps: float = 1e-6
) -> np.ndarray:
    """x / sqrt(mean(x * x) + eps) * weight, with the mean over `axis`."""

    def layer(x: Term, weight: Term | None) -> Term:
        wide = layers.widened(x)
        power = layers.mean(wide * wide, _axes(axis), keepdims=True)
        y = (wide * (1 / apply(Fn.SQRT, power + _real("eps", eps)))).astype(x.dtype)
        return y if weight is None else y * weight

    return _run(layer, x, weight)


def batch_norm(
    x: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    channels_last: bool = False,
) -> np.ndarray:
    """Normalisation of each channel by known statistics."""

    def layer(x: Term, mean: Term, variance: Term, weight: Term | None, bias: Term | None) -> Term:
        weight, bias = (
            weight or scalar(1, x.dtype, mean.shape),
            bias or scalar(0, x.dtype, mean.shape),
        )
        return layers.batch_norm(x, weight, bias, mean, variance, epsilon=_real("eps", eps))

    return _run(_in_layout(layer, channels_last), x, mean, variance, weight, bias, needed=3)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> np.ndarray:
    """softmax(q @ k.mT * scale + mask) @ v. A boolean mask is true where a query may attend."""

    def layer(q: Term, k: Term, v: Term, mask: Term | None) -> Term:
        q, k, v = (x.astype(np.result_type(q.dtype, k.dtype, v.dtype)) for x in (q, k, v))
        factor = None if scale is None else _real("scale", scale)
        return scaled_attention(q, k, v, mask, causal=causal, scale=factor)

    return _run(layer, q, k, v, mask, needed=3, promote=False)


def conv(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: _Ints = 1,
    padding: _Padding = 0,
    dilation: _Ints = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> np.ndarray:
    """Cross-correlation over one or more spatial axes.

    layout          x                weight
    channels first  [n, c, *space]   [o, c / groups, *kernel]
    channels last   [n, *space, c]   [*kernel, c / groups, o]
    """

    def layer(x: Term, w: Term, bias: Term | None) -> Term:
        _check_image(x, w)
        space, kernel = (
            (x.shape[1:-1], w.shape[:-2]) if channels_last else (x.shape[2:], w.shape[2:])
        )
        window = _sliding(space, kernel, stride, padding, dilation)
        y = build.conv(
            x, w, **window.settings, groups=_whole("groups", groups), channels_last=channels_last
        )
        return y if bias is None else _in_layout(layers.biased, channels_last)(y, bias)

    return _run(layer, x, weight, bias, needed=2)


def conv_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: _Ints = 1,
    padding: _Ints = 0,
    output_padding: _Ints = 0,
    dilation: _Ints = 1,
    groups: int = 1,
) -> np.ndarray:
    """The transpose of `conv`, channels first, with a weight of [c, o / groups, *kernel]."""

    def layer(x: Term, w: Term, bias: Term | None) -> Term:
        _check_image(x, w)
        if isinstance(padding, str):
            raise ArgumentError(f"conv_transpose's padding must be integers, not {padding!r}")
        window = _sliding(x.shape[2:], w.shape[2:], stride, padding, dilation)
        extra = _each("output_padding", output_padding, x.ndim - 2)
        high = [cut - more for cut, more in zip(window.high, extra, strict=True)]
        y = layers.conv_transpose(
            x, w, **window.settings | {"high": high}, groups=_whole("groups", groups)
        )
        return layers.biased(y, bias)

    return _run(layer, x, weight, bias, needed=2)


def max_pool(
    x: ArrayLike,
    size: _Ints,
    *,
    stride: _Ints | None = None,
    padding: _Padding = 0,
    channels_last: bool = False,
) -> np.ndarray:
    """The greatest element of each window. The stride is `size` unless it is given."""

    def layer(x: Term) -> Term:
        return layers.max_pool(x, _pooling(x, size, stride, padding))

    return _run(_in_layout(layer, channels_last), x)


def avg_pool(
    x: ArrayLike,
    size: _Ints,
    *,
    stride: _Ints | None = None,
    padding: _Padding = 0,
    count_padding: bool = True,
    channels_last: bool = False,
) -> np.ndarray:
    """The mean of each window. The stride is `size` unless it is given."""

    def layer(x: Term) -> Term:
        window = _pooling(x, size, stride, padding)
        return layers.average_pool(x, window, count_padding=count_padding)

    return _run(_in_layout(layer, channels_last), x)


def q_multiply_shift(
    x: ArrayLike, multiplier: ArrayLike, q: ArrayLike = 31, shift: ArrayLike = 0
) -> np.ndarray:
    """x * multiplier * 2 ** (shift - q), rounded to nearest with ties upward, as int32.

    `multiplier` is a fixed-point number with `q` fraction bits. For int32 operands the product is
    exact, and a result that int32 cannot hold wraps.
    """

    def layer(*operands: Term) -> Term:
        if wrong := [str(x.type) for x in operands if not is_integer(x.dtype)]:
            raise DTypeError(f"q_multiply_shift needs integers, but got {' and '.join(wrong)}")
        x, multiplier, q, shift = (operand.astype(np.int64) for operand in operands)
        dropped = q - shift - 1  # all but the one bit that decides the rounding
        doubled = x * multiplier << build.maximum(-dropped, 0) >> build.maximum(dropped, 0)
        return (doubled + 1 >> 1).astype(np.int32)

    return _run(layer, x, multiplier, q, shift, needed=4, promote=False)


def _run(layer: Callable[..., Term], *operands: Any, needed: int = 1, promote: bool = True) -> Any:
    """`layer` of a term for each operand: traced, or else compiled and called.

    After the `needed` operands, one that is `None` stays so.
    """
    if any(x is None for x in operands[:needed]):
        raise ArgumentError(f"this layer's first {needed} argument(s) must be arrays, not None")
    given = {i: x for i, x in enumerate(operands) if x is not None}

    def result(terms: Sequence[Term]) -> Term:
        if promote:
            # As in NumPy, a Python number takes the dtype of the arrays beside it.
            pairs = zip(given.values(), terms, strict=True)
            kinds = (x.__class__(0) if x.__class__ in (int, float) else t.dtype for x, t in pairs)
            dtype = np.result_type(*kinds)
            terms = [term.astype(dtype) for term in terms]
        return layer(*map(dict(zip(given, terms, strict=True)).get, range(len(operands))))

    if is_traced(operands):
        return Traced.array(result([as_term(x) for x in given.values()]))
    arrays = [plain_array(f"argument {i + 1}", x) for i, x in given.items()]
    inputs = tuple(build.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays))
    return _compiled(Graph(inputs, (result(inputs),))).call(*arrays)[0]


@lru_cache(_KEPT_PROGRAMS)
def _compiled(graph: Graph) -> pipeline.Compiled:
    return pipeline.build(graph, Options.of())


def _in_layout(layer: Callable[..., Term], channels_last: bool) -> Callable[..., Term]:
    """A channels-first `layer`, for images in either layout."""
    if not channels_last:
        return layer
    return lambda x, *rest: layer(x.moveaxis(-1, 1), *rest).moveaxis(1, -1)


def _check_image(x: Term, *others: Term) -> None:
    if x.ndim < 3 or any(other.ndim != x.ndim for other in others):
        raise ShapeError(
            "an image needs a batch axis, a channel axis and one or more spatial axes, and its "
            f"weight as many axes, but got {' and '.join(str(t.type) for t in (x, *others))}"
        )


def _pooling(x: Term, size: _Ints, stride: _Ints | None, padding: _Padding) -> layers.Sliding:
    _check_image(x)
    sizes = _each("size", size, x.ndim - 2)
    return _sliding(x.shape[2:], sizes, sizes if stride is None else stride, padding, 1)


def _sliding(
    space: Shape, sizes: Shape, stride: _Ints, padding: _Padding, dilation: _Ints
) -> layers.Sliding:
    rank = len(space)
    pairs: list[Shape]
    steps = _each("stride", stride, rank), _each("dilation", dilation, rank)
    unpadded = layers.Sliding(sizes, *steps, (0,) * rank, (0,) * rank)
    if isinstance(padding, str) and padding == "same":
        pairs = [(total // 2, total - total // 2) for total in unpadded.same_padding(space)]
    elif isinstance(padding, Sequence) and not isinstance(padding, str) and len(padding) == rank:
        pairs = [_each("padding", item, 2) for item in padding]
    else:
        pairs = [(width, width) for width in _each("padding", padding, rank)]
    low, high = zip(*pairs, strict=True)
    return layers.Sliding(sizes, *steps, low, high)


def _each(name: str, value: Any, count: int) -> Shape:
    with suppress(TypeError):
        values = tuple(
            map(operator.index, value if isinstance(value, Iterable) else [value] * count)
        )
        if len(values) == count:
            return values
    raise ArgumentError(f"{name} must be an integer, or {count} of them, not {value!r}")


def _axes(axis: Any) -> Shape:
    return tuple(_whole("axis", item) for item in (axis if isinstance(axis, Iterable) else [axis]))


def _whole(name: str, value: Any) -> int:
    with suppress(TypeError):
        return operator.index(value)
    raise ArgumentError(f"{name} must be an integer, not {value!r}")


def _real(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(value)
    raise ArgumentError(f"{name} must be a number, not {value!r}")
