"""Loops through the optimizer and the C compiler, and into files."""

import pickle

import numpy as np
import pytest

import tensoregg
from tests.export.support import make, run
from tests.frontend.numpy.control.cases import CASES
from tests.frontend.numpy.control.fuzz import verdict
from tests.frontend.numpy.support import Interpreted, assert_like_numpy


def test_random_programs_agree_with_numpy():
    assert {verdict(seed, Interpreted) for seed in range(6)} == {"agrees"}


def test_many_loops_in_one_compiled_program():
    names = ["a_test_that_guards_an_index", "arrays_that_swap", "a_return_from_nested_loops"]

    def together(x):
        return [CASES[name][0](x) for name in [*names, "a_variable_that_may_be_the_argument"]]

    compiled = tensoregg.jit(together)
    for seed in range(3):
        assert_like_numpy(together, np.random.default_rng(seed).normal(size=24), traced=compiled)


def smooth(u, at, steps):
    for step in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2
        if u[at[step % 2]] < 0:
            raise FloatingPointError(f"negative at step {step}")
    return u.sum()


@pytest.fixture(scope="module")
def program():
    return tensoregg.compile(smooth, np.zeros(30), np.zeros(2, int), 100)


def test_a_loop_saves_loads_and_pickles_with_its_count_open(program, tmp_path):
    program.save(tmp_path / "smooth.egg")
    for twin in (
        program,
        tensoregg.load(tmp_path / "smooth.egg"),
        pickle.loads(pickle.dumps(program)),
    ):
        assert_like_numpy(smooth, np.arange(30.0) ** 2, np.array([3, -4]), 7, traced=twin)
        with pytest.raises(FloatingPointError, match="negative at step 1"):
            twin(np.arange(30.0) - 9, np.array([20, 2]), 7)


def test_a_call_that_raises_leaves_its_arguments_unchanged(program):
    u = np.arange(30.0) ** 2
    with pytest.raises(IndexError, match=r"if u\[at\[step % 2\]\] < 0"):
        program(u, np.array([0, 30]), 5)
    np.testing.assert_array_equal(u, np.arange(30.0) ** 2)


def test_a_strided_argument_is_written_too(program):
    got, want = np.arange(60.0) ** 2, np.arange(60.0) ** 2
    assert program(got[::2], np.zeros(2, int), 3) == smooth(want[::2], np.zeros(2, int), 3)
    np.testing.assert_array_equal(got, want)


def test_a_loop_exports_with_a_numpy_integer_as_a_parameter(tmp_path):
    program = tensoregg.compile(smooth, np.zeros(30), np.zeros(2, int), np.int64(100))
    program.export(tmp_path, target="portable")
    make(tmp_path)
    u, at = np.arange(30.0) ** 2, np.array([3, 4])
    like = [np.float64(0), u[1:-1]]
    assert "negative at step 0" in run(tmp_path, [-u, at, np.int64(7)], like)
    total, changed = run(tmp_path, [u, at, np.int64(7)], like)
    np.testing.assert_allclose([total, *changed], [smooth(u, at, 7), *u[1:-1]])


def test_a_written_argument_is_an_alias_of_the_graph():
    traced = Interpreted(lambda x, y: y.__imul__(x))
    traced(np.ones(3), np.ones(3))
    assert traced.graphs[0].aliases == ((0, 1),)
