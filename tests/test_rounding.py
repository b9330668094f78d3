"""The default precision's promises, on data that lies on an edge. Each program holds many cases."""

import numpy as np
import pytest

import tensoregg
from tensoregg import nn
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Fn, Graph, apply, build
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.scopes import Scope
from tensoregg.rules import DEFAULT, Tensor, rule

rng = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compiled(function, *arguments, **options):
    return tensoregg.compile(function, *arguments, threads=1, **options)(*arguments)


def interpreted(function, *arguments, **options):
    return interpret(tensoregg.optimize(function, *arguments, **options).graph, arguments)


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_values_on_an_edge_keep_their_zeros_and_stay_finite():
    def cases(pixels, u, flat):
        y = pixels / 255
        return [
            (1 - y) ** 2.2,
            np.arccos(pixels * 0.1 / 25.5),
            np.log1p(-pixels / 255 * 3 / 3),
            1 / (pixels / 85 - 3),
            np.sqrt((pixels / 51 - 5) ** 2 + (pixels * 0.2 - 51) ** 2),
            np.floor(pixels * 0.1 + 0.5),
            np.sqrt((u * u)[:, None] + u * u - 2 * u[:, None] * u).diagonal(),
            np.sqrt((flat * flat).mean(1) - flat.mean(1) ** 2),
        ]

    u = rng.random(50, "f4")
    arguments = np.arange(256, dtype="f4"), u, np.repeat(u[:, None], 4, 1)
    for got, want in zip(compiled(cases, *arguments), cases(*arguments), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=0)


def test_even_fast_rules_merge_no_constants_before_an_edge():
    def distance(x):
        return np.sqrt(((x + 0.1 + 10 + 0.3 + 2 - top) ** 2).sum())

    x = np.full(2, -0.11357112, "f4")
    top = (x + 0.1 + 10 + 0.3 + 2)[0]
    assert interpreted(distance, x, precision="fast")[0] == 0


def test_even_fast_rules_put_nothing_negative_under_a_root():
    def roots(pixels, a, w):
        return np.sqrt((1 - pixels / 255) @ w), np.sqrt(((a[:, None] - a) ** 2) @ w)

    arguments = np.full((64, 64), 255, "f4"), rng.random((200, 64), "f4"), rng.random(64, "f4")
    darkness, distances = interpreted(roots, *arguments, precision="fast")
    assert not darkness.any() and not distances.diagonal().any()


def test_a_fast_lookup_may_feed_an_edge():
    def best(ids, table):
        return ((ids[:, None] == np.arange(500)).astype("f4") @ table).argmax(1)

    arguments = rng.integers(0, 500, 300), rng.random((500, 64), "f4")
    result = tensoregg.optimize(best, *arguments, precision="fast")
    assert "expand_products" in result.report.rules
    assert np.array_equal(interpret(result.graph, arguments)[0], best(*arguments))


def test_a_value_has_the_same_bits_at_each_use():
    def at_the_top(y):
        return (y - y.max(-1, keepdims=True)).max(-1)

    def cases(x, w):
        product, scaled = x @ w, x * 0.7
        return [
            at_the_top(x * 0.1),
            at_the_top((x / 7 + 3) * 0.3),
            at_the_top((x * 0.9).T),
            at_the_top(product * 0.3),
            (x * 0.3 - x.max(-1, keepdims=True) * 0.3).max(-1),
            (scaled - np.maximum(scaled.max(-1, keepdims=True), -1e9)).max(-1),
            (x.T @ x - (x.T @ x)[2])[2],
        ]

    for zeros in compiled(cases, *(30 * rng.standard_normal((37, 37), "f4") for _ in "xw")):
        assert not zeros.any()


@pytest.mark.parametrize(
    "gram",
    [
        lambda x: (x.T @ x).T * 7,
        lambda x: np.where(np.eye(64, dtype=bool), 9, x.T @ x * 7),
        lambda x: (x.T @ x * 0.9)[None, :, None],
        lambda x: (x.T @ x).reshape(8, 8, 64) * 7,
        lambda x: abs((x.T @ x * 0.9).reshape(8, 8, 64)) * 7,
        lambda x: (x.T @ x).reshape(8, 8, 64).transpose(2, 0, 1) * 7,
    ],
)
def test_a_symmetric_value_meets_the_minimum_of_its_rows_and_not_of_its_columns(gram):
    def above_the_least(x):
        return gram(x) - gram(x).min(-1, keepdims=True)

    assert not compiled(above_the_least, rng.standard_normal((2, 64), "f4")).min(-1).any()


