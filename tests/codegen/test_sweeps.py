import numpy as np
import pytest

from tensoregg.errors import OutOfRangeError
from tensoregg.ir import Fn, build
from tests.codegen.support import arguments_for, check, compiled, given, random_array

pytestmark = pytest.mark.usefixtures("with_and_without_rules")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_reductions_over_every_choice_of_axes(dtype):
    x = given("x", 11, 67, 131, dtype=dtype)
    choices = [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2), ()]
    check(*(x.sum(axes) for axes in choices), x.max(2), x.min((0, 1)), x[:, :0].max(1))


def test_a_maximum_keeps_a_nan_wherever_it_stands():
    values = np.where(np.eye(83), np.nan, 1).astype(np.float32)
    x = given("x", 83, 83)
    assert np.isnan(compiled(x.max(0), x.max(1), x.min(1)).call(values)).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_integer_row_sums_are_vectorised_whatever_the_extent(threads):
    shapes = [(1, 4099), (700, 1), (700, 32), (97, 97), (32, 4099)]
    sums = [given(f"x{i}", *s, dtype="int8").astype("int32").sum(1) for i, s in enumerate(shapes)]
    assert all(kernel.width > 1 for kernel in check(*sums, threads=threads).kernels)


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    values = np.random.default_rng(0).uniform(1, 2, 5_000_011).astype(np.float32)
    x = given("x", values.size)
    total, dot = compiled(x.sum(), x @ x).call(values)
    exact = values.astype(np.float64)
    assert abs(total / exact.sum() - 1) < 2e-7
    assert abs(dot / (exact @ exact) - 1) < 2e-7


def test_sums_do_not_depend_on_the_number_of_threads():
    x, w = given("x", 240, 1009), given("w", 1009, 40)
    centred = x - x.sum(1, keepdims=True)
    outputs = x.sum(), x.sum(0), (centred * centred).sum(1), x @ w
    programs = [compiled(*outputs, threads=threads) for threads in (1, 2, 7)]
    first, *others = (program.call(*arguments_for(program.graph)) for program in programs)
    for results in others:
        for got, want in zip(results, first, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_sum_turns_an_operand_that_runs_across_its_lanes():
    a, b = given("a", 70, 150), given("b", 150, 70)
    program = check((a * b.mT).sum(), (a * b.mT).sum(1))
    assert all(kernel.width > 1 for kernel in program.kernels)


def test_arg_reductions_find_the_first_extreme_or_the_first_nan():
    values = np.round(random_array((30, 45)))
    values[[3, 3, 20], [40, 7, 7]] = np.nan
    x = given("x", 30, 45)
    found = [build.arg_reduce(fn, x, axis) for fn in (Fn.MAX, Fn.MIN) for axis in (0, 1)]
    check(*found, build.arg_reduce(Fn.MAX, x > 1, 1), arguments=[values])


def test_scans_and_stable_sorts_along_each_axis():
    values = np.round(random_array((21, 37)), 1)
    values[4, 5:9] = np.nan
    x = given("x", 21, 37)
    scans = [build.scan(fn, x, axis) for fn in (Fn.ADD, Fn.MAX) for axis in (0, 1)]
    sorts = [build.sort(x, axis, positions=p) for axis in (0, 1) for p in (False, True)]
    check(*scans, *sorts, build.sort(x[:1], 0), arguments=[values])


def test_gathers_and_scatters_with_repeated_and_negative_indices():
    i, x = given("i", 6, dtype="int16"), given("x", 9, 35)
    arguments = [np.array([3, -1, 3, 0, -9, 3], np.int16), random_array((9, 35))]
    scattered = [build.scatter(x, i, x[:6] * 2, fn) for fn in (None, Fn.ADD, Fn.MAX)]
    flat = build.scatter(x[0], i, x[1, :6], Fn.ADD)
    check(build.gather(x, i), build.gather(x, i, 1) + 1, *scattered, flat, arguments=arguments)


@pytest.mark.parametrize("index", [9, -10, 2**40])
def test_an_index_out_of_range_is_an_error_with_the_value_and_the_bound(index):
    i, x = given("i", 3, dtype="int64"), given("x", 9, 4)
    program = compiled(build.gather(x, i), build.scatter(x, i, x[:3]))
    with pytest.raises(OutOfRangeError, match=f"index {index} .* extent 9"):
        program.call(np.array([0, index, 1]), random_array((9, 4)))
