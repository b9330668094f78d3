"""What the rules that plan make of NumPy as people write it. Each result is held to NumPy's."""

import functools
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tensoregg
from benchmarks.respellings import Expression, function_of
from tensoregg.ir import Term, ops, postorder
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.ops.quantized import BlockMatMul
from tensoregg.programs.function import function_graph
from tensoregg.rules import DEFAULT
from tensoregg.rules.dsl.guards import ignoring_profit
from tensoregg.rules.dsl.uses import planning
from tests.rules.support import best, computed, labels

rng = np.random.default_rng(0)
N = 256
A, B, C = rng.standard_normal((3, N, N)) / 16
U, V = rng.standard_normal((2, N))
Q, K, W = rng.standard_normal((3, N, 8))
IDS, STEPS = rng.integers(0, N, 20), np.arange(N)
SAME_BLOCK = STEPS[:, None] // 32 == STEPS // 32


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def conv(x, w):
    return np.einsum("hwcij,ijco->hwo", sliding_window_view(x, w.shape[:2], axis=(0, 1)), w)


def block(x, w):
    h = x - x.mean(-1, keepdims=True)
    y = x + softmax((h @ w) @ h.T) @ (h @ w.T)
    return y + np.maximum(y @ w, 0) @ w


def one_hot(i):
    marks = np.zeros((len(i), N))
    marks[np.arange(len(i)), i] = 1
    return marks


def totals(x, groups):
    sums = np.zeros((8, N))
    np.add.at(sums, groups, x)
    return sums


