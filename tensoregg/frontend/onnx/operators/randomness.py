"""Random operators. A draw is a hash of its position, its node, and a key that each call changes.

So terms stay pure, and threads need no order. The hash is SplitMix64's (Steele, Lea and Flood).
"""

import math
import struct

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.coding import RANDOM_KEY
from tensoregg.frontend.onnx.table import Context, Ints, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.ir import Fn, Shape, Term, apply, build
from tensoregg.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64, float_limits, is_float

_GOLDEN, _MIXERS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_NOTE = "The draws are not ONNX Runtime's."


def _mixed(bits: Term) -> Term:
    for shift, factor in _MIXERS:
        bits = apply(Fn.XOR, bits, apply(Fn.SHR, bits, shift)) * factor
    return bits


def _unit(shape: Shape, dtype: object, seed: float | None, node: Context, draw: int = 0) -> Term:
    """Uniform in [0, 1). With a seed, the draws follow from the number of the call alone."""
    key = build.placeholder(RANDOM_KEY, INT64, (2,)).astype(UINT64)
    calls, entropy = key[0], key[1]
    salt = entropy if seed is None else int.from_bytes(struct.pack("<d", seed), "little")
    start = _mixed(_mixed(calls * _GOLDEN + salt) + (2 * node.stream + draw))
    bits = _mixed(build.iota(math.prod(shape)).astype(UINT64) * _GOLDEN + start).reshape(shape)
    real = FLOAT64 if dtype == FLOAT64 else FLOAT32
    digits = float_limits(real).nmant + 1
    whole = apply(Fn.SHR, bits, 64 - digits)
    return (whole if real == FLOAT64 else whole.astype(INT32)).astype(real) * 2.0**-digits


@operator("RandomUniform", note=_NOTE)
def uniform(
    *, shape: Ints, dtype: int, low: float, high: float, seed: float | None = None, node: Context
) -> Term:
    return uniform_like(_blank(shape, dtype), low=low, high=high, seed=seed, node=node)


@operator("RandomUniformLike", note=_NOTE)
def uniform_like(
    x: Term, *, dtype: int = 0, low: float, high: float, seed: float | None = None, node: Context
) -> Term:
    real = _blank(x.shape, dtype) if dtype else x
    return _as_float(_unit(x.shape, real.dtype, seed, node) * (high - low) + low, real)


@operator("RandomNormal", note=_NOTE)
def normal(
    *, shape: Ints, dtype: int, mean: float, scale: float, seed: float | None = None, node: Context
) -> Term:
    return normal_like(_blank(shape, dtype), mean=mean, scale=scale, seed=seed, node=node)


@operator("RandomNormalLike", note=_NOTE)
def normal_like(
    x: Term, *, dtype: int = 0, mean: float, scale: float, seed: float | None = None, node: Context
) -> Term:
    """Box and Muller's transform."""
    real = _blank(x.shape, dtype) if dtype else x
    u, v = (_unit(x.shape, real.dtype, seed, node, draw) for draw in range(2))
    radius = apply(Fn.SQRT, apply(Fn.LOG, 1 - u) * -2)
    return _as_float(radius * apply(Fn.COS, v * math.tau) * scale + mean, real)


@operator("Bernoulli", note=_NOTE)
def bernoulli(p: Term, *, dtype: int = 0, seed: float | None = None, node: Context) -> Term:
    is_hit = _unit(p.shape, p.dtype, seed, node) < layers.widened(p)
    return is_hit.astype(dtype_of(dtype) if dtype else p.dtype)


@operator("Multinomial", note=_NOTE)
def multinomial(
    logits: Term, *, dtype: int, sample_size: int, seed: float | None = None, node: Context
) -> Term:
    if logits.ndim != 2:
        raise ShapeError(f"it needs logits of shape [batch, classes], but got {logits.type}")
    totals = build.scan(Fn.ADD, layers.softmax(logits.astype(FLOAT64)), 1)
    marks = _unit((logits.shape[0], sample_size), FLOAT64, seed, node) * totals[:, -1:]
    return (totals[:, None, :-1] <= marks[:, :, None]).astype(dtype_of(dtype)).sum(2)


def _blank(shape: Shape, element_type: int) -> Term:
    return build.constant(0, dtype_of(element_type)).broadcast_to(shape)


def _as_float(draws: Term, like: Term) -> Term:
    if not is_float(like.dtype):
        raise DTypeError(f"it draws floats, not {like.dtype}. Give it a `dtype`.")
    return draws.astype(like.dtype)
