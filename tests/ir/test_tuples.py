"""Terms and stages with several results, from their types to the arrays that a user gets."""

import numpy as np
import pytest

import tensoregg
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.errors import ModelError, ShapeError
from tensoregg.format import container
from tensoregg.format.terms import TermReader, TermWriter
from tensoregg.ir import Fn, Term, apply, build
from tensoregg.ir.ops.tuples import Result, SortPairs
from tensoregg.ir.printer import listing
from tensoregg.ir.siblings import with_siblings_joined
from tests.codegen.support import check, given, graph_of, random_array, weights


def reloaded(graph):
    writer = TermWriter()
    document = {"graph": writer.graph(graph)} | writer.tables
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "file")
    return TermReader(contents).graph(contents.document["graph"])


def test_only_its_results_can_be_taken_from_a_tuple():
    pairs = Term(SortPairs(0), x := given("x", 5))
    assert "%0: (float32[5], int64[5]) = sortpairs(x, axis=0)" in listing(graph_of(*pairs.results))
    assert reloaded(graph_of(*pairs.results)).outputs == pairs.results
    with pytest.raises(ShapeError, match="add needs one result of a tuple"):
        pairs + x
    for index, operand in [(2, pairs), (-1, pairs), (0, x)]:
        with pytest.raises(ShapeError, match=f"a tuple with a result {index}"):
            Term(Result(index), operand)
    with pytest.raises(ModelError, match="output is a tuple"):
        reloaded(graph_of(pairs))


def test_results_may_be_folded_empty_narrow_unused_or_returned_twice():
    def pairs(x):
        return Term(SortPairs(x.ndim - 1), x).results

    keys, order = pairs(given("x", 3, 90))
    others = weights(9), given("e", 0, 4), given("h", 2, 7, dtype="float16"), given("one", 3, 1)
    every = [result for x in others for result in pairs(x)]
    program = check(keys, keys.mT, order + 1, keys, pairs(given("y", 8))[1], *every)
    assert "+".join(kernel.kind for kernel in program.kernels).count("sort") == 4


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_sort_beside_argsort_is_one_pass(dtype, tmp_path):
    def both(x):
        return np.sort(x, axis=0)[::-1], np.argsort(x, axis=0, kind="stable")[:40]

    x = random_array((200, 3), dtype)
    x[::7] = np.nan if x.dtype.kind == "f" else 5
    function = tensoregg.compile(both, x)
    got = function(x)
    assert function.c_source.count("(struct wanted){") == 1
    function.save(tmp_path / "both.tegg")
    for results in (got, tensoregg.load(tmp_path / "both.tegg")(x)):
        for result, want in zip(results, both(x), strict=True):
            np.testing.assert_array_equal(result, want)


def test_a_shared_sort_is_priced_once_and_sorts_along_other_axes_stay_apart():
    def optimized(*outputs):
        return pipeline.optimize(graph_of(*outputs), Options.of(threads=1))

    x = given("x", 300, 300, dtype="float64")
    shared = optimized(build.sort(x, 1), build.sort(x, 1, positions=True))
    assert shared.graph.outputs == Term(SortPairs(1), x).results
    assert shared.report.cost_after < 0.6 * shared.report.cost_before
    apart = build.sort(x, 0), build.sort(x, 1, positions=True)
    assert optimized(*apart).graph.outputs == apart


def test_the_sine_and_cosine_of_one_dear_argument_are_one_nest():
    def rotation(x):
        angle = np.tanh(np.exp(x))
        return np.sin(angle), np.cos(angle)

    x, function = random_array((33, 70)), tensoregg.jit(rotation)
    np.testing.assert_allclose(function(x), rotation(x), atol=1e-6)
    (kernel,) = function.kernels
    assert (kernel.kind, kernel.result) == ("map", "(float32[33, 70], float32[33, 70])")


def test_the_planes_of_a_complex_product_are_one_nest():
    a, b, c, d = (given(name, 9, 50) for name in "abcd")
    assert [kernel.kind for kernel in check(a * c - b * d, a * d + b * c).kernels] == ["map"]


def test_siblings_pass_to_their_reader_block_by_block():
    x = given("x", 512, 1024)
    sine, cosine = (apply(fn, x - x.max(1, keepdims=True)) for fn in (Fn.SIN, Fn.COS))
    spread = (sine[:, :-1] * cosine[:, 1:] + sine[:, 1:] * cosine[:, :-1]).sum(1)
    assert [kernel.kind for kernel in check(spread).kernels] == ["reduction+map+reduction"]
    check(spread, cosine)


def test_maps_stay_apart_if_they_share_nothing_or_one_waits_for_another():
    x, y, scale = given("x", 8, 8), given("y", 8, 8), given("scale", 8)
    first = apply(Fn.EXP, x)
    for outputs in [(x * scale, y * scale), (first, x + first.sum(0)), (x + 1, x + y.mT)]:
        assert with_siblings_joined(graph_of(*outputs)).outputs == outputs
