"""Which loops are rolled, and that those which are not still work."""

import itertools
import math
import warnings

import numpy as np
import pytest

import tensoregg
from tensoregg.ir.control import While, graphs_in
from tests.frontend.numpy.support import Interpreted, assert_like_numpy

X = np.linspace(0.1, 1, 5)
LOG = []


def loops_of(function, *args):
    """How many loops the function's program has, once it has given NumPy's result."""
    traced = Interpreted(function)
    assert_like_numpy(function, *args, traced=traced)
    terms = (term for graph in graphs_in(traced.graphs[0]) for term in graph.terms)
    return sum(isinstance(term.op, While) for term in terms)


def decay(x, steps):
    for _ in range(steps):
        x = np.cos(x) * 0.9
    return x


def until(x, most):
    step = 0
    while step < most - 1 and x.sum() < 1e3:
        x, step = x + 1, step + 1
    return x, step


def trajectory(x, steps):
    path = np.empty((steps + 1, len(x)))
    path[0] = x
    for i in range(steps):
        path[i + 1] = np.cos(path[i])
    return path


def last_of(x, steps):
    total = 0.0
    for i in range(1, steps, 2):
        total += x[i % 5]
    return total + x[0]


@pytest.mark.parametrize("function", [decay, until, trajectory, last_of])
def test_a_count_that_is_an_argument_needs_no_new_program(function):
    traced = Interpreted(function)
    for steps in (10, 300, 1, 0, 17):
        assert_like_numpy(function, X, steps, traced=traced)
    assert len(traced.graphs) == 1


def test_nor_does_a_count_that_is_a_numpy_integer_or_comes_of_floats():
    def during(x, end):
        return decay(x, int(end / 0.1))

    for function, kind in [(decay, np.int32), (during, float)]:
        traced = Interpreted(function)
        for value in (30, 7, 0):
            assert_like_numpy(function, X, kind(value), traced=traced)
        assert len(traced.graphs) == 1


def test_a_time_that_is_an_argument_needs_no_new_program():
    def integrate(x, end, dt):
        t = 0.0
        while t < end:
            x, t = x - dt * x, t + dt
        return x, t

    traced = Interpreted(integrate)
    for end, dt in [(1.0, 0.01), (0.001, 0.01), (-1.0, 0.5), (3.0, 0.1)]:
        assert_like_numpy(integrate, X, end, dt, traced=traced)
    assert len(traced.graphs) == 1


def test_a_program_is_the_same_size_for_any_number_of_steps():
    sizes = {
        sum(len(graph.terms) for graph in graphs_in(tensoregg.optimize(function, X).graph))
        for function in (lambda x: decay(x, 1000), lambda x: decay(x, 10**12))
    }
    assert len(sizes) == 1


def test_a_short_loop_is_unrolled_and_so_is_a_longer_one_whose_steps_fuse():
    assert loops_of(lambda x: decay(x, 8), X) == 0
    assert loops_of(lambda x: decay(x, 200), X) == 1
    assert loops_of(lambda x: decay(x, 200), np.ones(20_000)) == 0


def test_steps_that_read_other_elements_do_not_fuse():
    def relax(path):
        for k in range(len(path)):
            path[:] = np.minimum(path, path[:, k, None] + path[k])

    assert loops_of(relax, np.random.default_rng(0).random((130, 130))) == 1


def a_table_of_constants(x):
    table = np.zeros(300, int)
    for i in range(1, 300):
        table[i] = (table[i - 1] * 7 + i) % 5
    return np.tile(x, table[-1] + 1)


def a_list_by_index(x):
    weights = [float(i) for i in range(150)]
    for i in range(150):
        x = x / 2 + weights[i]
    return x


def a_key_by_index(x):
    biases = {"b70": 1.0}
    for i in range(150):
        x = np.cos(x) + biases.get(f"b{i}", 0.0)
    return x


def a_list_that_grows(x):
    states = [x]
    while len(states) < 150:
        states.append(np.cos(states[-1]))
    return np.stack(states)


