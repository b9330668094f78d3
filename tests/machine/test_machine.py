"""The optimizer and the scheduler read one description of the machine."""

from dataclasses import replace

import pytest

from tensoregg.egraph import CostModel
from tensoregg.egraph.kernels import reads_in_place
from tensoregg.machine.machine import Speeds
from tests.codegen.support import given, graph_of, kernels_of, weights
from tests.egraph.support import MACHINE

PRODUCT = given("x", 128, 128) @ given("w", 128, 64)


def with_speeds(**changes):
    return replace(MACHINE, speeds=Speeds(**changes))


def cost(term, machine):
    model, graph = CostModel(), graph_of(term)
    return model.program(graph, model.rates(graph, machine))


def test_every_price_follows_the_clock():
    slow = with_speeds(cycle_seconds=2 * MACHINE.speeds.cycle_seconds)
    term = PRODUCT.sum(1)
    assert cost(term, slow) == pytest.approx(2 * cost(term, MACHINE))


def test_a_slow_barrier_makes_kernels_dearer_and_has_the_scheduler_join_them():
    hidden = given("x", 256, 256) @ weights(256, 256)
    term = hidden @ weights(256, 256)
    free, slow = with_speeds(barrier=0), with_speeds(barrier=1e7)
    assert cost(term, slow) > cost(term, free)
    assert [len(kernels_of(graph_of(term), machine)) for machine in (free, slow)] == [2, 1]


@pytest.mark.parametrize(
    "machine", [MACHINE, replace(MACHINE, vector_bytes=32, vector_registers=16)]
)
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 512, 512), (12, 512, 512), (64, 512, 512), (512, 512, 64), (512, 16, 128)],
)
def test_the_cost_model_expects_the_packing_that_is_generated(machine, rows, depth, columns):
    product = given("x", rows, depth) @ given("w", depth, columns)
    contraction = kernels_of(graph_of(product), machine)[-1].nests[-1]
    assert reads_in_place(product, machine) == (not contraction.packed)
