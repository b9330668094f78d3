"""A compiled model, called inside a traced function, becomes part of it."""

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import DTypeError
from tensoregg.ir import ops
from tests.frontend.onnx.support import by_runtime, floats, parsed


def test_only_the_logits_that_are_read_are_computed_at_any_length():
    text = """(int64[batch, length] ids) => (float[batch, length, 200] logits) {
        x = Gather(table, ids)  h = Tanh(x)  logits = MatMul(h, head) }"""
    source = parsed(text, table=floats(50, 32), head=floats(32, 200, seed=1))
    model = tensoregg.compile(source)
    last = tensoregg.compile(
        lambda ids: model(ids % 50)[:, -1], np.ones((2, 30), np.int64), shapes={"ids": (2, None)}
    )
    for length in 30, 7:
        ids = np.arange(2 * length).reshape(2, length) * 7
        (expected,) = by_runtime(source, {"ids": ids % 50})
        np.testing.assert_allclose(last(ids), expected[:, -1], atol=1e-5)
        products = [x for x in last._compiled().best.terms if isinstance(x.op, ops.MatMul)]
        assert all(x.size == 2 * 200 for x in products if not x.is_constant)
    with pytest.raises(DTypeError, match="'ids' must be int64"):
        tensoregg.jit(lambda x: model(x))(floats(2, 3))


def test_sizes_that_the_models_data_decides_and_plain_arguments():
    text = """(float[n] x, float[1] least) => (float[k] kept) {
        mask = Greater(x, least)  kept = Compress(x, mask) }"""
    model = tensoregg.compile(parsed(text))
    doubled = tensoregg.jit(lambda x: model.run({"x": x - 1, "least": [0.0]})["kept"] * 2)
    for x in floats(40), floats(40, seed=1):
        np.testing.assert_array_equal(doubled(x), (x - 1)[x > 1] * 2)
