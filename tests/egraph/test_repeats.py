"""A repeated layer is shown to the rules once, and is optimized as if each had been."""

import numpy as np

from tensoregg import rules
from tensoregg.egraph import likeness
from tensoregg.egraph.likeness import Likeness
from tensoregg.ir import Graph, Term, build, ops
from tensoregg.ir.interpreter import interpret
from tensoregg.rules.dsl import Rule
from tensoregg.rules.dsl.uses import Uses
from tests.egraph.support import optimized, tensor

RNG = np.random.default_rng(0)
X = tensor("x", 64, 64)


def trained():
    return RNG.normal(0, 0.2, (64, 64)).astype(np.float32)


def network(weights):
    outputs = [X]
    for w in weights:
        outputs.append(build.maximum(outputs[-1] @ build.constant(w), 0))
    return outputs


def test_only_layers_whose_weights_look_trained_are_alike(monkeypatch):
    monkeypatch.setattr(likeness, "MIN_TERMS", 0)
    layers = network([*(trained() for _ in range(8)), np.triu(trained()), trained()])
    kinds = Likeness().of(Uses(layers[-1:]))
    assert kinds[layers[6]] == kinds[layers[7]] == kinds[layers[8]]
    assert len({kinds[layers[i]] for i in (1, 8, 9, 10)}) == 4


def test_the_one_layer_that_has_structure_is_found_among_its_like(monkeypatch):
    weights = [trained() for _ in range(14)]
    weights[6] = np.diag(np.diag(weights[6]))
    y = network(weights)[-1]
    thorough = optimized(y, rules.DEFAULT).graph
    monkeypatch.setattr(likeness, "MIN_TERMS", 0)
    assert optimized(y, rules.DEFAULT).graph == thorough
    assert sum(isinstance(term.op, ops.MatMul) for term in thorough.terms) == 13


def test_one_answer_serves_each_place_with_its_own_operands(monkeypatch):
    def turned_twice(x):
        return Term(ops.Transpose((1, 0)), x.transpose((1, 0)))

    y = X
    for _ in range(6):
        y = turned_twice(build.maximum(y, 0) - turned_twice(X))
    asked, rewrite = [], Rule.rewrite
    monkeypatch.setattr(Rule, "rewrite", lambda *a: asked.append(a) or rewrite(*a))
    result = optimized(y, rules.DEFAULT["compose_transposes"])
    assert result.report.rules["compose_transposes"] == 7 > len(asked)
    (got,), (wanted,) = (
        interpret(g, [x]) for x in [trained()] for g in (result.graph, Graph((X,), (y,)))
    )
    np.testing.assert_array_equal(got, wanted)
