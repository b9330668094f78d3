"""Each layer against NumPy. Most are optimized and interpreted, since a C compile is slow."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensoregg
from tensoregg import nn
from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.programs.function import function_graph
from tests.support import interpret_optimized


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X, GAIN, SHIFT = normal(3, 5, 8), normal(8), normal(1, 8)[0]
IMAGE, KERNEL, BIAS = normal(2, 4, 7, 8), normal(6, 4, 3, 2), normal(6)


def traced(function, *arrays):
    graph = function_graph(function, arrays, {})
    by_name = dict(zip(function.__code__.co_varnames, arrays, strict=False))
    return interpret_optimized(graph, [by_name[x.op.name] for x in graph.inputs])[0]


def assert_close(got, want):
    assert (got.dtype, got.shape) == (np.float32, want.shape)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, sizes, pads, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    return sliding_window_view(padded, sizes, (2, 3))


@pytest.mark.parametrize(
    ("layer", "want"),
    [
        (lambda x: nn.relu(x), np.maximum(X, 0)),
        (lambda x: nn.sigmoid(x), 1 / (1 + np.exp(-X))),
        (lambda x: nn.silu(x), X / (1 + np.exp(-X))),
        (lambda x: nn.softplus(x * 100), np.logaddexp(0, X * 100)),
        (lambda x: nn.gelu(x), X / 2 * np.vectorize(math.erfc)(-X / math.sqrt(2))),
        (lambda x: nn.gelu(x, approximate="none") - nn.gelu(x), X * 0),
        (lambda x: nn.softmax(x + 100, axis=1), softmax(X, 1)),
        (lambda x: nn.log_softmax(x, (0, 2)), np.log(softmax(X, (0, 2)))),
        (lambda x: nn.rms_norm(x, eps=0.5), X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5)),
    ],
)
def test_activations(layer, want):
    assert_close(traced(layer, X), want)


def test_layer_norm():
    want = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5) * GAIN + SHIFT
    assert_close(traced(lambda x, g, b: nn.layer_norm(x, g, b), X, GAIN, SHIFT), want)


def test_a_python_number_takes_the_dtype_of_the_arrays():
    want = (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True) * 2 + 1
    assert_close(traced(lambda x: nn.layer_norm(x, 2.0, 1, eps=0), X), want)


def test_batch_norm_takes_channels_in_either_place():
    want = (X - SHIFT) / np.sqrt(GAIN**2 + 1e-5)
    last = traced(lambda x, m, v: nn.batch_norm(x, m, v, channels_last=True), X, SHIFT, GAIN**2)
    first = traced(lambda x, m, v: nn.batch_norm(x.mT, m, v, v, m).mT, X, SHIFT, GAIN**2)
    assert_close(last, want)
    assert_close(first, want * GAIN**2 + SHIFT)


def test_attention_heeds_its_mask_and_gives_zeros_to_a_query_with_no_key():
    mask = np.array([False, True, True, False, True])
    allowed = mask & np.tri(5, dtype=bool)
    weights = np.where(allowed, np.exp(X @ X.mT / math.sqrt(8)), 0)
    want = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ X
    assert_close(traced(lambda x, m: nn.attention(x, x, x, m, causal=True), X, mask), want)
    assert_close(traced(lambda x: nn.attention(x, x, x, scale=0.1), X), softmax(X @ X.mT / 10) @ X)


@pytest.mark.parametrize(
    ("padding", "pads"),
    [(1, [(1, 1), (1, 1)]), ((2, (0, 1)), [(2, 2), (0, 1)]), ("same", [(1, 1), (0, 1)])],
)
def test_conv_in_both_layouts(padding, pads):
    patches = windows(IMAGE, (3, 2), pads)[:, :, ::2]
    want = np.einsum("nchwrs,fcrs->nfhw", patches, KERNEL) + BIAS[:, None, None]

    def first(x, w, b):
        return nn.conv(x, w, b, stride=(2, 1), padding=padding)

    def last(x, w, b):
        x, w = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
        y = nn.conv(x, w, b, stride=(2, 1), padding=padding, channels_last=True)
        return y.transpose(0, 3, 1, 2)

    assert_close(traced(first, IMAGE, KERNEL, BIAS), want)
    assert_close(traced(last, IMAGE, KERNEL, BIAS), want)


def test_conv_transpose_is_the_adjoint_of_conv():
    w, settings = normal(6, 2, 3, 3), {"stride": 2, "padding": 1, "groups": 2}
    y = traced(lambda x, w: nn.conv(x, w, **settings), IMAGE, w)
    back = traced(lambda y, w: nn.conv_transpose(y, w, output_padding=(0, 1), **settings), y, w)
    assert np.vdot(back, IMAGE) == pytest.approx(np.vdot(y, y), rel=1e-5)


def test_pooling():
    patches = windows(IMAGE, (3, 3), [(1, 1), (1, 1)], np.nan)[:, :, ::3, ::3]
    within = (-2, -1)
    assert_close(traced(lambda x: nn.max_pool(x, 3, padding=1), IMAGE), np.nanmax(patches, within))
    counted = traced(lambda x: nn.avg_pool(x, 3, padding=1), IMAGE)
    assert_close(counted, np.nansum(patches, within) / 9)
    uncounted = traced(lambda x: nn.avg_pool(x, 3, padding=1, count_padding=False), IMAGE)
    assert_close(uncounted, np.nanmean(patches, within))
    last = traced(lambda x: nn.max_pool(x, 2, stride=1, channels_last=True), X)
    assert_close(last, np.maximum(X[:, 1:], X[:, :-1]))


def test_q_multiply_shift_is_exact():
    edges = [-(2**31), -(2**30) - 1, -3, -1, 0, 1, 3, 12345, 2**30, 1408572815, 2**31 - 1]
    shifts = [-40, -32, -9, -1, 0, 1, 30, 31, 33]
    x, multiplier, shift = np.int32(np.meshgrid(edges, edges, shifts)).reshape(3, -1)
    exact = [
        math.floor(a * b * Fraction(2) ** (s - 31) + Fraction(1, 2)) % 2**32
        for a, b, s in zip(x.tolist(), multiplier.tolist(), shift.tolist(), strict=True)
    ]
    want = np.uint32(exact).view(np.int32)
    np.testing.assert_array_equal(nn.q_multiply_shift(x, multiplier, 31, shift), want, strict=True)


def test_a_layer_gives_the_same_on_plain_arrays_and_under_jit():
    def block(x):
        return nn.conv(x, KERNEL, BIAS, padding="same")

    want = np.einsum("nchwrs,fcrs->nfhw", windows(IMAGE, (3, 2), [(1, 1), (0, 1)]), KERNEL)
    assert_close(block(IMAGE), want + BIAS[:, None, None])
    assert_close(tensoregg.jit(block)(IMAGE), want + BIAS[:, None, None])


@pytest.mark.parametrize(
    ("call", "kind", "complaint"),
    [
        (lambda: nn.conv(IMAGE, KERNEL[:, :3]), ShapeError, "channels"),
        (lambda: nn.conv(IMAGE[0], KERNEL), ShapeError, "batch axis"),
        (lambda: nn.conv(IMAGE, KERNEL, GAIN), ShapeError, "each channel"),
        (lambda: nn.conv(IMAGE, KERNEL, stride=(1, 2, 3)), ArgumentError, "stride must be"),
        (lambda: nn.conv(IMAGE, KERNEL, stride=0), ShapeError, "positive"),
        (lambda: nn.conv(IMAGE, KERNEL, padding="full"), ArgumentError, "padding must be"),
        (lambda: nn.max_pool(IMAGE, 2.5), ArgumentError, "size must be"),
        (lambda: nn.softmax(np.arange(3)), DTypeError, "floats"),
        (lambda: nn.conv(IMAGE, None), ArgumentError, "not None"),
        (lambda: nn.relu(np.ma.array(X, mask=X > 0)), UnsupportedError, "has a mask"),
        (lambda: nn.softmax(X, 3), ShapeError, "no axis 3"),
        (lambda: nn.attention(X, X.mT, X), ShapeError, "attention needs"),
        (lambda: nn.attention(X, X, X, np.ones(5, int)), DTypeError, "mask != 0"),
        (lambda: nn.softmax(X, 1.5), ArgumentError, "axis must be"),
        (lambda: nn.layer_norm(X, eps=None), ArgumentError, "eps must be"),
        (lambda: nn.gelu(X, approximate="erf"), ArgumentError, "approximate must be"),
        (lambda: nn.conv(IMAGE, KERNEL, groups=1.5), ArgumentError, "groups must be"),
        (lambda: nn.conv_transpose(IMAGE, IMAGE, padding="same"), ArgumentError, "integers"),
        (lambda: nn.q_multiply_shift(X, 3), DTypeError, "integers"),
    ],
)
def test_a_mistake_is_explained(call, kind, complaint):
    with pytest.raises(kind, match=complaint):
        call()
