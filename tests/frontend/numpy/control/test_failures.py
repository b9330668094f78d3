"""Exceptions that the data decides."""

import traceback

import numpy as np
import pytest

import tensoregg
from tests.frontend.numpy.support import Interpreted, assert_like_numpy

X = np.linspace(0.1, 1, 40)


class DivergedError(ArithmeticError):
    def __init__(self, size, step):
        super().__init__(f"{size:.2e} at step {step}")


def test_a_raise_keeps_its_class_and_its_message_and_gains_its_line():
    def solve(x):
        if not np.isfinite(x).all():
            raise ValueError(f"x has {(x != x).sum()} {{gaps}}")
        for step in range(100):
            x = x * x
            if x.max() > 1e6:
                raise DivergedError(x.max(), step)
        return x

    traced = Interpreted(solve)
    assert_like_numpy(solve, X, traced=traced)
    for x, kind in [(X * np.nan, ValueError), (X * 1.5, DivergedError)]:
        with pytest.raises(kind) as want:
            solve(x)
        with pytest.raises(kind) as got:
            traced(x)
        assert str(got.value) == str(want.value)
        assert f"raise {kind.__name__}" in got.value.__notes__[0]
    assert len(traced.graphs) == 1


def test_an_assertion_is_checked_at_each_call():
    def root(x):
        assert x.min() >= 0, "negative"
        return np.sqrt(x)

    traced = Interpreted(root)
    assert_like_numpy(root, X, traced=traced)
    with pytest.raises(AssertionError, match="negative"):
        traced(-X)


def beyond_the_end(x, at):
    for i in range(40):
        x[i] += x[i + 1]


def by_a_scalar(x, at):
    for i in range(40):
        x[i] += x[at[i]]


def by_an_array(x, at):
    for i in range(40):
        x[i] += x[at[i:]].sum()


@pytest.mark.parametrize("function", [beyond_the_end, by_a_scalar, by_an_array])
def test_an_index_out_of_range_names_its_line(function):
    with pytest.raises(IndexError, match="index 40 is out of range") as caught:
        Interpreted(function)(X.copy(), np.arange(1, 41))
    assert f"line {function.__code__.co_firstlineno + 2}, in {function.__name__}" in str(
        caught.value
    )


def test_a_branch_that_is_not_taken_cannot_fail():
    def guarded(x, n):
        if x[0] > 5:
            return x[99] + 1 / n
        return x[int(x[1] * 1000)] if x[1] < 0 else x[1]

    traced = Interpreted(guarded)
    assert_like_numpy(guarded, X, 0.0, traced=traced)
    with pytest.raises(IndexError):
        traced(X + 9, 0.0)


def test_a_division_that_fails_for_one_number_does_not_for_the_next():
    def scaled(x, rate):
        return x * (1 / rate) if x[0] > 0 else x

    traced = Interpreted(scaled)
    assert_like_numpy(scaled, -X, 0.0, traced=traced)
    assert_like_numpy(scaled, X, 2.0, traced=traced)


def test_a_variable_that_was_never_assigned_is_an_error_and_no_zero():
    def first_large(x):
        for value in x:
            if value > 0.9:
                found = value
                break
        return found

    traced = Interpreted(first_large)
    assert_like_numpy(first_large, X, traced=traced)
    with pytest.raises(UnboundLocalError, match="found"):
        traced(X / 2)


def test_a_python_integer_that_outgrows_its_bits_is_an_error():
    def product(x):
        total = 1
        for value in x:
            total *= int(value)
        return total

    traced = Interpreted(product)
    assert_like_numpy(product, X + 1, traced=traced)
    with pytest.raises(OverflowError, match="64 bits"):
        traced(X + 9)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_of_python_integers_does_not_wrap(sign):
    def fibonacci(x):
        a, b = 0, 1
        for value in x:
            if value > 0:
                a, b = b, a + b if sign > 0 else a - b
        return a

    traced = tensoregg.jit(fibonacci)
    assert_like_numpy(fibonacci, np.arange(100) - 10, traced=traced)
    with pytest.raises(OverflowError, match="64 bits"):
        traced(np.arange(100))


def test_an_exception_that_the_function_would_catch_is_refused():
    def careful(x):
        try:
            if x.min() < 0:
                raise ValueError("negative")
        except Exception:
            return -x
        return x

    with pytest.raises(tensoregg.UnsupportedError, match="cannot catch"):
        Interpreted(careful)(X)


def test_a_function_that_calls_itself_until_the_data_says_stop_is_refused():
    def halved(x):
        return x if x.sum() < 1 else halved(x / 2)

    with pytest.raises(tensoregg.UnsupportedError, match="write it as a loop"):
        Interpreted(halved)(X)


def test_a_traceback_has_the_users_frames_and_lines():
    def helper(x):
        for i in range(40):
            if x[i] > 0:
                x = x + x[1:]

    def outer(x):
        while x.sum() > 0:
            helper(x)

    with pytest.raises(ValueError, match="do not broadcast") as caught:
        Interpreted(outer)(X)
    frames = traceback.extract_tb(caught.value.__traceback__)[-2:]
    assert [(x.name, x.line) for x in frames] == [
        ("outer", "helper(x)"),
        ("helper", "x = x + x[1:]"),
    ]


def test_a_masked_integer_is_shifted_with_no_check():
    def checksum(x):
        total = 0
        for value in x:
            total = (total & 0xFFFF) << 1 ^ int(value)
        return total

    traced, x = Interpreted(checksum), np.arange(90, dtype=np.uint8)
    assert traced(x) == checksum(x)
    assert not traced.graphs[0].checks
