"""Write a rule, have it checked, and add it to the built-in ones."""

import numpy as np

import tensoregg
from tensoregg.rules import DEFAULT, Axes, Tensor, check, exp, require, rule


@rule(numerics="rounding")
def max_before_exp(x: Tensor, axes: Axes):
    """exp only rises, so it can wait until one element is left."""

    def afterwards():
        require(x.size > 0, "the greatest of nothing is -inf, which is no exponential")
        return exp(x.max(axes))

    return exp(x).max(axes), afterwards


@rule(numerics="rounding")
def sum_before_exp(x: Tensor, axes: Axes):
    """The same for a sum, which is wishful thinking."""
    return exp(x).sum(axes), exp(x.sum(axes))


check(max_before_exp)
try:
    check(sum_before_exp)
except tensoregg.Error as counterexample:
    print(counterexample, end="\n\n")


def peak(x):
    return np.exp(x).max(axis=1)


x = np.random.default_rng(0).standard_normal((256, 1024), np.float32)
program = tensoregg.compile(peak, x, rules=DEFAULT + max_before_exp)
print(program.explain())
np.testing.assert_allclose(program(x), peak(x), rtol=1e-6)
