import pickle

import numpy as np
import pytest

import tensoregg
from tensoregg.format import container
from tests.programs.saving.support import model, reloaded

W = np.arange(6, dtype=np.float32).reshape(3, 2)
DENSE = """g (float[n, 3] x, float[2] b) => (float[n, 2] y) {
    p = MatMul(x, w)
    yes = Constant<value = bool {1}>()
    q = If(yes) <then_branch = t () => (r) { r = own.Leaky<slope = 0.25>(p) },
                 else_branch = e () => (s) { s = Neg(p) }>
    y = Add(q, b)
}
<domain: "own", opset_import: ["": 18]>
Leaky <slope> (a) => (z) { z = LeakyRelu<alpha: float = @slope>(a) }"""


def dense(x, b=1):
    return np.where(x @ W > 0, x @ W, x @ W / 4) + b


def rows(n):
    return np.random.default_rng(n).standard_normal((n, 3), np.float32)


@pytest.mark.parametrize("seen", [[], [1, 2]])
def test_open_dimensions_stay_open_and_no_new_shape_is_searched(interpreted, tmp_path, seen):
    program = tensoregg.compile(model(DENSE, w=W, b=np.ones(2, np.float32)))
    for n in seen:
        program(rows(n))
    interpreted.clear()
    loaded = pickle.loads(pickle.dumps(reloaded(program, tmp_path)))
    for n in (1, 2, 3):
        np.testing.assert_allclose(loaded(rows(n)), dense(rows(n)), 1e-6)
    assert not interpreted
    np.testing.assert_allclose(loaded(rows(1), b=W[1]), dense(rows(1), W[1]), 1e-6)
    shapes = [x["shape"] for x in container.read(tmp_path / "second.tegg").document["tensors"]]
    assert shapes.count([3, 2]) == 1


def test_fixed_dimensions_stay_fixed_and_need_no_nodes(interpreted, tmp_path):
    source = model("g (float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=W)
    loaded = reloaded(tensoregg.compile(source, shapes={"n": 2}), tmp_path)
    assert container.read(tmp_path / "second.tegg").document["source"]["onnx"] is None
    np.testing.assert_allclose(loaded.run({"x": rows(2)})["y"], rows(2) @ W)
    with pytest.raises(tensoregg.Error, match=r"'x' must be float32\[2, 3\]"):
        loaded(rows(3))


def test_values_that_decide_shapes_are_still_checked(interpreted, tmp_path):
    text = """g (float[6] x, int64[2] shape) => (float[a, b] y, int64[1, c] at) {
        y = Reshape(x, shape)
        at = NonZero(x)
    }"""
    program, x = tensoregg.compile(model(text)), W.ravel()
    program(x, [2, 3])
    interpreted.clear()
    loaded = reloaded(program, tmp_path)
    assert [y.shape for y in loaded(x, [2, 3])] == [(2, 3), (1, 5)]
    assert not interpreted
    assert [y.shape for y in loaded(x + 1, [3, 2])] == [(3, 2), (1, 6)]