def a_shape_that_grows(x):
    for _ in range(30):
        x = np.append(x, x.sum() / 9)
    return x


def an_iterator_in_the_body(x):
    signs = itertools.cycle([1, -1, 0])
    for _ in range(150):
        x = np.cos(x) * next(signs) + 0.1
    return x


def a_factorial(x):
    total, factorial = x * 0, 1
    for i in range(1, 150):
        factorial *= i
        total = total + np.cos(x) * (factorial % 1009)
    return total


def fibonacci_numbers(x):
    a, b = 0, 1
    for _ in range(150):
        a, b = b, a + b
        x = np.cos(x) + a / b
    return x


def powers_of_two(x):
    for i in range(150):
        x = np.cos(x) + 2 ** (3 - i) + math.comb(i, 2)
    return x


def a_counter_that_python_needs_afterwards(x):
    odd = 0
    for i in range(150):
        x, odd = np.cos(x), odd + i % 2
    return x * [*range(100)][odd], f"{odd} steps"


def a_handler_of_an_index(x):
    for i in range(150):
        try:
            x = np.cos(x) + x[i]
        except IndexError:
            x = x / 2
    return x


@pytest.mark.parametrize(
    "function",
    [
        *[a_table_of_constants, a_list_by_index, a_key_by_index, a_list_that_grows],
        *[a_shape_that_grows, an_iterator_in_the_body, a_factorial, fibonacci_numbers],
        *[powers_of_two, a_counter_that_python_needs_afterwards, a_handler_of_an_index],
    ],
)
def test_a_loop_that_needs_python_is_unrolled(function):
    assert loops_of(function, X) == 0


def test_only_the_loop_whose_index_python_needs_is_unrolled():
    def layers(x):
        rates = [0.1, 0.2, 0.3]
        for layer in range(3):
            for _ in range(300):
                x = np.cos(x) * rates[layer]
        return x

    assert loops_of(layers, X) == 3


def test_what_a_discarded_trace_stored_is_undone():
    def logged(x):
        for i in range(20):
            LOG.append(i)
            x = x + 1
        return x

    LOG.clear()
    Interpreted(logged)(X)
    assert [*range(20)] == LOG


def test_a_long_loop_that_is_unrolled_says_so_at_once():
    def keeps_all(x):
        states = []
        for _ in range(10**9):
            states.append(x := np.cos(x))

    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning) as caught:
        Interpreted(keeps_all)(X)
    assert "changes a container that Python holds, states" in str(caught.value)
    assert f"line {keeps_all.__code__.co_firstlineno + 2}, in keeps_all" in str(caught.value)


def test_a_long_loop_with_no_source_is_unrolled_and_says_so():
    names = {"np": np, "__name__": "typed"}
    exec("def f(x):\n for _ in range(10**9):\n  x = np.cos(x)", names)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="no source"):
        Interpreted(names["f"])(X)


def test_a_loop_of_constants_or_a_short_one_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        for function in (a_table_of_constants, a_shape_that_grows):
            Interpreted(function)(X)


def test_a_loop_that_python_cannot_run_says_what_stands_in_the_way():
    def keeps_all(x):
        states = []
        while x.sum() > 1:
            states.append(x := x / 2)

    def shrinks(x):
        while x.sum() > 1:
            x = x[1:] / 2
        return x

    for function, reason in [(keeps_all, "Make an array beforehand"), (shrinks, "one shape")]:
        with pytest.raises(tensoregg.UnsupportedError, match=reason) as caught:
            Interpreted(function)(X)
        assert "while x.sum() > 1" in str(caught.value)


def test_a_refusal_does_not_wait_for_a_long_loop_to_be_unrolled(capsys):
    def solve(x):
        for step in range(150):
            print("traced")
            x = x / 2
            if x.max() < 1e-6:
                return x, step, "converged"
        return x, step, "failed"

    with pytest.raises(tensoregg.UnsupportedError, match="converged"):
        Interpreted(solve)(X)
    assert 0 < capsys.readouterr().out.count("traced") < 20
