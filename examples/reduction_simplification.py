"""Nested sums merge, unit axes drop out, and the sum of a product of matrices needs no product."""

import numpy as np

import tensoregg


def totals(x, a, b):
    by_stages = (0.5 * x).sum(axis=3).sum(axis=2).sum(axis=1)
    return by_stages, (a @ b).sum(axis=0)


rng = np.random.default_rng(0)
x, a, b = rng.random((32, 1, 48, 64)), rng.random((300, 200)), rng.random((200, 100))

program = tensoregg.compile(totals, x, a, b)
print(program.explain())
for got, want in zip(program(x, a, b), totals(x, a, b), strict=True):
    np.testing.assert_allclose(got, want)
