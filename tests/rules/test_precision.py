"""The promises of each precision, on programs that tempt the rules to break them."""

import numpy as np
import pytest

from tensoregg.frontend import layers
from tensoregg.ir import Fn, apply, build
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import DEFAULT
from tests.egraph.support import graph_of, optimized, tensor
from tests.rules.support import best, labels, noise

x = tensor("x", 40, 50)


def results(term, *arguments, precision="default"):
    graph = graph_of(term)
    after = optimized(graph, DEFAULT, precision).graph
    return interpret(after, arguments)[0], interpret(graph, arguments)[0]


@pytest.mark.parametrize(
    "step",
    [
        lambda q: apply(Fn.FLOOR, q),
        lambda q: apply(Fn.RINT, q.mT + 0.5),
        lambda q: q.max(0).astype("int32"),
        lambda q: q < 7,
        lambda q: build.arg_reduce(Fn.MAX, q, 1),
    ],
)
def test_a_division_that_feeds_a_step_stays_a_division(step):
    assert "div" in labels(best(step(x / 0.1), tolerance=0))


def test_a_division_stays_even_if_an_equal_one_is_free_to_change():
    graph = best(apply(Fn.FLOOR, x.mT / 0.1), (x / 0.1).mT)
    assert labels(graph).count("div") == 1
    assert "mul" in labels(graph)


def test_any_other_division_by_a_constant_is_a_product_unless_exact():
    assert labels(best(x / 0.1)) == ["mul"]
    assert labels(best(x / 0.1, precision="exact", tolerance=0)) == ["div"]
    assert labels(best(x / 4, precision="exact", tolerance=0)) == ["mul"]


def test_a_nan_is_lost_only_when_fast():
    term = x * 0 + (x - x)
    assert np.isnan(results(term, np.full(x.shape, np.nan, "float32"))[0]).all()
    assert labels(best(term, precision="fast")) == []


def test_a_mask_of_minus_infinity_works():
    q, k, v = (tensor(name, 64, 32) for name in "qkv")
    mask = build.constant(np.triu(np.full((64, 64), -np.inf, "float32"), 1))
    graph = best(layers.softmax((q @ k.mT + mask) * 0.3 / 3) @ v)
    ones = [np.ones((64, 32), "float32")] * 3
    np.testing.assert_allclose(interpret(graph, ones)[0], 1, rtol=1e-5)


@pytest.mark.parametrize(
    "term",
    [
        (x - 1e6) * 0.3 + 0.001,
        (x - 1e6) + 0.001,
        (x - 1e6) @ noise(50, 50),
        (x - 1e6).sum(0),
        (x * 2 - 2e6) * 0.3,
    ],
)
def test_a_large_offset_is_taken_off_first(term):
    data = (1e6 + np.random.default_rng(0).standard_normal(x.shape)).astype("float32")
    got, want = results(term, data)
    assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want)


def test_an_epsilon_is_not_absorbed_by_an_earlier_shift():
    got, _ = results((x * 3 - 6) + 1e-10, np.full(x.shape, 2, "float32"))
    assert (got == np.float32(1e-10)).all()


def test_adding_and_subtracting_a_large_number_still_rounds():
    big = 1.5 * 2**23
    got, _ = results((x + big) - big, np.full(x.shape, 2.7, "float32"))
    assert (got == 3).all()


@pytest.mark.parametrize(("factor", "size"), [(1e30, 1e-30), (1e-30, 1e30)])
def test_constants_are_not_folded_out_of_range(factor, size):
    data = np.full(x.shape, size, "float32")
    for term in (x * factor * factor, (x @ (noise(50, 500) * factor)) * factor):
        got, want = results(term, data)
        np.testing.assert_allclose(got, want, rtol=1e-3)
        assert np.isfinite(want).all()
        assert want.all()


def test_float16_is_not_reordered():
    a, b, c = (
        tensor(name, 64, n, dtype="float16") for name, n in zip("abc", (64, 64, 1), strict=True)
    )
    assert best(a @ b @ c * 0.1, tolerance=0).outputs == (a @ b @ c * 0.1,)


def test_integers_wrap_alike_after_reordering():
    a, b, c = (
        tensor(name, 64, n, dtype="int8") for name, n in zip("abc", (64, 64, 1), strict=True)
    )
    term = ((a @ b @ c) * 77 + 100) * 3
    assert best(term, tolerance=0).outputs != (term,)


@pytest.mark.parametrize(("fn", "want"), [(Fn.ATAN2, np.pi), (Fn.COPYSIGN, 1)])
@pytest.mark.parametrize("unsigned", [lambda y: y + 0, lambda y: (y - -0.0).mT.mT * 3])
def test_adding_zero_still_clears_its_sign_where_the_sign_is_read(fn, want, unsigned):
    operands = (unsigned(x), -1) if fn is Fn.ATAN2 else (1, unsigned(x))
    got, _ = results(apply(fn, *operands), np.full(x.shape, -0.0, "float32"))
    assert (got == np.float32(want)).all()


@pytest.mark.parametrize("precision", ["exact", "default"])
@pytest.mark.parametrize(
    "total",
    [
        x[:, :1] @ -x[:1],
        x[:, None].sum(1),
        x.reshape((40, 1, 5, 10)).sum(1),
        build.concatenate([x[None], x[None, ::-1]], 0).sum(0),
    ],
)
def test_a_sum_that_is_taken_apart_is_still_no_negative_zero(total, precision):
    got, _ = results(1 / total, np.full(x.shape, -0.0, "float32"), precision=precision)
    assert (got == np.inf).all()


def test_an_epsilon_in_one_column_is_not_absorbed():
    shift, epsilon = (build.constant(np.float32([1] * 49 + [last])) for last in (-1, 1e-12))
    got, _ = results((x + shift) + epsilon, np.ones(x.shape, "float32"))
    assert (got[:, -1] == np.float32(1e-12)).all()


def test_a_factor_in_one_column_is_not_folded_to_zero():
    factor = build.constant(np.float32([2] * 49 + [1e-30]))
    got, _ = results(x * factor * factor, np.full(x.shape, 1e30, "float32"))
    np.testing.assert_allclose(got[:, -1], 1e-30, rtol=1e-6)


def test_a_sum_of_normalized_terms_does_not_overflow():
    term = (x / x.max(1, keepdims=True)).sum(1)
    got, _ = results(term, np.full(x.shape, 1e37, "float32"))
    assert (got == 50).all()
