"""Scaled dot-product attention, as PyTorch defines it."""

import math

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend.layers import softmax, widened
from tensoregg.ir import Term, build, scalar
from tensoregg.ir.dtypes import BOOL, is_float, is_integer


def attention(
    q: Term, k: Term, v: Term, mask: Term | None, *, causal: bool, scale: float | None
) -> Term:
    """softmax(q @ k.mT * scale + mask) @ v, and zeros for a query that is masked from every key.

    A boolean mask is true where a query may attend. `scale` defaults to 1 / sqrt(features).
    """
    types = f"{q.type}, {k.type} and {v.type}"
    if not is_float(q.dtype):
        raise DTypeError(f"attention needs floats, but got {types}")
    if mask is not None and is_integer(mask.dtype):
        raise DTypeError(
            f"attention's mask is {mask.type}, which could be flags or a bias. "
            "Pass `mask != 0`, or floats to add to the scores."
        )
    if min(q.ndim, k.ndim, v.ndim) < 2 or k.shape[-2:] != (v.shape[-2], q.shape[-1]):
        raise ShapeError(f"attention needs [..., l, e], [..., s, e] and [..., s, f], not {types}")
    factor = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = (widened(q) @ widened(k).mT) * factor
    if causal:
        rows, columns = map(build.iota, scores.shape[-2:])
        is_past = columns <= rows[:, None]
        if mask is None:
            scores = build.where(is_past, scores, -math.inf)
        else:
            mask = build.where(is_past, _additive(mask, scores), -math.inf)
    if mask is None:
        return (softmax(scores) @ widened(v)).astype(q.dtype)
    mask = _additive(mask, scores)
    is_shut_out = mask.reshape(mask.shape or (1,)).max(-1, keepdims=True) <= -math.inf
    return build.where(is_shut_out, 0, softmax(scores + mask) @ widened(v)).astype(q.dtype)


def _additive(mask: Term, scores: Term) -> Term:
    if mask.dtype == BOOL:
        return build.where(mask, scalar(0, scores.dtype), -math.inf)
    return mask.astype(scores.dtype)
