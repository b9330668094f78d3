"""Models whose dimensions are open, through the interpreter and against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import tensoregg
from tensoregg.errors import ShapeError
from tests.frontend.onnx.random_nodes import GENERATORS, Draw
from tests.frontend.onnx.support import Served, assert_same, by_runtime, floats, parsed
from tests.frontend.onnx.test_operators import REFUSALS, in_opset, versions

STRETCHED = ["AveragePool", "Conv", "ConvTranspose", "MaxPool", "Pad", "Resize", "Split"]


def integers(**values):
    return {name: np.array(value, np.int64) for name, value in values.items()}


def serve(model, *feeds):
    """Checks the outputs for each feed, and returns the graphs that it took."""
    served = Served(model)
    for feed in feeds:
        assert_same(served(feed), by_runtime(model, feed), onnx.printer.to_text(model))
    return served.built


def opened(model, feed):
    """With the first input's dimensions open, and the other inputs constant."""
    first, *others = model.graph.input
    for x in others:
        model.graph.input.remove(x)
        model.graph.initializer.append(onnx.numpy_helper.from_array(feed[x.name], x.name))
    for dimension in first.type.tensor_type.shape.dim:
        dimension.Clear()
    return first.name, feed[first.name]


@pytest.mark.parametrize("operator", STRETCHED)
def test_a_node_is_right_at_other_sizes(operator):
    rng, checked = np.random.default_rng(0), 0
    for seed in range(4):
        model, feed = in_opset(versions(operator)[-1], **GENERATORS[operator](Draw(seed))) or (0, 0)
        if not model:
            continue
        (name, x), served = opened(model, feed), Served(model)
        for longer in (0, 1, 4) if x.size and x.ndim else ():
            other = {name: np.take(x, rng.integers(x.shape[-1], size=x.shape[-1] + longer), -1)}
            try:
                expected = by_runtime(model, other)
            except REFUSALS:
                continue
            assert_same(served(other), expected, onnx.printer.to_text(model))
            checked += 1
        assert all(graph.symbols for graph in served.built) or operator == "Resize"
    assert checked >= 3


def test_a_decoder_with_unnamed_dimensions_has_one_graph_for_prompts_and_tokens():
    model = parsed(
        """(float[?, ?, 4] x, float[?, ?, 4] past, int64[?, ?] mask) => (y, present) {
            shape = Shape(x)  old = Shape(past)
            new = Gather(shape, one)  seen = Gather(old, one)  total = Add(seen, new)
            places = Range(seen, total, one)
            rows = Gather(table, places)  q = Add(x, rows)
            present = Concat <axis = 1> (past, q)
            keys = Transpose <perm = [0, 2, 1]> (present)  scores = MatMul(q, keys)
            both = Shape(scores)  rest = Equal(both, minus)  wanted = Where(rest, one, both)
            ones = ConstantOfShape <value = int64[1] {1}> (wanted)
            causal = Trilu <upper = 0> (ones, seen)
            line = Unsqueeze(mask, axis)  open = Mul(causal, line)  flags = Cast <to = 9> (open)
            masked = Where(flags, scores, low)  weights = Softmax(masked)
            y = MatMul(weights, present)
        }""",
        table=floats(32, 4),
        low=np.float32(-1e9),
        **integers(one=1, minus=-1, axis=[1]),
    )

    def feed(batch, seen, new):
        mask = np.ones((batch, seen + new), np.int64)
        return {"x": floats(batch, new, 4), "past": floats(batch, seen, 4), "mask": mask}

    [graph] = serve(model, feed(1, 0, 5), feed(1, 5, 1), feed(3, 6, 2))
    assert len(graph.symbols) == 3
    with pytest.raises(ShapeError, match=r"(?s)do not broadcast.*'mask': int64\[1, 7\]"):
        Served(model)(feed(1, 5, 1) | {"mask": np.ones((1, 7), np.int64)})


def test_a_position_table_bounds_the_length_and_costs_no_guard():
    model = parsed(
        """(float[n, 2] x) => (y) {
            end = Shape <end = 1> (x)  rows = Slice(table, zero, end)  y = Add(x, rows)
        }""",
        table=floats(9, 2),
        **integers(zero=[0]),
    )
    [graph] = serve(model, *({"x": floats(n, 2)} for n in (1, 9, 0)))
    assert [(s.low, s.high) for s in graph.symbols] == [(0, 9)] and not graph.requirements
    with pytest.raises(ShapeError, match=r"\(10, 2\) and \(9, 2\)"):
        Served(model)({"x": floats(10, 2)})


@pytest.mark.parametrize("factor", [1.25, 0.7])
@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Identity"])
@pytest.mark.parametrize("operator", ["Mul", "Div"])
def test_a_size_that_passes_through_floats_is_rounded_as_they_round(operator, rounding, factor):
    model = parsed(
        f"""(float[n] x) => (y) {{
            shape = Shape(x)  real = Cast <to = 1> (shape)  scaled = {operator}(real, factor)
            whole = {rounding}(scaled)  size = Cast <to = 7> (whole)  y = ConstantOfShape(size)
        }}""",
        factor=np.float32(factor),
    )
    [graph] = serve(model, *({"x": floats(n)} for n in (10, 0, 3, 7, 21, 30)))
    assert bool(graph.sizes) == (factor == 0.7)


