"""A function of an outer sum or product, from functions of its two sides.

What is left is a sum of outer products, which is never made where it is then summed.
"""

import math

from tensoregg.rules.conditions import is_float, unrepeated
from tensoregg.rules.dsl import *

# Fewer powers than this are written out, each as a few products.
MAX_POWERS = 32

_OPPOSITE = {Fn.MAX: Fn.MIN, Fn.MIN: Fn.MAX}


@rule(
    numerics="finite",
    phase="plan",
    examples=[
        Example("m n", lambda a, b: exp(a[:, None] / 512 - b / 512)),
        Example("m n", lambda a, b: apply(Fn.COS, a[:, None] - b) + apply(Fn.SIN, a[:, None] + b)),
        Example("m n", lambda a, b: apply(Fn.COS, a[:, None] + b) + apply(Fn.SIN, a[:, None] - b)),
        Example("m n", lambda a, b: log(a[:, None] * b) + log(a[:, None] / b)),
    ],
)
def separate_function(f: Fn, step: Fn, a: Tensor, b: Tensor) -> Rewrite:
    """exp(a + b) = exp(a) · exp(b), log(a · b) = log |a| + log |b|, and so for sin and cos."""

    def separated() -> Tensor:
        steps = (Fn.MUL, Fn.DIV) if f is Fn.LOG else (Fn.ADD, Fn.SUB)
        require(f in (Fn.EXP, Fn.LOG, Fn.SIN, Fn.COS) and step in steps, "it has no such identity")
        u, v = _sides(a, b)
        v = -v if step is Fn.SUB else v

        def of(fn: Fn, x: Tensor) -> Tensor:
            return apply(fn, x).broadcast_to(a.shape)

        match f:
            case Fn.EXP:
                return of(f, u) * of(f, v)
            case Fn.SIN:
                return of(Fn.SIN, u) * of(Fn.COS, v) + of(Fn.COS, u) * of(Fn.SIN, v)
            case Fn.COS:
                return of(Fn.COS, u) * of(Fn.COS, v) - of(Fn.SIN, u) * of(Fn.SIN, v)
        logs = (of(f, apply(Fn.ABS, x)) for x in (u, v))
        return apply(Fn.ADD if step is Fn.MUL else Fn.SUB, *logs)

    return apply(f, apply(step, a, b)), separated


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[
        Example("m n", lambda a, b: (a[:, None] + b).max(1)),
        Example("km kn", lambda a, b: (a[..., None] - b[:, None]).min()),
    ],
)
def separate_extremum(fn: Fn, step: Fn, a: Tensor, b: Tensor, axes: Axes) -> Rewrite:
    """max(a[:, None] + b) = max(a) + max(b), and with a minus it is max(a) - min(b)."""

    def separated() -> Tensor:
        require(fn in _OPPOSITE and step in (Fn.ADD, Fn.SUB), "it is no extremum of a sum")
        require(is_float(a), "integers may wrap")
        require(math.prod(picked(a.shape, axes)) > 0, "it may be of nothing")
        u, v = _sides(a, b)
        own = [tuple(axis for axis in axes if other.shape[axis] == 1) for other in (v, u)]
        prefer(any(own), "both sides vary along every axis")
        left = u.reduce(fn, own[0], keepdims=True)
        right = v.reduce(fn if step is Fn.ADD else _OPPOSITE[fn], own[1], keepdims=True)
        return apply(step, left, right).reduce(fn, axes).broadcast_to(without(a.shape, axes))

    return apply(step, a, b).reduce(fn, axes), separated


@rule(
    numerics="exact",
    examples=[Example("mn", lambda x: x[..., None] ** constant([0, 1, 3], x.dtype))],
)
def separate_powers(x: Tensor, shape: Shape, exponents: Constant) -> Rewrite:
    """x[:, None] ** arange(k) is x⁰, x¹, ... side by side, each of which has a fixed exponent."""

    def side_by_side() -> Tensor:
        core = compact(exponents)
        axes = long_axes(core.shape)
        require(len(axes) == 1 and x.shape[axes[0]] == 1, "the exponents lie along no new axis")
        prefer(core.size < MAX_POWERS, "there are many exponents")
        values = value_of(core).reshape(-1)
        prefer((values % 1 == 0).all(), "an exponent is not whole")
        powers = [x ** scalar(value, x.dtype) for value in values]
        return concatenate(powers, axes[0]).broadcast_to(shape)

    return x.broadcast_to(shape) ** exponents, side_by_side


def _sides(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    u, v = unrepeated(a), unrepeated(b)
    prefer(max(hint(u.size), hint(v.size)) < hint(a.size), "an operand is not repeated")
    return u, v
