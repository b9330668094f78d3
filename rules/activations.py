"""Activation functions in fewer instructions than their textbook formulas take."""

import math

from tensoregg.rules.dsl import *


@rule(numerics="rounding")
def gelu_gate_by_exp2(x: Tensor, a: Scalar, b: Scalar) -> Rewrite:
    """1 + tanh(u) = 2 / (1 + exp(-2u)), with GELU's u = (x + a x³) · b in Horner's form."""

    def logistic() -> Tensor:
        require(0 < number_of(a) < math.inf, "the cubic's terms may cancel")
        linear = b * (-2 / math.log(2))
        return 2 / (1 + apply(Fn.EXP2, x * (x * x * (a * linear) + linear)))

    return apply(Fn.TANH, (x + x * x * x * a) * b) + 1, logistic


@rule(numerics="rounding")
def multiply_by_sigmoid(x: Tensor, y: Tensor) -> Rewrite:
    """x · (1 / (1 + exp(y))) = x / (1 + exp(y)), as in SiLU."""
    total = 1 + apply(Fn.EXP, y)
    return x * (1 / total), x / total
