"""Sums of products, put in the order and the factoring that take the least work.

A sum of products is any expression in matrix products, sums along axes, `+`, `-`, `*`, whole
powers, 1x1 convolutions, views and diagonal matrices.
"""

from tensoregg.rules.dsl import *


def _eye(x: Tensor) -> Tensor:
    return _one_hot(apply(ops.Iota(x.shape[0])), x)


def _kron(a: Tensor, b: Tensor) -> Tensor:
    (p, r), (q, s) = a.shape, b.shape
    return (a[:, None, :, None] * b[:, None]).reshape((p * q, r * s))


def _one_hot(i: Tensor, x: Tensor) -> Tensor:
    return apply(Fn.EQ, i[:, None], apply(ops.Iota(x.shape[0]))).astype(x.dtype)


def _marked(i: Tensor, x: Tensor) -> Tensor:
    m, n = i.size, x.shape[0]
    places = apply(ops.Iota(m)) * n + apply(ops.Position(n), i)
    zeros, ones = scalar(0, x.dtype, (m * n,)), scalar(1, x.dtype, (m,))
    return apply(ops.Scatter(None), zeros, places, ones).reshape((m, n))


def _windows(x: Tensor) -> Tensor:
    return apply(ops.Windows((0, 1), (2, 2), (1, 2), (1, 1)), x)


@rule(
    numerics="finite",
    phase="plan",
    examples=[
        Example("mk nk", lambda x, y: ((x[:, None] - y) ** 2).sum(-1)),
        Example("mn mk nk", lambda x, u, v: ((x - u @ v.mT) ** 2).sum()),
        Example("m<n nm", lambda i, x: where(_one_hot(i, x.astype(bool)), x.mT, 0).sum(1)),
        Example("m<n nk", lambda i, table: _marked(i, table) @ table),
        Example("m<n nk", lambda i, table: gather(_eye(table), i) @ table),
        Example("m<n nm", lambda i, x: (_one_hot(i, x) * x.mT).sum(1)),
        Example("m<n mk n", lambda i, x, like: _one_hot(i, like).mT @ x),
    ],
)
def expand_products(x: Tensor) -> Rewrite:
    """The same by identities that may cancel or lose a NaN: (x - y)² = x² - 2 x y + y²,
    and one_hot(i) @ table = table[i]. These two hold even before an edge: the
    distance between equal rows is then a rounding error, though never a negative one.
    """
    return x, lambda: regrouped(x, finite=True)


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("bmk bkn np p", lambda a, b, c, v: -(a @ b) @ c @ v),
        Example("nn nn n", lambda a, b, v: ((a @ b - b.mT @ a) / a.sum() * v).sum(1)),
        Example("mk mn nr rk", lambda x, a, b, c: (x + 0.3 * (a @ b @ c)).sum(0)),
        Example("km km", lambda a, b: a.mT @ b + b.mT @ a - a.mT @ a - b.mT @ b),
        Example("n nk", lambda v, a: (_eye(v) * 2 - v[:, None] * v) @ a),
        Example("n nn", lambda d, a: a @ where(_eye(d.astype(bool)), d, 0)),
        Example("pr qs rs", lambda a, b, v: _kron(a, b) @ v.reshape((v.size,))),
        Example("mk nk m n", lambda a, b, u, v: (a @ b.mT / (u[:, None] * v)).sum(1)),
        Example("m<n n", lambda i, like: _one_hot(i, like).sum(0)),
        Example("3m 3n", lambda x, y: sum((x[i, :, None] * y[i] for i in (1, 2)), x[:1].mT * y[0])),
        Example("n 3", lambda x, c: c[0] + c[1] * x + c[2] * x**2 - x**3),
        Example("mn 2 2", lambda x, f, g: (_windows(x) * (f[:, None] * g)).sum((2, 3))),
        Example("56c c22o", lambda x, w: (_windows(x)[..., None] * w).sum((2, 3, 4))),
        Example("56bc c22", lambda x, w: (_windows(x) * w).sum((4, 5))),
    ],
)
def regroup_products(x: Tensor) -> Rewrite:
    """(a @ b) @ v = a @ (b @ v), a @ b ± a @ c = a @ (b ± c), Horner's form, and all that follow.

    A product is distributed only over a sum that holds a rounded product already.
    """
    return x, lambda: regrouped(x, finite=False)
