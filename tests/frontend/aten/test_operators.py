"""ATen graphs, imported, optimized and run by the interpreter, against PyTorch's eager results."""

import numpy as np
import pytest
import torch
from torch._functorch import aot_autograd as aot
from torch.nn import functional as F

from tensoregg.errors import UnsupportedError
from tensoregg.frontend import aten
from tensoregg.frontend.aten.arrays import as_tensor
from tensoregg.ir import Graph, build
from tests.support import interpret_optimized

torch.manual_seed(0)
X, IMAGE, KERNEL = torch.randn(4, 6), torch.randn(2, 4, 7, 8), torch.randn(4, 2, 3, 2)
N = torch.randint(-9, 9, (4, 6), dtype=torch.int32)
INDICES = torch.tensor([[3, 0, 1], [2, 2, 0]])
UNARY = (
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp",
    "exp2", "expm1", "floor", "log", "log10", "log1p", "log2", "neg", "sin", "sinh", "sqrt", "tan",
    "tanh", "trunc",
)  # fmt: skip


def assert_as_eager(function, *tensors):
    def compiler(module, examples):
        types = list(map(aten.type_of, examples))
        inputs = [build.placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(types)]
        graph = Graph(tuple(inputs), tuple(aten.import_graph(module, inputs)))
        return aot.make_boxed_func(
            lambda *xs: [
                as_tensor(np.array(y))
                for y in interpret_optimized(graph, list(map(aten.as_array, xs)))
            ]
        )

    imported = aot.aot_function(function, compiler, decompositions=aten.decompositions())
    torch.testing.assert_close(imported(*tensors), function(*tensors), equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: [getattr(torch, name)(x) for name in UNARY],
        lambda x, n: (x + n, 2 - n, torch.sub(x, n, alpha=3), n * 0.5, n / 4, 1 / x, x**2, 2**x),
        lambda x, n: (n // 4, n % -4, n.fmod(4), n.div(4, rounding_mode="trunc"), x // 0.3, x % 1),
        lambda x, n: (n > 0.5, x <= n, n == 3, n != x[0, 0], n.to(torch.uint8) + 200, n.exp()),
        lambda x, n: ((x > 0) & ~(n > 0), (x > 0) + (n > 0), x.logical_xor(n), n ^ 5, n.floor()),
        lambda x, n: (n << 2, n >> 1, n.bitwise_left_shift(n), n.bitwise_right_shift(n * 5)),
        lambda x, n: (x.clamp(-0.5, 0.5), n.clamp(min=0.5), x.maximum(n), x.where(n > 0, 1.5)),
        lambda x, n: (x.log().sign(), x.log().isnan(), (x / n).isinf(), (x * 3).round(), x.rsqrt()),
        lambda x, n: [f(x) for f in (F.relu, F.relu6, F.gelu, F.silu, F.elu, F.selu, F.mish)],
        lambda x, n: [f(x) for f in (F.leaky_relu, F.hardswish, F.softplus, F.logsigmoid, F.glu)],
        lambda x, n: (F.gelu(x, approximate="tanh"), F.normalize(x), F.dropout(x, training=False)),
        lambda x, n: (x.sum(), n.sum(0), (n > 0).sum(-1, True), x.mean((0, 1)), x.prod(1)),
        lambda x, n: (x.max(), *x.min(1, True), x.amax(0), x.argmax(), x.argmin(0, True)),
        lambda x, n: (x.var(1), x.std(correction=0), *torch.var_mean(x, 0, keepdim=True), x.norm()),
        lambda x, n: (n.any(1), n.all(), n.cumsum(1), x.cumprod(0), x.logsumexp(1)),
        lambda x, n: (x.softmax(0), x.log_softmax(-1), x[0, 0].softmax(0), x[0, 0].sum(0)),
        lambda x, n: (
            *n.sort(stable=True),
            *n.sort(dim=0, descending=True, stable=True),
            *x.topk(2),
        ),
        lambda x, n: (x @ x.T, x @ x[0], x[0] @ x[1], torch.einsum("ij,kj->ki", x, x)),
        lambda x, n: (
            torch.addmm(x[:, :4], x, x.T, beta=2, alpha=3),
            F.linear(x[None], x, x[:, 0]),
        ),
        lambda x, n: (x.half() * 0.1, x.double().tanh(), (x * 9).long(), x.bool()),
    ],
)
def test_arithmetic(function):
    assert_as_eager(function, X, N)


