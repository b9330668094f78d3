"""Axes and integers that change become symbols, and one trace then answers every size."""

import math
import random

import numpy as np
import pytest

from tensoregg import nn
from tensoregg.errors import ShapeError
from tests.frontend.numpy.expressions import EXPRESSIONS, ON_ORDINARY_VALUES, operands
from tests.frontend.numpy.support import Interpreted, assert_like_numpy, assert_same
from tests.frontend.numpy.test_functions import function_of, numpy_refuses


def ramp(*shape):
    return np.arange(math.prod(shape), dtype=float).reshape(shape) % 11 - 3


def traces(function, calls):
    """How many traces it takes to answer each call as NumPy does."""
    traced = Interpreted(function)
    for args in calls:
        assert_like_numpy(function, *args, traced=traced)
    return len(traced.graphs)


ORDINARY = [
    "np.exp(x - x.max(1, keepdims=True)).mean(1), x.sum(0), x.var(1), x.T @ x, x @ x.T",
    "np.einsum('ij,kj->ik', x, x), x.reshape(len(x), 2, 2).transpose(1, 0, 2).ravel()",
    "np.concatenate([x, x]), np.stack([x, x], 1), np.pad(x, 1), np.tile(x, 2), np.sort(x, 0)",
    "np.arange(len(x)) / 2, np.linspace(0, 1, len(x)), np.eye(len(x)), np.tril(x @ x.T), -x[::-2]",
    "x * x.size + x.shape[0] ** 2, x / math.sqrt(len(x) + 1), np.zeros((len(x), 2)), x.shape",
    "np.take_along_axis(x, x.argsort(0, stable=True), 0), x.cumsum(0), x[x > 0].sum(), x[:, ::2]",
]


@pytest.mark.parametrize("expression", ORDINARY)
def test_no_size_after_the_second_is_traced(expression):
    function = eval(f"lambda x: ({expression})", {"np": np, "math": math})
    assert traces(function, [[ramp(n, 4)] for n in (3, 5, 9, 4, 2, 1, 0, 30)]) == 2


def test_a_sample_of_the_functions_gives_numpys_results_at_sizes_that_were_not_traced():
    sizes = [{}, {2: 3, 3: 6, 4: 8, 5: 7, 21: 30}, {2: 4, 3: 9, 4: 12, 5: 6, 21: 40}]
    sizes += [dict.fromkeys([2, 3, 4, 5, 21], 1)]
    for expression in (EXPRESSIONS + ON_ORDINARY_VALUES)[::3]:
        traced = None
        for seed, extents in enumerate(sizes if "as_strided" not in expression else sizes[:3]):
            arrays = operands(np.random.default_rng(seed), float, special=False, extents=extents)
            function, args = function_of(expression, arrays)
            traced = traced or Interpreted(function)
            if not numpy_refuses(function, args):
                assert_like_numpy(function, *args, traced=traced)


def test_python_sees_a_size_as_the_integer_that_it_is():
    def f(x):
        n = len(x)
        facts = isinstance(n, int), n / 2, -n // 3, n % 4, 2**n, min(n, 6), x.shape == (7,), n > 4
        return facts, x * n if n in (1, 8) else x.astype(np.uint8) + n

    traces(f, [[abs(ramp(n))] for n in (3, 5, 6, 7, 8, 1, 0, 9, 200)])


def test_a_branch_on_a_size_is_traced_once_for_each_outcome():
    calls = [[ramp(n)] for n in (3, 5, 20, 6, 30, 0, 11)]
    assert traces(lambda x: x + 1 if len(x) > 10 else x * 2, calls) == 3


def test_a_size_whose_value_python_needs_is_specialised_on_and_the_others_stay_open():
    def f(x):
        return [row.sum() for row in x]

    assert traces(f, [[ramp(*shape)] for shape in [(2, 3), (3, 4), (3, 9), (2, 5), (2, 7)]]) == 3


def test_axes_share_a_symbol_only_where_the_function_needs_them_equal():
    def f(a, b, edges):
        return a @ b + np.diff(edges)

    shapes = [(2, 2, 2), (4, 4, 4), (3, 5, 7), (6, 1, 2)]
    calls = [[ramp(m, k), ramp(k, n), ramp(n + 1)] for m, k, n in shapes]
    assert traces(f, calls) == 2


