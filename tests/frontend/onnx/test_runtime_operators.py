"""The operators of com.microsoft, each held to ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from scipy import stats

import tensoregg
from tensoregg.errors import ModelError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.operators import OPERATORS
from tests.frontend.onnx.support import (
    Served,
    assert_same,
    by_runtime,
    interpreted,
    model_of,
    single,
)

RNG = np.random.default_rng(0)


def f(*shape):
    return RNG.standard_normal(shape, np.float32)


def q(*shape, dtype=np.uint8):
    return RNG.integers(np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2, shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int32)


def case(name, *inputs, outputs="y", **attributes):
    domain = "" if name.startswith("Simplified") else "com.microsoft"
    return pytest.param(*single(name, inputs, outputs, domain=domain, **attributes), id=name)


S, T, Z, Z8 = np.float32(0.03), np.float32(0.07), np.uint8(60), np.int8(-3)
X, PAST = f(2, 3, 32), f(2, 2, 4, 16)
MASK = np.int32([[1, 1, 1], [1, 1, 0]])
ANGLES = np.cos(angles := f(12, 8)), np.sin(angles)
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": "y k v"}
QKV = f(2, 3, 64), X, f(2, 3, 32)
ONE = [x[:1] for x in (*QKV, PAST, -PAST)]
STEP = [x[:, :1] for x in QKV]
IDS = np.int32([[1, 4, 2], [0, 3, 3]])

FLOATS = [
    case("Gelu", X),
    case("BiasGelu", X, f(32)),
    case("FastGelu", X, f(32)),
    case("QuickGelu", X),
    case("FusedMatMul", f(2, 4, 3), f(5, 4), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", f(3, 2, 4), f(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    case("TransposeMatMul", f(4, 3), f(4, 2), transA=1),
    case("FusedGemm", f(3, 4), f(4, 2), f(2), activation="LeakyRelu", activation_alpha=0.2),
    case("FusedConv", f(1, 2, 5, 5), f(3, 2, 3, 3), f(3), f(1, 3, 3, 3), activation="Relu"),
    case("FusedConv", f(1, 2, 4), f(3, 2, 3), activation="Clip", activation_params=[0.0, 1.0]),
    case("SimplifiedLayerNormalization", X, f(32), epsilon=0.1),
    case("SkipLayerNormalization", X, f(3, 32), f(32), f(32), f(32), outputs="y - - sum"),
    case("SkipSimplifiedLayerNormalization", X, -2 * X, f(32), f(32), outputs="y - - sum"),
    case(
        "EmbedLayerNormalization",
        *(IDS, MASK, f(5, 4), f(6, 4), f(2, 4), f(4), f(4), MASK),
        outputs="y count sum",
    ),
    case("EmbedLayerNormalization", IDS, None, f(5, 4), f(6, 4), None, f(4), f(4), outputs="y n"),
    case("CDist", f(3, 4), f(5, 4), metric="euclidean"),
    case("Attention", X, f(32, 48) / 4, f(48), MASK, num_heads=2),
    case(
        "Attention", X, f(32, 24) / 4, f(24), ints(3, 1), num_heads=2, qkv_hidden_sizes=[4, 4, 16]
    ),
    case("Attention", X, f(32, 12) / 4, f(12), ints(3, 2, 1, 0), None, f(1, 2, 3, 3), num_heads=2),
    case(
        "Attention",
        *(X, f(32, 96) / 4, f(96), None, np.stack([PAST, -PAST])),
        num_heads=2,
        unidirectional=1,
        outputs="y present",
    ),
    case("MultiHeadAttention", X, f(2, 5, 32), f(2, 5, 8), f(72), ints(5, 2), num_heads=2),
    case("MultiHeadAttention", X, PAST, -PAST, num_heads=2, scale=0.1),
    case(
        "MultiHeadAttention",
        *(X, -X, X * X, None, None, f(2, 1, 3, 7), PAST, -PAST),
        num_heads=2,
        unidirectional=1,
        outputs="y k v",
    ),
    case("RotaryEmbedding", X, np.int64([2]), *ANGLES),
    case("RotaryEmbedding", PAST, np.int64([[0, 5, 2, 1]] * 2), *ANGLES, interleaved=1),
    case("RotaryEmbedding", X, np.int64([1]), *ANGLES, num_heads=1, rotary_embedding_dim=16),
    case("GroupQueryAttention", *QKV, None, None, ints(2, 2), np.int32(3), **GROUPS, softcap=2.0),
    case("GroupQueryAttention", *ONE, ints(6), np.int32(7), *ANGLES, **GROUPS, do_rotary=1),
    case("GroupQueryAttention", *ONE, ints(6), np.int32(7), **GROUPS, local_window_size=2),
    case(
        "GroupQueryAttention",
        *ONE,
        ints(6),
        np.int32(7),
        *[None] * 3,
        f(1, 4, 3, 7),
        f(4),
        **GROUPS,
    ),
    case("GroupQueryAttention", f(1, 3, 128), None, None, *ONE[3:], ints(6), np.int32(7), **GROUPS),
    case(
        "GroupQueryAttention",
        *(*STEP, PAST, -PAST, ints(4, 2), np.int32(5), *ANGLES),
        **GROUPS | {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1},
    ),
    case("GroupQueryAttention", *STEP, PAST, -PAST, ints(2, 1), np.int32(3), **GROUPS),
    case(
        "QGemm", q(3, 4), S, Z, q(5, 4), abs(f(5)), q(5), ints(1, 2, 3, 4, 5), transB=1, alpha=2.0
    ),
    case("MatMulIntegerToFloat", q(2, 3, 4), q(4, 5, dtype=np.int8), S, abs(f(5)), Z, None, f(5)),
    case("DynamicQuantizeMatMul", X, q(32, 5, dtype=np.int8), abs(f(5)), q(5, dtype=np.int8), f(5)),
    case("QAttention", q(2, 3, 8), q(8, 24), f(24), S, S, MASK, Z, Z, num_heads=2),
    case("DequantizeLinear", q(3, 2), S, Z),
    case(
        "QEmbedLayerNormalization",
        *(IDS, MASK, q(5, 4), q(6, 4), q(2, 4), q(4), q(4), MASK, S, T, S, T, S, *[Z] * 5),
        outputs="y count",
    ),
    case(
        "DynamicQuantizeLSTM",
        *(f(4, 1, 3), q(2, 3, 20, dtype=np.int8), q(2, 5, 20, dtype=np.int8), f(2, 40)),
        *(None, f(2, 1, 5), f(2, 1, 5), None),
        *(
            np.float32([0.01, 0.02]),
            np.int8([0, 0]),
            abs(f(2, 20)) / 99,
            np.zeros((2, 20), np.int8),
        ),
        hidden_size=5,
        direction="bidirectional",
        outputs="y h c",
    ),
    *(
        case("MultiHeadAttention", X, f(2, n, 32), f(2, n, 32), num_heads=2, unidirectional=1)
        for n in (2, 5)
    ),
    *(
        case("GroupQueryAttention", *QKV, None, None, ints(2, 0), np.int32(3), **GROUPS | window)
        for window in ({}, {"local_window_size": 2})
    ),
    *(
        case(
            "GroupQueryAttention",
            *(*given, ints(total - 1), np.int32(total), *ANGLES, np.int64([[5, 1, 9]])),
            **GROUPS | {"do_rotary": 1},
        )
        for given, total in [(ONE, 7), ((*ONE[:3], None, None), 3)]
    ),
]
BYTES = [
    case("QuantizeLinear", X, S, Z),
    case("QLinearAdd", q(3, 4), S, Z, q(4), T, Z, T, Z),
    case("QLinearMul", q(3, 4, dtype=np.int8), S, Z8, q(3, 1, dtype=np.int8), T, Z8, T, Z8),
    case("QLinearSigmoid", q(9), T, Z, np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", q(9), S, Z, S, Z, alpha=0.3),
    case("QLinearSoftmax", q(2, 3, 4), S, Z, np.float32(1 / 256), np.uint8(0), axis=1, opset=13),
    case("QLinearGlobalAveragePool", q(1, 3, 3, 4), S, Z, S, Z, channels_last=1),
    case("QLinearAveragePool", q(1, 2, 5, 5), S, Z, S, Z, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    case("QLinearConcat", T, Z, q(2, 3), S, Z, q(2, 1), T, Z, axis=1),
    case("QLinearWhere", f(5) > 0, q(5), S, Z, q(5), T, Z, T, Z),
    case("QLinearConv", q(1, 4, 4, 2), S, Z, q(3, 2, 3, 3), S, Z, 9 * T, Z, channels_last=1),
    case("NhwcMaxPool", q(1, 4, 4, 2), kernel_shape=[2, 2], strides=[2, 2]),
    case("QGemm", q(4, 3), S, Z, q(4, 5), S, Z, None, T, Z, transA=1),
]


@pytest.mark.parametrize(("model", "feed"), FLOATS)
def test_an_operator_agrees_with_onnx_runtime(model, feed):
    assert_same(interpreted(model, feed), by_runtime(model, feed), atol=1e-4)


@pytest.mark.parametrize(("model", "feed"), BYTES)
def test_a_quantized_operator_is_within_a_step_of_onnx_runtime(model, feed):
    (got,), (want,) = interpreted(model, feed), by_runtime(model, feed)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert np.abs(got.astype(int) - want).max() <= 1
    assert np.mean(got == want) > 0.8


def test_every_operator_of_the_domain_has_a_case_here_or_with_narrow_weights():
    names = {name.rpartition(".")[2] for name in OPERATORS if name.startswith("com.microsoft.")}
    assert names - {c.id for c in FLOATS + BYTES} <= {"MatMulNBits", "GatherBlockQuantized"}


def test_a_cache_that_contradicts_its_mask_is_an_error_in_any_call():
    model, feed = case(
        "GroupQueryAttention", *STEP, PAST, -PAST, ints(4, 4), np.int32(5), **GROUPS
    ).values
    served = Served(model)
    assert_same(served(feed), by_runtime(model, feed))
    for lengths in ints(4, 7), ints(-1, 4):
        with pytest.raises(ShapeError, match="contradict the cache"):
            served(feed | {"x5": lengths})


def test_a_malformed_node_is_refused_by_name():
    def refusal(*inputs, **attributes):
        model, feed = single("Attention", inputs, domain="com.microsoft", **attributes)
        with pytest.raises((ModelError, UnsupportedError)) as raised:
            interpreted(model, feed)
        return str(raised.value)

    assert "'num_heads' is missing" in refusal(X, f(32, 6))
    assert "'weights' is missing" in refusal(X, None, f(6), num_heads=1)
    assert "must be of type INT" in refusal(X, f(32, 6), num_heads=1.5)
    assert "do_rotary=1 is not supported" in refusal(X, f(32, 6), num_heads=1, do_rotary=1)
    assert "'heads' is not understood" in refusal(X, f(32, 6), num_heads=1, heads=1)


def test_random_draws_are_fresh_independent_and_rightly_distributed(tmp_path):
    nodes = [
        helper.make_node("RandomNormalLike", ["p"], ["a"], mean=1.0, scale=2.0),
        helper.make_node("RandomNormalLike", ["p"], ["b"], mean=1.0, scale=2.0),
        helper.make_node("RandomUniform", [], ["u"], shape=[20000], low=2.0, high=4.0, seed=1.0),
        helper.make_node("Bernoulli", ["p"], ["hit"]),
        helper.make_node("Multinomial", ["logits"], ["choice"], sample_size=20000),
    ]
    feed = {"p": np.full(20000, 0.2, np.float32), "logits": np.log(np.float32([[1, 3, 6]]))}
    program = tensoregg.compile(model_of(nodes, feed, 17))
    program.save(tmp_path / "random.tegg")
    (a, b, u, hit, choice), second = program(*feed.values()), program(*feed.values())
    assert stats.kstest(a, "norm", (1, 2)).pvalue > 1e-9
    assert stats.kstest(u, "uniform", (2, 2)).pvalue > 1e-9
    correlations = np.corrcoef([a, b, np.roll(a, 1), second[0], u, second[2]])
    assert np.abs(correlations - np.eye(6)).max() < 0.05
    assert abs(hit.mean() - 0.2) < 0.02
    np.testing.assert_allclose(np.bincount(choice[0]) / 20000, [0.1, 0.3, 0.6], atol=0.025)
    again = tensoregg.load(tmp_path / "random.tegg")(*feed.values())
    assert np.array_equal(again[2], u) and not np.array_equal(again[0], a)