@pytest.mark.parametrize("step", [2, -1])
def test_a_slice_is_clamped_at_every_length(step):
    places = -(2**63), -7, -2, 1, 6, 2**30
    pairs = [(start, end) for start in places for end in places]
    nodes = (f"y{i} = Slice(x, s{i}, e{i}, axis, step)" for i in range(len(pairs)))
    ends = {
        f"{key}{i}": [n] for i, pair in enumerate(pairs) for key, n in zip("se", pair, strict=True)
    }
    outputs = ", ".join(f"y{i}" for i in range(len(pairs)))
    model = parsed(
        f"(float[n] x) => ({outputs}) {{ {'  '.join(nodes)} }}",
        **integers(axis=[0], step=[step], **ends),
    )
    assert len(serve(model, *({"x": floats(n)} for n in (9, 5, 7, 20, 6)))) == 1
    serve(model, *({"x": floats(n)} for n in (1, 2)))


def test_a_name_that_is_wrong_costs_one_more_graph():
    model = parsed("(float[n, 3] x, float[n, 3] bias) => (y) { y = Add(x, bias) }")
    sizes = (4, 4), (1, 1), (5, 1), (7, 1), (2, 2)
    assert len(serve(model, *({"x": floats(a, 3), "bias": floats(b, 3)} for a, b in sizes))) == 2


def test_a_skip_connection_takes_every_size_at_which_its_halves_agree():
    model = parsed(
        """(float[1, 1, h, w] x) => (y) {
            small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            large = Resize(small, , scales)  y = Concat <axis = 1> (large, x)
        }""",
        scales=np.float32([1, 1, 2, 2]),
    )
    assert len(serve(model, *({"x": floats(1, 1, h, w)} for h, w in [(4, 6), (2, 10)]))) == 1
    with pytest.raises(ShapeError, match="Concat"):
        Served(model)({"x": floats(1, 1, 5, 6)})


def test_a_signal_that_is_shrunk_by_a_rounded_scale_and_stretched_again_keeps_its_length():
    model = parsed(
        """(float[1, 1, n] x) => (y) {
            fine = Resize(x, , up)  coarse = Resize <mode = "linear"> (fine, , down)
            again = Resize <mode = "linear"> (coarse, , up)  product = Mul(again, fine)
            y = Slice(product, first, no_end, axis)
        }""",
        up=np.float32([1, 1, 300]),
        down=np.float32([1, 1, 1 / 300]),
        **integers(first=[2], no_end=[2**63 - 1], axis=[2]),
    )
    (graph,) = serve(model, *({"x": floats(1, 1, n)} for n in (3, 1, 8)))
    assert str(graph.outputs[0].shape) == "(1, 1, 300*n - 2)"


def test_durations_decide_a_length():
    model = parsed(
        """(float[n] durations, int64[1] k) => (frames, best, at) {
            whole = Ceil(durations)  total = ReduceSum <keepdims = 0> (whole)
            length = Cast <to = 7> (total)  frames = Range(zero, length, one)
            best, at = TopK(durations, k)
        }""",
        **integers(zero=0, one=1),
    )
    feeds = ({"durations": abs(floats(n)) * n, "k": np.array([n // 2])} for n in (3, 8, 2))
    assert len(serve(model, *feeds)) == 1


def test_operators_that_the_standard_defines_by_functions_keep_sizes_open():
    model = parsed(
        """(float[b, 4, n, 8] q, float[b, 2, n, 8] k, float[b, 2, p, 8] past, int64[b, n] places)
            => (y, keys, values) {
            normal = RMSNormalization(q, gain)
            turned = RotaryEmbedding(normal, cosines, sines, places)
            y, keys, values = Attention <is_causal = 1> (turned, k, k, , past, past)
        }""",
        23,
        gain=floats(8),
        cosines=floats(9, 4),
        sines=floats(9, 4, seed=1),
    )
    feeds = (
        {"q": floats(1, 4, n, 8), "k": floats(1, 2, n, 8, seed=1), "past": floats(1, 2, p, 8)}
        | {"places": np.arange(p, p + n)[None]}
        for n, p in [(3, 0), (1, 3), (2, 4)]
    )
    assert len(serve(model, *feeds)) == 1


def test_a_shape_is_reduced_to_a_scalar():
    model = parsed(
        """(float[n, 2, 3] x) => (y) {
            shape = Shape(x)  count = ReduceProd <keepdims = 0> (shape)  y = Range(zero, count, one)
        }""",
        **integers(zero=0, one=1),
    )
    assert len(serve(model, *({"x": floats(n, 2, 3)} for n in (3, 1)))) == 1


def test_a_wrong_guess_at_a_size_that_data_decides_is_no_fault_of_the_model():
    model = parsed(
        """(float[2, 3] x, int64[2] shape) => (y) {
            places = Expand(last, shape)  y = GatherElements <axis = 1> (x, places)
        }""",
        **integers(last=[[2]]),
    )
    feed = {"x": floats(2, 3), "shape": np.array([2, 4])}
    outputs = tensoregg.compile(model, rules=[]).run(feed)
    assert_same(outputs.values(), by_runtime(model, feed))


def test_an_empty_tensor_takes_any_empty_shape_that_data_gives():
    model = parsed("(float[0, 3] x, int64[2] s) => (y) { y = Reshape <allowzero = 1> (x, s) }")
    program = tensoregg.compile(model, rules=[])
    assert program(floats(0, 3), np.array([5, 0])).shape == (5, 0)
    with pytest.raises(ShapeError):
        program(floats(0, 3), np.array([5, 1]))
