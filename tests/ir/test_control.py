"""Loops and branches as terms: what they mean, and what closing a body does."""

import numpy as np
import pytest

from tensoregg.errors import DTypeError, OutOfRangeError, ShapeError
from tensoregg.ir import Fn, Graph, Term, apply, build, ops, scalar
from tensoregg.ir.control import While
from tensoregg.ir.dims import Symbol
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.printer import listing
from tensoregg.ir.scopes import Scope, reopened
from tests import loops


def the_loop(graph):
    (term,) = (term for term in graph.terms if isinstance(term.op, While))
    return term


@pytest.mark.parametrize("case", loops.CASES, ids=lambda case: case.__name__)
def test_the_interpreter_agrees_with_numpy(case):
    graph, reference, arguments = case()
    loops.expect_same(lambda *xs: interpret(graph, xs), reference, arguments)


@pytest.mark.parametrize("case", loops.CASES, ids=lambda case: case.__name__)
def test_a_loop_that_is_built_again_is_the_same_term(case):
    first, second = case()[0], case()[0]
    assert first == second
    assert "~" not in listing(first)


def test_ranges_prove_the_slices_of_a_triangular_nest():
    outer = the_loop(loops.lu()[0]).op
    assert not any(body.requirements for op in (outer, *outer.nested) for body in op.bodies)


def test_invariants_move_out_and_constants_stay_in():
    x, w = build.placeholder("x", "f4", [4]), build.constant(np.ones((4, 4), "f4"))
    loop = Scope().loop(3)
    h = loop.carry(x)
    term = loop.close([h @ w + apply(Fn.EXP, x)])[0].args[0]
    assert term.args == (x, apply(Fn.EXP, x))
    assert w in term.op.body.terms


def test_what_may_fail_stays_in_a_loop_that_may_take_no_step():
    x, k, n = (build.placeholder(*p) for p in [("x", "f8", [3]), ("k", "i8", []), ("n", "i8", [])])
    root = Scope()
    loop = root.loop(root.size(n))
    graph = root.graph([x, k, n], loop.close([loop.carry(x) + build.gather(x, k)]))
    assert interpret(graph, [np.ones(3), 7, 0])[0].tolist() == [1, 1, 1]
    with pytest.raises(OutOfRangeError, match="index 7"):
        interpret(graph, [np.ones(3), 7, 1])


def test_a_value_that_never_changes_is_not_carried():
    x = build.placeholder("x", "f4", [4])
    loop = Scope().loop(3)
    steady, total = loop.carry(x), loop.carry(x)
    same, summed = loop.close([steady, total + steady])
    assert same is x
    assert summed.args[0].op.carried == 1


def test_a_carried_value_keeps_its_type():
    x = build.placeholder("x", "f4", [4])
    loop = Scope().loop(3)
    h = loop.carry(x)
    with pytest.raises(ShapeError, match="one shape for each carried value"):
        loop.close([h[: loop.index]])
    with pytest.raises(DTypeError, match="one dtype for each carried value"):
        loop.close([h.astype("f8")])


def test_a_body_is_closed():
    x, p = build.placeholder("x", "f4", []), Term(ops.Parameter("p", scalar(0, "f4").type))
    with pytest.raises(ShapeError, match="reads only its parameters"):
        Term(While(Symbol("i", 0, 3), Graph((p,), (p + x,)), is_conditional=False), x)


def test_a_reopened_loop_closes_to_itself():
    term = the_loop(loops.lu()[0])
    loop, _, after = reopened(term, Scope())
    assert loop.close(after) == list(term.results)


def test_specializing_reaches_into_bodies_and_spares_a_branch_that_is_not_taken():
    n = Symbol("n", hint=5)
    x, root = build.placeholder("x", "f8", [n.dim]), Scope()
    first = x.select([range(3)]).sum()
    results = root.choose(n.dim >= 3, (root.branch(), [first]), (root.branch(), [x.sum() * 2]))
    graph = root.graph([x], results)
    for length, expected in [(2, 4), (5, 3)]:
        assert interpret(graph, [np.ones(length)]) == [expected]
        assert interpret(graph.specialized({n: length}), [np.ones(length)]) == [expected]


def test_a_message_cannot_reach_into_its_values():
    with pytest.raises(ShapeError, match="a field of its message"):
        Scope().check(False, ValueError, "{0.__class__}", 1)
