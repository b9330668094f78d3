import os
import subprocess
import sys

import numpy as np
import pytest

from tensoregg.errors import ArgumentError
from tensoregg.ir import Fn, Graph, ops, postorder
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.interpreter import evaluate, interpret, value_of
from tensoregg.ir.printer import listing

X, Y = placeholder("x", "int64", (2,)), placeholder("y", "int64", (2,))


def test_each_term_comes_once_and_after_its_operands():
    shared = X * Y
    assert postorder([shared + shared, shared - X]) == [X, Y, shared, shared + shared, shared - X]


def test_a_walk_stops_at_a_leaf():
    assert postorder([-(X * Y)], is_leaf=lambda term: term is X * Y) == [X * Y, -(X * Y)]


def test_a_rewrite_sees_rewritten_operands():
    def drop_double_negation(term):
        is_double = term.op == ops.Map(Fn.NEG) == term.args[0].op if term.args else False
        return term.args[0].args[0] if is_double else term

    twice = -(-X)  # noqa: B002
    graph = Graph((X, Y), (twice + Y, -twice))
    assert graph.rewritten(drop_double_negation) == Graph((X, Y), (X + Y, -X))


def test_graphs_that_differ_in_any_way_have_different_digests():
    graphs = [
        Graph((X, Y), (X - Y,)),
        Graph((Y, X), (X - Y,)),
        Graph((X, Y), (Y - X,)),
        Graph((X, Y), (X - Y, X)),
        Graph((X, Y), (X, X - Y)),
        Graph((X, Y), (X - 1,)),
        Graph((X,), (X - 1,)),
        Graph((X,), (X - 2,)),
        Graph((X,), (X - constant([1, 2]),)),
        Graph((X,), (X - constant([1, 3]),)),
    ]
    assert len({graph.digest for graph in graphs}) == len(graphs)


def test_a_digest_is_the_same_in_another_process():
    script = (
        "from tensoregg.ir import Graph, build; x = build.placeholder('x', 'int64', [2]);"
        "print(Graph((x,), ((x * build.constant([1, 2])).sum(),)).digest)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == Graph((X,), ((X * constant([1, 2])).sum(),)).digest


def test_a_graph_far_deeper_than_the_stack_can_be_walked_run_printed_and_freed():
    depth, total = 20 * sys.getrecursionlimit(), X
    for _ in range(depth):
        total = total + Y
    graph = Graph((X, Y), (total,))
    assert graph.rewritten(lambda term: term).digest == graph.digest
    assert len(listing(graph).splitlines()) == depth + 3
    assert interpret(graph, [[5, 6], [1, 2]])[0].tolist() == [5 + depth, 6 + 2 * depth]
    del graph, total


def test_a_shared_term_is_evaluated_once():
    doubled = constant(1)
    for _ in range(62):
        doubled = doubled + doubled
    assert value_of(doubled) == 2**62


def test_an_output_that_other_terms_use_is_kept():
    outputs = interpret(Graph((X, Y), (X, -X, -X * 2, -X)), [[1, 2], [0, 0]])
    assert np.array(outputs).tolist() == [[1, 2], [-1, -2], [-2, -4], [-1, -2]]


def test_a_known_term_is_not_looked_into():
    assert evaluate([X * Y + 1], {X * Y: np.array([1, 2])})[0].tolist() == [2, 3]


def test_an_input_without_a_value_is_named():
    with pytest.raises(ArgumentError, match="'y'"):
        evaluate([X + Y], {X: np.array([1, 2])})


def test_a_listing_shows_each_term_with_its_type_and_attributes():
    matrix = placeholder("m", "float32", (2, 3))
    scaled = matrix.mT * 0.5
    assert listing(Graph((matrix,), (scaled.sum(1), scaled))).splitlines() == [
        "input m: float32[2, 3]",
        "%0: float32[3, 2] = transpose(m, permutation=(1, 0))",
        "%1: float32[3, 2] = mul(%0, 0.5)",
        "%2: float32[3] = reduce_add(%1, axes=(1,))",
        "return %2, %1",
    ]
