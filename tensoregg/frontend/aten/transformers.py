"""ATen's attention, and the whole layers that torch.nn's fast path for inference hands over."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.attention import attention
from tensoregg.frontend.positions import conformed
from tensoregg.ir import Term

# The `mask_type` of a mask of shape [batch, keys]. The others broadcast as they are.
_KEY_PADDING = 1


def _scaled_dot_product(
    q: Term,
    k: Term,
    v: Term,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Term | None = None,
    scale: float | None = None,
) -> tuple[Term, None]:
    if dropout:
        raise UnsupportedError("dropout is random. Call model.eval(), or pass dropout_p=0.")
    k, v = _shared_heads(k, q), _shared_heads(v, q)
    v = conformed(v, (*k.shape[:-1], v.shape[-1]))  # PyTorch does not tell us that they are as long
    return attention(q, k, v, attn_mask, causal=is_causal, scale=scale), None


def _shared_heads(x: Term, q: Term) -> Term:
    """Keys or values with a head for each of the queries', where several share one."""
    batch, heads, *rest = x.shape
    if heads == q.shape[1]:
        return x
    repeated = x[:, :, None].broadcast_to((batch, heads, q.shape[1] // heads, *rest))
    return repeated.reshape((batch, q.shape[1], *rest))


def _multi_head(
    x: Term,
    heads: int,
    weights: Sequence[Term],
    mask: Term | None = None,
    mask_type: int | None = None,
) -> Term:
    """Self-attention, in which `mask` is not zero where a query may not attend."""
    qkv_weight, qkv_bias, out_weight, out_bias = weights
    batch, length, width = x.shape
    qkv = (x @ qkv_weight.mT + qkv_bias).reshape((batch, length, 3, heads, width // heads))
    q, k, v = (qkv[:, :, part].moveaxis(2, 1) for part in range(3))
    if mask is not None:
        mask = ~(mask[:, None, None] if mask_type == _KEY_PADDING else mask).astype(np.bool_)
    mixed = attention(q, k, v, mask, causal=False, scale=None)
    return mixed.moveaxis(1, 2).reshape(x.shape) @ out_weight.mT + out_bias


def _encoder_layer(x: Term, width: int, heads: int, *rest: Any) -> Term:
    projections, (use_gelu, norm_first, eps), norms = rest[:4], rest[4:7], rest[7:11]
    up_weight, up_bias, down_weight, down_bias = rest[11:15]

    def attend(x: Term) -> Term:
        return _multi_head(x, heads, projections, *rest[15:])

    def feed_forward(x: Term) -> Term:
        hidden = x @ up_weight.mT + up_bias
        active = layers.gelu(hidden) if use_gelu else layers.relu(hidden)
        return active @ down_weight.mT + down_bias

    for branch, (gain, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + branch(layers.layer_norm(x, gain, bias, epsilon=eps))
        else:
            x = layers.layer_norm(x + branch(x), gain, bias, epsilon=eps)
    return x


OPERATORS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _scaled_dot_product,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