LONG, EYE = np.arange(2500), np.eye(16)
IMAGE, FILTERS = rng.standard_normal((48, 48, 8)), rng.standard_normal((3, 3, 8, 8))
WINS = {
    "commutator": (lambda a, b, v: -(a @ b - b.T @ a) / np.trace(a) @ v, A, B, V),
    "chain of 60": (lambda a, b, v: functools.reduce(np.matmul, [a, b, a.T] * 20) @ v, A, B, V),
    "reflections": (lambda u, v, a: (np.eye(N) - np.outer(u, v)) @ np.diag(v) @ a, U, V, A),
    "kronecker": (lambda a, v: np.kron(a[:32, :32], a[:8, :8]) @ v, A, V),
    "normalized": (lambda q, k, v: (s := np.exp(q) @ np.exp(k).T) @ v / s.sum(1)[:, None], Q, K, W),
    "trace": (lambda a, b, q: np.trace(a @ b) + np.diag(np.tanh(q @ q.T)), A, B, Q),
    "trace and total": (lambda a, b: np.trace(p := a @ b) * p.sum(0), A, B),
    "samples": (lambda a, b, i: np.exp(a @ b)[i, i[::-1]], A, B, IDS),
    "one token": (lambda x, w: block(x, w)[-1], A, B),
    "crop": (lambda x, w: conv(np.maximum(conv(x, w), 0), w)[8:12, 20:26], IMAGE, FILTERS),
    "running sum": (lambda a: a @ np.triu(np.ones((N, N))), A),
    "band": (lambda u, a: (np.diag(u) + np.diag(u[1:], 1)) @ a, U, A),
    "permutation": (lambda a: np.eye(N)[STEPS * 7 % N] @ a, A),
    "local": (lambda q, a: softmax(np.where(SAME_BLOCK, a, -np.inf)) @ q, Q, A),
    "causal": (lambda q, k, v: np.tril(q @ k.T) @ v, Q, K, W),
    "top k": (lambda a: np.argsort(-a.round(1), axis=1, kind="stable")[:, :3], A.reshape(8, -1)),
    "top k by partition": (lambda a: np.argpartition(a, -3)[:, -3:], A.reshape(8, -1)),
    "counts": (lambda a, b: (a[:8].ravel() > b[:64].reshape(-1, 1)).sum(1), A, B),
    "separable blur": (
        lambda a, g: np.einsum("hwij,ij->hw", sliding_window_view(a, (21, 21)), np.outer(g, g)),
        A,
        U[:21],
    ),
    "running maximum": (lambda a: sliding_window_view(a.ravel(), 301).max(-1), A),
    "running energy": (lambda a: (sliding_window_view(a.ravel(), 301) ** 2).sum(-1), A[:40]),
    "windows by indices": (lambda a: a.ravel()[STEPS[:, None] + np.arange(900)].sum(1), A),
    "toeplitz": (lambda h, x: h[LONG[:, None] - LONG + 2499] @ x, A.ravel(), B.ravel()[:2500]),
    "sixteenth power": (lambda a: functools.reduce(np.matmul, [a] * 16), A),
    "rows of products": (lambda a, b, v: np.vstack([a @ b, b @ a])[::-1] @ v, A, B, V),
    "centring": (lambda a: (np.eye(N) - 1 / N) @ a, A),
    "periodic differences": (lambda a: a @ (np.roll(np.eye(N), 1, 0) - np.eye(N)), A),
    "kronecker sum": (lambda a, v: (np.kron(EYE, a) + np.kron(a, EYE)) @ v, A[:16, :16], V),
    "cosines": (lambda q, k, u, v: (q @ k.T / np.outer(u, v)).mean(1), Q, K, U, V),
    "anticausal": (lambda q, k, v: np.triu(q @ k.T, 1) @ v, Q, K, W),
    "triangle of rank one": (lambda u, v, a: np.tril(np.outer(u, v)) @ a, U, V, A),
    "causal totals": (lambda q, k: np.tril(q @ k.T).sum(1), Q, K),
    "widest gap": (lambda u, v: (u[:, None] - v).max(), U, V),
    "powers": (lambda a, v: a[..., None] ** np.arange(6) @ v[:6], A, V),
    "class sizes": (lambda i: (i[:, None] == STEPS).sum(0), STEPS * STEPS % 300),
    "best rows": (lambda a, q: q[np.argsort(a.ravel())][:5], A[:32], B.reshape(-1, 8)),
    "sum of sorted": (lambda a: np.sort(a).sum(1), A),
    "inverse on the right": (lambda a, v: v @ np.linalg.inv(a) @ v, A, V),
    "column of an inverse": (lambda a: np.linalg.inv(a)[:, 3], A),
    "inverse of a diagonal": (lambda v, a: np.linalg.inv(np.diag(v)) @ a, V, A),
    "decimation": (lambda a, v: np.convolve(a.ravel(), v[:32])[5::16], A, V),
    "local weights": (lambda q, k, v: (e := q @ k.T * SAME_BLOCK) @ v * e.sum(1)[:, None], Q, K, W),
    "local maxima": (lambda a, b: np.where(SAME_BLOCK, a @ b, -np.inf).max(1), A, B),
    "pooling matrix": (lambda a: np.kron(np.eye(48), np.ones(16)) @ a, np.vstack([A, B, C])),
    "ensemble": (lambda a, w: np.mean([a @ m for m in w], 0), A, B.reshape(8, N, -1)),
    "pooled gates": (lambda a: np.tanh(a).reshape(64, 4, 64, 4).max((1, 3)), A),
    "repeated gates": (lambda a: np.tanh(a.repeat(4, 0).repeat(4, 1)), A),
    "upsampled": (lambda x, w: x[STEPS[:32] // 4][:, STEPS[:32] // 4] @ w, B.reshape(16, 16, N), A),
    "columns of products": (lambda a, b, v: np.hstack([a @ b, b @ a]) @ np.tile(v, 2), A, B, V),
    "circulant": (lambda h, x: h[(LONG[:, None] - LONG) % 2500] @ x, A.ravel(), B.ravel()[:2500]),
    "members": (
        lambda a, b: (a[:32].ravel().round(4) == b[:32].reshape(-1, 1).round(4)).any(1) * 1,
        A,
        B,
    ),
    "records": (lambda v: np.where(np.tri(N, dtype=bool), v, -np.inf).max(1), V),
    "totals by group": (lambda a, b, i: totals(a @ b, i), A, B, STEPS % 7),
}
WINS_IF_FAST = {
    "low-rank loss": (lambda q, k: ((q @ k.T) ** 2).sum(), Q, K),
    "one-hot": (lambda i, a: np.eye(N)[i] @ a, IDS, A),
    "segments": (lambda i, a: (i[:, None] == np.arange(100)).T @ a, STEPS - 3, A),
    "argmax": (lambda a: np.log(softmax(a)).argmax(-1), A),
    "written ones": (lambda i, a: one_hot(i) @ a, STEPS[::-1], A),
    "chosen scores": (lambda i, a: np.where(i[:, None] == STEPS, a, 0).sum(1), STEPS - 3, A),
    "mean field": (lambda u, v: np.sin(u[:, None] - v).sum(1), U, V),
    "exponential kernel": (lambda u, v: np.exp(u[:, None] + v) @ v, U, V),
    "greatest gate": (lambda a: (1 / (1 + np.exp(-a))).max(1), A),
    "large negative mask": (lambda q, a: softmax(np.where(SAME_BLOCK, a, -1e9)) @ q, Q, A),
    "added mask": (lambda a, b: softmax(a @ b - 1e4 * ~SAME_BLOCK) @ a, A, B),
    "padded": (lambda a, b: np.pad(a[:40, :40], [(9, 207), (200, 16)]) @ b, A, B),
}


def assert_close(got, want):
    assert np.abs(got - want).max() <= 1e-9 * np.abs(want).max()


@pytest.mark.parametrize("name", WINS | WINS_IF_FAST)
def test_most_of_the_work_is_found_to_be_needless(name):
    function, *arguments = (WINS | WINS_IF_FAST)[name]
    precision = "default" if name in WINS else "fast"
    result = tensoregg.optimize(function, *arguments, precision=precision, threads=1)
    assert result.report.cost_after < result.report.cost_before / 2.5
    assert_close(interpret(result.graph, arguments)[0], function(*arguments))


@pytest.mark.parametrize(
    ("function", "routine"),
    [
        (lambda a: np.linalg.svd(a)[1], "gesdd"),
        (lambda a: np.linalg.eigh(a)[0], "syevd"),
        (lambda a: (e := np.linalg.eigh(a))[0] * e[1] ** 2, "syevd_v"),
    ],
)
def test_vectors_that_nothing_reads_are_not_found(function, routine):
    graph = tensoregg.optimize(function, A[:32, :32], precision="fast").graph
    assert [x.op.routine for x in computed(graph, ops.Lapack)] == [routine]
    assert_close(interpret(graph, [A[:32, :32]])[0], function(A[:32, :32]))


def test_a_finite_mask_stays_where_padding_may_hide_the_rest_of_a_row():
    def attend(a, b, padding):
        return softmax(np.where(SAME_BLOCK, a @ b + padding, -1e4)) @ a

    arguments = A, B, np.where(STEPS < 32, -np.inf, 0)
    graph = tensoregg.optimize(attend, *arguments, precision="fast").graph
    assert_close(interpret(graph, arguments)[0], attend(*arguments))


def test_a_stack_of_linear_layers_becomes_one_within_the_limits():
    def stack(x):
        return functools.reduce(lambda y, w: y @ w + U[:32], B.reshape(-1, 32, 32)[:12], x)

    result = tensoregg.optimize(stack, x := A[:8, :32].copy())
    assert (labels(result.graph), result.report.stop) == (["matmul", "add"], "saturated")
    assert_close(interpret(result.graph, [x])[0], stack(x))


def test_many_narrow_products_become_one():
    weights = rng.standard_normal((12, N, 4))
    graph = tensoregg.optimize(lambda x: [x @ w for w in weights], A, threads=1).graph
    assert [term.shape for term in graph.terms if isinstance(term.op, ops.MatMul)] == [(N, 48)]


def proposals(function, arguments, names):
    """Each term for which one of the rules has a proposal, with it and the inputs' values."""
    graph = function_graph(function, arguments, {})
    values = dict(zip(graph.inputs, arguments, strict=True))
    with planning(graph.outputs) as program, ignoring_profit():
        for rule in DEFAULT[names]:
            for term in program.terms:
                outcome = None if term.is_constant else rule.rewrite(rule.queries()[0], (term,))
                if isinstance(outcome, tuple):
                    yield evaluated(term, values), evaluated(outcome[0], values)


def evaluated(term, values):
    values = dict(values)
    for part in postorder([term], values.__contains__):
        if part not in values:
            values[part] = np.asarray(part.op.evaluate(*map(values.get, part.args)))
    return values[term]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_sum_of_products_keeps_its_value(seed):
    expression = Expression(random.Random(seed), extents=(1, 2, 3, 4, 6))
    arguments = [x.astype(float) for x in expression.arguments()]
    function = function_of(expression.spelled())
    pairs = list(proposals(function, arguments, ["*_products", "slice_before_work"]))
    assert pairs
    for want, got in pairs:
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-7)


def random_step(pick, x):
    """An operator that a slice can move through, on integers, so that any error shows."""
    axis, n = pick(range(x.ndim)), x.shape[-1]
    steps = [
        lambda x: abs(x) - 3 * x,
        lambda x: x - x.max(axis, keepdims=True),
        lambda x: np.swapaxes(x, axis, -1),
        lambda x: x.reshape(x.shape[0], -1, next(k for k in (3, 2, 1) if n % k == 0)),
        lambda x: x @ (np.arange(n * 4).reshape(n, 4) % 5),
        lambda x: x @ np.swapaxes(x, -1, -2),
        lambda x: np.cumsum(x, axis),
        lambda x: np.concatenate([x, -np.flip(x, axis)], axis),
        lambda x: np.pad(x, [(1, 2)] * x.ndim, constant_values=7),
        lambda x: sliding_window_view(x, min(n, 2), -1).sum(-1),
        lambda x: x[..., 1:] + x[..., :-1] if n > 1 else x,
        lambda x: x[..., None].repeat(2, -1).sum(axis),
    ]
    return pick(steps)


def random_read(pick, y):
    key = tuple(
        pick(
            [slice(None), slice(n // 4, None, pick([-2, 2, 3])), slice(n // 2, n // 2 + 2), n // 3]
        )
        for n in y.shape
    )
    rows = np.array([pick(range(-n, n)) for n in [y.shape[-1]] * 3])
    samples = [lambda y: y[..., rows], lambda y: y.ravel()[rows * 2 % y.size]]
    return pick([*[lambda y: y[key]] * 2, lambda y: np.diagonal(y, 0, -1, -2), *samples])


@pytest.mark.parametrize("first", range(0, 240, 60))
def test_a_random_part_keeps_its_value(first):
    count = 0
    for seed in range(first, first + 60):
        pick, steps = random.Random(seed).choice, []
        y = x = np.random.default_rng(seed).integers(-9, 9, (2, 6, 6))
        for choose in [random_step] * (1 + seed % 4) + [random_read]:
            steps.append(choose(pick, y))
            y = steps[-1](y)

        def function(x, steps=steps):
            return functools.reduce(lambda value, step: step(value), steps, x)

        for want, got in proposals(function, [x], "demand"):
            np.testing.assert_array_equal(got, want, strict=True)
            count += 1
    assert count >= 50


def test_one_row_of_a_quantized_product_is_made_alone():
    a = placeholder("a", "int8", (40, 32))
    a_scales, offsets = placeholder("s", "float32", (40, 2)), placeholder("o", "int32", (40, 2))
    words, zeros = (constant(rng.integers(0, 99, (n, 16)), "int32") for n in (4, 2))
    scales = constant(rng.random((2, 16)), "float32")
    product = Term(BlockMatMul(4), a, words, a_scales, scales, offsets, zeros)
    graph = best(product[-1])
    assert [term.shape for term in computed(graph, BlockMatMul)] == [(1, 16)]


def test_a_mean_is_taken_off_before_the_product():
    x = np.float32(1e6 + rng.integers(0, 9, (N, 2)))
    w = np.float32(V)

    def centred(x, w):
        return w @ (x[:, :1] - x[:, 1]) @ w

    got = interpret(tensoregg.optimize(centred, x, w).graph, [x, w])[0]
    np.testing.assert_allclose(got, centred(x.astype(float), V), rtol=1e-3)


def test_a_nan_that_a_mask_multiplies_is_lost_only_if_fast():
    def masked(a, q):
        return (a * np.eye(N)) @ q

    a = A.copy()
    a[0, -1] = np.nan
    for precision, has_nan in (("default", True), ("fast", False)):
        graph = tensoregg.optimize(masked, a, Q, precision=precision).graph
        assert np.isnan(interpret(graph, [a, Q])[0]).any() == has_nan


def test_an_index_is_still_checked_once_it_has_moved():
    graph = tensoregg.optimize(lambda a, b, i: (a @ b)[i, i], A, B, IDS).graph
    with pytest.raises(IndexError):
        interpret(graph, [A, B, IDS * 0 + N])


def test_an_index_that_no_one_reads_is_still_checked():
    indices = np.append(STEPS, N)
    graph = tensoregg.optimize(lambda a, i: np.exp(a[i])[:2], A, indices).graph
    with pytest.raises(IndexError):
        interpret(graph, [A, indices])


def test_a_diagonal_with_a_zero_is_still_singular():
    program = tensoregg.compile(lambda v, q: np.linalg.solve(np.diag(v), q), V, Q)
    assert "lapack" not in str(program.explain()).partition("After:")[2].partition("Estimated")[0]
    np.testing.assert_allclose(program(V, Q), Q / V[:, None])
    with pytest.raises(np.linalg.LinAlgError):
        program(V * (STEPS != 7), Q)


def test_a_transposed_system_is_solved_from_the_same_factors():
    a, b = A[:100, :100].copy(), B[:3, :100].copy()
    program = tensoregg.compile(lambda a, b: b @ np.linalg.inv(a), a, b)
    assert "is_transposed=True" in str(program.explain())
    exec(program.to_numpy(), module := {})
    for function in (program, module["program"]):
        assert_close(function(a, b), np.linalg.solve(a.T, b.T).T)


def test_plans_hold_for_open_sizes():
    def function(d, a, q):
        return np.tril(q @ q.T) @ (np.diag(d) @ a)[:, :4]

    shapes = {"d": ("n",), "a": ("n", "m"), "q": ("n", 8)}
    result = tensoregg.optimize(function, U, A, Q, shapes=shapes)
    assert {"regroup_products", "causal_product_in_chunks"} <= set(result.report.rules)
    for n in (0, 1, 13):
        arguments = [U[:n], A[:n, :5], Q[:n]]
        np.testing.assert_allclose(interpret(result.graph, arguments)[0], function(*arguments))


def test_a_square_is_not_multiplied_out_for_a_gain_that_lies_elsewhere():
    def spread(x):
        return np.sqrt(((x / 10 / 0.1 - 10003) ** 2).sum())

    x = (1e4 + A).astype("float32").ravel()
    graph = tensoregg.optimize(spread, x, precision="fast").graph
    np.testing.assert_allclose(interpret(graph, [x])[0], spread(x), rtol=1e-3)


def test_a_distance_by_products_is_never_the_root_of_a_negative():
    def distances(x, y):
        return np.sqrt(((x[:, None] - y) ** 2).sum(-1))

    result = tensoregg.optimize(distances, A, B, precision="fast")
    assert "expand_products" in result.report.rules
    np.testing.assert_allclose(interpret(result.graph, [A, A])[0], distances(A, A), atol=1e-6)
