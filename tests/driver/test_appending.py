"""`append_in_place=True`."""

import weakref
from itertools import pairwise

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import ShapeError
from tests.frontend.onnx.support import by_runtime, floats, parsed

STEP = """(float[2, new, 8] x, float[2, old, 8] k, float[2, old, 8] v)
    => (float[2, new, 8] y, float[2, all, 8] keys, float[2, all, 8] values) {
    keys = Concat<axis = 1>(k, x)  doubled = Add(x, x)  values = Concat<axis = 1>(v, doubled)
    turned = Transpose<perm = [0, 2, 1]>(keys)  scores = MatMul(x, turned)
    weights = Softmax(scores)  y = MatMul(weights, values) }"""


@pytest.fixture(scope="module")
def step():
    return tensoregg.compile(parsed(STEP), append_in_place=True)


def checked(program, x, k, v):
    results = program(x, k, v)
    expected = by_runtime(parsed(STEP), {"x": x, "k": k.copy(), "v": v.copy()})
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)
    return results[1:]


def test_a_cache_that_is_fed_back_is_copied_only_when_it_outgrows_its_room(step):
    history = [(floats(2, 0, 8),) * 2]
    for seed, count in enumerate([5, 1, 1, 0, 300, 1]):
        history.append(checked(step, floats(2, count, 8, seed=seed), *history[-1]))
    shared = [np.shares_memory(a[0], b[0]) for a, b in pairwise(history[1:])]
    assert shared == [True, True, True, False, True]


def test_going_on_from_an_older_result_changes_no_later_one(step):
    first = checked(step, floats(2, 3, 8), floats(2, 1, 8), floats(2, 1, 8))
    second = checked(step, floats(2, 1, 8, seed=1), *first)
    kept = [x.copy() for x in second]
    checked(step, floats(2, 2, 8, seed=2), *first)
    checked(step, floats(2, 2, 8, seed=3), second[0], second[0])
    np.testing.assert_equal(list(second), kept)


def test_caches_of_two_lengths_are_refused_and_a_saved_program_agrees(step, tmp_path):
    with pytest.raises(ShapeError):
        step(floats(2, 1, 8), floats(2, 3, 8), floats(2, 4, 8))
    step.save(tmp_path / "step.tegg")
    checked(tensoregg.load(tmp_path / "step.tegg"), *[floats(2, 3, 8)] * 3)


def test_both_caches_are_extended_before_the_scores_so_that_none_is_stored(step):
    assert any(kernel.operators.count("matmul") == 2 for kernel in step.kernels)


def test_a_cache_is_freed_with_its_last_view(step):
    results = step(*[floats(2, 3, 8)] * 3)
    buffers = [weakref.ref(view.base) for view in results[1:]]
    del results
    assert [buffer() for buffer in buffers] == [None, None]


def test_a_wrong_rank_is_refused(step):
    with pytest.raises(ShapeError):
        step(floats(2, 1, 8), floats(2, 3), floats(2, 3, 8))
