"""Weights of 2, 4 and 8 bits, held to ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensoregg
from tensoregg.errors import DTypeError, ModelError, OutOfRangeError, ShapeError, UnsupportedError
from tests.frontend.onnx.support import assert_same, by_runtime, floats, interpreted, parsed, single

RNG = np.random.default_rng(0)


def codes(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def stored(model, feed, *kept):
    """The model with all its other inputs as weights."""
    weights = [numpy_helper.from_array(x, name) for name, x in feed.items() if name not in kept]
    model.graph.initializer.extend(weights)
    inputs = [value for value in model.graph.input if value.name in kept]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    return model, {name: feed[name] for name in kept}


def product(
    depth=80, columns=21, bits=4, block=32, zeros=None, *, level=0, dtype="f4", rows=(2, 3), **given
):
    blocks = -(-depth // block)
    points = {
        None: None,
        "packed": codes(columns, -(-blocks * bits // 8)),
        "float": (floats(columns, blocks) + 2 ** (bits - 1)).astype(dtype),
    }
    inputs = {
        "a": floats(*rows, depth).astype(dtype),
        "b": codes(columns, blocks, block * bits // 8),
        "scales": (floats(columns, blocks, seed=1) / 2**bits / 4).astype(dtype),
        "zeros": points[zeros],
        "groups": None,
        "bias": None,
    }
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    attributes |= {"accuracy_level": level} | given.pop("attributes", {})
    return single("MatMulNBits", (inputs | given).values(), domain="com.microsoft", **attributes)


def lookup(bits=4, block=16, *, zeros=False, indices=((3, -1), (0, 3)), **given):
    blocks = -(-40 // block)
    inputs = {
        "data": codes(5, 40 * bits // 8),
        "indices": np.array(indices),
        "scales": floats(5, blocks),
        "zeros": codes(5, -(-blocks * bits // 8)) if zeros else None,
    }
    parts, attributes = (inputs | given).values(), {"bits": bits, "block_size": block}
    return single("GatherBlockQuantized", parts, domain="com.microsoft", **attributes)


CASES = {
    **{
        f"{bits} bits in {block}, {zeros}": product(bits=bits, block=block, zeros=zeros)
        for bits in (2, 4, 8)
        for block, zeros in [(16, None), (32, "packed"), (128, "packed")]
    },
    **{
        f"bytes by {bits} bits in {block}, {zeros}": product(96, 21, bits, block, zeros, level=4)
        for bits in (4, 8)
        for block, zeros in [(16, "packed"), (32, None), (64, "packed")]
    },
    "float zero points": product(zeros="float"),
    "float16": product(dtype="f2", zeros="packed"),
    "a bias": product(bias=floats(21)),
    "a vector": product(rows=()),
    "flat scales": product(scales=floats(63)),
    "groups": product(96, groups=RNG.integers(0, 3, 96, np.int32)),
    **{
        f"rows of {bits} bits, {zeros}": lookup(bits, zeros=zeros)
        for bits in (2, 4, 8)
        for zeros in (False, True)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(name):
    model, feed = CASES[name]
    model, feed = stored(model, feed, "x1" if name.startswith("rows") else "x0")
    assert_same(interpreted(model, feed), by_runtime(model, feed))


@pytest.mark.parametrize(
    ("case", "error", "words"),
    [
        (product(b=codes(21, 2, 16)), ShapeError, r"weights must have the shape \(21, 3, 16\)"),
        (product(b=codes(3, 21, 16)), ShapeError, "weights must have the shape"),
        (product(b=codes(21, 3, 16).view(np.int8)), DTypeError, "uint8 weights"),
        (product(scales=floats(21, 2)), ShapeError, "scales must have the shape"),
        (product(zeros="packed", attributes={"bits": 8}), ShapeError, "must have the shape"),
        (product(bias=floats(20)), ShapeError, "bias must have the shape"),
        (product(attributes={"K": 96}), ShapeError, "rows of K=96"),
        (product(attributes={"N": 0}), ModelError, "must be positive"),
        (product(attributes={"block_size": 24}), ModelError, "power of two"),
        (product(groups=np.zeros(79, np.int32)), ShapeError, "g_idx"),
        (product(groups=np.full(80, 3, np.int32)), OutOfRangeError, "index 3"),
        (lookup(scales=floats(5, 2)), ShapeError, "scales must have the shape"),
        (lookup(indices=[5]), OutOfRangeError, "index 5"),
    ],
)
def test_a_malformed_tensor_is_an_error(case, error, words):
    with pytest.raises(error, match=words):
        interpreted(*case)


def tiny(kind, *shape):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    if "FLOAT" in kind:
        return floats(*shape).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return RNG.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)


def agree(nodes, feed, **weights):
    inputs = ", ".join(
        f"{'float' if x.dtype == 'f4' else 'int64'}{list(x.shape)} {name}"
        for name, x in feed.items()
    )
    model = parsed(f"({inputs}) => (y) {{ {nodes} }}", 25, **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_same(
        interpreted(model, feed), by_runtime(model, feed), atol=2e-4 if "MatMul" in nodes else 0
    )
    return model


INTEGERS = ["INT2", "UINT2", "INT4", "UINT4"]
FLOATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]


@pytest.mark.parametrize("kind", [*INTEGERS, "INT8", "UINT8"])
@pytest.mark.parametrize(("depth", "block"), [(7, 3), (288, 64)])
def test_blocked_weights_are_dequantized_along_either_axis(kind, depth, block):
    blocks, x = -(-depth // block), floats(2, depth)
    parts = {
        "q": tiny(kind, depth, 231),
        "s": floats(blocks, 231) / 99,
        "z": tiny(kind, blocks, 231),
    }
    nodes = f"w = DequantizeLinear <axis = 0, block_size = {block}> (q, s, z) y = MatMul(x, w)"
    agree(nodes, {"x": x}, **parts)
    nodes = f"v = DequantizeLinear <block_size = {block}> (q, s) w = Transpose(v) y = MatMul(x, w)"
    agree(nodes, {"x": x}, q=parts["q"].T, s=parts["s"].T)


@pytest.mark.parametrize("kind", INTEGERS + FLOATS)
def test_activations_pass_through_a_tiny_type(kind):
    zeros = tiny(kind, 3) if "INT" in kind else np.zeros(3, tiny(kind, 1).dtype)
    nodes = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    agree(nodes, {"x": floats(50, 3)}, s=np.float32([0.3, 0.004, 2]), z=zeros)
    nodes = f"q = Cast <to = {getattr(TensorProto, kind)}> (x) y = Cast <to = 1> (q)"
    agree(nodes, {"x": floats(50) * 9})


@pytest.mark.parametrize("kind", FLOATS)
def test_a_cast_to_float8_rounds_as_ml_dtypes_does(kind):
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(np.float32)
    x = np.concatenate([x, *(np.nextafter(x[np.isfinite(x)], end) for end in (-np.inf, np.inf))])
    nodes = f"q = Cast <to = {getattr(TensorProto, kind)}, saturate = 0> (x) y = Cast <to = 1> (q)"
    (got,) = interpreted(parsed(f"(float[{len(x)}] x) => (y) {{ {nodes} }}", 21), {"x": x})
    with np.errstate(invalid="ignore"):
        want = x.astype(tiny(kind, 1).dtype).astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("kind", ["INT4", "UINT4"])
@pytest.mark.parametrize(("taken", "cut"), [(0, 1), (1, 0), (0, 0)])
def test_a_table_of_nibbles_is_gathered_along_any_axis(kind, taken, cut):
    shape = [3 if axis == cut else 38 for axis in range(2)]
    parts = {"q": tiny(kind, 38, 38), "s": floats(*shape)}
    axes = f"gather_axis = {taken}, quantize_axis = {cut}"
    node = f"com.microsoft.GatherBlockQuantized <{axes}, block_size = 16>"
    ids = {"i": np.array([[37, -2, 16]])}
    agree(f"y = {node} (q, i, s)", ids, **parts)
    agree(f"y = {node} (q, i, s, z)", ids, **parts, z=tiny(kind, *shape))


def test_a_tiny_tensor_can_be_moved_but_takes_no_arithmetic():
    q, x = tiny("INT4", 2, 3), floats(3, 2)
    text = "(float[3, 2] x) => (y) {{ t = Transpose(q) {} }}"
    model = parsed(text.format("w = Cast <to = 1> (t) y = Add(x, w)"), 21, q=q)
    assert_same(interpreted(model, {"x": x}), [x + q.T.astype(np.float32)])
    for node, words in ("y = Neg(t)", r"cannot be int4\[3, 2\]"), ("y = Identity(t)", "is int4"):
        with pytest.raises(UnsupportedError, match=words):
            interpreted(parsed(text.format(node), 21, q=q), {"x": x})
    model.graph.initializer[0].raw_data = bytes(2)
    with pytest.raises(ModelError, match="do not fill its shape"):
        interpreted(model, {"x": x})


def test_a_model_computes_in_bfloat16():
    x, w = (floats(*shape).astype(ml_dtypes.bfloat16) for shape in [(2, 5), (5, 3)])
    model = parsed("(bfloat16[2, 5] x) => (y) { t = MatMul(x, w) y = Relu(t) }", 21, w=w)
    want = np.maximum(x.astype(np.float32) @ w.astype(np.float32), 0).astype(x.dtype)
    assert_same(interpreted(model, {"x": x}), [want])


def test_a_tied_embedding_is_stored_once_and_narrow():
    words, width = 1100, 128
    model, feed = product(width, words, level=4, rows=(1,))
    gather = {"bits": 4, "block_size": 32, "domain": "com.microsoft"}
    model.graph.node.insert(0, helper.make_node("Reshape", ["x1", "shape"], ["table"]))
    inputs = ["table", "ids", "x2"]
    model.graph.node.insert(1, helper.make_node("GatherBlockQuantized", inputs, ["x0"], **gather))
    model.graph.input.append(helper.make_tensor_value_info("ids", 7, ["n"]))
    del feed["x0"]
    feed |= {"shape": np.array([words, -1]), "ids": np.array([7, 1099, 0, 512, -3])}
    model, feed = stored(model, feed, "ids")
    program = tensoregg.compile(model, threads=1)
    assert_same([program(**feed)], by_runtime(model, feed))
    held = sum(block.nbytes for block in program._compiled().weights)
    assert held < 1.1 * words * (width // 2 + 4 * width // 32)
