"""The planner's orders, against the textbook recurrence for a chain of matrices."""

import functools
import random

import pytest

from tensoregg.ir import ops, postorder
from tensoregg.ir.build import placeholder
from tensoregg.ir.labelled import Labelled
from tensoregg.ir.ordering import contract, sum_work


def work(m, k, n):
    return sum_work(m * k * n, m * k, k * n, m * n)


def ordered_work(extents, shuffle):
    factors = [
        Labelled(placeholder(f"x{i}", "float32", extents[i : i + 2]), (i, i + 1))
        for i in range(len(extents) - 1)
    ]
    shuffle(factors)
    terms = postorder([contract(factors, (0, len(factors))).term])
    return sum(work(*t.args[0].shape, t.shape[1]) for t in terms if isinstance(t.op, ops.MatMul))


@pytest.mark.parametrize("count", [3, 6, 9, 30, 60])
def test_a_chain_is_ordered_exactly_however_it_is_listed(count):
    rng = random.Random(count)
    extents = [rng.choice([2, 16, 100, 300, 1000]) for _ in range(count + 1)]

    @functools.cache
    def least(i, j):
        ways = range(i + 1, j)
        costs = (least(i, k) + least(k, j) + work(extents[i], extents[k], extents[j]) for k in ways)
        return min(costs, default=0)

    assert ordered_work(extents, rng.shuffle) == least(0, count)


def test_a_longer_chain_still_starts_from_its_narrow_end():
    assert ordered_work([100] * 200 + [2], list.reverse) == 199 * work(100, 100, 2)
