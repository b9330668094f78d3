"""What is said of a matrix's structure is true of its values, and is found without them."""

import numpy as np
import pytest

from tensoregg.ir import Fn, apply, build
from tensoregg.ir.interpreter import interpret
from tensoregg.programs.function import function_graph
from tensoregg.rules import DEFAULT, Tensor, require, rule, structure_of
from tests.egraph.support import optimized, tensor

rng = np.random.default_rng(0)
X, V, IDS = rng.standard_normal((6, 6)), rng.standard_normal(6), rng.integers(0, 6, 6)
Z = np.zeros((3, 3))

BANDS = {
    "diag": (lambda x, v: np.diag(v), (0, 0)),
    "tril": (lambda x, v: np.tanh(np.tril(x, -1)) * 2, (-5, -1)),
    "turned": (lambda x, v: np.triu(np.tril(x, 2), -1).T, (-2, 1)),
    "sum": (lambda x, v: np.diag(v) - np.diag(v[1:], 1), (0, 1)),
    "sliced": (lambda x, v: np.diag(v)[1:], (1, 1)),
    "masked": (lambda x, v: np.exp(np.where(np.tri(6, dtype=bool), x, -np.inf)), (-5, 0)),
    "dense": (lambda x, v: np.tril(x) + x, None),
    "a NaN would be lost": (lambda x, v: x * np.eye(6), None),
}

PROPERTIES = {
    "is_symmetric": (
        lambda y: np.allclose(y, y.T),
        [
            lambda x, v: x.T @ (v[:, None] * x),
            lambda x, v: np.exp(x + x.T) + np.diag(v),
            lambda x, v: (x * v) @ (x + x.T) @ (x * v).T,
        ],
        [
            lambda x, v: x.T @ (v * x),
            lambda x, v: x @ x,
            lambda x, v: x - x.T,
            lambda x, v: (x @ (x + x.T) * v) @ x.T,
            lambda x, v: (x * v) @ (x + x.T) @ x.T,
            lambda x, v: x @ (x + x.T) @ (x * v).T,
        ],
    ),
    "is_diagonal": (
        lambda y: (y == np.diag(np.diag(y))).all(),
        [lambda x, v: np.diag(v) * v, lambda x, v: np.tril(np.triu(x))],
        [lambda x, v: np.diag(v)[::-1], lambda x, v: np.cos(np.diag(v))],
    ),
    "is_zero": (lambda y: not y.any(), [lambda x, v: np.tril(np.triu(x, 1))], [lambda x, v: -x]),
}


def traced(function, *arguments):
    graph = function_graph(function, arguments, {})
    return structure_of(graph.outputs[0]), interpret(graph, arguments)[0]


@pytest.mark.parametrize("name", BANDS)
def test_a_band_is_that_of_the_values(name):
    function, band = BANDS[name]
    structure, values = traced(function, X, V)
    assert structure.band == band
    rows, columns = np.nonzero(values)
    assert band in (None, ((columns - rows).min(), (columns - rows).max()))


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_is_claimed_where_it_holds(name):
    holds, examples, others = PROPERTIES[name]
    for function in examples + others:
        structure, values = traced(function, X, V)
        assert getattr(structure, name) == holds(values) == (function in examples)


def test_blocks_ranks_kronecker_products_and_one_hot_rows_are_known():
    assert traced(lambda x: np.block([[x[:3, :3], Z], [Z, x[3:, 3:]]]), X)[0].blocks == (3, 3)
    structure, values = traced(lambda x, v: x[:, :2] @ x[:2] - 2 * np.outer(v, v), X, V)
    assert structure.rank == np.linalg.matrix_rank(values) == 3
    assert traced(lambda x: np.kron(x[:2], x), X)[0].is_kronecker
    assert traced(lambda i: np.eye(6)[i], IDS)[0].is_one_hot
    dense = traced(lambda x: np.exp(x), X)[0]
    assert (dense.blocks, dense.rank, dense.is_kronecker, dense.is_one_hot) == (None, 6, 0, 0)


def test_a_mask_too_large_to_exist_is_reasoned_about():
    i = build.iota(2**20)
    structure = structure_of(apply(Fn.LE, apply(Fn.ABS, i[:, None] - i), 3))
    assert structure.band == (-3, 3) and structure.is_mask and not structure.is_identity


def test_a_rule_of_any_phase_can_ask_about_an_e_class():
    @rule(numerics="rounding")
    def untranspose(x: Tensor):
        def itself():
            require(structure_of(x).is_symmetric, "it is not symmetric")
            return x

        return x.mT, itself

    x = tensor("x", 40, 40)
    for product, is_used in ((x @ x.mT, True), (x @ x, False)):
        result = optimized(apply(Fn.EXP, product).mT, DEFAULT["identities"] + untranspose)
        assert ("untranspose" in result.report.rules) == is_used
