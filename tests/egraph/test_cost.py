import math
from dataclasses import replace

import pytest

from tensoregg.egraph import CostModel
from tensoregg.egraph.cost import Prices
from tensoregg.errors import ArgumentError
from tensoregg.ir import Fn, Term, apply, ops
from tensoregg.ir.build import conv, maximum, windows
from tests.egraph.support import MACHINE, bracket_right, graph_of, optimized, tensor, weights

A, B, C = tensor("a", 256, 256), tensor("b", 256, 256), tensor("c", 256, 16)


def cost(*outputs, machine=MACHINE):
    model, graph = CostModel(), graph_of(*outputs)
    return model.program(graph, model.rates(graph, machine))


def test_a_fused_map_pays_for_no_memory():
    x = tensor("x", 4096, 4096)
    once = x + 1
    assert cost(once * 2) < 1.2 * cost(once)
    assert cost(once * 2, once) > 1.7 * cost(once)


def test_an_epilogue_and_a_reshape_cost_next_to_nothing():
    assert cost(maximum(A @ B, 0).reshape((-1,))) < 1.05 * cost(A @ B)


def test_terms_of_constants_cost_nothing():
    assert cost(A @ apply(Fn.EXP, weights(256, 256)).mT) == cost(A @ weights(256, 256))


def test_a_shared_term_is_paid_for_once():
    product = A @ B
    assert cost(product * product) < 1.05 * cost(product)


def test_threads_and_wider_vectors_make_a_large_product_cheaper():
    assert cost(A @ B, machine=replace(MACHINE, threads=1)) > 1.7 * cost(A @ B)
    assert cost(A @ B, machine=replace(MACHINE, vector_bytes=32)) > 1.5 * cost(A @ B)


def test_weights_cost_more_once_they_outgrow_the_cache():
    x, w = tensor("x", 1, 256), weights(256, 256)
    assert cost(x @ w, machine=replace(MACHINE, l2_bytes=1 << 12, l3_bytes=1 << 14)) > cost(x @ w)


def test_channels_last_is_the_cheaper_layout_for_a_dense_convolution():
    first = conv(tensor("x", 1, 64, 28, 28), weights(64, 64, 3, 3))
    last = conv(tensor("x", 1, 28, 28, 64), weights(3, 3, 64, 64), channels_last=True)
    assert cost(last) < cost(first)


def test_empty_tensors_have_a_finite_cost():
    empty = tensor("e", 0, 256)
    assert 0 <= cost(empty @ A, empty.mT @ empty, empty.sum(0), empty.mT.sum(1)) < 1


@pytest.mark.parametrize("penalty", [1.0, math.inf])
def test_a_users_model_steers_extraction(penalty):
    class NoProductWithC(CostModel):
        def compute(self, term, rates):
            is_banned = isinstance(term.op, ops.MatMul) and term.args[0].shape == (256, 255)
            return penalty if is_banned else super().compute(term, rates)

    a, b, c = tensor("a", 300, 256), tensor("b", 256, 255), tensor("c", 255, 16)
    assert optimized(a @ b @ c, [bracket_right]).graph.outputs == (a @ (b @ c),)
    steered = optimized(a @ b @ c, [bracket_right], cost_model=NoProductWithC())
    assert steered.graph.outputs == (a @ b @ c,)


@pytest.mark.parametrize("answer", [lambda: -1, lambda: math.nan, lambda: None, lambda: 1 / 0])
def test_a_model_that_gives_no_time_is_named(answer):
    class Broken(CostModel):
        def compute(self, term, rates):
            return answer()

    with pytest.raises(ArgumentError, match=r"cost model \S*Broken"):
        optimized(A @ B @ C, [bracket_right], cost_model=Broken())


@pytest.mark.parametrize("model", [CostModel, len, "flops"])
def test_anything_but_a_cost_model_is_refused(model):
    with pytest.raises(ArgumentError, match=r"instance of tensoregg\.CostModel"):
        optimized(A @ B, [], cost_model=model)


def test_views_of_a_single_number_have_a_cost():
    assert cost(Term(ops.Transpose(()), windows(tensor("x"), (), ()))) > 0


def test_methods_that_share_a_name_keep_their_own_prices():
    def flat(seconds):
        return lambda self, term, rates: seconds

    class Flat(CostModel):
        compute, load, store = flat(1.0), flat(2.0), flat(3.0)

    prices = Prices(Flat(), graph_of(A @ B), MACHINE)
    assert [prices.compute(A @ B), prices.load(A @ B), prices.store(A @ B)] == [1, 2, 3]


def test_a_model_whose_rates_raise_is_named():
    class Broken(CostModel):
        def rates(self, graph, machine):
            return machine.gigahertz

    with pytest.raises(ArgumentError, match=r"cost model \S*Broken raised AttributeError"):
        optimized(A @ B, [], cost_model=Broken())


def test_finalists_are_grouped_only_where_blocks_could_change_their_order():
    x = tensor("x", 4096, 4096)
    e = apply(Fn.EXP, x - x.max(1, keepdims=True))
    plain, longer = (graph_of(y / y.sum(1, keepdims=True)) for y in (e, e + 1))
    small, asked = graph_of(x[0]), []

    def only_the_longer_is_blocked(graph):
        asked.append(graph)
        return [x.type.nbytes] * 3 * (graph == longer)

    prices = Prices(None, plain, MACHINE, only_the_longer_is_blocked)
    assert prices.fastest([plain, small]) == small and not asked
    assert prices.program(plain) < prices.program(longer)
    assert prices.fastest([plain, longer]) == longer
