import itertools
import random

import numpy as np
import pytest

from tensoregg.codegen.loops.affine import Index, Var, flatten, loops_over, reshape, unflatten


def value_at(index, point):
    result = index.substitute({var: Index.of(value) for var, value in point.items()})
    assert not result.terms
    return result.constant


def random_expression(rng, variables, depth):
    """An index, and a function that computes it in Python's own integers."""
    if depth == 0:
        var = rng.choice(variables)
        return var.index, lambda point: point[var]
    index, meaning = random_expression(rng, variables, depth - 1)
    n = rng.choice([1, 2, 3, 4, 6, 8, 12])
    match rng.randrange(5):
        case 0:
            return index // n, lambda point: meaning(point) // n
        case 1:
            return index % n, lambda point: meaning(point) % n
        case 2:
            return index * -n + 5, lambda point: meaning(point) * -n + 5
    other, other_meaning = random_expression(rng, variables, depth - 1)
    return index * n + other, lambda point: meaning(point) * n + other_meaning(point)


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_an_index_value_and_its_bounds_hold_it(seed):
    rng = random.Random(seed)
    for _ in range(60):
        variables = [Var.fresh(rng.choice([2, 3, 4, 7])) for _ in range(2)]
        index, meaning = random_expression(rng, variables, 4)
        for values in itertools.product(*(range(var.extent) for var in variables)):
            point = dict(zip(variables, values, strict=True))
            assert value_at(index, point) == meaning(point)
            assert index.bounds[0] <= meaning(point) <= index.bounds[1]


def test_flattening_undoes_unflattening_and_leaves_no_division():
    offset, shape = Var.fresh(3 * 5 * 7 * 2).index, (3, 5, 7, 2)
    assert flatten(unflatten(offset, shape), shape) is offset


def test_splitting_a_variable_removes_its_divisions():
    whole, outer, inner = Var.fresh(56), Var.fresh(14), Var.fresh(4)
    split = {whole: outer.index * 4 + inner.index}
    assert (whole.index // 4).substitute(split) is outer.index
    assert (whole.index % 4).substitute(split) is inner.index


@pytest.mark.parametrize(("old", "new"), [((6, 4), (1, 2, 3, 4)), ((2, 1, 6), (3, 4)), ((1,), ())])
def test_reshaped_indices_find_the_element_that_numpy_does(old, new):
    variables, indices = loops_over(old)
    numbered = np.arange(np.prod(old)).reshape(old)
    for values in itertools.product(*(range(var.extent) for var in variables)):
        point = dict(zip(variables, values, strict=True))
        here = tuple(value_at(index, point) for index in indices)
        there = tuple(value_at(index, point) for index in reshape(indices, old, new))
        assert numbered.reshape(new)[there] == numbered[here]
