"""A user's own operator: with a body or with C, checked, compiled, saved and refused."""

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import RuleError
from tensoregg.ir import Term
from tensoregg.ir.ops.defined import Defined
from tensoregg.rules import Tensor, check, operator, require, rule
from tests.egraph.support import tensor

SELECTION = r"""
#define KERNEL(i) x[i]  // $name {braces} %s
for (int64_t i = 0, held = 0; i < x_shape[0] && k > 0; i++) {
    int64_t at = held < k ? held++ : k;
    for (; at > 0 && KERNEL(i) < out[at - 1]; at--)
        if (at < k) out[at] = out[at - 1];
    if (at < k) out[at] = x[i];
}
"""
values = np.random.default_rng(0).integers(-9999, 9999, 5000, np.int32)


def selecting(**how):
    @operator(type=lambda x, k: (x.dtype, (k,)), **how)
    def smallest(x, *, k):
        return np.sort(x)[:k]

    @rule(numerics="exact")
    def select(x: Tensor, k: int):
        def selected():
            require(x.ndim == 1 and x.dtype == np.int32, "it is no vector of int32")
            require(0 < k <= x.shape[0], "it takes all")
            return smallest(x, k=k)

        return np.sort(x)[:k], selected

    return select


def least_five(x):
    return np.sort(x + 1)[:5] * 2


def test_c_is_compiled_word_for_word_and_saved_by_name(tmp_path):
    program = tensoregg.compile(least_five, values, rules=[selecting(c=SELECTION)])
    np.testing.assert_array_equal(program(values), least_five(values))
    assert SELECTION in program.c_source
    assert "smallest(%" in program.explain()

    program.save(path := tmp_path / "least.tegg")
    assert b"braces" not in path.read_bytes()
    np.testing.assert_array_equal(tensoregg.load(path)(values), least_five(values))


def test_an_operator_that_this_process_has_not_defined_is_refused():
    unknown = Defined("smallest", "0" * 16, (5,), values.dtype, (5,))
    with pytest.raises(tensoregg.Error, match="'smallest', which is not defined here"):
        Term(unknown, tensor("x", 9, dtype="int32"))


@pytest.mark.parametrize(
    ("c", "message"),
    [("\nout[0] = y[0];", "line 2: .*y"), ("out[0] = helper(x);", "line 1: .*helper")],
)
def test_a_fault_in_the_c_is_told_as_the_users(c, message):
    with pytest.raises(RuleError, match=f"(?s)smallest does not compile.*{message}"):
        tensoregg.compile(least_five, values, rules=[selecting(c=c)])


def test_the_checker_holds_the_c_to_the_meaning():
    unsorted = selecting(c="for (int64_t i = 0; i < k; i++) out[i] = x[i];")
    with pytest.raises(RuleError, match="the C of smallest differs from its meaning"):
        check(unsorted, examples=[{"x": values[:9], "k": 3}])


def test_a_body_takes_the_operators_place_and_is_checked():
    right = selecting(body=lambda x, k: ~np.sort(~x)[::-1][:k])
    assert "smallest agreed with its meaning" in str(check(right, matches=5))
    with pytest.raises(RuleError, match="the body of smallest differs from its meaning"):
        check(selecting(body=lambda x, k: x[:k]))
    with pytest.raises(RuleError, match="but its type says"):
        check(selecting(body=lambda x, k: x))


def test_on_arrays_an_operator_is_its_meaning():
    double = operator(type=lambda x: x, c="")(lambda x: 2 * x)
    np.testing.assert_array_equal(double(values), 2 * values)


@pytest.mark.parametrize("how", [{}, {"c": "", "body": abs}, {"c": b""}])
def test_an_operator_needs_either_a_body_or_c(how):
    with pytest.raises(RuleError, match="either a body or C"):
        selecting(**how)
