"""Rules that are written in NumPy match what the front end makes of the same words."""

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import RuleError
from tensoregg.ir import Fn, apply, scalar
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import Tensor, check, exp, require, rule
from tensoregg.rules.dsl.definition import Declined
from tests.egraph.support import tensor
from tests.rules.support import rewrite

x, y = tensor("x", 3, 4), tensor("y", 3, 4)
exact = rule(numerics="exact")
HALF = scalar(0.5, "float32")


@exact
def argmax_of_transpose(a: Tensor, axis: int):
    return a.T.argmax(axis=axis), lambda: a.argmax(a.ndim - 1 - axis).T


@exact
def prefix_of_running_sum(a: Tensor, k: int):
    return a.cumsum(0)[:k], lambda: a[:k].cumsum(0)


@rule(numerics="rounding", trades_infinities=True, skips_zeros=True)
def scale_rows(d: Tensor, a: Tensor):
    def scaled():
        require((d.ndim, a.ndim) == (1, 2), "they are no vector and matrix")
        return d[:, None] * a

    return np.diag(d) @ a, scaled


@rule(numerics="rounding")
def negate_mean(a: Tensor):
    return (-a).mean(axis=-1), -a.mean(axis=-1)


@pytest.mark.parametrize(
    ("written", "function"),
    [
        (argmax_of_transpose, lambda d, a: np.argmax(a.transpose(), 1)),
        (prefix_of_running_sum, lambda d, a: np.cumsum(a, axis=0)[:7]),
        (scale_rows, lambda d, a: np.diag(d) @ a),
        (negate_mean, lambda d, a: np.mean(-a, 1)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_pattern_in_numpy_rewrites_a_traced_function(written, function):
    rng = np.random.default_rng(0)
    arguments = rng.random(200), rng.random((200, 90))
    graph = tensoregg.optimize(function, *arguments, rules=[]).graph
    (after,) = rewrite(written, *graph.outputs)
    assert after is not graph.outputs[0]
    (got,) = interpret(graph.with_roots([after]), arguments)
    np.testing.assert_allclose(got, function(*arguments))


def test_the_same_operators_with_other_attributes_do_not_match():
    graph = tensoregg.optimize(lambda a: (-a).sum(1) / 7, np.ones((5, 6)), rules=[]).graph
    assert rewrite(negate_mean, *graph.outputs) is None


def test_a_pattern_in_numpy_is_checked():
    assert check(argmax_of_transpose, matches=10).matches == 10
    with pytest.raises(RuleError, match="differ"):
        check(exact(lambda a: (a[::-1].argmax(), a.argmax())))


def test_equality_is_elementwise_on_both_sides():
    equal = apply(Fn.EQ, x, y)
    for replace in (lambda a, b: a == b, lambda a, b: lambda: a == b):
        both_ways = _both_ways(replace)
        assert rewrite(both_ways, (x <= y) & (y <= x)) == (equal,)
    assert rewrite(exact(lambda a, b: (~(a == b), a != b)), ~equal) == (apply(Fn.NE, x, y),)


def _both_ways(replace):
    return exact(lambda a, b: ((a <= b) & (b <= a), replace(a, b)))


def test_in_a_guard_equality_still_asks_for_the_same_tensor():
    @exact
    def doubled(a: Tensor, b: Tensor):
        def twice():
            require(a == b and a is b and isinstance(a, Tensor), "they differ")
            return exp(a) * HALF + HALF * a

        return a + b, twice

    assert rewrite(doubled, x + x) == (exp(x) * 0.5 + 0.5 * x,)
    assert rewrite(doubled, x + y) == Declined("they differ")


def test_a_guard_on_elements_is_refused():
    positive = exact(lambda a: (-a, lambda: require((a > 0).all(), "it is not positive")))
    with pytest.raises(RuleError, match="neither true nor false"):
        rewrite(positive, -x)


def test_arithmetic_on_a_comparison_is_read_as_numpy():
    @exact
    def count_equal(a: Tensor):
        return (a == a).sum(), lambda: a.size - (a != a).sum()

    result = tensoregg.optimize(lambda a: (a == a).sum(), np.ones(99), rules=[count_equal])
    assert "matched 1 time" in result.explain(count_equal)
