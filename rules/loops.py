"""The steps of a loop are computed at once, where they are independent but for running sums.

Nests of loops go from the inside out. What is left is a program like any other, in which a sum of
products is then a matmul. Invariants need no rule: they move out when a loop is built.
"""

from collections.abc import Callable

from tensoregg.rules.dsl import *


def _with_rows(x: Tensor, row: Callable[[int, Tensor], Tensor]) -> Tensor:
    """x after `x[i, :n] = row(i, x)` for each i."""

    def step(i: int, x: Tensor) -> Tensor:
        return update(x, [Span(1, i), Span((new := row(i, x)).shape[0])], new[None])

    return looped(x.shape[0], x, step)


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("5n 5k kn", lambda x, a, b: _with_rows(x, lambda i, x: x[i] + a[i] @ b)),
        Example("44 4k", lambda x, a: _with_rows(x, lambda i, _: a[: i + 1] @ a[i])),
        Example("4n 6n", lambda x, a: _with_rows(x, lambda i, _: a[i : i + 3].max(0))),
        Example("n 5n", lambda x, a: looped(5, x, lambda i, x: maximum(x, a[4 - i]))),
    ],
)
def steps_as_axis(result: Result, loop: Tensor) -> Rewrite:
    """for i: y[i] = f(x[i]) is y = f(x), and so for windows, triangles, maxima and counts."""
    return apply(result, loop), lambda: at_once(apply(result, loop))


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[
        Example("n 5 5n", lambda x, v, a: looped(5, x, lambda i, x: x + v[i] * a[i])),
        Example("n 4n", lambda x, a: looped(4, x, lambda i, x: x - a[i])),
    ],
)
def steps_as_sum(result: Result, loop: Tensor) -> Rewrite:
    """for i: s += f(x[i]) is s + sum(f(x)), or a cumulative sum if each step's s is read."""
    return apply(result, loop), lambda: at_once(apply(result, loop), rounding=True)


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("n 3k kn", lambda x, a, w: looped(3, x, lambda i, x: x * x[0] + a[i] @ w)),
        Example("n 4", lambda x, v: looped(3, x, lambda i, x: x * x - exp(v[i + 1]))),
    ],
)
def steps_ahead(result: Result, loop: Tensor) -> Rewrite:
    """for i: s = g(s, f(x[i])) is y = f(x) and then for i: s = g(s, y[i]), for a costly f."""
    return apply(result, loop), lambda: ahead(apply(result, loop))
