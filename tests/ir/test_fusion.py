import numpy as np

from tensoregg.ir import Fn, apply, build, scalar
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.fusion import partition
from tests.codegen.support import given, graph_of, weights


def stored(*outputs):
    return [stage.result for stage in partition(graph_of(*outputs))]


def test_maps_after_a_contraction_are_its_epilogue():
    product = given("x", 64, 64) @ weights(64, 64)
    activated = build.maximum(product + weights(64), 0)
    (stage,) = partition(graph_of(activated * product))
    assert stage.anchor is product
    assert activated in stage.epilogue


def test_an_epilogue_ends_at_a_term_that_is_also_an_output():
    biased = given("x", 64, 64) @ weights(64, 64) + 1
    assert stored(biased, -biased) == [biased, -biased]


def test_one_sum_of_two_contractions_belongs_to_the_later():
    x = given("x", 64, 64)
    first, second = x @ weights(64, 64), x @ given("w", 64, 64)
    assert stored(first + second) == [first, first + second]


def test_a_cheap_map_is_repeated_and_a_costly_one_is_stored():
    x = given("x", 512, 512)
    for fn, is_stored in [(Fn.NEG, False), (Fn.SIN, True)]:
        y = apply(fn, x)
        assert (y in stored(y[1:] - y[:-1])) == is_stored


def test_disjoint_slices_repeat_nothing():
    y = apply(Fn.SIN, given("x", 512, 512))
    assert y not in stored(y[:256] * y[256:])


def test_a_map_under_a_broadcast_is_stored_once():
    scale = apply(Fn.SQRT, given("v", 512))
    assert scale in stored(given("x", 512, 512) * scale)


def test_a_byte_contraction_reads_its_rows_as_bytes():
    narrow = (given("x", 64, 64) @ weights(64, 64)).astype("uint8")
    product = narrow.astype("int32") @ weights(64, 64, dtype="int8").astype("int32")
    assert stored(product) == [narrow, product]


def test_constants_fold_unless_that_blows_them_up():
    small = apply(Fn.SQRT, weights(4096))
    grid = small[:, None] * small
    ones, counting = scalar(1, "float32", (4096, 4096)), build.iota(1 << 24)
    folded = folded_terms(graph_of(grid + ones, counting, weights(600, 600).astype(np.float64)))
    assert {small, weights(600, 600).astype(np.float64)} <= folded
    assert not {grid, ones, counting} & folded
