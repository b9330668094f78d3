"""What the built-in rules make of the programs that they are meant for."""

from dataclasses import replace

import numpy as np
import pytest

from tensoregg.egraph import Stop, optimize
from tensoregg.frontend import layers
from tensoregg.ir import Fn, apply, build, ops, scalar
from tensoregg.ir.encodings import byte_factors
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import DEFAULT
from tests.egraph.support import MACHINE, graph_of, optimized, tensor
from tests.rules.support import best, computed, labels, noise

x, y = tensor("x", 40, 50), tensor("y", 40, 50)
a, b = tensor("a", 128, 96), tensor("b", 96, 128)


def conv_bn(image, outputs, side, stride=1, groups=1, seed=0):
    w = noise(outputs, image.shape[1] // groups, side, side, seed=seed) * (0.3 / side)
    pads = [side // 2] * 2
    result = build.conv(image, w, strides=[stride] * 2, low=pads, high=pads, groups=groups)
    gain, bias, centre, spread = (noise(outputs, seed=seed + i) for i in range(4))
    return layers.batch_norm(result, gain, bias, centre, spread * spread + 1)


def network(image):
    window = layers.Sliding((3, 3), (2, 2), (1, 1), (1, 1), (1, 1))
    stem = layers.max_pool(layers.relu(conv_bn(image, 32, 7, stride=2)), window)
    wide = layers.clip(conv_bn(stem, 64, 1), 0, 6)
    wide = layers.clip(conv_bn(wide, 64, 3, groups=64), 0, 6)
    gated = wide * layers.sigmoid(layers.mean(wide, (2, 3), keepdims=True))
    block = layers.relu(conv_bn(gated, 32, 3) + stem)
    return layers.mean(conv_bn(build.concatenate([block, stem], 1), 64, 1), (2, 3))


def test_a_network_changes_layout_once_and_has_its_batch_norms_folded():
    graph = best(network(tensor("image", 1, 3, 64, 64)), rules=DEFAULT - "winograd")
    assert all(conv.op.channels_last for conv in computed(graph, ops.Conv))
    assert [term.args[0].shape for term in computed(graph, ops.Transpose)] == [(1, 3, 64, 64)]
    maps = [term for term in computed(graph, ops.Map) if term.op.fn is Fn.MUL]
    assert not any(term.size > 64 and term.args[1].is_constant for term in maps)


def test_a_wide_convolution_becomes_winograd():
    image = tensor("image", 1, 28, 28, 64)
    term = build.conv(image, noise(3, 3, 64, 64), low=(1, 1), high=(1, 1), channels_last=True)
    assert labels(best(term, tolerance=1e-5)).count("combine") == 4


def test_a_transposed_convolution_multiplies_no_zeros():
    image, w = tensor("image", 1, 32, 16, 16), noise(32, 16, 4, 4)
    term = layers.conv_transpose(
        image, w, strides=(2, 2), dilations=(1, 1), low=(1, 1), high=(1, 1)
    )
    assert "update" not in labels(best(term))


def test_a_large_rank_one_kernel_is_two_passes():
    window = np.hanning(11)[1:-1]
    term = build.conv(
        tensor("image", 1, 1, 200, 200),
        build.constant(np.outer(window, window)[None, None], "float32"),
    )
    assert [conv.args[1].size for conv in computed(best(term), ops.Conv)] == [9, 9]


@pytest.mark.parametrize("zero", [0, 131])
def test_a_dequantized_convolution_multiplies_bytes(zero):
    rng, codes = np.random.default_rng(0), tensor("codes", 1, 32, 14, 14, dtype="uint8")
    q = build.constant(rng.integers(-128, 128, (32, 32, 3, 3)), "int8")
    w = (q.astype("int32") - 0).astype("float32") * noise(32, 1, 1, 1)
    image = (codes.astype("int32") - zero).astype("float32") * 0.02
    graph = graph_of(build.conv(image, w, low=(1, 1), high=(1, 1)))
    machine = replace(MACHINE, byte_dots=("ui", "iu"))
    after = optimize(graph, rules=DEFAULT, precision="default", machine=machine).graph
    assert [bool(byte_factors(term)) for term in computed(after, ops.Conv | ops.MatMul)] == [True]
    data = [rng.integers(0, 256, codes.shape).astype("uint8")]
    got, want = interpret(after, data)[0], interpret(graph, data)[0]
    assert np.linalg.norm(got - want) <= 1e-6 * np.linalg.norm(want)


@pytest.mark.parametrize("zeros", [[70], range(100, 132)], ids=["one", "each"])
def test_a_dynamically_quantized_convolution_multiplies_bytes(zeros):
    rng, codes = np.random.default_rng(0), tensor("codes", 1, 32, 90, dtype="uint8")
    q = build.constant(rng.integers(0, 256, (32, 32, 5)), "uint8")
    w = q.astype("int32") - build.constant(list(zeros), "int32")[:, None, None]
    signal = codes.astype("int32") - tensor("zero", dtype="uint8").astype("int32")
    graph = graph_of(build.conv(signal, w, low=[4], high=[3], dilations=[2]))
    machine = replace(MACHINE, byte_dots=("ui", "iu"))
    after = optimize(graph, rules=DEFAULT, precision="exact", machine=machine).graph
    assert [bool(byte_factors(term)) for term in computed(after, ops.Conv | ops.MatMul)] == [True]
    data = [rng.integers(0, 256, x.shape).astype("uint8") for x in graph.inputs]
    np.testing.assert_array_equal(interpret(after, data), interpret(graph, data))


def test_wide_weights_that_fit_in_bytes_are_narrowed():
    w = build.constant(np.random.default_rng(0).integers(-128, 128, (256, 256)), "int32")
    graph = graph_of(tensor("codes", 64, 256, dtype="uint8").astype("int32") @ w)
    machine = replace(MACHINE, byte_dots=("ui", "iu"))
    after = optimize(graph, rules=DEFAULT, precision="exact", machine=machine).graph
    assert [bool(byte_factors(term)) for term in computed(after, ops.MatMul)] == [True]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (x * build.constant(np.ones((40, 50), "float32")), []),
        (((x * 3 + 1) * 5 - 2) / 7, ["mul", "add"]),
        (x**3, ["mul", "mul"]),
        (layers.clip(layers.clip(x, -1, 3), 0, 5), ["max", "min"]),
        (x.astype("float64").astype("float32"), []),
        (x.astype("int32") // 8, ["cast", "shr"]),
        (x[:, None].sum(1), []),
        ((x * 3).sum(0).sum(0), ["reduce_add", "mul"]),
        (x[None].broadcast_to((9, 40, 50)).max(0), []),
        (build.pad(x, (1, 1), (2, 2)).sum(), ["reduce_add"]),
        (apply(Fn.EXP, x.mT).mT + y, ["exp", "add"]),
        (build.concatenate([x, y], 0)[40:], []),
        (build.gather(x, build.constant([3, 5, 7])), ["slice"]),
        (x @ noise(50, 60) @ noise(60, 20) * 0.3, ["matmul"]),
        (
            (x.reshape((4, 10, 50)) @ noise(50, 60) + noise(60)) * noise(60, seed=1),
            ["matmul", "add"],
        ),
        (x @ noise(50, 50) + 0.5 * (x @ noise(50, 2) @ noise(2, 50)), ["matmul"]),
        (x @ noise(50, 60) + y @ noise(50, 60), ["add", "matmul"]),
        ((a[:, None, :] * b.mT[None]).sum(-1), ["matmul"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_term_is_left_with_these_operators(term, expected):
    assert labels(best(term)) == expected


@pytest.mark.parametrize(
    "use",
    [
        lambda product: product @ tensor("c", 128, 2),
        lambda product: product.sum(0),
        lambda product: product.sum(),
        lambda product: product.reshape((-1,))[::129].sum(),
        lambda product: apply(Fn.TANH, product)[-1],
        lambda product: build.gather(product, tensor("i", 4, dtype="int64")),
        lambda product: product.reshape((4, 32, 128))[:, -1],
        lambda product: product.reshape((4, 32, 128)).sum(1),
    ],
)
def test_a_product_that_is_mostly_discarded_is_not_made(use):
    assert all(term.size < 128 * 128 for term in best(use(a @ b)).terms)


def test_an_outer_product_in_a_chain_is_not_made():
    outer = tensor("u", 128, 1) * tensor("v", 1, 128)
    for term in (outer @ a, b @ outer):
        assert all(1 in product.shape for product in computed(best(term), ops.MatMul))


def test_a_batch_of_products_is_bracketed_with_a_plain_matrix():
    term = tensor("p", 4, 64, 64) @ tensor("v", 4, 64, 128) @ tensor("w", 128, 4)
    assert {product.shape[-1] for product in computed(best(term), ops.MatMul)} == {4}


def test_a_small_table_is_projected_before_it_is_read():
    looked_up = build.gather(tensor("table", 50, 64), tensor("ids", 30, 40, dtype="int64"))
    assert labels(best(looked_up @ tensor("w", 64, 64))) == ["matmul", "gather"]


def test_repeated_weights_are_narrowed_to_bytes_once():
    image = tensor("image", 1, 3, 3, dtype="uint8").astype("int32")
    term = build.conv(image, build.iota(2).astype("int32").broadcast_to((2, 3, 2)))
    assert optimized(term, DEFAULT).report.stop is Stop.SATURATED


def test_softmax_divides_after_its_product():
    graph = best(layers.softmax(tensor("scores", 256, 256)) @ tensor("v", 256, 16))
    assert {t.op.label for t in computed(graph, ops.Map) if t.size == 256 * 256} == {"sub", "exp"}


@pytest.mark.parametrize(
    "term",
    [
        (x @ noise(50, 400) * 1 + 0) * 1 + noise(40, 400),
        build.conv(tensor("image", 1, 64, 8, 8) * 1, noise(64, 64, 3, 3)) * 1,
        (p := (i := tensor("i", 1, 2, 2, dtype="int32")) @ (i - i)) + p,
        scalar(0, "int8", (3, 3)) @ (2 * tensor("j", 3, 3, dtype="int8")),
        tensor("k", 1, 1, 1, dtype="int32") @ scalar(0, "int32", (1, 1, 16)),
        (tensor("a", 8, 4) @ scalar(0, "float32", (4, 1))) @ scalar(1.5, "float32", (1, 8)),
        (tensor("a", 8, 4) @ scalar(0, "float32", (4, 8))) * 0.3,
        build.maximum(z := tensor("k", 5, 2, dtype="int32") @ scalar(0, "int32", (2, 67)), 7 * z),
        ((y := tensor("y", 2, 2) * 7) * build.constant(np.float32([[0.0], [-0.0]]))) @ y,
    ],
)
def test_ones_and_zeros_beside_products_saturate(term):
    assert optimized(term, DEFAULT).report.stop is Stop.SATURATED
