"""One-line questions about what rules make of a term."""

import numpy as np

from tensoregg.ir import Graph, ops
from tensoregg.ir.build import constant
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import DEFAULT
from tests.egraph.support import graph_of, optimized


def rewrite(rule, *roots):
    """The rule's answer to `roots`: replacements, a `Declined`, or None if they do not match."""
    rule = next(iter(DEFAULT[rule])) if isinstance(rule, str) else rule
    answers = (rule.rewrite(query, roots) for query in rule.queries(range(1, 5)))
    return next(filter(None, answers), None)


def best(*outputs, precision="default", rules=DEFAULT, tolerance=1e-4):
    """The extracted program, which must give the results of the original."""
    graph = graph_of(*outputs)
    result = optimized(graph, rules, precision).graph
    rng = np.random.default_rng(0)
    arguments = [
        (
            rng.standard_normal(x.shape) if x.dtype.kind == "f" else rng.integers(0, 8, x.shape)
        ).astype(x.dtype)
        for x in graph.inputs
    ]
    for got, want in zip(interpret(result, arguments), interpret(graph, arguments), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        largest = abs(want.astype(float)).max(where=np.isfinite(want), initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)
    return result


def computed(graph: Graph, operator=ops.Op):
    """The terms of one class of operator that are left for run time."""
    return [t for t in graph.terms if t.args and not t.is_constant and isinstance(t.op, operator)]


def labels(graph: Graph):
    """The operators left for run time, less reshapes, which cost nothing."""
    return [term.op.label for term in computed(graph) if not isinstance(term.op, ops.Reshape)]


def noise(*shape, seed=0, dtype="float32"):
    return constant(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)
