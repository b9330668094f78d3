import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.onnx.reader import read_model
from tensoregg.frontend.onnx.variants import Specialiser
from tensoregg.ir import ops
from tensoregg.programs.variants import MAX_VARIANTS, Variants
from tests.frontend.onnx.support import Interpreted, floats, parsed

NEGATE = "(float[n] x) => (y) { y = Neg(x) }"


class Counting:
    """A model's variants, and the graphs that were built for them."""

    def __init__(self, text, **weights):
        self.built = []
        model = read_model(parsed(text, **weights))
        self.variants, self.specialiser = Variants(), Specialiser(lambda: model, self.build)

    def build(self, graph):
        self.built.append(graph)
        return Interpreted(graph)

    def __call__(self, **feed):
        shapes = {name: x.shape for name, x in feed.items()}
        program, _ = self.variants.select(self.specialiser.for_call, shapes, feed, {})
        return program.call(*feed.values())[0]


def test_each_shape_is_built_once_and_all_share_the_weights():
    model = Counting("(float[n, 9] x) => (y) { y = MatMul(x, w) }", w=floats(9, 9))
    for rows in (1, 2, 1, 2):
        assert model(x=floats(rows, 9)).shape == (rows, 9)
    [first], [second] = (
        [t for t in g.terms if isinstance(t.op, ops.Constant)] for g in model.built
    )
    assert first is second


def test_a_value_that_decides_a_shape_chooses_the_variant():
    model = Counting("(float[6] x, int64[2] shape) => (y) { s = Abs(shape)  y = Reshape(x, s) }")
    shape = np.zeros(2, np.int64)
    for seed, wanted in enumerate([(2, 3), (3, 2), (2, 3)]):
        shape[:] = wanted  # the caller reuses its array
        x = floats(6, seed=seed)
        np.testing.assert_array_equal(model(x=x, shape=shape), x.reshape(wanted))
    assert len(model.built) == 2


def test_a_branch_on_data_builds_one_probe_and_a_variant_for_each_side():
    model = Counting(
        """(float[3] x) => (y) {
            total = ReduceSum <keepdims = 0> (x)
            up = Greater(total, zero)
            y = If <then_branch = a () => (x) {}, else_branch = b () => (r) { r = Neg(x) }> (up)
        }""",
        zero=np.float32(0),
    )
    for seed in range(12):
        x = floats(3, seed=seed)
        np.testing.assert_array_equal(model(x=x), x if x.sum() > 0 else -x)
    assert len(model.built) == 3


def test_a_selection_depends_on_its_count_and_not_on_its_data():
    model = Counting("(float[4] x) => (y) { y = NonZero(x) }")
    for values in ([1, 0, 2, 0], [0, 3, 0, 4], [0, 0, 0, 0]):
        np.testing.assert_array_equal(model(x=np.float32(values)), np.nonzero(values))
    assert len(model.built) == 3


def test_a_long_loop_on_data_is_refused():
    model = Counting(
        """(float x) => (y) {
            y = Loop <
                body = step (i, go, v) => (more, w) { w = Add(v, x)  more = Less(w, top) }
            > (, yes, x)
        }""",
        yes=True,
        top=np.float32(100),
    )
    assert model(x=np.array(30, np.float32)) == 120
    with pytest.raises(UnsupportedError, match="the data in 'x' decide are more than the limit"):
        model(x=np.array(1, np.float32))


def test_the_least_recently_used_variant_is_dropped():
    model = Counting(NEGATE)
    for size in range(1, MAX_VARIANTS + 1):
        model(x=floats(size))
        model(x=floats(0))
    assert len(model.built) == MAX_VARIANTS + 1
    model(x=floats(2))
    assert len(model.built) == MAX_VARIANTS + 1
    model(x=floats(1))
    assert len(model.built) == MAX_VARIANTS + 2


def test_threads_build_a_variant_once_and_do_not_hold_up_another():
    building, finish = threading.Event(), threading.Event()

    class Slow(Counting):
        def build(self, graph):
            if self.built:
                building.set()
                assert finish.wait(30)
            return super().build(graph)

    model = Slow(NEGATE)
    model(x=floats(1))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(model, x=floats(2)) for _ in range(4)]
        assert building.wait(30)
        assert model(x=floats(1)) == -floats(1)
        finish.set()
    assert all((call.result() == -floats(2)).all() for call in calls)
    assert len(model.built) == 2