def test_an_axis_of_one_still_broadcasts():
    shapes = [(2, 2), (3, 3), (1, 4), (4, 1), (5, 5), (1, 1), (1, 0)]
    traces(lambda x, y: x + y, [[ramp(n), ramp(m)] for n, m in shapes])


@pytest.mark.parametrize(
    ("function", "size", "error"),
    [
        (lambda x: x[4], 4, IndexError),
        (lambda x: x[-1], 0, IndexError),
        (lambda x: x.max(), 0, ValueError),
        (lambda x: x.argmin(), 0, ValueError),
        (lambda x: x.reshape(2, -1), 7, ValueError),
        (lambda x: np.zeros(len(x) - 3), 2, ValueError),
        (lambda x: x * (1 / len(x)), 0, ZeroDivisionError),
        (lambda x: x.astype(np.int8) + len(x), 128, OverflowError),
    ],
)
def test_a_size_that_numpy_refuses_raises_its_error(function, size, error):
    traced = Interpreted(function)
    for n in (6, 8):
        assert_like_numpy(function, ramp(n), traced=traced)
    with pytest.raises(error):
        traced(ramp(size))


def test_an_integer_argument_becomes_a_size():
    def f(x, n, start):
        inner = np.zeros((n, 2))
        inner[1 : n - 1, 0] = x[: n - 2] + x[2:n]
        return inner, x[start : start + 2]

    assert traces(f, [[ramp(12), n, i] for n, i in [(4, 0), (6, 1), (9, 7), (2, 10), (12, 3)]]) == 2
    traces(
        lambda x, a, b: x[a:b], [[ramp(5), a, b] for a in range(-7, 7, 3) for b in (-6, -1, 3, 9)]
    )


def test_a_slice_may_have_bounds_that_the_data_decide():
    def f(x, ends):
        a, b = ends
        x[a:b] += x[a:b] * x[b:a:-2].sum()
        return x[a:b], x[a:], x[:b:3], np.arange(a), np.arange(b, a, -2), np.eye(3, k=a)

    calls = [[ramp(6), np.array([a, b])] for a in range(-8, 9, 2) for b in (-7, -2, 0, 3, 8)]
    traced = Interpreted(f)
    for x, ends in calls:
        assert_like_numpy(f, x, ends, traced=traced)
    assert len(traced.graphs) == 1


def random_view(draw, rank):
    """Source text for a view, or a copy, of a `y` that has `rank` axes, and the result's rank."""
    ends = ["", "", "", "1", "2", "-1", "-2", "n // 2", "n - 1"]
    key = [
        draw.choice(["0", "-1", "n % 2"])
        if draw.random() < 0.15
        else f"{draw.choice(ends)}:{draw.choice(ends)}:{draw.choice([1, 1, 2, -1])}"
        for _ in range(rank)
    ]
    steps = [
        (f"y[{', '.join([*key, '...'])}]", sum(":" in item for item in key)),
        (f"y.transpose({draw.sample(range(rank), rank)})", rank),
        (f"y.reshape(-1, order={draw.choice('CCF')!r})", 1),
        ("y.reshape(2, y.size // 2)", 2),
        ("np.flip(y)[None]", rank + 1),
        (draw.choice(["y.ravel()", "np.ascontiguousarray(y).reshape(y.size)"]), 1),
    ]
    return draw.choices(steps, [5, 2, 1, 1, 1, 1])[0]


def test_a_write_through_symbolic_views_reaches_what_it_reaches_in_numpy(seed=1):
    draw = random.Random(seed)
    for _ in range(12):
        lines, rank = (
            [f"y = base = {draw.choice(['x', 'x * 2', 'x.T + 1', 'np.ones((4, 4, 6))'])}"],
            3,
        )
        for _ in range(draw.randint(1, 4)):
            step, rank = random_view(draw, rank)
            lines.append(f"y = {step}")
        lines += ["before = y.copy()", "y += 100 + np.arange(y.size).reshape(y.shape)"]
        names = {"np": np}
        exec("\n    ".join(["def f(x):", "n = len(x)", *lines, "return before, y, base"]), names)
        f, traced = names["f"], Interpreted(names["f"])
        for shape in [(4, 4, 6), (6, 4, 8), (8, 4, 4), (5, 4, 2), (1, 4, 1), (0, 4, 3)]:
            ours, theirs = ramp(*shape), ramp(*shape)
            if not numpy_refuses(f, [theirs]):
                assert_same((traced(ours), ours), (f(theirs), theirs), f"{lines} at {shape}")


