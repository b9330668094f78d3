"""ONNX Runtime's attentions. Heads are [batch, heads, length, width] within this file."""

import math
from typing import Literal

from tensoregg.errors import ModelError, ShapeError, UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.fused import plus
from tensoregg.frontend.onnx.operators.qlinear import matmul_to_float
from tensoregg.frontend.onnx.table import Context, Extents, Flag, Ints, operator
from tensoregg.frontend.positions import conformed, is_shaped, stacked, taken_along
from tensoregg.ir import Fn, Term, apply, build, dims, scalar
from tensoregg.ir.dtypes import INT64

# What ONNX Runtime adds to the score of a key that a mask hides.
_FILTER = -10000.0


def _heads(x: Term, count: int) -> Term:
    """From [batch, length, heads * width]."""
    if x.ndim != 3 or count < 1 or x.shape[2] % count:
        raise ShapeError(f"{x.type} is not [batch, length, features] of {count} heads")
    return x.reshape((*x.shape[:2], count, x.shape[2] // count)).moveaxis(2, 1)


def _joined(heads: Term) -> Term:
    batch, count, length, width = heads.shape
    return heads.moveaxis(1, 2).reshape((batch, length, count * width))


def _scores(q: Term, k: Term, scale: float) -> Term:
    """Each head of `k` serves a group of neighbouring heads of `q`."""
    return _by_groups(layers.widened(q), layers.widened(k).mT) * (scale or q.shape[3] ** -0.5)


def _by_groups(a: Term, b: Term) -> Term:
    (batch, heads, length, width), groups = a.shape, b.shape[1]
    if heads % groups:
        raise ShapeError(f"{heads} heads do not divide into {groups} groups")
    rows = a.reshape((batch, groups, heads // groups * length, width))
    return (rows @ b).reshape((batch, heads, length, b.shape[3]))


def _mixed(weights: Term, v: Term) -> Term:
    return _joined(_by_groups(weights, layers.widened(v)).astype(v.dtype))


def _masked(scores: Term, mask: Term | None, bias: Term | None, fill: float) -> Term:
    batch, _, _, keys = scores.shape
    if mask is not None:
        hidden = build.where(_kept(mask, batch, keys), scalar(0, scores.dtype), fill)
        scores = plus(scores, hidden)
    return plus(scores, None if bias is None else bias.astype(scores.dtype))


def _causal(scores: Term, past: Term | None) -> Term:
    """The first query stands just after the cached keys, however many new keys there are."""
    queries, keys = map(build.iota, scores.shape[2:])
    cached = 0 if past is None else past.shape[-2]
    is_seen = keys <= queries[:, None] + cached
    if not is_shaped(keys, (queries.size + cached,)):  # ONNX Runtime hides no key from the last
        is_seen |= queries[:, None] >= queries.size - 1
    return build.where(is_seen, scores, -math.inf)


def _kept(mask: Term, batch: int, keys: int) -> Term:
    """A mask of flags, of lengths, or of ends and then starts, as flags that broadcast."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    places, bounds = build.iota(keys), mask.astype(INT64).reshape((mask.size, 1, 1, 1))
    if is_shaped(mask, (batch,)):
        return places < bounds
    if is_shaped(mask, (2 * batch,)):
        return (places < bounds[:batch]) & (bounds[batch:] <= places)
    raise UnsupportedError(f"a mask of {mask.type} is not supported for a batch of {batch}")


def _extended(past: Term | None, new: Term) -> Term:
    if past is None:
        return new
    return build.concatenate(
        [conformed(past, (*new.shape[:2], past.shape[2], new.shape[3])), new], 2
    )


@operator("com.microsoft.Attention", note="No rotary embedding, and no shared buffer.")
def attention(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    unidirectional: Flag = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    rotary_embedding_dim: Literal[0] = 0,
) -> list[Term]:
    widths = qkv_hidden_sizes or (weights.shape[-1] // 3,) * 3
    q, k, v = _projections(plus(x @ weights, bias), widths, num_heads)
    if past is not None:
        k, v = _extended(past[0], k), _extended(past[1], v)
    scores = _masked(_scores(q, k, scale), mask, attention_bias, mask_filter_value)
    scores = _causal(scores, past) if unidirectional else scores
    present = [stacked([k, v], 0)] if k.shape == v.shape else []
    return [_mixed(layers.softmax(scores), v), *present]


@operator("com.microsoft.QAttention", note="No rotary embedding, and no shared buffer.")
def quantized_attention(
    x: Term,
    weights: Term,
    bias: Term,
    x_scale: Term,
    weight_scale: Term,
    mask: Term | None = None,
    x_zero: Term | None = None,
    weight_zero: Term | None = None,
    past: Term | None = None,
    *,
    num_heads: int,
    unidirectional: Flag = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Term]:
    packed = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    q, k, v = _projections(packed, (weights.shape[-1] // 3,) * 3, num_heads)
    if past is not None:
        k, v = _extended(past[0], k), _extended(past[1], v)
    scores = _masked(_scores(q, k, scale), mask, None, mask_filter_value)
    scores = _causal(scores, past) if unidirectional else scores
    return [_mixed(layers.softmax(scores), v), stacked([k, v], 0)]


def _projections(packed: Term, widths: Ints, *counts: int) -> list[Term]:
    """Queries, keys and values, side by side. Keys and values have the last of `counts` heads."""
    if len(widths) != 3 or sum(widths) != packed.shape[-1]:
        raise ShapeError(f"{packed.type} is not queries, keys and values of widths {widths}")
    ends = 0, widths[0], widths[0] + widths[1], sum(widths)
    return [_heads(packed[..., ends[i] : ends[i + 1]], counts[-bool(i)]) for i in range(3)]


@operator("com.microsoft.MultiHeadAttention", note="No shared buffer, and no beam search.")
def multi_head_attention(
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    attention_bias: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    *,
    num_heads: int,
    unidirectional: Flag = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
) -> list[Term]:
    if key is None or value is None:  # packed, as [batch, length, heads, 3 or 2, width]
        parts = [
            x[:, :, :, i]
            for x in (query, key)
            if x is not None and x.ndim == 5
            for i in range(x.shape[3])
        ]
        flat = [_joined(part.moveaxis(2, 1)) for part in parts]
        if len(given := [*[query][: query.ndim == 3], *flat]) != 3:
            raise ModelError("it needs a key and a value, apart or packed")
        query, key, value = given
    heads, start, hidden = [], 0, query.shape[-1]
    for x in (query, key, value):
        if x.ndim == 4:  # already in heads, as a cache of the encoder's is, and with its bias
            heads.append(x)
        else:
            own = None if bias is None else bias[start : start + x.shape[-1]]
            heads.append(_heads(plus(x, own), num_heads))
        start += hidden
    q, k, v = heads[0], _extended(past_key, heads[1]), _extended(past_value, heads[2])
    scores = _masked(_scores(q, k, scale), mask, attention_bias, mask_filter_value)
    scores = _causal(scores, past_key) if unidirectional else scores
    return [_mixed(layers.softmax(scores), v), k, v, scores.astype(q.dtype)]


@operator("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Term,
    positions: Term,
    cosines: Term,
    sines: Term,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # which the CPU's kernel does not read either
    is_packed_batching: Literal[0] = 0,
) -> Term:
    heads = x if x.ndim == 4 else _heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[-1]))
    if positions.ndim < 2:  # the first position
        positions = positions.astype(INT64).reshape((1, 1)) + build.iota(heads.shape[2])
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    y = _rotated(heads, positions, cosines[:, :half], sines[:, :half], interleaved)
    return y if x.ndim == 4 else _joined(y)


def _rotated(x: Term, positions: Term, cosines: Term, sines: Term, interleaved: Flag) -> Term:
    """Pairs of each head's first features, turned by the angles of `positions`: [batch, length]."""
    half, lead = cosines.shape[-1], x.shape[:3]
    if cosines.ndim != 2 or sines.shape != cosines.shape or 2 * half > x.shape[3]:
        raise ShapeError(f"the tables {cosines.type} and {sines.type} do not fit heads {x.type}")
    cos, sin = (build.gather(table, positions)[:, None] for table in (cosines, sines))
    if interleaved:
        a, b = x[..., 0 : 2 * half : 2], x[..., 1 : 2 * half : 2]
        turned = [stacked([a * cos - b * sin, b * cos + a * sin], -1).reshape((*lead, 2 * half))]
    else:
        a, b = x[..., :half], x[..., half : 2 * half]
        turned = [a * cos - b * sin, b * cos + a * sin]
    rest = [x[..., 2 * half :]] if 2 * half < x.shape[3] else []
    return build.concatenate([*turned, *rest], 3)


@operator("com.microsoft.GroupQueryAttention", note="No quantized or sliding cache.")
def group_query_attention(
    query: Term,
    key: Term | None,
    value: Term | None,
    past_key: Term | None,
    past_value: Term | None,
    last_places: Term,
    total: Extents,
    cosines: Term | None = None,
    sines: Term | None = None,
    positions: Term | None = None,
    bias: Term | None = None,
    sinks: Term | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: Flag = 0,
    rotary_interleaved: Flag = 0,
    smooth_softmax: int = -1,
    causal: Literal[1] = 1,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
    node: Context,
) -> list[Term]:
    """`last_places` is each sequence's length with its new tokens, less one."""
    if key is None or value is None:
        width = query.shape[-1] // (num_heads + 2 * kv_num_heads)
        widths = num_heads * width, kv_num_heads * width, kv_num_heads * width
        q, k, v = _projections(query, widths, num_heads, kv_num_heads)
    else:
        q, k, v = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    (batch, _, length, _), (longest,) = q.shape, total
    if not all(is_shaped(x, (batch, kv_num_heads, length, x.shape[3])) for x in (k, v)):
        raise ShapeError("it needs one new key and one new value for each query")
    cached = 0 if past_key is None else past_key.shape[2]
    ends = conformed(last_places.reshape((last_places.size,)), (batch,)).astype(INT64)[:, None] + 1
    is_append = node.expects(dims.equal(longest, cached + length)) and node.presumes(
        apply(Fn.EQ, ends, cached + length).reduce(Fn.AND)
    )
    starts = (
        build.size(cached)[None, None]
        if is_append
        else _starts(ends, length, longest, cached, node)
    )
    places = starts + build.iota(length)
    if do_rotary:
        if cosines is None or sines is None:
            raise ModelError("it has do_rotary=1, but no tables of cosines and sines")
        angles = places if positions is None else _angles(positions, length, longest)
        q, k = (_rotated(x, angles, cosines, sines, rotary_interleaved) for x in (q, k))
    if is_append:
        k, v = _extended(past_key, k), _extended(past_value, v)
    else:
        k, v = (
            _written(past, new, starts, longest) for past, new in ((past_key, k), (past_value, v))
        )

    scores = _scores(q, k, scale)
    scores = apply(Fn.TANH, scores / softcap) * softcap if softcap else scores
    keys = build.iota(k.shape[2])
    if bias is not None:
        fitted = build.pad(bias, (0,) * 4, (0, 0, 0, k.shape[2] - bias.shape[3]))
        scores = plus(scores, fitted.astype(scores.dtype))
    is_seen = keys <= places[:, None, :, None]
    if local_window_size >= 0:
        is_seen &= keys > places[:, None, :, None] - local_window_size
    if not is_append:
        is_seen &= keys < ends[:, None, None]
    scores = build.where(is_seen, scores, -math.inf)
    is_plain = sinks is None and smooth_softmax != 1
    weights = layers.softmax(scores) if is_plain else _softmax_with_sinks(scores, sinks)
    if local_window_size == 0 or (local_window_size > 0 and not is_append):  # it may hold no key
        weights = build.where(is_seen, weights, 0)
    return [_mixed(weights, v), k, v]


def _angles(positions: Term, length: int, longest: int) -> Term:
    """Of a first prompt's positions, only the very first counts."""
    counted = positions.reshape((positions.size,))[0] + build.iota(length)
    return build.where(build.truth(dims.equal(length, longest)), counted[None], positions)


def _softmax_with_sinks(scores: Term, sinks: Term | None) -> Term:
    """Each head has one more score, by default zero, whose weight goes to no value."""
    sink = scalar(0, scores.dtype) if sinks is None else sinks.astype(scores.dtype)[:, None, None]
    peak = build.maximum(scores.max(-1, keepdims=True), sink)
    weights = apply(Fn.EXP, scores - peak)
    return weights / (weights.sum(-1, keepdims=True) + apply(Fn.EXP, sink - peak))


def _starts(ends: Term, length: int, longest: int, cached: int, node: Context) -> Term:
    """Where each sequence's new tokens go in its cache. A first prompt may be padded at its end."""
    starts = build.where(build.truth(dims.equal(length, longest)), 0, ends - length)
    fits = (starts >= 0) & (starts <= cached) & (ends >= 1) & (ends <= longest)
    if not node.presumes(fits.reduce(Fn.AND)):
        raise ShapeError(
            "the sequences' lengths, which come from the attention mask, contradict the cache. "
            "The mask must have one position for each cached token and each new one."
        )
    return starts


def _written(past: Term | None, new: Term, starts: Term, longest: int) -> Term:
    """The cache with `new` at each sequence's start, and zeros after that."""
    cached, length = 0 if past is None else past.shape[2], new.shape[2]
    offsets = (build.iota(dims.maximum(longest, cached)) - starts)[:, None, :, None]
    shape = (*new.shape[:2], offsets.shape[2], new.shape[3])
    sources = layers.clip(offsets, 0, length - 1).broadcast_to(shape)
    fresh = build.where(offsets < length, taken_along(new, sources, 2), 0)
    if past is None:
        return fresh
    return build.where(offsets < 0, build.pad(past, (0,) * 4, (0, 0, shape[2] - cached, 0)), fresh)
