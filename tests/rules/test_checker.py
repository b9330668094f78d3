"""The checker passes sound rules, and catches each kind of unsound one."""

import numpy as np
import pytest

from tensoregg.errors import ArgumentError, RuleError
from tensoregg.rules import (
    DEFAULT,
    Axes,
    Constant,
    Example,
    Fn,
    Scalar,
    Shape,
    Tensor,
    apply,
    check,
    exp,
    gather,
    hint,
    maximum,
    ops,
    pad,
    prefer,
    require,
    rule,
    sqrt,
    value_of,
    where,
    without,
)


@rule(numerics="rounding")
def reassociate_matmul(a: Tensor, b: Tensor, c: Tensor):
    return (a @ b) @ c, a @ (b @ c)


@rule(numerics="exact")
def drop_unit_sum(x: Tensor, axes: Axes):
    def reshaped():
        require(all(x.shape[a] == 1 for a in axes), "an axis is longer than one")
        return x.reshape(without(x.shape, axes))

    return x.sum(axes), reshaped


@rule(numerics="exact")
def wrong_axis(x: Tensor):
    def summed():
        require(x.ndim == 2 and x.shape[0] == x.shape[1], "it is not square")
        return x.sum(0)

    return x.mT.sum(0), summed


@rule(numerics="exact")
def only_for_squares(x: Tensor):
    return -x.mT, lambda: (-x).mT.reshape(x.shape)


@rule(numerics="rounding")
def counts_the_wrong_axis(x: Tensor):
    def mean():
        require(x.ndim == 2 and x.dtype.kind == "f", "it is no matrix of floats")
        return x.sum(0) + x.shape[1]

    return (x + 1).sum(0), mean


@rule(numerics="rounding")
def loses_a_nan(x: Tensor):
    return x * 0, 0


@rule(numerics="exact")
def relu_loses_a_nan(x: Tensor):
    return maximum(x, 0), where(x > 0, x, 0)


@rule(numerics="exact")
def overflows_integers(x: Tensor):
    def itself():
        require(x.dtype.kind == "i", "it is no signed integer")
        return x

    return (x * 2) // 2, itself


@rule(numerics="rounding")
def squares_overflow(x: Tensor, y: Tensor):
    return apply(Fn.HYPOT, x, y), sqrt(x * x + y * y)


@rule(numerics="rounding", trades_infinities=True)
def cancels(x: Tensor, y: Tensor):
    return (x - y) * (x - y), x * x - 2 * x * y + y * y


@rule(numerics="exact")
def rounds_differently(x: Tensor, s: Scalar):
    return x / s, x * (1 / s)


@rule(numerics="exact")
def changes_the_sign_of_zero(x: Tensor):
    return x + 0, x


@rule(numerics="exact")
def forgets_an_empty_axis(x: Tensor, shape: Shape, axes: Axes):
    return x.broadcast_to(shape).max(axes), lambda: x.max(axes).broadcast_to(without(shape, axes))


@rule(numerics="exact")
def forgets_the_padding(x: Tensor, low: Shape, high: Shape):
    return pad(x, low, high).max(), x.max()


@rule(numerics="rounding", trades_infinities=True)
def shifts_the_padding(conv: ops.Conv, x: Tensor, s: Scalar, w: Constant):
    def shifted():
        require(conv.rank == 1 and not conv.channels_last, "it is not 1-D and channels-first")
        return apply(conv, x, w) + w.sum((1, 2))[:, None] * s[0, 0, 0]

    return apply(conv, x + s, w), shifted


@rule(numerics="exact")
def forgets_negative_indices(x: Tensor, indices: Tensor):
    return gather(x, indices), gather(x, apply(Fn.ABS, indices))


@rule(numerics="finite")
def wrong_even_when_finite(x: Tensor, y: Tensor):
    return exp(x) * exp(y), exp(x * y)


def test_sound_rules_pass():
    assert check(drop_unit_sum, matches=40).matches == 40
    assert check(reassociate_matmul, matches=40).matches == 40


def test_an_undeclared_trade_of_infinities_is_reported():
    assert "trades_infinities=True" in str(check(reassociate_matmul, matches=60))


