"""A rule that asks what is known of a matrix, however the program made it."""

import numpy as np

import tensoregg
from tensoregg.rules import Example, Tensor, check, require, rule, structure_of


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    examples=[Example("n nk", lambda d, x: np.diag(d) @ x)],
)
def scale_by_diagonal(d: Tensor, x: Tensor):
    """A diagonal matrix only scales rows."""

    def scaled():
        require(d.ndim == 2 and d.shape[0] == d.shape[1], "it is not square")
        require(structure_of(d).is_diagonal, "it is not known to be diagonal")
        return np.diag(d)[:, None] * x

    return d @ x, scaled


print(check(scale_by_diagonal, matches=30), end="\n\n")


def mixed(d, w, x):
    return (np.diag(d) + np.diag(d * d)) @ x + w @ x


rng = np.random.default_rng(0)
arguments = rng.random(256), rng.random((256, 256)), rng.random((256, 64))
program = tensoregg.compile(mixed, *arguments, rules=[scale_by_diagonal])
print(program.explain(), program.explain(scale_by_diagonal), sep="\n")
np.testing.assert_allclose(program(*arguments), mixed(*arguments))
