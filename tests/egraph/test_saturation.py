import pytest

from tensoregg import rules
from tensoregg.egraph import Limits, Stop
from tensoregg.errors import ArgumentError, RuleError
from tensoregg.ir import Fn, apply, build, ops
from tensoregg.ir.build import concatenate, constant
from tensoregg.rules import DEFAULT, Constant, Tensor, Tensors, as_scalar, maximum, rule
from tests.egraph.support import (
    assert_same_results,
    bracket_left,
    bracket_right,
    count_up,
    drop_unit_factor,
    equal_terms,
    graph_of,
    optimized,
    tensor,
)

X, N = tensor("x", 8, 8), tensor("n", 8, dtype="int32")


def chain(length):
    product = tensor("m0", 8, 8)
    for i in range(1, length):
        product = product @ tensor(f"m{i}", 8, 8)
    return product


def test_saturation_finds_every_bracketing_once():
    result = optimized(chain(6), [bracket_left, bracket_right])
    (run,) = result.report.saturations
    # A product of i neighbours splits in i - 1 ways.
    assert (run.stop, run.nodes) == (
        Stop.SATURATED,
        6 + sum((7 - i) * (i - 1) for i in range(2, 7)),
    )
    assert sum(1 for _ in equal_terms(result)) == 6 * 7 // 2


def test_congruence_lets_a_rule_match_through_equal_operands():
    @rule(numerics="exact")
    def self_maximum(x: Tensor):
        return maximum(x, x), x

    twice = apply(Fn.MAX, -apply(Fn.EXP, X * 1), -apply(Fn.EXP, X))
    result = optimized(twice, [drop_unit_factor, self_maximum])
    assert result.graph.outputs == (-apply(Fn.EXP, X),)
    assert set(result.report.rules) == {"drop_unit_factor", "self_maximum"}


def test_a_rule_sees_a_constant_again_once_it_is_known_to_be_a_scalar():
    @rule(numerics="exact")
    def inline(c: Constant):
        return c, lambda: as_scalar(c)

    result = optimized(X * constant([[1] * 8] * 8, "float32"), [inline, drop_unit_factor])
    assert result.graph.outputs == (X,)
    assert set(result.report.rules) == {"inline", "drop_unit_factor"}


@pytest.mark.parametrize(
    ("limits", "stop"),
    [(Limits(iterations=5), Stop.ITERATION_LIMIT), (Limits(nodes=20), Stop.NODE_LIMIT)],
)
def test_a_rule_that_grows_without_end_is_stopped_and_named(limits, stop):
    result = optimized(N + 1, [count_up, drop_unit_factor], limits=limits)
    assert result.report.stop is stop
    assert result.report.saturations[0].growing == ("count_up",)
    assert result.report.saturations[0].nodes < 30
    assert "count_up" in result.explain()
    assert result.graph.outputs == (N + 1,)


def test_rules_that_match_over_and_over_stop_before_the_nodes_run_out():
    @rule(numerics="exact")
    def regroup(a: Tensor, b: Tensor, c: Tensor):
        return (a + b) + c, b + (c + a)

    first, *others = (tensor(f"n{i}", 8, dtype="int32") for i in range(6))
    total = sum(others, first)
    result = optimized(total, [regroup], limits=Limits(nodes=2500, solver_work=0))
    assert result.report.stop is Stop.NODE_LIMIT
    assert result.report.saturations[0].nodes < 2500
    assert result.report.saturations[0].growing == ("regroup",)
    assert_same_results(graph_of(total), result.graph)


def test_an_empty_tensor_is_not_rewritten():
    empty = tensor("x", 1, 1, dtype="uint32").broadcast_to((0, 2)).mT
    chosen = build.where(build.constant(True).broadcast_to((2, 0)), empty, 7)
    result = optimized(chosen % chosen, DEFAULT, limits=Limits(seconds=20))
    assert result.report.stop is Stop.SATURATED
    assert all(run.nodes < 20 for run in result.report.saturations)


def test_a_time_limit_ends_saturation_with_a_right_program():
    limits = Limits(iterations=10**9, nodes=10**9, seconds=0.3)
    result = optimized((N + 1) * 1, [count_up, drop_unit_factor, bracket_left], limits=limits)
    assert result.report.stop is Stop.TIME_LIMIT
    assert_same_results(graph_of(N + 1), result.graph)


def test_a_rule_that_floods_the_egraph_leaves_room_for_the_others():
    sums = [tensor(f"n{i}", 8, dtype="int32") + 1 for i in range(200)]
    a, b, c, d = (tensor(name, 64, 64 if name < "d" else 4) for name in "abcd")
    early = rule(numerics="rounding")(bracket_right.function)
    result = optimized(graph_of(*sums, a @ b @ c @ d), [count_up, early], limits=Limits(nodes=100))
    assert result.report.stop is Stop.NODE_LIMIT
    assert result.graph.outputs[-1] is a @ (b @ (c @ d))


def test_a_lowering_rule_never_sees_its_own_results():
    result = optimized(N + 1, [rule(numerics="exact", phase="lower")(count_up.function)])
    assert result.report.stop is Stop.SATURATED
    assert result.report.saturations[-1].nodes == 6  # n, 1, 2, n + 1, n + 2 and (n + 2) - 1


@pytest.mark.parametrize("limits", [Limits(iterations=0), Limits(nodes=0)])
def test_with_no_room_the_program_stays_as_written(limits):
    assert optimized(X * 1, [drop_unit_factor], limits=limits).graph.outputs == (X * 1,)


@pytest.mark.parametrize("width", [2, 40, 3000])
def test_concatenations_of_any_width_are_encoded(width):
    @rule(numerics="exact", phase="lower")
    def negate_whole(parts: Tensors, op: ops.Concat):
        return rules.apply(op, *parts), lambda: -rules.apply(op, *(-part for part in parts))

    inputs = [tensor(f"x{i}", 2) for i in range(width)]
    result = optimized(concatenate([x * 1 for x in inputs], 0), [drop_unit_factor, negate_whole])
    assert result.graph.outputs == (concatenate(inputs, 0),)
    assert ("lost on cost" in result.explain("negate_whole")) == (width < 3000)


@pytest.mark.parametrize(("siblings", "matches"), [(3, 6), (400, 0)])
def test_a_pattern_with_several_roots_skips_a_crowd_of_siblings(siblings, matches):
    seen = []

    @rule(numerics="exact")
    def look(x: Tensor, u: Tensor, v: Tensor, w: Tensor):
        return (x @ u, x @ v, x @ w), lambda: seen.append(u) or (x @ u, x @ v, x @ w)

    optimized(graph_of(*(X @ tensor(f"w{i}", 8, 8) for i in range(siblings))), [look])
    assert len(seen) == matches


def test_a_rule_that_raises_or_changes_the_type_is_named():
    @rule(numerics="exact")
    def crashes(x: Tensor):
        return -x, lambda: [][0]

    @rule(numerics="exact")
    def shrinks(x: Tensor):
        return -x, lambda: x[1:]

    for bad in (crashes, shrinks):
        with pytest.raises(RuleError, match=bad.name):
            optimized(-X, [bad])


@pytest.mark.parametrize("bad", [{"nodes": -1}, {"iterations": 1.5}, {"seconds": 0}])
def test_a_senseless_limit_is_refused_by_name(bad):
    with pytest.raises(ArgumentError, match=next(iter(bad))):
        Limits(**bad)
