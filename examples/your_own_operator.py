"""Add an operator in C, and a rule that rewrites NumPy into it."""

import numpy as np

import tensoregg
from tensoregg.rules import DEFAULT, Tensor, check, operator, require, rule


@operator(
    type=lambda levels, thresholds: (np.int64, thresholds.shape),
    c="""
    int64_t below[257] = {0};
    for (int64_t i = 0; i < levels_size; i++) below[levels[i] + 1]++;
    for (int k = 1; k < 257; k++) below[k] += below[k - 1];
    for (int64_t j = 0; j < out_size; j++) out[j] = below[thresholds[j]];
    """,
)
def count_below(levels, thresholds):
    """For each threshold, how many of the bytes are less. The C needs only a histogram."""
    return np.searchsorted(np.sort(levels), thresholds)


@rule(numerics="exact")
def count_in_one_pass(x: Tensor, t: Tensor):
    def counted():
        require(x.dtype == t.dtype == np.uint8, "they are not bytes")
        require(x.ndim == t.ndim == 1, "they are not vectors")
        return count_below(x, t)

    return (x[:, None] < t).sum(axis=0), counted


def darker(pixels, thresholds):
    return (pixels[:, None] < thresholds).sum(axis=0)


pixels = np.random.default_rng(0).integers(0, 256, 20_000, np.uint8)
thresholds = np.arange(0, 256, 2, np.uint8)

# The checker holds the rule to the operator's meaning, and then the C to that meaning too.
print(check(count_in_one_pass, matches=10, examples=[{"x": pixels[:999], "t": thresholds}]))

program = tensoregg.compile(darker, pixels, thresholds, rules=DEFAULT + count_in_one_pass)
print(program.explain())
np.testing.assert_array_equal(program(pixels, thresholds), darker(pixels, thresholds))
