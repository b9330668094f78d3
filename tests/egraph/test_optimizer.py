"""Which program comes out, on the kinds of choice that real models pose."""

import random
from dataclasses import replace
from functools import cache, reduce

import numpy as np
import pytest

from tensoregg.egraph import CostModel, Limits, Stop, optimize
from tensoregg.ir import Fn, apply, ops
from tensoregg.ir.build import constant, conv, maximum
from tensoregg.ir.encodings import byte_factors
from tensoregg.ir.fusion import partition
from tensoregg.rules import DEFAULT
from tests.egraph.support import (
    MACHINE,
    assert_same_results,
    bracket_left,
    bracket_right,
    drop_unit_factor,
    graph_of,
    optimized,
    tensor,
    weights,
)


class Multiplications(CostModel):
    """The multiplications in matrix products, and nothing else. Any unit will do."""

    def compute(self, term, rates):
        return term.size * term.args[0].shape[-1] if term.op == ops.MatMul() else 0

    def load(self, term, rates):
        return 0

    store = load


def count(graph, operator):
    return sum(isinstance(term.op, operator) and not term.is_constant for term in graph.terms)


@pytest.mark.parametrize("seed", range(3))
def test_a_matrix_chain_gets_the_order_that_dynamic_programming_finds(seed):
    extents = random.Random(seed).choices(range(8, 200), k=9)

    @cache
    def fewest(i, j):
        splits = (
            fewest(i, k) + fewest(k, j) + extents[i] * extents[k] * extents[j]
            for k in range(i + 1, j)
        )
        return min(splits, default=0)

    chain = reduce(lambda a, b: a @ b, (tensor(f"m{i}", *extents[i : i + 2]) for i in range(8)))
    result = optimized(chain, [bracket_left, bracket_right], cost_model=Multiplications())
    assert result.report.cost_after == fewest(0, 8)
    assert_same_results(graph_of(chain), result.graph)


def test_a_product_that_pays_only_when_shared_is_found_by_the_exact_solver():
    a, b = tensor("a", 64, 64), tensor("b", 64, 64)
    rows = [tensor(f"x{i}", 40, 64) for i in range(3)]
    graph, options = graph_of(*(x @ a @ b for x in rows)), {"cost_model": Multiplications()}
    greedy = optimized(graph, [bracket_right], limits=Limits(solver_work=0), **options)
    assert greedy.graph.outputs == graph.outputs
    exact = optimized(graph, [bracket_right], **options)
    assert exact.graph.outputs == tuple(x @ (a @ b) for x in rows)


def test_a_product_that_is_needed_anyway_is_not_bracketed_away():
    a, b, c = tensor("a", 64, 64), tensor("b", 64, 64), tensor("c", 64, 8)
    graph = graph_of(a @ b @ c, a @ b, (a * 1).sum())
    result = optimized(graph, [bracket_right, drop_unit_factor])
    assert result.graph.outputs == (a @ b @ c, a @ b, a.sum())
    assert result.report.rules == {"drop_unit_factor": 1}


def test_a_deep_residual_network_is_rewritten_throughout():
    x, down, up = tensor("x", 64, 16), weights(16, 64), weights(64, 16)
    for _ in range(1000):
        x = x + maximum((x * 1) @ down @ up, 0)
    result = optimized(x, [bracket_right, drop_unit_factor], limits=Limits(solver_work=0))
    assert result.report.stop is Stop.SATURATED
    assert result.report.rules == {"bracket_right": 1000, "drop_unit_factor": 1000}
    assert count(result.graph, ops.MatMul) == 1000


def test_residual_blocks_change_layout_together_and_fold_their_batch_norms():
    def layer(x, side, seed):
        y = conv(
            x, weights(32, 32, side, side, seed=seed), low=[side // 2] * 2, high=[side // 2] * 2
        )
        return y * (1 + weights(32, 1, 1, seed=seed)) + weights(32, 1, 1, seed=seed + 1)

    x = tensor("x", 1, 32, 14, 14)
    for block in range(0, 12, 4):
        x = maximum(x + layer(maximum(layer(x, 3, block), 0), 3, block + 2), 0)
    result = optimized(x, DEFAULT - "winograd")
    convs = [term.op for term in result.graph.terms if isinstance(term.op, ops.Conv)]
    assert [op.channels_last for op in convs] == [True] * 6
    assert count(result.graph, ops.Transpose) == 2
    assert len(partition(result.graph)) <= 8
    assert "fold_scale_after_conv" in result.report.rules
    assert_same_results(graph_of(x), result.graph)


def test_a_quantized_product_is_computed_on_its_bytes():
    q = constant(np.random.default_rng(0).integers(-128, 128, (256, 64)), "int8")
    x = tensor("x", 64, 256, dtype="uint8").astype("float32") * 0.5
    graph, machine = graph_of(x @ (q.astype("float32") * 0.25)), replace(MACHINE, byte_dots=("ui",))
    result = optimize(graph, rules=DEFAULT, precision="default", machine=machine)
    assert sum(byte_factors(term) is not None for term in result.graph.terms) == 1
    assert result.report.cost_after < result.report.cost_before / 2
    assert_same_results(graph, result.graph)


def test_a_product_is_not_made_twice_to_fold_a_scale_into_one_of_its_uses():
    y = (tensor("x", 64, 64) * 1) @ weights(64, 64)
    result = optimized(y * apply(Fn.ERF, y * 0.7), DEFAULT, limits=Limits(solver_work=0))
    assert count(result.graph, ops.MatMul) == 1
    assert result.report.cost_after < result.report.cost_before


def test_outputs_that_are_inputs_constants_empty_or_repeated_keep_their_places():
    x, empty = tensor("x", 4, 6), tensor("e", 0, 4)
    graph = graph_of(x * 1, x, weights(3), (x * 1).reshape((24,)), (empty * 1) @ x, x * 1)
    result = optimized(graph, DEFAULT)
    assert result.graph.inputs == graph.inputs
    assert result.graph.outputs[0] is x
    assert_same_results(graph, result.graph)
