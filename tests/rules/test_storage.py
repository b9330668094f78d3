"""Which weights the optimizer keeps narrow."""

import numpy as np
import pytest

from tensoregg.egraph import optimize
from tensoregg.ir import build, ops
from tensoregg.ir.dtypes import named
from tensoregg.ir.encodings import narrow_weights
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import DEFAULT
from tests.egraph.support import MACHINE, graph_of, tensor
from tests.rules.support import computed

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((1024, 1024), np.float32)


def stored_as(w, precision, rows=1):
    """The dtype in which a product keeps `w`, and its results before and after."""
    graph = graph_of(tensor("x", rows, 1024) @ w)
    after = optimize(graph, rules=DEFAULT, precision=precision, machine=MACHINE).graph
    (product,) = computed(after, ops.MatMul)
    narrow, x = narrow_weights(product.args[1]), WEIGHTS[:rows]
    name = narrow.parts[0].dtype.name if narrow else "float32"
    return name, interpret(graph, [x])[0], interpret(after, [x])[0]


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32"])
def test_weights_are_stored_in_the_narrowest_type_that_changes_no_bit(name):
    w = build.constant(WEIGHTS.astype(named(name)), "float32")
    found, before, after = stored_as(w, "exact")
    assert found == name
    np.testing.assert_array_equal(after, before)


def test_one_element_that_does_not_fit_keeps_all_the_weights_wide():
    values = WEIGHTS.astype(named("bfloat16")).astype(np.float32)
    values[-1, -1] = 1 + 2.0**-20
    assert stored_as(build.constant(values), "exact")[0] == "float32"


def test_weights_stay_wide_where_arithmetic_bounds_the_product():
    w = build.constant(WEIGHTS.astype(named("bfloat16")), "float32")
    assert stored_as(w, "exact", rows=512)[0] == "float32"


def test_bytes_with_a_scale_for_each_column_stay_bytes():
    q = build.constant(RNG.integers(0, 256, WEIGHTS.shape), "uint8")
    w = (q.astype("int32") - 128).astype("float32") * build.constant(WEIGHTS[0])
    found, before, after = stored_as(w, "default")
    assert found == "int8"
    assert np.linalg.norm(after - before) <= 1e-6 * np.linalg.norm(before)
