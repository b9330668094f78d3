"""The schedules of large arguments, on a machine for which small ones are large."""

import numpy as np
import pytest

from tensoregg.ir import Term, build, ops
from tests.codegen.support import arguments_for, check, given
from tests.codegen.test_cramped import cramp
from tests.codegen.test_sizes import SIZES, check_at, k, m, n


@pytest.fixture(autouse=True)
def cramped(monkeypatch):
    cramp(monkeypatch)


def symmetric(a, b):
    return Term(ops.SymmetricMatMul(), a, b)


def test_a_few_rows_read_a_wide_argument_where_it_lies():
    y = given("y", 70, 300)
    program = check(given("x", 11, 70) @ y + 1, given("v", 1, 70) @ y, threads=3)
    assert {kernel.kind for kernel in program.kernels} == {"contraction"}


def test_they_do_so_at_any_size():
    check_at([(90, 150, 75), *SIZES], given("x", k, n) @ given("y", n, m), threads=3)


def test_a_symmetric_product_has_the_same_bits_on_both_sides():
    x, w = given("x", 75, 110), given("w", 75)
    program = check(symmetric(x.mT, x), symmetric(x.mT * w, x), threads=3)
    for result in program.call(*arguments_for(program.graph)):
        np.testing.assert_array_equal(result, result.T)


def test_a_symmetric_product_takes_any_size():
    x = given("x", n, m, dtype="float64")
    check_at(SIZES, symmetric(x.mT, x), threads=3)


def test_a_matrix_times_a_part_of_itself_has_all_its_rows():
    x = given("x", 150, 40)
    check(x @ x[:70].mT, x[:70] @ x.mT)


def test_sums_abreast_and_transposed_parts_of_a_join_are_in_vectors():
    x, y = given("x", 6, 70), given("y", 70, 21)
    offsets = y[:11, None] - given("centres", 32, 21)
    dots, joined = x @ given("z", 9, 70).mT, build.concatenate([x, y.mT], 0)
    program = check(dots, joined, (offsets * offsets).sum(2), threads=3)
    assert all(kernel.width > 1 for kernel in program.kernels)
