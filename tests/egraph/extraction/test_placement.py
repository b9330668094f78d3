"""Extraction minimises a sum over choices. It must be the sum that the cost model makes."""

import pytest

from tensoregg import rules
from tensoregg.egraph.cost import Prices
from tensoregg.egraph.extraction.exchange import exchange
from tensoregg.egraph.extraction.greedy import greedy
from tensoregg.egraph.extraction.placement import Placement
from tensoregg.egraph.extraction.problem import cost_of
from tensoregg.ir import Fn, apply
from tensoregg.ir.build import conv, maximum
from tests.egraph.support import MACHINE, graph_of, optimized, tensor, weights

PICOSECOND = 1e-12


def attention(rows):
    q, k, v = tensor("q", 8, rows, 64), tensor("k", 8, 512, 64), tensor("v", 8, 512, 64)
    scores = q @ k.mT
    e = apply(Fn.EXP, scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


def residual_block():
    x, same = tensor("x", 1, 64, 28, 28), {"low": (1, 1), "high": (1, 1)}
    y = maximum(conv(x, weights(64, 64, 3, 3), **same), 0)
    return maximum(conv(y, weights(64, 64, 3, 3, seed=1), **same) + x, 0)


# A sum over choices pays once for a value that two stages read, or that overlapping windows do.
REREADING = {"attention": attention(512), "residual block": residual_block()}
PROGRAMS = REREADING | {
    "attention of one row": attention(1),
    "perceptron": maximum(tensor("x", 64, 256) @ weights(256, 512), 0) @ weights(512, 10),
    "operand read in place": tensor("x", 12, 512) @ tensor("w", 512, 512),
    "operand copied first": tensor("x", 12, 512) @ (tensor("w", 512, 512) + 1),
    "bytes": (
        tensor("x", 64, 256, dtype="uint8").astype("int32")
        @ tensor("w", 256, 128, dtype="int8").astype("int32")
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_objective_agrees_with_the_price_of_the_whole_program(name):
    graph = graph_of(PROGRAMS[name])
    prices = Prices(None, graph, MACHINE)
    placement = Placement(optimized(graph, rules.DEFAULT)._history.passes[-1].egraph, prices)
    selection = exchange(placement.problem, greedy(placement.problem))
    whole = prices.program(placement.graph(selection))
    least = 0.93 if name in REREADING else 0.98
    assert least < cost_of(selection) * PICOSECOND / whole < 1.001
