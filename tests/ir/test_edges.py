"""What edges pin, and what they leave free."""

import numpy as np
import pytest

from tensoregg.frontend import layers
from tensoregg.ir import Fn, apply, build
from tensoregg.ir.control import While
from tensoregg.ir.edges import Demand, Pin, edges
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.ranges import Ranges
from tensoregg.ir.scopes import Scope
from tests.egraph.support import graph_of, tensor, weights
from tests.soundness.programs import random_program

x = tensor("x", 8, 32)
scaled = x / 255
image = tensor("image", 1, 8, 6, 6)


def pin_of(term, output):
    return edges(graph_of(output)).pins.get(term, Pin.FREE)


@pytest.mark.parametrize(
    "edge",
    [
        lambda y: apply(Fn.SQRT, 1 - y),
        lambda y: apply(Fn.LOG, (1 - y) + 1e-10),
        lambda y: apply(Fn.LOG, apply(Fn.ABS, 1 - y) + 1e-10),
        lambda y: x / apply(Fn.MAX, apply(Fn.ABS, 1 - y), 1e-12),
        lambda y: (1 - y) ** 2.2,
        lambda y: apply(Fn.ACOS, y),
        lambda y: apply(Fn.LOG1P, -y),
        lambda y: x / (y - 1),
        lambda y: (y - 1).sum(0) > 0,
        lambda y: apply(Fn.SQRT, ((y - 1) * (y - 1)).sum(1)),
        lambda y: apply(Fn.SQRT, 1 - y @ build.constant(np.eye(32, 4), "f4")),
        lambda y: y.astype("int32"),
        lambda y: apply(Fn.SQRT, y * weights(32) + weights(32, seed=1)),
        lambda y: apply(Fn.SQRT, weights(32) - y * x * weights(32)),
    ],
)
def test_an_edge_pins_what_feeds_it(edge):
    assert pin_of(scaled, edge(scaled)) is Pin.WRITTEN


@pytest.mark.parametrize(
    "layer",
    [
        layers.softmax,
        layers.log_softmax,
        layers.layer_norm,
        layers.sigmoid,
        layers.softplus,
        layers.gelu,
        lambda y: y**3,
        lambda y: x / (apply(Fn.ABS, 1 - y) + 1e-3),
        lambda y: x / apply(Fn.SQRT, (1 - y) * (1 - y) + 1e-12),
        lambda y: layers.layer_norm(y, weights(32), weights(32, seed=1)) > 0,
        lambda y: apply(Fn.NE, y, y),
        lambda y: apply(Fn.ABS, y) < np.inf,
        lambda y: build.arg_reduce(Fn.MAX, y @ weights(32, 10) + weights(10), 1),
    ],
)
def test_an_edge_that_is_out_of_reach_pins_nothing(layer):
    assert pin_of(scaled, layer(scaled)) is Pin.FREE


def test_a_pin_passes_learned_weights_and_stops_at_a_learned_bias():
    conv = build.conv(image, weights(8, 8, 3, 3))
    assert pin_of(conv, conv > 0) is Pin.ZEROS
    assert pin_of(conv, apply(Fn.SQRT, conv + 1e-10)) is Pin.ZEROS
    assert pin_of(conv, layers.biased(conv, weights(8)) > 0) is Pin.FREE
    rescaled = layers.biased(conv, weights(8)) / 0.1
    assert pin_of(rescaled, apply(Fn.RINT, rescaled)) is Pin.FREE


def test_a_demand_goes_round_a_loop():
    loop = Scope().loop(4)
    a, b = loop.carry(scaled), loop.carry(x)
    _, last = loop.close([a * 0.3 + 1, b + a])
    found = edges(graph_of(apply(Fn.FLOOR, last)))
    ((op, wanted),) = found.bodies.items()
    assert isinstance(op, While)
    assert wanted == (Demand.BITS, Demand.BITS)
    assert found.pins[scaled] is Pin.WRITTEN


def test_ranges_hold_the_values_of_random_programs():
    bounded = 0
    for seed in range(1, 60):
        (call,), ranges = random_program(seed).calls, Ranges()
        terms = [term for term in call.graph.terms if term.size and term.dtype.itemsize > 2]
        terms = [term for term in terms if not isinstance(term.type, TupleType)]
        for term, value in zip(terms, evaluate(terms, call.inputs), strict=True):
            # An overflow or an underflow may pass a bound.
            value = value[np.isfinite(value) & (value != 0)].astype(float)
            assert ((ranges[term].low <= value) & (value <= ranges[term].high)).all(), (seed, term)
            bounded += bool(ranges[term].sign)
    assert bounded > 50
