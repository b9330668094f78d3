"""A rule that found no match is told what came nearest, and of any bound in its way."""

import numpy as np
import pytest

from tensoregg.ir.build import scan
from tensoregg.rules import Constant, Fn, exp, rule
from tests.egraph.support import graph_of, optimized, tensor, weights

x, y = tensor("x", 8, 8), tensor("y", 8, 8)


def by_constant(a, c: Constant):
    return exp(a) * c, a


@pytest.mark.parametrize(
    ("function", "program", "said"),
    [
        (lambda a: (exp(a).sum(0), a), exp(x).sum(1), "has axes=(1,), unlike the pattern"),
        (lambda a: (exp(a).sum(0), a), (-x).sum(0), "neg(float32[8, 8]) where the pattern has exp"),
        (lambda a: (a - a, a), x - y, "`a` would stand for two different tensors"),
        (lambda a: (a * 2, a), x * 3, "the number 3.0 where the pattern has the number 2"),
        (by_constant, exp(x) * y, "an input float32[8, 8] where the pattern has a constant"),
        (lambda a: (np.exp(a).cumsum(1), a), scan(Fn.ADD, exp(x), 0), "axis=0 where the pattern"),
        (lambda a: (np.exp(a) * 2, a), exp(x) * 3, "3.0 where the pattern has the number 2.0"),
        (lambda a: (a @ a, a), x + y, "ends in matmul, and the program has none"),
    ],
)
def test_the_nearest_miss_says_what_differed(function, program, said):
    missing = rule(numerics="exact")(function)
    explanation = optimized(program, [missing]).explain(missing)
    assert "found no match" in explanation
    assert said in explanation


def test_a_bound_on_siblings_is_named():
    @rule(numerics="exact")
    def siblings(a, u, v):
        return (a @ u, a @ v), (a @ u, a @ v)

    graph = graph_of(*(x @ weights(8, 4, seed=seed) for seed in range(13)))
    explanation = optimized(graph, [siblings]).explain(siblings)
    assert "at most 12 users" in explanation
    assert "no part of the program" not in explanation
