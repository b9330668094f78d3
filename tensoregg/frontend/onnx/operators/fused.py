"""What ONNX Runtime's optimizer fuses, taken apart again: the rules then fuse it their own way."""

from collections.abc import Callable
from typing import Literal, Unpack

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators import activations
from tensoregg.frontend.onnx.operators.algebra import gemm
from tensoregg.frontend.onnx.operators.convolution import Geometry, conv
from tensoregg.frontend.onnx.operators.normalization import Stash, stashed
from tensoregg.frontend.onnx.table import Context, Flag, Floats, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import INT32

# ONNX Runtime's default for the norms that it names after BERT's layers.
BERT_EPSILON = 1e-12

# Each takes the node's parameters, in order.
_ACTIVATIONS: dict[str, Callable[..., Term]] = {
    "": lambda x, *_: x,
    "Relu": lambda x, *_: layers.relu(x),
    "Tanh": lambda x, *_: apply(Fn.TANH, x),
    "Sigmoid": lambda x, *_: layers.sigmoid(x),
    "Softplus": lambda x, *_: layers.softplus(x),
    "Softsign": lambda x, *_: activations.softsign(x),
    "HardSwish": lambda x, *_: x * activations.hard_sigmoid(x, alpha=1 / 6, beta=0.5),
    "LeakyRelu": lambda x, *p: activations.leaky_relu(x, alpha=p[0]),
    "ThresholdedRelu": lambda x, *p: activations.thresholded_relu(x, alpha=p[0]),
    "Elu": lambda x, *p: activations.elu(x, alpha=p[0]),
    "Selu": lambda x, *p: activations.selu(x, alpha=p[0], gamma=p[2]),
    "HardSigmoid": lambda x, *p: activations.hard_sigmoid(x, alpha=p[0], beta=p[1]),
    "Clip": lambda x, *p: layers.clip(x, p[0], p[1]),
}


def _activated(x: Term, name: str, *parameters: float) -> Term:
    if name not in _ACTIVATIONS:
        known = ", ".join(filter(None, _ACTIVATIONS))
        raise ModelError(f"the activation {name!r} is not known. It may be {known}.")
    return _ACTIVATIONS[name](x, *parameters)


def plus(x: Term, *addends: Term | None) -> Term:
    """`x` with those of the addends that are there."""
    for addend in filter(lambda addend: addend is not None, addends):
        assert addend is not None
        x = x + addend.broadcast_to(x.shape)
    return x


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Term, bias: Term | None = None) -> Term:
    return layers.gelu(plus(x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Term, bias: Term | None = None) -> Term:
    return layers.gelu(plus(x, bias), approximate=True)


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Term, *, alpha: float = 1.702) -> Term:
    return x * layers.sigmoid(x if alpha == 1 else x * alpha)


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Term:
    def turned(x: Term, batch: Flag, matrix: Flag) -> Term:
        x = x.moveaxis(0, -2) if batch else x
        return x.mT if matrix and x.ndim > 1 else x

    y = turned(a, transBatchA, transA) @ turned(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    activation: str = "",
    activation_alpha: float = 0.0,
    activation_beta: float = 0.0,
    activation_gamma: float = 0.0,
    node: Context,
) -> Term:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, node=node)
    return _activated(y, activation, activation_alpha, activation_beta, activation_gamma)


@operator("com.microsoft.FusedConv")
def fused_conv(
    x: Term,
    w: Term,
    bias: Term | None = None,
    addend: Term | None = None,
    *,
    group: int = 1,
    activation: str = "",
    activation_params: Floats = (),
    **geometry: Unpack[Geometry],
) -> Term:
    y = plus(conv(x, w, bias, group=group, **geometry), addend)
    return _activated(y, activation, *activation_params)


def rms_norm(x: Term, axes: int | range, epsilon: float) -> tuple[Term, Term]:
    """`x` over the root of its mean square, and the reciprocal of that root."""
    factor = 1 / apply(Fn.SQRT, layers.mean(x * x, axes, keepdims=True) + epsilon)
    return x * factor, factor


@operator("SimplifiedLayerNormalization", unofficial=True)
def simplified_norm(
    x: Term, gain: Term, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Stash = 1
) -> list[Term]:
    y, factor = rms_norm(stashed(x, stash_type), range(x.axis(axis), x.ndim), epsilon)
    return [y.astype(gain.dtype) * gain.broadcast_to(x.shape), factor.astype(dtype_of(stash_type))]


@operator("com.microsoft.SkipLayerNormalization")
def skip_norm(
    x: Term,
    skip: Term,
    gain: Term,
    shift: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = BERT_EPSILON,
) -> list[Term]:
    total = plus(x, bias, skip)
    mean, variance = layers.moments(layers.widened(total), -1)
    y = layers.layer_norm(total, gain, shift, epsilon=epsilon)
    return [y, mean, 1 / apply(Fn.SQRT, variance + epsilon), total]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_norm(
    x: Term, skip: Term, gain: Term, bias: Term | None = None, *, epsilon: float = BERT_EPSILON
) -> list[Term]:
    total = plus(x, bias, skip)
    y, factor = rms_norm(layers.widened(total), -1, epsilon)
    return [y.astype(x.dtype) * gain, scalar(0, factor.dtype, factor.shape), factor, total]


@operator("com.microsoft.EmbedLayerNormalization")
def embedding_norm(
    ids: Term,
    segment_ids: Term | None,
    words: Term,
    positions: Term,
    segments: Term | None,
    gain: Term,
    shift: Term,
    mask: Term | None = None,
    position_ids: Term | None = None,
    *,
    epsilon: float = BERT_EPSILON,
    mask_index_type: Literal[0, 1] = 1,  # which the CPU's kernel does not read either
) -> list[Term]:
    if ids.ndim != 2 or (segment_ids is None) != (segments is None):
        raise ShapeError(
            f"it needs ids of shape [batch, length], not {ids.type}, and a table of segments "
            "if and only if it has their ids"
        )
    places = build.iota(ids.shape[1]) if position_ids is None else position_ids
    total = plus(build.gather(words, ids), build.gather(positions, places))
    if segments is not None and segment_ids is not None:
        total = plus(total, build.gather(segments, segment_ids))
    kept = scalar(False, bool, ids.shape) if mask is None else apply(Fn.EQ, mask, 1)
    y = layers.layer_norm(total, gain, shift, epsilon=epsilon)
    return [y, kept.astype(INT32).sum(1), total]


@operator("com.microsoft.CDist")
def distances(
    a: Term, b: Term, *, metric: Literal["euclidean", "sqeuclidean"] = "sqeuclidean"
) -> Term:
    gaps = a[:, None, :] - b[None, :, :]
    squares = (gaps * gaps).sum(2)
    return squares if metric == "sqeuclidean" else apply(Fn.SQRT, squares)
