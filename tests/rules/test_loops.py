"""Loops as people write them, against NumPy: those that must go, and those that must stay."""

import numpy as np
import pytest

import tensoregg
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Fn, Graph, build
from tensoregg.ir.control import While, graphs_in
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.scopes import Scope
from tensoregg.rules import DEFAULT
from tensoregg.rules.dsl.definition import Declined
from tensoregg.rules.dsl.pinning import Pin, pin, pin_of
from tensoregg.rules.loops import steps_as_axis, steps_as_sum
from tests.soundness.unlooping import verdict

N = 72


def rows(a, b, out):
    for i in range(N):
        out[i] = np.tanh(a[i] @ b)


def triangle(a, b, out):
    for i in range(N - 1):
        out[i + 1 :, i] = out[i, i + 1 :] = a[:, i] @ b[:, i + 1 :]


def rank_updates(a, b, out):
    for i in range(N):
        out[i, : i + 1] *= 2
        for k in range(N):
            out[i, : i + 1] += a[: i + 1, k] * b[i, k] + b[: i + 1, k] * a[i, k]


def scalar_product(a, b, out):
    for i in range(N):
        for j in range(N):
            total = 0.0
            for k in range(N):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def pooling(a, b, out):
    for i in range(N // 2):
        for j in range(N // 2):
            out[i, j] = a[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max()


def filtering(a, b, out):
    for i in range(N - 2):
        for j in range(N - 2):
            out[i + 1, j + 1] = (a[i : i + 3, j : j + 3] * b[:3, :3]).sum()


def trace(a, b, out):
    total = 0.0
    for i in range(N):
        total += a[i, i] * b[N - 1 - i, i]
    out += total


def shifting(a, b, out):
    for i in range(N - 1):
        for j in range(N):
            out[i, j] = out[i + 1, j] + a[i, j]


def running(a, b, out):
    for i in range(1, N):
        out[i] = out[i - 1] + a[i]


def prefixes(a, b, out):
    for i in range(N):
        out[i, 0] = a[i, :i] @ b[i, :i]


def substitution(a, b, out):
    for i in range(N):
        out[0, i] = b[0, i] - a[i, :i] @ out[0, :i] / N


def decay(a, b, out):
    for i in range(1, N):
        out[i] = 0.5 * out[i - 1] + a[i]


def skipping(a, b, out):
    for i in range(2, N):
        out[i] = out[i - 2] + a[i]


def mirroring(a, b, out):
    for i in range(N):
        out[i] = out[N - 1 - i] + a[i]


def compared(a, b, out):
    total = 0.0
    for i in range(N):
        total += a[0, i]
    out += total > b


def arguments():
    a, b, out = np.random.default_rng(0).standard_normal((3, N, N))
    a[5, 40] = np.nan  # outside the triangles, where it must reach nothing more
    return a, b, out


def traced(function, monkeypatch):
    class Traced(BaseException):
        pass

    def stop(graph, *_):
        raise Traced(graph)

    monkeypatch.setattr(pipeline, "search", stop)
    with pytest.raises(Traced) as caught:
        tensoregg.jit(function)(*arguments())
    return caught.value.args[0]


def loops_in(graph):
    return sum(isinstance(term.op, While) for part in graphs_in(graph) for term in part.terms)


def outcomes(graph):
    """Of each rule, for the graph's loop."""
    (result,) = (t for t in pin(graph).terms if t.args and isinstance(t.args[0].op, While))
    return [rule.rewrite(rule.queries()[0], [result]) for rule in (steps_as_axis, steps_as_sum)]


SOLVED = [rows, triangle, rank_updates, scalar_product, pooling, filtering, trace, shifting]


@pytest.mark.parametrize("function", [*SOLVED, running, prefixes])
def test_a_loop_is_computed_at_once(function, monkeypatch):
    graph, (a, b, out) = traced(function, monkeypatch), arguments()
    (result,) = (t for t in graph.terms if t.args and isinstance(t.args[0].op, While))
    ((found,),) = (x for x in outcomes(graph) if not isinstance(x, Declined))
    solved = graph.mapped(lambda old, new: found if old is result else new)
    given = [{"a": a, "b": b, "out": out.copy()}[x.op.name] for x in graph.inputs]
    function(a, b, out)
    assert loops_in(solved) == 0
    np.testing.assert_allclose(interpret(solved, given)[0], out, atol=1e-11)


@pytest.mark.parametrize("function", [substitution, decay, skipping, mirroring])
def test_dependent_steps_stay(function, monkeypatch):
    for outcome in outcomes(traced(function, monkeypatch)):
        assert "needs the one before it" in outcome.reason


def test_a_sum_that_is_compared_keeps_its_order(monkeypatch):
    assert "feeds a comparison" in outcomes(traced(compared, monkeypatch))[1].reason


def test_an_edge_after_a_loop_pins_its_steps():
    x, loop = build.placeholder("x", "f4", (N, 4)), Scope().loop(N)
    (y,) = loop.close([build.with_row(loop.carry(x), loop.index, x[loop.index] / 3)])
    ((found,), _) = outcomes(Graph((x,), (y.astype("i8"),)))
    assert found.op.fn is Fn.DIV
    assert pin_of(found) is Pin.WRITTEN


def test_a_step_that_may_fail_stays():
    x, loop = build.placeholder("x", "f4", (N,)), Scope().loop(N)
    loop.check(x[loop.index] > 0, ValueError, "not positive")
    (y,) = loop.close([loop.carry(x[0]) + x[loop.index]])
    assert all("may fail" in outcome.reason for outcome in outcomes(Graph((x,), (y,))))


def test_a_long_loop_keeps_its_small_memory():
    x, loop = build.placeholder("x", "f8", ()), Scope().loop(10**9)
    (y,) = loop.close([loop.carry(x) + build.size(loop.index).astype("f8")])
    assert "too much memory" in outcomes(Graph((x,), (y,)))[1].reason


def test_a_count_that_may_be_any_number_stays_a_loop():
    x, count = build.placeholder("x", "f8", ()), build.placeholder("count", "i8", ())
    loop = (scope := Scope()).loop(scope.size(count, likely=100))
    (y,) = loop.close([loop.carry(x) + build.size(loop.index).astype("f8")])
    assert "too much memory" in outcomes(scope.graph((x, count), (y,)))[1].reason


def test_a_nest_of_scalar_loops_becomes_a_product(monkeypatch):
    best = pipeline.optimize(traced(scalar_product, monkeypatch), Options.of()).graph
    assert [term.op.label for term in best.terms if term.args] == ["matmul"]


def test_the_inputs_product_leaves_a_recurrence(monkeypatch):
    def recurrence(a, b, out):
        state, total = out[0].copy(), 0.0
        for i in range(6, N):
            state = np.tanh(a[i] @ b + state)
            total += state[0]
        out[1] = state * total

    graph, (a, b, out) = traced(recurrence, monkeypatch), arguments()
    best = pipeline.optimize(graph, Options.of()).graph
    given = [{"a": a, "b": b, "out": out.copy()}[x.op.name] for x in graph.inputs]
    recurrence(a, b, out)
    products = [sum(t.op.label == "matmul" for t in part.terms) for part in graphs_in(best)]
    assert products == [1, 0]
    np.testing.assert_allclose(interpret(best, given)[0], out, atol=1e-11)


def test_compiled_loops_agree_with_numpy():
    def program(a, b, out):
        for part in (rank_updates, pooling):
            part(a, b, out)

    want, got = arguments(), arguments()
    compiled = tensoregg.jit(program, rules=DEFAULT)
    program(*want)
    compiled(*got)
    np.testing.assert_allclose(got[2], want[2], atol=1e-11)
    assert "steps_as_axis" in str(compiled.explain())


def test_random_nests_agree_with_the_interpreter():
    verdicts = list(map(verdict, range(30)))
    assert "wrong" not in verdicts
    assert verdicts.count("solved") >= 6
