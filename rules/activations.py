"""Activation functions in fewer instructions than their textbook formulas take."""

import math
from functools import reduce

from tensoregg.rules.dsl import *


def _tanh(x: Tensor) -> Tensor:
    return apply(Fn.TANH, x)


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[
        Example("mn", lambda x: _tanh((x + x * x * x * 0.04) * 0.8) + 1),
        Example("n", lambda x: 0.5 * x + _tanh(x * (0.8 + 0.03 * x**2)) * x / 2),
        Example("n n", lambda x, y: 0.5 * _tanh(x - y) + 0.5),
    ],
)
def gelu_gate_by_exp2(a: Tensor, b: Tensor) -> Rewrite:
    """1 + tanh(u) = 2 / (1 + exp(-2u)), however it is multiplied out, with GELU's cubic u in
    Horner's form.
    """

    def logistic() -> Tensor:
        terms = sorted(polynomial(a + b).items(), key=lambda term: len(term[0]))
        require(len(terms) == 2 and terms[0][1] == terms[1][1], "it is no multiple of 1 + tanh")
        (outer, scale), (inner, _) = terms
        gates = [x for x in inner if x not in outer and getattr(x.op, "fn", None) is Fn.TANH]
        is_gated = len(gates) == 1 and tuple(x for x in inner if x is not gates[0]) == outer
        require(is_gated, "it is no multiple of 1 + tanh")
        total = 1 + apply(Fn.EXP2, _times(gates[0].args[0], -2 / math.log(2)))
        if not outer:
            return 2 * scale / total
        product = reduce(Tensor.__mul__, outer)
        return (product if scale == 0.5 else product * (2 * scale)) / total

    return a + b, logistic


@rule(numerics="rounding")
def multiply_by_sigmoid(x: Tensor, y: Tensor) -> Rewrite:
    """x · (1 / (1 + exp(y))) = x / (1 + exp(y)), as in SiLU."""
    total = 1 + apply(Fn.EXP, y)
    return x * (1 / total), x / total


def _times(u: Tensor, factor: float) -> Tensor:
    terms = polynomial(u)
    for x in {atoms[0] for atoms in terms if len(atoms) == 1} if len(terms) == 2 else ():
        linear, cubic = terms[x,], terms.get((x, x, x), 0)
        if linear * cubic > 0:  # the two cannot cancel
            return x * (x * x * (cubic * factor) + linear * factor)
    return u * factor
