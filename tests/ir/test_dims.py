import itertools
import operator
import pickle
import random

import numpy as np
import pytest

from tensoregg.ir import dims
from tensoregg.ir.dims import Condition, Symbol, Undecided, maximum, minimum

N, M = Symbol("n", hint=7), Symbol("m", 1, 9, hint=3)
STEP = Symbol("i", 0, M.dim - 1)
n, m, i = N.dim, M.dim, STEP.dim
POINTS = [
    {N: a, M: b, STEP: c}
    for a, b in itertools.product([0, 1, 2, 5, 12, 1001], [1, 2, 9])
    for c in {0, b - 1}
]


def random_size(rng, depth):
    """A size, and its value at each of the points by Python's own arithmetic."""
    if not depth:
        leaf = rng.choice([N, M, STEP, rng.randint(-3, 6)])
        return getattr(leaf, "dim", leaf), [point.get(leaf, leaf) for point in POINTS]
    a, xs = random_size(rng, depth - 1)
    b, ys = random_size(rng, rng.randrange(depth))
    same = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    divisions = [(op, op) for op in (operator.floordiv, operator.mod)]
    ours, theirs = rng.choice([*same, *divisions, (minimum, min), (maximum, max)])
    if (ours, theirs) in divisions and not dims.least(b) > 0 <= dims.least(a):
        b = rng.choice([-2, 2, 3, 4, 6])
        ys = [b] * len(POINTS)
    return ours(a, b), list(map(theirs, xs, ys))


def test_arithmetic_and_bounds_agree_with_pythons_integers():
    rng = random.Random(0)
    for _ in range(400):
        size, values = random_size(rng, 3)
        assert [dims.substitute(size, point) for point in POINTS] == values, size
        assert dims.least(size) <= min(values) <= max(values) <= dims.greatest(size), size


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((n + m) * (n - m), n * n - m * m),
        (n + 3 - n, 3),
        (n * m * 384 // (12 * m), 32 * n),
        ((n * m + n) // (m + 1), n),
        (((n + 6 - 7) // 2 + 1 + 2 - 3) // 2 + 1, (n + 3) // 4),
        ((2 * n + 1) // 4, n // 2),
        (minimum(n, m), minimum(m, n)),
        (minimum(minimum(n, 512), 512), minimum(n, 512)),
        (minimum(i, m), i),
        (np.int64(2) * n, n + n),
    ],
)
def test_equal_sizes_have_one_form(a, b):
    assert a == b and hash(a) == hash(b) and pickle.loads(pickle.dumps(a)) == b


def test_the_ranges_settle_what_they_can():
    facts = [i < m, n // 4 * 4 <= n, (n + 3) // 4 * 4 >= n, n % m < m, n * m >= n, i * n <= m * n]
    assert all(fact is True for fact in facts)
    assert isinstance(n > m, Condition) and dims.likely(n > m) and not dims.proved(n > m)


@pytest.mark.parametrize("ask", [bool, range, float, lambda n: min(n, 4), lambda n: n / 2])
def test_an_open_question_raises(ask):
    with pytest.raises(Undecided, match="n"):
        ask(n)


def test_an_assumption_is_answered_by_the_hint_and_noted():
    with dims.assuming() as assumed:
        assert (min(n, 512), list(range(m))) == (n, [0, 1, 2])
    assert list(map(str, assumed)) == ["n <= 512", "m == 3"]
    assert [condition.given({N: 513, M: 3}) for condition in assumed] == [False, True]


def test_comparisons_and_what_follows_from_them_agree_with_pythons_integers():
    rng, followed = random.Random(1), 0
    for _ in range(300):
        (a, xs), (b, ys) = random_size(rng, 2), random_size(rng, 2)
        if dims.vanishes_with(a, b):
            assert all(x == 0 for x, y in zip(xs, ys, strict=True) if y == 0), (a, b)
        if len(conditions := dims.open_among([a >= 2, b >= 1])) == 2:
            assert [conditions[0].given(point) for point in POINTS] == [x >= 2 for x in xs], a
            if dims.implied(conditions[1], conditions[:1]):
                followed += 1
                assert all(y >= 1 for x, y in zip(xs, ys, strict=True) if x >= 2), (a, b)
    assert followed > 5


def test_strides_leave_one_quotient_at_any_depth():
    size = n
    for _ in range(40):
        size = (size + 2 - 3) // 2 + 1
    assert size == -(-n // 2**40)


def test_a_formula_that_keeps_doubling_is_left_undecided():
    size = n
    with pytest.raises(Undecided, match="too long"):
        for step in range(100):
            size = minimum(2 * size, n + step) - 1
