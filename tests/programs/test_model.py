import pickle

import numpy as np
import onnx
import pytest

import tensoregg
from tensoregg.errors import ArgumentError, ShapeError
from tests.frontend.onnx.random_chains import SIDE, Chains
from tests.frontend.onnx.segformer import segformer_stage
from tests.frontend.onnx.support import assert_same, by_runtime, floats, interpreted, parsed

TABLE = floats(10, 4)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    """A model in a file, with external data, two inputs and two outputs."""
    model = parsed(
        """(int64[n] ids, float[4] bias) => (float[n, 4] shifted, float[n, 4] rows) {
            rows = Gather(table, ids)  shifted = Add(rows, bias)
        }""",
        table=TABLE,
    )
    path = tmp_path_factory.mktemp("model") / "lookup.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    return tensoregg.compile(path, shapes={"ids": (3,)})


def test_inputs_go_by_position_by_keyword_or_in_a_feed(lookup):
    ids, bias = np.array([9, 0, -1]), floats(8)[::2]
    expected = [TABLE[ids] + bias, TABLE[ids]]
    assert_same(lookup(ids, bias), expected)
    assert_same(lookup(bias=bias, ids=ids), expected)
    outputs = lookup.run({"bias": bias, "ids": ids})
    assert list(outputs) == ["shifted", "rows"]
    assert_same(outputs.values(), expected)


def test_a_shape_that_was_fixed_is_held_to(lookup):
    with pytest.raises(ShapeError, match=r"'ids' must be int64\[3\]"):
        lookup([1, 2], floats(4))


def test_an_index_out_of_range_gives_its_value_and_the_bound(lookup):
    with pytest.raises(IndexError, match=r"\b12\b.*\b10\b"):
        lookup([1, 12, 2], floats(4))


def test_sample_inputs_are_valid(lookup):
    for seed in range(5):
        feed = lookup.sample_inputs(seed)
        np.testing.assert_array_equal(lookup.run(feed)["rows"], TABLE[feed["ids"]])


def test_a_model_whose_rank_an_input_decides_is_compiled_by_its_calls():
    model = parsed(
        "(float[n] x, int64[k] shape) => (y) { t = Reshape(x, shape)  y = Transpose(t) }"
    )
    program = tensoregg.compile(model)
    with pytest.raises(ArgumentError, match=r"(?s)not compiled yet.*size k.*shapes="):
        program.sample_inputs()
    with pytest.raises(ArgumentError, match="the value of the size k is needed"):
        tensoregg.optimize(model, shapes={"x": (6,)})
    for size in (6, 4):
        np.testing.assert_array_equal(program(floats(size), [2, -1]), floats(size).reshape(2, -1).T)
    assert program.run(program.sample_inputs())["y"].shape == (2, 2)
    assert len(program._variants.table) == 1


def test_one_compile_serves_every_size_and_every_member(monkeypatch):
    model = parsed(
        """(float[n, 4] x, int64[1] k) => (best, at, places) {
            h = MatMul(x, w)  best, at = TopK <axis = 0> (h, k)  up = Relu(h)  places = NonZero(up)
        }""",
        w=TABLE.T.copy(),
    )
    program = tensoregg.compile(model, threads=1)
    loaded = pickle.loads(pickle.dumps(program))
    assert "float32[n, 10]" in program.explain() and program.kernels
    with monkeypatch.context() as patch:
        patch.setattr("tensoregg.driver.pipeline.build", None)
        for n, k in (1, 1), (40, 0), (7, 3):
            feed = {"x": floats(n, 4), "k": np.array([k])}
            for each in (program, loaded):
                assert_same(each.run(feed).values(), by_runtime(model, feed))
        with pytest.raises(ShapeError, match="does not have 9 elements"):
            program(floats(7, 4), [9])
    samples = program.sample_inputs()
    assert (samples["x"].shape, samples["k"].tolist()) == ((7, 4), [3])
    profiles = program.profile(), program.profile(floats(70, 4), [3])
    few, many = (sum(kernel.flops for kernel in profile.kernels) for profile in profiles)
    assert 1 <= (many - few) / (2 * 63 * 4 * 10) < 1.5
    assert not program.audit(**feed).loses_digits


def test_an_initializer_that_is_an_input_can_be_overridden():
    program = tensoregg.compile(
        parsed("(float[3] x, float gain) => (y) { y = Mul(x, gain) }", gain=np.float32(2))
    )
    x = floats(3)
    assert_same([program(x), program(x, gain=5), program(x)], [2 * x, 5 * x, 2 * x])


def test_a_segformer_stage_compiles_and_agrees_with_onnx_runtime():
    model, feed = segformer_stage(), {"image": floats(1, 3, 16, 24)}
    program = tensoregg.compile(model, shapes={"image": (1, 3, 16, 24)})
    assert_same(program.run(feed).values(), by_runtime(model, feed), atol=1e-4)


@pytest.mark.parametrize(("seed", "precision"), [(0, "default"), (1, "exact"), (2, "default")])
def test_fusable_chains_keep_their_values_and_their_nans(seed, precision):
    chains = Chains(seed)
    model, x = (
        chains.model(chains=8, length=4),
        chains.halves(1, SIDE, SIDE, SIDE).astype(np.float32),
    )
    program = tensoregg.compile(model, precision=precision)
    assert_same(program.run({"x": x}).values(), by_runtime(model, {"x": x}))
    x.flat[[5, 38]] = np.nan  # which ONNX Runtime's pooling and reductions drop
    assert_same(program.run({"x": x}).values(), interpreted(model, {"x": x}))