def test_a_reshape_is_a_view_at_the_sizes_at_which_it_is_one_in_numpy():
    def f(x):
        x.T.reshape(2, -1)[0] = 7

    traces(f, [[ramp(*shape)] for shape in [(4, 4), (6, 8), (6, 2), (1, 6), (6, 4)]])


def test_a_symbolic_view_of_an_argument_shares_its_memory():
    traced = Interpreted(lambda x: (x[1:, ::-1].T, x[1:].reshape(-1), x.diagonal()))
    for n in (3, 5, 8):
        x = ramp(n, 4)
        assert all(np.shares_memory(view, x) for view in traced(x))
    assert len(traced.graphs) == 2


def test_a_selection_is_an_array_whose_size_the_data_decide():
    def f(x):
        rows = x[x[:, 0] > 0]
        column = rows[:, 1]
        column.sort()
        rows[1:] *= 2
        x[x[:, 0] > 0] = rows[::-1]
        return rows, column, np.unique(x, return_counts=True), np.cov(x.T[:2]), np.argwhere(x > 5)

    calls = [[ramp(n, 3) + shift] for n, shift in [(6, 0), (6, -9), (8, 9), (7, 1), (9, -6)]]
    assert traces(f, calls) == 2


def test_a_mask_that_follows_a_number_is_specialised_on_only_once():
    calls = [[ramp(9), limit] for limit in (0.5, 2.5, 7.5, -1.0)]
    assert traces(lambda x, limit: x[np.arange(9) < limit] * 2, calls) == 2


def test_candidates_of_open_size_may_be_none():
    calls = [[ramp(6), ramp(n) - 1] for n in (2, 3, 0, 20)]
    assert traces(lambda x, y: (np.isin(x, y), np.isin(x, y[y > 5])), calls) == 2


def test_sizes_that_the_data_decide_must_agree():
    traced = Interpreted(lambda x: x[x > 0] + x[x < 0])
    assert_same(traced(np.array([1, -2, 3, -5])), np.array([-1, -2]))
    with pytest.raises(ShapeError, match=r"size0_line\d+ is 3 \(which the data decides"):
        traced(np.array([1, -2, 3, 4]))


@pytest.mark.parametrize(
    ("function", "ends"),
    [
        (lambda x, k: np.broadcast_to(x[0, : k[0]], (2, 3)), [2, 3]),
        (lambda x, k: x[: k[0], : k[1]] + x[: k[1], : k[0]], [2, 3]),
        (lambda x, k: np.interp(x, np.arange(k[0]), x[0, : k[1]]), [3, 4]),
    ],
)
def test_sizes_that_are_taken_to_be_equal_are_checked(function, ends):
    traced = Interpreted(function)
    assert_like_numpy(function, ramp(4, 4), np.array([3, 3]), traced=traced)
    with pytest.raises(ShapeError):
        traced(ramp(4, 4), np.array(ends))


def test_a_size_that_the_data_decide_can_be_branched_on():
    traced = Interpreted(lambda x, k: 1 if len(x[: k[0]]) > 2 else 2)
    assert [traced(ramp(5), np.array([k])) for k in (1, 3, -4)] == [2, 1, 2]


def test_layers_keep_the_batch_and_the_image_open():
    def f(x, w):
        y = nn.max_pool(nn.gelu(nn.conv(x, w, stride=2, padding="same")), 2)
        y = nn.conv_transpose(nn.avg_pool(y, 3, stride=1, padding=1, count_padding=False), w)
        rows = nn.rms_norm(nn.layer_norm(y.reshape(len(x), 2, -1).mT, axis=1))
        return nn.attention(rows, rows, rows, causal=True), nn.log_softmax(rows, 1)

    traced, w = Interpreted(f), ramp(3, 2, 3, 3) / 9
    for batch, height, width in [(2, 6, 6), (3, 9, 8), (1, 4, 13), (5, 11, 5)]:
        x = ramp(batch, 2, height, width)
        assert_same(traced(x, w), Interpreted(f)(x, w))
    assert len(traced.graphs) == 2
