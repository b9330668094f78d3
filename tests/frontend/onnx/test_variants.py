import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tensoregg.errors import ShapeError
from tensoregg.ir import ops
from tensoregg.ir.dims import Undecided
from tensoregg.programs.variants import MAX_VARIANTS
from tests.frontend.onnx.support import Served, floats, parsed

NEGATE = "(float[n] x) => (y) { y = Neg(x) }"


class Counting(Served):
    def __init__(self, text, **weights):
        super().__init__(parsed(text, **weights))

    def __call__(self, **feed):
        return super().__call__(feed)[0]


class Static(Counting):
    """As if a stage could not take symbols."""

    def build(self, graph):
        if graph.symbols:
            raise Undecided("n is open")
        return super().build(graph)


def test_if_symbols_fail_each_shape_is_built_once_and_all_share_the_weights():
    model = Static("(float[n, 9] x) => (y) { y = MatMul(x, w) }", w=floats(9, 9))
    for rows in (1, 2, 1, 2):
        assert model(x=floats(rows, 9)).shape == (rows, 9)
    [first], [second] = (
        [t for t in g.terms if isinstance(t.op, ops.Constant)] for g in model.built
    )
    assert first is second
    assert model.variants.latest.guard.fallback == "n is open"


def test_a_shape_that_an_input_gives_needs_a_variant_only_for_each_place_of_its_minus_one():
    model = Counting("(float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    shape = np.zeros(2, np.int64)
    for seed, wanted in enumerate([(2, 3), (3, 2), (2, -1), (6, 1), (3, -1)]):
        shape[:] = wanted  # the caller reuses its array
        x = floats(6, seed=seed)
        np.testing.assert_array_equal(model(x=x, shape=shape), x.reshape(wanted))
    assert len(model.built) == 2
    with pytest.raises(ShapeError, match=r"(?s)8 elements.*Reshape"):
        model(x=x, shape=np.array([4, 2]))
    assert len(model.built) == 2


@pytest.mark.parametrize("axes", ["Identity(given)", "Cast <to = 7> (real)"])
def test_a_value_that_no_symbol_can_stand_for_chooses_the_variant(axes):
    model = Counting(
        f"""(float[2, 3] x, int64[1] given, float[1] real) => (y) {{
            axes = {axes}  y = ReduceSum <keepdims = 0> (x, axes)
        }}"""
    )
    for seed, axis in enumerate([0, 1, 0, 1]):
        x = floats(2, 3, seed=seed)
        y = model(x=x, given=np.array([axis]), real=np.float32([axis + seed / 8]))
        np.testing.assert_allclose(y, x.sum(axis))
    assert len(model.built) == 2


def test_a_selection_has_one_variant_for_every_count():
    model = Counting("(float[n] x) => (y) { y = NonZero(x) }")
    for values in ([1, 0, 2, 0], [0, 3, 1, 4, 5], [0, 0, 0, 0], []):
        np.testing.assert_array_equal(model(x=np.float32(values)), np.nonzero(values))
    assert len(model.built) == 1


def test_the_least_recently_used_variant_is_dropped():
    model = Static(NEGATE)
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

    class Slow(Static):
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


def test_an_error_that_no_variant_avoids_is_raised_and_builds_nothing_twice():
    class Refusing(Counting):
        def build(self, graph):
            def call(*arrays):
                raise ShapeError("a loop's body does not fit")

            return SimpleNamespace(graph=super().build(graph).graph, call=call)

    model = Refusing(NEGATE)
    for _ in range(2):
        with pytest.raises(ShapeError, match="body does not fit"):
            model(x=floats(3))
    assert len(model.built) == 2
