"""A rewritten function means what Python would have it mean."""

import importlib.util

import numpy as np
import pytest

from tests.frontend.numpy.support import Interpreted, assert_like_numpy

X = np.linspace(-1, 1, 5)
CALLS = 0


class Base:
    def scale(self):
        return 2


class Derived(Base):
    __offset = 1

    def scale(self):
        __total: int = 0
        for _ in range(2):
            __total += self and super().scale() + self.__offset
        return __total


def scopes(x):
    global CALLS
    if x.ndim:
        CALLS, i = 0, 5
        import math as m

        def inner():
            return [i for i in range(3) if i], m.pi

    del x
    for CALLS in range(2):
        last = [(seen := j) for j in range(CALLS + 1)]
    return inner(), i, seen, last, Derived().scale(), inner.__name__


def handlers(x):
    events = []
    for i in range(4):
        try:
            if i == 1:
                continue
            if i == 2:
                raise KeyError(i)
            if i == 3:
                return events
        except KeyError as error:
            if error.args:
                events.append("caught")
        finally:
            if i:
                events.append(i)
        events.append("end")
    return None


def a_try_with_an_else(x):
    for i in range(3):
        try:
            if i == 1:
                continue
        except KeyError:
            pass
        else:
            x = x + i
    return x


def an_exception_that_carries_a_result(x):
    try:
        raise StopIteration(x.sum())
    except StopIteration as stop:
        return stop.value


def patterns(x):
    for item in [1, (2, 3), {"k": 4}, None]:
        match item:
            case (1 as n) | {"k": n}:
                x = x + n
            case (a, *rest):
                x = x * a + rest[0]
                continue
            case _:
                break
        x = -x
    return x


def generators(x):
    def evens():
        for i in range(6):
            if not i % 2:
                yield i or 9

    for i in evens():
        x = x + i
    return x


def order_of_evaluation(x):
    seen = []

    def note(value):
        seen.append(value)
        return value

    return note(1) < note(2) < note(0) < note(3), note(0) and note(4), note("") or note(5), seen


def its_own_variables(x):
    if x.ndim:
        y = x + 1
    return sorted(locals()), y


def breaks_of_nested_loops(x):
    for i in range(3):
        for j in range(3):
            if j > i:
                break
            x = x + j
        else:
            break
        x = x * 2
    return x


@pytest.mark.parametrize(
    "function",
    [
        *[scopes, handlers, a_try_with_an_else, patterns, generators, order_of_evaluation],
        *[its_own_variables, breaks_of_nested_loops, an_exception_that_carries_a_result],
    ],
)
def test_python_keeps_its_meaning(function):
    assert_like_numpy(function, X)


def test_two_lambdas_on_one_line_are_told_apart():
    functions = lambda x: x if x[0] > 0 else -x, lambda x: 2 * x if x[0] > 0 else x + 1
    for function in functions:
        assert_like_numpy(function, X)


def test_a_file_that_has_changed_since_it_was_imported_is_not_believed(tmp_path):
    path, text = tmp_path / "edited.py", "def f(x):\n    for _ in range(3):\n        x = x + 1\n"
    path.write_text(text + "    return x\n")
    specification = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    path.write_text(text.replace("+", "-") + "    return x\n")
    np.testing.assert_array_equal(Interpreted(module.f)(X), X + 1 + 1 + 1)


def test_a_helper_may_recurse_as_deep_as_it_could():
    def depth(n):
        if n == 0:
            return 0
        return 1 + depth(n - 1)

    assert_like_numpy(lambda x: x * depth(600), X)