def test_a_masked_softmax_is_finite_on_padded_rows():
    def cases(s, mask):
        return softmax(np.where(mask, s, -1e20) / 48**0.5), softmax(
            (s + ~mask * s.dtype.type(-1e20)) * 0.3
        )

    real = np.arange(16) < 12
    arguments = rng.standard_normal((16, 16), "f4"), real[:, None] & real
    np.testing.assert_allclose(compiled(cases, *arguments), cases(*arguments), atol=1e-6)


@pytest.mark.parametrize("learned", [False, True])
def test_silence_stays_silent_under_a_convolution_that_feeds_an_edge(learned):
    mask = (rng.random((1, 32, 16, 16)) < 0.001).astype("f4")
    w = rng.random((32, 32, 3, 3), "f4")
    w = w if learned else (w < 0.9).astype("f4")
    (got,) = interpreted(lambda m: nn.conv(m, w, padding=1) != 0, mask)
    (plain,) = interpreted(lambda m: nn.conv(m, w, padding=1), mask, precision="exact")
    np.testing.assert_array_equal(got, plain != 0)


def test_a_classifier_keeps_its_winograd():
    w, b, image = (rng.standard_normal(s, "f4") for s in [(32, 32, 3, 3), 32, (1, 32, 16, 16)])
    best = tensoregg.optimize(lambda x: nn.conv(x, w, b, padding=1).argmax(1), image)
    assert any(name.startswith("winograd") for name in best.report.rules)


def test_a_pin_for_one_use_leaves_a_product_with_the_other_free():
    w, x = rng.standard_normal((64, 8), "f4"), rng.standard_normal((256, 64), "f4")
    best = tensoregg.optimize(lambda x: (np.floor(x * 0.3), (x * 0.3) @ w), x)
    assert "declined" not in best.explain("fold_scale_before_matmul")


def test_a_users_rule_obeys_the_pins():
    @rule(numerics="rounding")
    def by_squares(x: Tensor, y: Tensor):
        return x * y, ((x + y) * (x + y) - (x - y) * (x - y)) / 4

    x = rng.random(9, "f4")
    best = tensoregg.optimize(lambda a, b: np.sqrt(a * b), x, x, rules=DEFAULT + by_squares)
    assert "a guard declined every match" in best.explain(by_squares)


def test_an_edge_after_a_loop_reaches_into_its_body():
    x = build.placeholder("x", "f4", [256])
    loop = Scope().loop(1)
    (y,) = loop.close([1 - loop.carry(x) / 255])
    best = pipeline.optimize(Graph((x,), (apply(Fn.SQRT, y),)), Options.of()).graph
    assert interpret(best, [np.arange(256, dtype="f4")])[0][-1] == 0


def test_regrouping_declines_where_a_constant_takes_differences():
    x = 1e4 + rng.standard_normal((2000, 64), "f4")
    differences = (np.eye(64) - np.eye(64, k=-1))[:, :63].astype("f4")
    w, pick, mean = rng.standard_normal((63, 8), "f4"), np.eye(64, 63, dtype="f4"), x.mean(0)[:63]
    for f in [
        lambda x: (x @ differences).mean(0),
        lambda x: x @ differences @ w,
        lambda x: (x @ differences) * 0.1,
        lambda x: w.T @ (differences.T @ x.T),
        lambda x: (x @ pick - mean) @ w,
    ]:
        true = f(x.astype("f8"))
        assert abs(interpreted(f, x)[0] - true).max() < 1e-5 * abs(true).max()


def test_sums_are_as_accurate_as_pairwise_ones_and_keep_their_infinities():
    def sums(a, b):
        return a.sum(), a.sum(1), b.sum(0), b[::2, 1:].sum()

    arguments = np.empty((4, 12544), "f4"), np.empty((5000, 24), "f4")
    program = tensoregg.compile(sums, *arguments, threads=1)
    for value in (0.7, 200.3, 0.1, np.inf):
        for array in arguments:
            array[...] = value
        true = sums(*(array.astype("f8") for array in arguments))
        for got, want in zip(program(*arguments), true, strict=True):
            np.testing.assert_allclose(got, want, rtol=3 * np.finfo("f4").eps)


def test_batch_norm_takes_a_large_mean_off_first():
    x = 1e4 + rng.standard_normal((8, 4, 8, 8), "f4")
    mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
    true = (x.astype("f8") - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)
    assert abs(interpreted(lambda x: nn.batch_norm(x, mean, variance), x)[0] - true).max() < 1e-6


def test_a_chain_of_constants_takes_a_bounded_search():
    def decay(x):
        for _ in range(10):
            x = x * 0.999 + 0.01
        return x

    best = tensoregg.optimize(decay, np.ones(100, "f4"))
    assert sum(a.matches for one in best._history.passes for a in one.activity.values()) < 3000
    assert sum(bool(term.args) for term in best.graph.terms) == 2