def written(x):
    y = torch.zeros_like(x)
    y[1:3] = x[:2]
    y[:, -1] += 2
    y.T[0].mul_(3)
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: (
            x.T.reshape(2, -1),
            x[None, 1:, ::2],
            x[-1],
            x.flatten(),
            x[:1].expand(3, -1),
        ),
        lambda x, i: (*x.split([1, 5], 1), *x.chunk(3), *x.unbind(), torch.stack([x, x], 1)),
        lambda x, i: (torch.cat([x[:2], i, torch.empty(0)], 1), x.flip(1), x.roll(2, 1)),
        lambda x, i: (x.repeat(2, 1, 3), x.repeat_interleave(2, 0), x.unfold(1, 3, 2), x.tril(1)),
        lambda x, i: (x.diagonal(), x.diagonal(3), x.diagonal(-1), x.diagonal(1, 1, 0)),
        lambda x, i: (F.pad(x, (1, -2, 0, 3), value=7), F.pad(x, (2, 1), "reflect")),
        lambda x, i: (x[i], x[:, i], x[i, i], x.view(4, 1, 6)[i, :, -i], x.gather(1, i)),
        lambda x, i: (F.embedding(i, x), x.index_select(1, i[0]), x.as_strided((3, 8), (1, 3))),
        lambda x, i: x.as_strided((3, 3), (1, 1), 2) + 1,
        lambda x, i: (
            torch.arange(5),
            torch.arange(1, 2, 0.25),
            torch.ones(2),
            torch.tensor([1.5]),
        ),
        lambda x, i: (x.masked_fill(x > 0, -1), x.new_full((2,), 3), torch.eye(3), written(x)),
    ],
)
def test_movement(function):
    assert_as_eager(function, X, INDICES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), groups=2),
        lambda x, w: F.conv1d(x[:, :2, 0], w[..., 0], padding="same"),
        lambda x, w: F.conv_transpose2d(x, w, w[:, 0, 0, 0], 2, (1, 0), (1, 0), groups=2),
        lambda x, w: (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool1d(x[0], 2)),
        lambda x, w: (F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True, False)),
        lambda x, w: (F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool3d(x, 2)),
        lambda x, w: (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 4))),
        lambda x, w: F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1) + 1,
        lambda x, w: F.batch_norm(x, w[:, 0, 0, 0], w[:, 0, 0, 1] ** 2, w[:, 1, 0, 0]),
        lambda x, w: (F.layer_norm(x, (7, 8), x[0, 0], x[1, 1]), F.rms_norm(x, (8,))),
        lambda x, w: (F.group_norm(x, 2, w[:, 0, 0, 0]), F.instance_norm(x, bias=w[:, 0, 0, 0])),
        lambda x, w: [F.interpolate(x, (9, 16), mode=mode) for mode in ("nearest", "bilinear")],
        lambda x, w: (F.pixel_shuffle(x, 2), F.prelu(x, w[:, 0, 0, 0]), F.unfold(x, 2)),
        lambda x, w: F.scaled_dot_product_attention(x, x[:, :, :5], x[:, :, 2:], is_causal=True),
        lambda x, w: F.scaled_dot_product_attention(x, x, x, x[..., :7] > 1, scale=0.3),
        lambda x, w: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    ],
)
def test_layers(function):
    assert_as_eager(function, IMAGE, KERNEL)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: torch.linalg.qr(x)[0].lgamma(), r"lgamma.* \(node lgamma\), aten.linalg_qr"),
        (lambda x: F.dropout(x, training=True), r"model\.eval\(\)"),
        (lambda x: x.round(decimals=1), "aten.round.decimals .* this form"),
        (lambda x: x.view(torch.int32) + 1, "aten.view.dtype"),
        (lambda x: x[1].as_strided((3, 3), (1, 1), 0) + 1, "these strides"),
        (lambda x: x.to(torch.float8_e5m2), "float8_e5m2"),
    ],
)
def test_what_is_not_supported_is_named(function, complaint):
    with pytest.raises(UnsupportedError, match=complaint):
        assert_as_eager(function, X)


def test_bfloat16_is_computed_as_in_eager_mode():
    def layer(x, w):
        y = F.linear(F.layer_norm(x, (6,)), w)
        return F.silu(y) * 2, y.softmax(-1), y.float().sum(), x.masked_fill(x < 0.5, -torch.inf)

    assert_as_eager(layer, X.bfloat16(), X.flip(0).bfloat16())


def put(x, key, value):
    x = x.clone()
    x[key] = value
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: [put(x, key, x[key] * 2) for key in (i[0] % 2, (..., i[0]), (i % 2, ..., i))],
        lambda x, i: put(x, (slice(None), i[0, :, None], i[0, :2]), x[0, 0, 0]),
        lambda x, i: (put(x, x > 0, 2.0), put(x, (slice(None), x[0, :, :, 0] > 0), x[0, 0, 0])),
        lambda x, i: x.index_put((i % 2, i), x[0, 0], accumulate=True),
        lambda x, i: (x.index_copy(2, i[0], x[:, :, :3] * 2), x.index_fill(3, i[1], 7)),
        lambda x, i: x.index_add(1, i[1], x[:, 1:], alpha=2),
        lambda x, i: (
            x[0, 0].scatter(1, i[:1], x[1, 1]),
            x[0, 0].scatter(0, i, 3.0),
            F.one_hot(i, 5),
        ),
        lambda x, i: x[0, 0].scatter_add(1, i, x[1, 1]),
        lambda x, i: (x.masked_scatter(x[0, 0] > 0, -x.mT), x.masked_scatter(x != x, x[:0])),
        lambda x, i: [
            x[0, 0].scatter_reduce(-1, i, x[1, 1], how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (False, True)
        ],
        lambda x, i: F.max_pool2d(x.round(), 3, 2, 1, ceil_mode=True, return_indices=True),
        lambda x, i: F.max_pool1d(x[0].log(), 2, dilation=2, return_indices=True),
        lambda x, i: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        lambda x, i: [F.adaptive_max_pool2d(x.round(), n, True) for n in (1, (3, 4), (9, None))],
        lambda x, i: (F.adaptive_max_pool3d(x, 3), F.adaptive_max_pool1d(x[0], 5)),
    ],
)
def test_scatters_and_pools_with_their_indices(function):
    assert_as_eager(function, IMAGE, INDICES)
