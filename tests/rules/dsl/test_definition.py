"""What a pattern matches, and what a rule's author is told when it is malformed."""

import numpy as np
import pytest

from tensoregg.errors import RuleError
from tensoregg.ir import scalar
from tensoregg.rules import (
    Axes,
    Constant,
    Fn,
    Scalar,
    Tensor,
    Tensors,
    apply,
    concatenate,
    exp,
    ops,
    require,
    rule,
    value_of,
)
from tensoregg.rules.dsl.definition import Declined
from tests.egraph.support import tensor
from tests.rules.support import best, labels, noise, rewrite

x, y = tensor("x", 3, 4), tensor("y", 3, 4)
exact = rule(numerics="exact")


def test_commuted_forms_match():
    @exact
    def drop(a: Tensor, c: Constant):
        return exp(a) + c, a

    assert rewrite(drop, exp(x) + noise(3, 4)) == rewrite(drop, noise(3, 4) + exp(x)) == (x,)


def test_only_commutative_operators_are_commuted():
    assert rewrite(exact(lambda a: (a - 1, a)), 1 - x) is None


def test_a_repeated_variable_matches_one_tensor():
    double = exact(lambda a: (a + a, a * 2))
    assert rewrite(double, x + x) == (x * 2,)
    assert rewrite(double, x + y) is None


def test_annotations_restrict_what_matches():
    @exact
    def by_constant(a: Tensor, c: Constant):
        return a / c, a

    @exact
    def by_scalar(a: Tensor, s: Scalar):
        return a / s, a

    terms = (x / y, x / noise(3, 4), x / 2)
    assert [bool(rewrite(by_constant, term)) for term in terms] == [False, True, True]
    assert [bool(rewrite(by_scalar, term)) for term in terms] == [False, False, True]


@pytest.mark.parametrize(
    ("number", "dtype", "held", "expected"),
    [
        (1, "int8", 1, True),
        (0.1, "float32", 0.1, True),
        (0.5, "int32", 0, False),
        (300, "uint8", 44, False),
        (0, "float32", -0.0, False),
        (1e10, "float16", np.inf, False),
        (1e-10, "float16", 0, False),
    ],
)
def test_a_number_matches_only_a_scalar_that_holds_it(number, dtype, held, expected):
    term = tensor("a", 3, dtype=dtype) * scalar(held, dtype, (3,))
    assert bool(rewrite(exact(lambda a: (a * number, a)), term)) == expected


def test_a_fixed_axis_may_count_from_the_end():
    last = exact(lambda a: (a.sum(-1), a.max(-1)))
    assert rewrite(last, x.sum(1)) == (x.max(1),)
    assert rewrite(last, x.sum(0)) is None
    assert rewrite(exact(lambda a: (a.sum(5), a)), x.sum(0)) is None


def test_an_integer_variable_matches_one_axis():
    @exact
    def one_axis(a: Tensor, axis: int):
        return a.sum(axis), a.max(axis)

    assert rewrite(one_axis, x.sum(0)) == (x.max(0),)
    assert rewrite(one_axis, x.sum()) is None


def test_a_repeated_attribute_matches_one_value():
    @exact
    def same_axes(a: Tensor, axes: Axes):
        return a.sum(axes) + a.max(axes), a.min(axes)

    square = tensor("s", 3, 3)
    assert rewrite(same_axes, square.sum(0) + square.max(0)) == (square.min(0),)
    assert rewrite(same_axes, square.sum(0) + square.max(1)) is None


def test_keepdims_matches_the_broadcast_that_programs_have():
    centred = exact(lambda a: (a - a.max(-1, keepdims=True), a))
    assert rewrite(centred, x - x.max(-1, keepdims=True)) == (x,)


def test_runs_of_operands_match_at_any_position():
    @exact
    def drop_negation(before: Tensors, a: Tensor, after: Tensors, axis: int):
        return concatenate([*before, -a, *after], axis), concatenate([*before, a, *after], axis)

    assert rewrite(drop_negation, concatenate([x, -y, x], 1)) == (concatenate([x, y, x], 1),)


def test_a_whole_operator_can_be_a_variable():
    @exact
    def inside(op: ops.Slice, a: Tensor):
        return apply(op, -a), -apply(op, a)

    assert rewrite(inside, (-x)[::2]) == (-x[::2],)


def test_several_roots_share_their_variables():
    both = exact(lambda a: ((exp(a), -a), (a, a)))
    assert rewrite(both, exp(x), -x) == (x, x)
    assert rewrite(both, exp(x), -y) is None


def test_a_number_as_replacement_fills_the_shape():
    assert rewrite(exact(lambda a: (a - a, 0)), x - x) == (scalar(0, "float32", (3, 4)),)


def test_a_guard_gives_its_reason():
    never = exact(lambda a: (-a, lambda: require(a.ndim == 1, "it is no vector")))
    assert rewrite(never, -x) == Declined("it is no vector")


def test_a_users_chain_rule_reaches_products_of_other_ranks():
    @rule(numerics="rounding")
    def reassociate_matmul(a: Tensor, b: Tensor, c: Tensor):
        return (a @ b) @ c, a @ (b @ c)

    a, b, v = tensor("a", 64, 80), tensor("b", 80, 96), tensor("v", 96)
    graph = best(a @ b @ v, rules=[reassociate_matmul])
    assert labels(graph) == ["matmul", "matmul"]
    assert all(term.shape != (64, 96) for term in graph.terms)


def takes_too_much(a: Tensor, unused: Axes):
    return -a, a


def asks_too_early(a: Tensor):
    return -a, a.reshape(a.shape)


def guards_too_early(a: Tensor, fn: Fn):
    require(fn is Fn.NEG, "it is no negation")
    return apply(fn, a), a


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (takes_too_much, "unused, which its pattern does not use"),
        (asks_too_early, "nested function"),
        (guards_too_early, "nested function"),
        (lambda a: -a, "does not return a pair"),
        (lambda a: (a, a), "would match everything"),
        (lambda a: (3, a), "not made of its parameters"),
        (lambda a: (a + "1", a), "where a tensor or a number belongs"),
        (lambda a: (a[a > 0], a), "data would decide the size"),
        (lambda a, b: (np.exp(a), b), "does not use b"),
        (lambda a: (a.transposed, a), "no attribute 'transposed'"),
        (print, "decorates a function"),
    ],
)
def test_a_malformed_rule_is_refused_where_it_is_defined(function, advice):
    with pytest.raises(RuleError, match=advice):
        exact(function)


def test_numerics_and_phase_must_be_known():
    for misuse in (lambda: rule(takes_too_much), rule, lambda: rule(numerics="sloppy")):
        with pytest.raises(RuleError, match="declares its numerics"):
            misuse()
    with pytest.raises(RuleError, match="phase"):
        rule(numerics="exact", phase="later")


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda a: a.shape[9], "faulty raised IndexError.*\n.*test_definition.py"),
        (lambda a: value_of(a), "faulty raised.*Annotate it Constant"),
        (lambda a: a.mT, r"faulty replaces neg of type float32\[3, 4\] with float32\[4, 3\]"),
        (lambda a: a.astype("float64"), "faulty replaces"),
        (lambda a: None, "faulty must give 1 tensor"),
    ],
)
def test_a_faulty_replacement_is_an_error_that_names_the_rule(replacement, message):
    @exact
    def faulty(a: Tensor):
        return -a, lambda: replacement(a)

    with pytest.raises(RuleError, match=message):
        rewrite(faulty, -x)
