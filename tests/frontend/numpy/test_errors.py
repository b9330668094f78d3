"""What cannot be traced, or is wrong, is an error of ours at the user's own line."""

import collections
import inspect
import random
import time

import numpy as np
import pytest

import tensoregg
from tests.frontend.numpy.support import Interpreted

X = np.linspace(-1, 1, 6)
RNG = np.random.default_rng(0)


def failure(function, kind, *args):
    with pytest.raises(kind) as caught:
        Interpreted(function)(*(args or [X.copy()]))
    assert isinstance(caught.value, tensoregg.Error)
    return str(caught.value)


def assert_points_at(function, message):
    line = function.__code__.co_firstlineno
    assert f'test_errors.py", line {line}' in message
    assert inspect.getsourcelines(function)[0][0].strip() in message


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: x if x.sum() > 0 else x[None] + 1, "one type and one shape"),
        (lambda x: (x > 0) and (x < 1), "& | ~"),
        (lambda x: list(x[x > 0]), "np.where"),
        (lambda x: [x[i] for i in range(x.argmax())], "as an argument"),
        (lambda x: np.spacing(x), "spacing is not supported"),
        (lambda x: np.sort(x, order="f"), "it takes"),
        (lambda x: x * np.clongdouble(1j), "complex256"),
        (lambda x: x + len(RNG.bytes(3)), "tensoregg.outside"),
        (lambda x: x * random.random(), "tensoregg.outside"),
        (lambda x: x * time.time(), "outside"),
        (lambda x: f"{x.sum():.2f}", "format it outside"),
        (lambda x: np.vectorize(lambda v: v if v > 0 else 0)(x), "numpy-functions.md"),
    ],
)
def test_what_cannot_be_traced_says_where_and_what_to_write(function, remedy):
    message = failure(function, tensoregg.UnsupportedError)
    assert remedy in message
    assert_points_at(function, message)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: x + x[1:], ValueError),
        (lambda x: x.reshape(4), ValueError),
        (lambda x: x @ x[1:], ValueError),
        (lambda x: x.sum(axis=1), np.exceptions.AxisError),
        (lambda x: x[6], IndexError),
        (lambda x: x[[0, 6]], IndexError),
        (lambda x: x[x], IndexError),
        (lambda x: x[x[1:] > 0], IndexError),
        (lambda x: x & x, TypeError),
        (lambda x: x.astype(int).__iadd__(x), TypeError),
        (lambda x: x.astype(np.uint8) + 256, OverflowError),
        (lambda x: np.broadcast_to(x, (2, 6)).fill(0), ValueError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: x[x > 2].max(), ValueError),
        (lambda x: x[x > 2][0], IndexError),
        (lambda x: 2 ** (x * 3).astype(int), ValueError),
        (lambda x: np.linalg.inv(np.outer(x, 0 * x)), np.linalg.LinAlgError),
        (lambda x: np.average(x, weights=0 * x), ZeroDivisionError),
    ],
)
def test_an_error_of_numpys_keeps_its_kind_and_gains_the_line(function, kind):
    with pytest.raises(kind):
        function(X.copy())
    assert_points_at(function, failure(function, kind))


def test_the_line_is_in_the_helper_that_has_the_fault():
    def helper(y):
        return y + y[1:]

    assert "in helper\n    return y + y[1:]" in failure(lambda x: helper(x), tensoregg.Error)


def test_the_users_own_exception_passes_untouched():
    def f(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$") as caught:
        Interpreted(f)(X)
    assert not isinstance(caught.value, tensoregg.Error)


def test_a_call_that_fails_changes_no_argument():
    def f(x):
        x += 1
        return x[x > 9].min()

    x = X.copy()
    failure(f, ValueError, x)
    np.testing.assert_array_equal(x, X)


def test_writing_to_a_read_only_argument_is_refused_even_after_a_writable_one():
    traced, x = Interpreted(lambda x: x.fill(0)), X.copy()
    traced(x)
    x.flags.writeable = False
    with pytest.raises(tensoregg.Error, match="read-only"):
        traced(x)


@pytest.mark.parametrize(
    "argument",
    [X.astype(np.clongdouble), np.ma.masked_less(X, 0), np.array(["a"]), iter([1]), bytearray(2)],
)
def test_an_argument_that_cannot_be_followed_is_refused_by_name(argument):
    assert failure(lambda data: data, tensoregg.UnsupportedError, argument).startswith("data is a")


def test_a_wrong_number_of_arguments_shows_the_signature():
    assert "(x, y)" in failure(lambda x, y: x, TypeError)


def test_a_traced_value_cannot_escape():
    recent = collections.deque([1])
    assert "function" in failure(lambda x: lambda: x, tensoregg.UnsupportedError)
    assert "deque" in failure(lambda x: collections.deque([x]), tensoregg.UnsupportedError)
    assert "recent" in failure(lambda x: recent.append(x), tensoregg.UnsupportedError)
