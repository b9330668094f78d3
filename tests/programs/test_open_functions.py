"""Compiled functions whose sizes are open: one program, live, saved and pickled."""

import pickle

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import ShapeError
from tensoregg.ir.dims import Undecided
from tensoregg.programs import function as functions
from tests.frontend.numpy.support import assert_like_numpy, assert_same

WEIGHTS = np.arange(12.0).reshape(3, 4) / 7


def rows(n):
    return np.random.default_rng(n).normal(size=(n, 3))


def layer(x, y):
    y[1:] += x[:-1, 0] / len(x)
    hidden = np.tanh(x @ WEIGHTS)
    return hidden - hidden.mean(0), x[y > 0], len(x) ** 0.5 * x.sum(), y[::2], x.shape


def arguments(n):
    return rows(n), rows(n)[:, 1].copy()


@pytest.fixture
def builds(monkeypatch):
    graphs, build = [], functions.build
    monkeypatch.setattr(functions, "build", lambda g, o: graphs.append(g) or build(g, o))
    return graphs


@pytest.fixture(scope="module")
def program():
    return tensoregg.compile(layer, *arguments(6), shapes={"x": ("n", 3), "y": ("n",)})


def test_jit_compiles_for_two_sizes_and_then_for_none(builds):
    jitted = tensoregg.jit(layer)
    for n in (4, 6, 1, 33, 1000, 4):
        assert_like_numpy(layer, *arguments(n), traced=jitted)
    assert [len(graph.symbols) for graph in builds] == [0, 1]


def test_named_axes_are_open_from_the_start(program, builds):
    for n in (6, 1, 70):
        assert_like_numpy(layer, *arguments(n), traced=program)
    assert not builds
    assert program.run(program.sample_inputs())["output0"].shape == (6, 4)


def test_a_saved_or_pickled_program_keeps_its_axes_open(program, tmp_path):
    program.save(tmp_path / "layer.tegg")
    for copy in (tensoregg.load(tmp_path / "layer.tegg"), pickle.loads(pickle.dumps(program))):
        for n in (2, 19):
            assert_like_numpy(layer, *arguments(n), traced=copy)
        with pytest.raises(ShapeError, match=r"x.shape\[0\] is 0, but .* >= 1"):
            copy(*arguments(0))
        with pytest.raises(ShapeError, match=r"y has shape \(3,\), but .*x.shape.* is \(2,\)"):
            copy(rows(2), np.ones(3))


def test_a_call_must_fit_the_named_shapes(program):
    with pytest.raises(ShapeError, match="'n' is 2 at axis 0 of x, but 3 at axis 0 of y"):
        program(rows(2), np.ones(3))
    with pytest.raises(ShapeError, match=r"shapes= gives it as \('n', 3\)"):
        program(np.ones((2, 4)), np.ones(2))


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({"z": ("n",)}, "no array that the function takes"),
        ({"x": ("n",)}, "has shape"),
        ({"x": "nm"}, "integers, names or None"),
        ({"x": (1.5, 3)}, "integers, names or None"),
        ([("n", 3)], "must map"),
    ],
)
def test_shapes_that_do_not_describe_the_examples_are_refused(shapes, complaint):
    with pytest.raises(tensoregg.Error, match=complaint):
        tensoregg.compile(lambda x: -x, rows(2), shapes=shapes)


def test_a_function_may_have_a_parameter_named_shapes():
    graph = functions.function_graph(lambda x, shapes: x.reshape(shapes), [rows(2)], {"shapes": 6})
    assert graph.outputs[0].shape == (6,)


def test_a_stage_that_needs_a_size_gets_the_static_program(monkeypatch):
    def build(graph, options, real=functions.build):
        if graph.symbols:
            raise Undecided("no")
        return real(graph, options)

    monkeypatch.setattr(functions, "build", build)
    jitted = tensoregg.jit(lambda x: -x)
    for n in (2, 3):
        assert_same(jitted(rows(n)), -rows(n))
    assert "Each shape is compiled anew. With open sizes: no" in jitted.explain()


def test_explain_names_the_line_that_closed_an_axis(program):
    def f(x):
        return x[:: len(x)]

    closed = tensoregg.compile(f, rows(2), shapes={"x": ("n", "m")}).explain()
    assert "Each value of n is compiled anew" in closed and "x[:: len(x)]" in closed
    assert "value of m" not in closed and "Sizes:" not in program.explain()


def test_sizes_that_the_data_decide_take_one_program(builds):
    def f(x, labels):
        order = np.argsort(x, stable=True)
        counts = np.bincount(labels)
        return x[order][labels > 1], np.repeat(np.arange(len(counts)), counts), x[labels.sum() :]

    jitted = tensoregg.jit(f)
    for labels in ([0, 0, 0, 0, 0], [2, 0, 1, 1, 0], [9, 3, 40, 3, 2]):
        assert_like_numpy(f, rows(5)[:, 0], np.array(labels), traced=jitted)
    with pytest.raises(ValueError, match="negative element"):
        jitted(np.ones(5), np.array([1, -(10**12), 0, 0, 0]))
    assert len(builds) == 1