@pytest.mark.parametrize(
    ("unsound", "fault"),
    [
        (wrong_axis, "differ"),
        (only_for_squares, "one dtype and one shape"),
        (counts_the_wrong_axis, "more than rounding"),
        (loses_a_nan, "NaN"),
        (relu_loses_a_nan, "differ"),
        (overflows_integers, "differ"),
        (squares_overflow, "becomes an infinity|more than rounding"),
        (cancels, "more than rounding|infinity"),
        (rounds_differently, "differ"),
        (changes_the_sign_of_zero, "differ"),
        (forgets_an_empty_axis, "differ"),
        (forgets_the_padding, "differ"),
        (shifts_the_padding, "more than rounding|NaN"),
        (forgets_negative_indices, "differ|out of range"),
        (wrong_even_when_finite, "more than rounding|infinity"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_an_unsound_rule_is_caught_and_named(unsound, fault):
    with pytest.raises(RuleError, match=f"(?s){unsound.name}.*({fault})"):
        check(unsound)


def test_the_counterexample_is_the_smallest_and_shows_both_results():
    with pytest.raises(RuleError) as caught:
        check(wrong_axis)
    for part in ("x: float32[2, 2]", "the pattern gives", "the replacement gives", "reduce_add"):
        assert part in str(caught.value)


def test_a_rule_that_never_gets_past_its_guards_fails_with_their_reasons():
    @rule(numerics="exact")
    def shy(x: Tensor):
        return -x, lambda: require(x.size > 10**6, "it is small")

    with pytest.raises(RuleError, match=r"(?s)shy could not be checked.*it is small"):
        check(shy, matches=1)


def test_a_guard_about_speed_does_not_hide_a_fault():
    @rule(numerics="exact")
    def only_when_large(x: Tensor):
        def wrong():
            prefer(x.size > 10**6, "it is small")
            return x

        return -x, wrong

    with pytest.raises(RuleError, match="differ"):
        check(only_when_large)


def test_only_a_rule_can_be_checked():
    with pytest.raises(ArgumentError, match="one rule"):
        check(DEFAULT)


def test_a_rule_that_is_right_only_at_the_likely_sizes_is_caught():
    @rule(numerics="exact")
    def maximum_of_copies(x: Tensor, shape: Shape):
        def once():
            require(all(hint(extent) > 0 for extent in shape), "there is no copy")
            return x.max()

        return x.broadcast_to(shape).max(), once

    with pytest.raises(RuleError, match="the results differ"):
        check(maximum_of_copies)


def test_an_example_that_the_rule_never_rewrites_is_reported():
    @rule(numerics="exact", examples=[Example("mn", lambda x: x + x)])
    def negate_twice(x: Tensor):
        return -(-x), x  # noqa: B002

    with pytest.raises(RuleError, match="rewrites nothing in its example 'mn'"):
        check(negate_twice, matches=5)


def test_an_unsound_plan_is_caught_in_its_example():
    @rule(numerics="exact", phase="plan", examples=[Example("nn nn", lambda a, b: -(a @ b))])
    def swap_factors(x: Tensor):
        def swapped():
            require(isinstance(x.op, ops.MatMul), "it is no product")
            return x.args[1] @ x.args[0]

        return x, swapped

    with pytest.raises(RuleError, match="the results differ"):
        check(swap_factors)


@rule(numerics="exact")
def counts_in_bytes(x: Tensor, axes: Axes):
    def wrapping():
        require(x.dtype == bool, "it is no mask")
        return x.astype("int8").sum(axes).astype("int64")

    return x.astype("int64").sum(axes), wrapping


@rule(numerics="finite")
def identity_reverses(i: Constant, x: Tensor):
    def reversed_rows():
        require(i.ndim == 2 and np.array_equal(value_of(i), np.eye(i.shape[0])), "no identity")
        return x[::-1]

    return i @ x, reversed_rows


@rule(numerics="exact")
def wrong_in_the_tens(x: Tensor):
    return -x, lambda: where((x > 30) & (x < 60), x, -x)


@pytest.mark.parametrize(
    "unsound", [counts_in_bytes, identity_reverses, wrong_in_the_tens], ids=lambda rule: rule.name
)
def test_long_axes_structure_and_mid_range_values_are_drawn(unsound):
    with pytest.raises(RuleError, match="differ"):
        check(unsound)


def test_the_authors_own_values_are_tried():
    @rule(numerics="exact")
    def wrong_once(x: Tensor):
        def almost():
            require(x.dtype == "float64", "it is narrow")
            return where(x == 1234.5, x, -x)

        return -x, almost

    said = str(check(wrong_once, matches=5, examples=[{"x": np.ones(7777)}]))
    for part in ("1 of your own", "Dtypes: float64.", "to 7777", "it is narrow"):
        assert part in said
    with pytest.raises(RuleError, match="differ"):
        check(wrong_once, examples=[{"x": np.array([1234.5])}])
    with pytest.raises(RuleError, match=r"does not rewrite its example.*it is narrow"):
        check(wrong_once, examples=[{"x": np.ones(3, np.float32)}])
    with pytest.raises(ArgumentError, match="a value for each of x"):
        check(wrong_once, examples=[{"y": 1}])


def test_an_example_may_index_an_axis_that_is_sometimes_drawn_empty():
    @rule(numerics="exact", examples=[Example("mn", lambda x: np.negative(x)[-1])])
    def last_row(x: Tensor):
        return np.negative(x)[-1], lambda: np.negative(x[-1])

    assert check(last_row, matches=12).matches == 12
