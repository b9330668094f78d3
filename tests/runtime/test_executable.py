import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensoregg.errors import ArgumentError, DTypeError, ShapeError
from tensoregg.runtime.memory import allocate
from tests.codegen.support import assert_close, compiled, given, random_array

SHAPE = (300, 300)


@pytest.fixture(scope="module")
def square():
    x = given("x", *SHAPE)
    return compiled((x @ x).mT @ x).call


def expected(x):
    return (x @ x).T @ x


def test_strided_transposed_swapped_and_read_only_arrays_work(square):
    x = random_array((600, 300))
    frozen = x[:300].copy()
    frozen.flags.writeable = False
    for argument in (
        x[::-2],
        x[:300].T,
        frozen,
        frozen.astype(">f4"),
        np.broadcast_to(x[0], SHAPE),
    ):
        assert_close(square(argument)[0], expected(argument.astype(np.float32)))


def test_a_wrong_argument_is_named_with_what_was_expected(square):
    x = random_array(SHAPE)
    with pytest.raises(ShapeError, match=r"'x' has shape \(299, 300\).*\(300, 300\)"):
        square(x[1:])
    with pytest.raises(DTypeError, match=r"'x' is float64.*float32"):
        square(x.astype(np.float64))
    with pytest.raises(DTypeError, match="'x' is object"):
        square(None)
    with pytest.raises(ArgumentError, match=r"takes 1 array.*given 2"):
        square(x, x)


def test_a_results_memory_is_reused_only_after_its_last_view_has_died(square):
    x, y = random_array(SHAPE), random_array(SHAPE, seed=1)
    result = square(x)[0]
    address, view = result.ctypes.data, result.T[5:][0]
    del result
    others = [square(y)[0] for _ in range(3)]
    assert address not in [other.ctypes.data for other in others]
    assert_close(view, expected(x)[:, 5])
    del view
    assert square(y)[0].ctypes.data == address


def test_threads_share_a_program(square):
    inputs = [random_array(SHAPE, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(8) as pool:
        for x, (result,) in zip(inputs, pool.map(square, inputs), strict=True):
            assert_close(result, expected(x))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_a_program_that_its_parent_has_run(square):
    x = random_array(SHAPE)
    (want,) = square(x)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: np.testing.assert_array_equal(square(x)[0], want))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_an_allocation_that_fails_is_a_memory_error():
    with pytest.raises(MemoryError, match="could not allocate"):
        allocate(2**60)
