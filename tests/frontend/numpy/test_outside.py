"""Python functions and random generators that run between compiled parts."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import signal, sparse

import tensoregg
from tensoregg.errors import ShapeError, UnsupportedError
from tests.frontend.numpy.support import Interpreted, assert_like_numpy

X = np.linspace(-1, 2, 50)
lfilter = tensoregg.outside(signal.lfilter)
seen = []


@tensoregg.outside
def report(step, x, *, label):
    if x.max() > 1e6:
        raise OverflowError(f"{label} at step {step}")
    seen.append((step, float(x[0])))


@tensoregg.outside
def positives(x):
    return {"values": x[x > 0], "count": int((x > 0).sum())}


def smoothed(x, gain):
    y, state = lfilter([gain, 0.2], [1.0, -0.5], x * 2, zi=np.zeros(1))
    for step in range(300):
        y = y * 1.01
        if step % 100 == 0:
            report(step, y, label="diverged")
    return np.tanh(y) + state


def test_a_marked_function_runs_at_each_call_in_order_and_its_errors_pass_through(tmp_path):
    program = tensoregg.compile(smoothed, X, 0.1)
    for x, gain in (X, 0.1), (X[::-1], 0.7):
        seen.clear()
        got, calls = program(x, gain), seen.copy()
        seen.clear()
        np.testing.assert_allclose(got, smoothed(x, gain))
        np.testing.assert_allclose(calls, seen)
    with pytest.raises(OverflowError, match="diverged at step 100"):
        program(X * 2e5, 0.1)
    assert "outside(scipy.signal.lfilter)" in program.explain()
    assert any("outside(scipy.signal.lfilter)" in kernel.operators for kernel in program.kernels)
    for store in program.save, program.export, lambda _: pickle.dumps(program):
        with pytest.raises(UnsupportedError, match="lfilter in Python"):
            store(tmp_path / "stored")


def test_results_whose_shapes_follow_the_data_are_an_error_and_not_a_wrong_result():
    mean = tensoregg.jit(lambda x: (found := positives(x))["values"].sum() / found["count"])
    assert mean(X) == pytest.approx(X[X > 0].mean())
    with pytest.raises(ShapeError, match="when the program was compiled"):
        mean(-X)


@pytest.mark.parametrize("function", [lambda x: signal.medfilt(x), lambda x: sparse.eye(50) @ x])
def test_a_refusal_names_the_way_out(function):
    with pytest.raises(UnsupportedError, match=r"tensoregg\.outside"):
        tensoregg.jit(function)(X)


def walk(x, rng, seed):
    own = np.random.default_rng(seed)
    x = x + own.normal(scale=2.0, size=x.shape) + np.random.rand(len(x))
    rng.random()  # unused, but it moves the stream
    for _ in range(200):
        if rng.random() < 0.5:
            x = x + rng.standard_normal(x.shape)
    rng.shuffle(x)
    weights = np.exp(x - x.max())
    return x, rng.choice(len(x), 3, p=weights / weights.sum()), own.integers(9, size=2)


def test_generators_give_numpys_own_draws_at_each_call():
    results = []
    for function in tensoregg.jit(walk), walk:
        rng = np.random.default_rng(1)
        np.random.seed(2)
        results.append([*function(X, rng, 3), *function(X, rng, 3), rng.random(), np.random.rand()])
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, 1e-12, strict=True)


def test_a_draw_may_take_what_a_loop_computes_or_a_branch_guards():
    def draws(x):
        rng, chances, count = np.random.default_rng(0), np.zeros(len(x)), 0
        for i in range(len(x)):
            if x[i] > 0:
                chances[i], count = x[i], count + 1
                count += int(rng.gamma(x[i]))
        return rng.choice(len(x), p=chances / chances.sum()), rng.integers(5, count)

    assert_like_numpy(draws, X)


def test_only_a_call_that_gets_to_a_warning_warns():
    def halved(x):
        for _ in range(30):
            x = x / 2
            if abs(x).max() < 1e-3:
                return x
        warnings.warn("no convergence", RuntimeWarning, stacklevel=2)
        return x

    traced = Interpreted(halved)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(traced(X), halved(X))
    with pytest.warns(RuntimeWarning, match="no convergence"):
        traced(X * 1e12)


class Filter:
    def __init__(self):
        self.state, self.calls = np.zeros(len(X)), 0

    @tensoregg.outside
    def smoothed(self, x):
        return signal.medfilt(x + self.state)

    @tensoregg.outside
    def count(self, log=None):
        self.calls += 1
        if log is not None:
            log.append(self.calls)


def stores_first(f, x):
    f.state += x
    return f.smoothed(x)


def stores_in_the_step_before(f, x):
    for _ in range(300):
        f.state = f.smoothed(x) / 2


def reads_what_it_changes(f, x):
    f.count()
    return x * f.calls


def passes_a_list(f, x):
    f.count(log := [])
    return x * len(log)


@pytest.mark.parametrize(
    "function", [stores_first, stores_in_the_step_before, reads_what_it_changes, passes_a_list]
)
def test_a_change_that_the_other_side_would_miss_is_refused(function):
    with pytest.raises(UnsupportedError, match="function changes"):
        Interpreted(function)(Filter(), X)


def test_a_marked_method_sees_what_the_call_before_stored():
    def step(f, x):
        f.state = f.smoothed(x) / 2

    ours, theirs, traced = Filter(), Filter(), Interpreted(step)
    for _ in range(3):
        traced(ours, X)
        step(theirs, X)
    np.testing.assert_allclose(ours.state, theirs.state)
