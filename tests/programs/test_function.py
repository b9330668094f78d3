"""`jit` and `compile` on NumPy functions, through generated C."""

import inspect
import pickle
import threading

import numpy as np
import pytest

import tensoregg
from tensoregg.programs import function, variants
from tests.frontend.numpy.support import assert_like_numpy, assert_same

X = np.linspace(-1, 1, 12).reshape(3, 4)


@pytest.fixture
def builds(monkeypatch):
    """The graphs that are compiled during a test."""
    graphs, build = [], function.build
    monkeypatch.setattr(function, "build", lambda g, options: graphs.append(g) or build(g, options))
    return graphs


def test_jit_compiles_once_for_each_set_of_shapes_and_dtypes(builds):
    @tensoregg.jit
    def scaled(x, factor=2.0):
        """Documented."""
        return x * factor

    calls = [(X, 0.5), (X[::-1], 1.5), (X.astype(np.float32), 0.5), (X.T.copy().T, 3.0)]
    for x, factor in calls:
        assert_same(scaled(x, factor), x * factor)
        assert_same(scaled(factor=factor, x=x), x * factor)
    assert len(builds) == 2
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Documented.")
    assert str(inspect.signature(scaled)) == "(x, factor=2.0)"
    assert scaled.kernels[0].name in scaled.c_source


def test_a_jitted_method_and_the_jitted_helper_that_it_calls_are_one_program(builds):
    @tensoregg.jit
    def centred(x):
        return x - x.mean(0)

    class Model:
        def __init__(self, gain):
            self.gain = gain

        @tensoregg.jit
        def __call__(self, x):
            return centred(x) * self.gain

    for gain in (X, X + 1):
        assert_same(Model(gain)(X), (X - X.mean(0)) * gain)
    assert len(builds) == 1


def test_threads_that_make_the_first_call_together_compile_once(builds):
    doubled, results = tensoregg.jit(lambda x: x + x), {}
    threads = [
        threading.Thread(target=lambda i=i: results.update({i: doubled(X + i)})) for i in range(6)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same([results[i] for i in range(6)], [2 * (X + i) for i in range(6)])
    assert len(builds) == 1


def test_the_variant_used_longest_ago_is_forgotten(builds, monkeypatch):
    monkeypatch.setattr(variants, "MAX_VARIANTS", 2)
    negated = tensoregg.jit(np.negative)
    for n in (1, 2, 1, 3, 1, 2):
        assert_same(negated(np.ones((1,) * n)), -np.ones((1,) * n))
    assert [graph.inputs[0].ndim for graph in builds] == [1, 2, 3, 2]


def test_results_of_every_kind_and_changed_arguments():
    def step(state, labels, dt):
        u = state["u"]
        u[1:] += dt * np.diff(u, axis=0)
        u[u < 0] = 0
        counts = np.bincount(labels, minlength=3)
        return u.sum(), float(u.max()), np.array(u[0, 0]), counts, np.eye(2), u[labels], u[:0], dt

    assert_like_numpy(step, {"u": X}, np.array([2, 0, 2]), 0.25, traced=tensoregg.jit(step))


@tensoregg.jit
def halved(x):
    return x / 2


def test_a_decorated_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(halved)) is halved


def test_whole_numbers_on_a_histograms_edges_fall_as_in_numpy():
    def counts(x):
        return np.histogram(x)

    compiled = tensoregg.jit(counts)
    for low, high in [(-9, 9), (-7, 9), (-3, 8), (1, 23), (-11, 3)]:
        assert_like_numpy(counts, np.resize(np.arange(low, high + 1), 30), traced=compiled)


def test_float32_on_the_edges_of_a_given_range_falls_as_in_numpy():
    def counts(x):
        return np.histogram(x / 255, 51, (0, 1)), np.histogram2d(x / 255, x, 51, [(0, 1), (0, 255)])

    assert_like_numpy(counts, np.arange(256, dtype=np.float32), traced=tensoregg.jit(counts))


def test_a_function_with_nothing_to_compute():
    assert tensoregg.jit(lambda x: x.shape)(X) == (3, 4)


def test_an_index_out_of_range_raises_and_stores_nothing():
    @tensoregg.jit
    def bump(x, i):
        x[i] += 1

    x = X.copy()
    with pytest.raises(IndexError, match="3"):
        bump(x, np.array([0, 3]))
    assert_same(x, X)


@pytest.fixture(scope="module")
def program():
    def predict(layer, x, shift=0.0):
        y = x @ layer["w"] + shift
        return {"y": y, "best": y.argmax(1)}

    return tensoregg.compile(predict, {"w": X.T}, X, shift=1.0)


class TestCompile:
    def test_it_is_called_as_the_function_was(self, program):
        assert_same(program({"w": X.T}, x=-X, shift=2.0)["y"], -X @ X.T + 2)

    def test_it_runs_on_its_own_sample_inputs(self, program):
        feed = program.sample_inputs()
        y = feed["x"] @ feed["layer['w']"] + 1
        assert_same(program.run(feed), {"y": y, "best": y.argmax(1)})
        assert_same(program.run({"layer": {"w": X.T}, "x": X, "shift": 0.5})["y"], X @ X.T + 0.5)

    @pytest.mark.parametrize(
        ("call", "complaint"),
        [
            (lambda p: p({"w": X}, X), r"layer\['w'\] has shape \(3, 4\).*float64\[4, 3\]"),
            (lambda p: p({"w": X.T}, X.astype(np.float32)), "x has dtype float32.*astype"),
            (lambda p: p({"w": X.T}, X.tolist()), "x is a list"),
            (lambda p: p({"w": X.T}), r"missing.*'x'.*predict\(layer, x, shift=0.0\)"),
            (lambda p: p.run([X, X]), "takes a dict"),
            (lambda p: p.run({"x": X}), r"lacks.*layer"),
            (lambda p: p.run(p.sample_inputs() | {"z": X}), "'z'"),
        ],
    )
    def test_a_wrong_call_names_the_cause(self, program, call, complaint):
        with pytest.raises(tensoregg.Error, match=complaint):
            call(program)

    def test_a_captured_array_is_a_constant_as_it_was(self):
        weights = np.arange(4.0)
        program = tensoregg.compile(lambda x, n: (x * weights)[:n], X, 2)
        weights[:] = 0
        for n in (2, 1):
            assert_same(program(X, n), (X * np.arange(4.0))[:n])

    def test_a_captured_array_that_is_written_stays_live(self):
        total = np.zeros((3, 4))
        program = tensoregg.compile(lambda x: np.add(total, x, out=total), X)
        assert not total.any()
        program(X), program(X)
        assert_same(total, 2 * X)
