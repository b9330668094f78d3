"""The optimizer finds for open sizes what it finds for fixed ones, and is right at all of them."""

import numpy as np
import pytest

from tensoregg.egraph import CostModel
from tensoregg.ir import Fn, Graph, apply, build, ops, scalar
from tensoregg.ir.dims import Symbol
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import DEFAULT, Span, Tensor, prefer, require, rule
from tests.egraph.support import graph_of, optimized, tensor, weights

B, H, W = Symbol("b", hint=2), Symbol("h", hint=56), Symbol("w", hint=64)
b, h, w = B.dim, H.dim, W.dim


def network():
    x = tensor("x", b, 32, h, w)
    for i, stride in enumerate((1, 2, 1)):
        same = {"low": (1, 1), "high": (1, 1), "strides": (stride, stride)}
        y = build.conv(x, weights(32, 32, 3, 3, seed=i), **same)
        x = build.maximum(y * weights(32, 1, 1) + weights(32, 1, 1, seed=1), 0)
    return x.sum((2, 3)) / (x.shape[2] * x.shape[3])


def attention():
    """From queries of one length to keys of another."""

    def heads(x, seed):
        y = x @ weights(64, 64, seed=seed) + weights(64, seed=seed)
        return y.reshape((b, -1, 4, 16)).transpose((0, 2, 1, 3))

    x, memory = tensor("x", b, h, 64), tensor("memory", b, w, 64)
    scores = heads(x, 0) @ heads(memory, 1).mT / 4
    e = apply(Fn.EXP, scores - scores.max(3, keepdims=True))
    return e / e.sum(3, keepdims=True) @ heads(memory, 2)


def transposed_convolution():
    x = tensor("x", b, 16, h)
    spread = build.update(
        scalar(0, "float32", (b, 16, 4 * h - 3)), [*map(Span, (b, 16)), Span(h, 0, 4)], x
    )
    return build.conv(spread, weights(16, 16, 8), low=(5,), high=(5,))


def assert_same_at(before, after, sizes):
    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(x.shape, "f4") for x in before.specialized(sizes).inputs]
    for got, wanted in zip(interpret(after, arguments), interpret(before, arguments), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("program", "family", "least"),
    [
        (network, "winograd", 1),
        (attention, "softmax_divides", 0),
        (transposed_convolution, "transposed_conv", 1),
    ],
)
def test_open_sizes_cost_what_fixed_ones_do(program, family, least):
    graph = graph_of(program())
    result = optimized(graph, DEFAULT)
    fixed = optimized(graph.specialized({s: s.hint for s in (B, H, W)}), DEFAULT)
    assert result.report.cost_after <= 1.05 * fixed.report.cost_after
    assert any(name.startswith(family) for name in result.report.rules)
    for sizes in [(0, 3, 3), (1, 1, 1), (2, 5, least), (1, least, 2), (3, 9, 14)]:
        assert_same_at(graph, result.graph, dict(zip((B, H, W), sizes, strict=True)))


def test_a_cost_model_sees_integers_but_no_open_sum_is_unrolled():
    seen = []

    class Watching(CostModel):
        def compute(self, term, rates):
            seen.append((term.shape, term.traits.summed, term.traits.role.name))
            return super().compute(term, rates)

    optimized(tensor("x", h, b).sum(1), DEFAULT, cost_model=Watching())
    assert set(seen) == {((56,), (2,), "REDUCTION")}


def test_no_size_comes_to_depend_on_itself():
    x, count = tensor("x", 512, 4), Symbol("count", 0, 2048, hint=4)
    mask = x @ tensor("u", 4, 4) > 0
    v = build.gather(tensor("v", 4, 2048), build.nonzero(mask, count.dim), 1)
    graph = Graph(graph_of(x @ v).inputs, (x @ v,), ((count, mask.astype("int64").sum()),))

    class FewProducts(CostModel):
        def compute(self, term, rates):
            return float(isinstance(term.op, ops.MatMul))

    @rule(numerics="exact", phase="lower")
    def side_by_side(x: Tensor, u: Tensor, v: Tensor):
        def slices():
            both, cut = x @ build.concatenate([u, v], 1), u.shape[1]
            return both[:, :cut], both[:, cut:]

        return (x @ u, x @ v), slices

    result = optimized(graph, [side_by_side], "exact", cost_model=FewProducts())
    assert result._history.passes[-1].activity["side_by_side"].rewrites
    assert_same_at(graph, result.graph, {})


@pytest.mark.parametrize(
    "guard",
    [
        lambda x: x.shape[0] != 1,
        lambda x: 1 not in x.shape,
        lambda x: x.shape[0] not in {0, 1},
        lambda x: x.type != x.type.with_shape((1, 3)),
        lambda x: x.shape[0] > 1,
        lambda x: np.log2(x.shape[0]) > 1,
    ],
)
def test_a_users_guard_is_not_misled_by_an_open_size(guard):
    @rule(numerics="exact")
    def guarded(x: Tensor):
        def itself():
            require(guard(x), "it is too short")
            return x

        return x * 1, itself

    def fires(rows):
        return bool(optimized(tensor("x", rows, 3) * 1, [guarded]).report.rules)

    assert fires(4)
    assert not fires(h)


def test_a_users_rule_applies_where_ranges_or_hints_answer_its_guards():
    @rule(numerics="exact")
    def guarded(x: Tensor):
        def itself():
            require(x.shape[0] != 0 and x.shape[1] == 3, "it has another shape")
            prefer(x.size > 100, "it is small")
            return x

        return x * 1, itself

    x = tensor("x", h + 1, 3)
    assert optimized(x * 1, [guarded]).graph.outputs == (x,)


def test_a_rule_may_not_narrow_the_sizes_that_a_program_takes():
    @rule(numerics="exact")
    def in_pairs(x: Tensor):
        return -x, lambda: (-x.reshape((-1, 2))).reshape(x.shape)

    result = optimized(-tensor("x", h), [in_pairs])
    assert "the replacement would need" in str(result.explain(in_pairs))


def test_hints_that_the_program_does_not_take_only_misprice_it():
    rows = tensor("x", h, 6, dtype="uint8").astype("int32").reshape((-1, 5))
    product = rows @ build.constant(np.ones((5, 8), "int8")).astype("int32")
    graph = graph_of(product, tensor("y", h - 60) + 1, tensor("z", h).broadcast_to((h,) * 10)[0])
    result = optimized(graph, DEFAULT)
    assert [y.type for y in result.graph.outputs] == [y.type for y in graph.outputs]
    assert 0 < result.report.cost_after <= result.report.cost_before
