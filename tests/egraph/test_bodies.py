"""The bodies of loops and branches are optimized like any program."""

import pytest

from tensoregg import egraph, rules
from tensoregg.ir import Fn, apply, build, ops
from tensoregg.ir.control import While
from tensoregg.ir.scopes import Scope
from tensoregg.machine.machine import Machine
from tests import loops

MACHINE = Machine(2, 64, 32, 48 << 10, 2 << 20, 32 << 20)


def optimized(graph):
    return egraph.optimize(graph, rules=rules.DEFAULT, precision="default", machine=MACHINE)


@pytest.fixture(scope="module")
def two_layers():
    """Its first weights are a constant only once `x - x` is simplified, and a total is unused."""
    first, second = (build.constant(loops.normal(64, 64) / 8) for _ in range(2))
    x, k = build.placeholder("x", "f8", [8, 64]), build.placeholder("k", "i8", [])
    root = Scope()
    loop = root.loop(1000)
    h, total = loop.carry(x), loop.carry(x)
    weights = first + (k - k).astype("f8")
    after = [apply(Fn.TANH, h @ weights @ second), total + apply(Fn.EXP, h)]
    return optimized(root.graph([x, k], loop.close(after)[:1]))


def test_constants_move_in_to_be_folded_and_unused_values_go(two_layers):
    (loop,) = (term for term in two_layers.graph.terms if isinstance(term.op, While))
    products = [t for t in loop.op.body.terms if isinstance(t.op, ops.MatMul) and not t.is_constant]
    assert (len(loop.args), len(products)) == (1, 1)


def test_a_loop_costs_its_steps(two_layers):
    report = two_layers.report
    assert 1000 * 8 * 64 * 64 * 1e-12 < report.cost_after < 0.7 * report.cost_before


def test_explanations_and_drawings_show_the_body(two_layers):
    explanation = two_layers.explain()
    assert "while(x, i0 < 1000) {" in explanation
    assert "tanh" in explanation.draw().dot.partition('label="body 1"')[2]
    for rule in two_layers.report.rules:
        assert "led to the result" in two_layers.explain(rule)


def test_an_update_in_a_loop_costs_what_it_touches():
    small, large = (optimized(loops.histogram(n)[0]).report.cost_after for n in (4, 1 << 20))
    assert large == pytest.approx(small, rel=0.1)
