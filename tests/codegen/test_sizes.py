"""One library serves every value of a program's symbols."""

import numpy as np
import pytest

from tensoregg.codegen.generate import generate
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.errors import OutOfRangeError, ShapeError
from tensoregg.ir import Fn, Graph, apply, build, scalar
from tensoregg.ir.dims import Symbol, substitute
from tensoregg.ir.fusion import partition
from tensoregg.ir.interpreter import interpret
from tensoregg.runtime.sizing import Sizing
from tests.codegen.support import (
    assert_close,
    compiled,
    given,
    graph_of,
    kernels_of,
    random_array,
    weights,
)
from tests.codegen.test_blocks import SERVER, attention, softmax

N, M, K = (Symbol(name, hint=hint) for name, hint in (("n", 100), ("m", 70), ("k", 40)))
n, m, k = N.dim, M.dim, K.dim

SIZES = [(100, 70, 40), (0, 5, 3), (5, 0, 3), (5, 3, 0), (1, 1, 1), (7, 16, 64), (203, 147, 19)]


def check_at(sizes, *outputs, **options):
    program = compiled(*outputs, **options)
    for values in sizes:
        bound = dict(zip((N, M, K), values, strict=False))
        shapes = ([substitute(extent, bound) for extent in x.shape] for x in program.graph.inputs)
        arguments = [
            random_array(tuple(shape), x.dtype, seed)
            for seed, (shape, x) in enumerate(zip(shapes, program.graph.inputs, strict=True))
        ]
        results = zip(program.call(*arguments), interpret(program.graph, arguments), strict=True)
        for i, (got, want) in enumerate(results):
            assert_close(got, want, f"output {i} at {values}")
    return program


def test_maps_and_views_take_any_size():
    x, y = given("x", n, m), given("y", k, m)
    check_at(
        SIZES,
        x * 2 + x.mT.reshape((n, m)),
        x.mT[::-1] + build.iota(n).astype("float32") / (n + 1),
        build.concatenate([y, x[::2], x.mT.reshape((n, m))], 0),
        build.pad(x, (1, k), (k, 3), 7)[1:, :-2],
        build.concatenate([x.mT, y.mT], 1).astype("float16"),
    )


def test_rows_that_are_read_askew_need_no_division():
    relative = given("x", k + 1, 2 * k + 1) + given("y", k).sum()
    flat = build.pad(relative, (0, 0), (0, 1)).reshape((-1,))
    absolute = build.pad(flat, (0,), (k,)).reshape((k + 2, 2 * k + 1))[: k + 1, k:]
    assert check_at(SIZES, absolute).kernels[-1].width > 1


def test_sweeps_take_any_size():
    x, z = given("x", n, m), given("z", n, m, k, dtype="int32")
    check_at(
        SIZES,
        *(x.sum(axes) for axes in (0, 1, (0, 1))),
        z.max((0, 2)),
        build.scan(Fn.ADD, x, 0),
        build.sort(x, 1, positions=True),
        build.arg_reduce(Fn.MAX, build.pad(x, (0, 0), (0, 1)), 1),
        softmax(x),
    )


def test_products_take_any_rows_columns_and_depth():
    a, b = given("a", n, k), given("b", k, m)
    bytewise = given("q", n, 20, dtype="uint8").astype("int32")
    check_at(
        SIZES,
        apply(Fn.TANH, a @ b),
        build.maximum(given("x", n, 48) @ weights(48, 40), 0) @ weights(40, 9),
        bytewise @ weights(20, 19, dtype="int8").astype("int32"),
        threads=3,
    )


def test_convolutions_take_any_batch_height_and_width():
    x = given("x", k, n, m, 8)
    padded = {"low": (1, 1), "high": (1, 1), "channels_last": True}
    y = build.conv(x, weights(3, 3, 8, 16), strides=(2, 2), **padded)
    z = build.conv(y, weights(3, 3, 1, 16), groups=16, **padded) @ weights(16, 8)
    check_at([(30, 21, 2), (1, 1, 1), (9, 4, 0), (2, 67, 3)], z)


def test_attention_takes_any_length():
    check_at([(1,), (0,), (37,), (300,)], attention(3, n, 16))


def test_keys_that_may_outnumber_the_queries_are_transposed_a_panel_at_a_time():
    keys = (given("k", 2, m, 32) * 0.5).mT
    program = check_at(SIZES, softmax(given("q", 2, n, 32) @ keys) @ given("v", 2, m, 8))
    assert len(program.kernels) == 1


def test_barriers_that_small_sizes_skip_are_made_up_for_before_shared_work():
    x, y = given("x", n, 8), given("y", m, 8)
    centred = x - x.max(0)
    spread = centred.min(0)
    program = check_at([(3, 2), (3, 40_000), (40_000, 2)], centred * spread, y * spread + y.max(0))
    assert "> 1) {\n" in program.c_source


def arena_bytes(term, *values):
    """What the generated code of `term` asks for at these sizes."""
    layout = generate(graph_of(term), SERVER, 2, "default").layout
    inputs = {x.op.name: x.type for x in graph_of(term).inputs}
    return Sizing(layout, inputs).measured(0, values).arena_bytes


@pytest.mark.parametrize("hint", [1, 3000])
def test_attention_needs_memory_linear_in_its_length_whatever_the_hint(hint):
    term, length = attention(2, Symbol("n", hint=hint).dim, 64), 1 << 16
    assert arena_bytes(term, length) < length * length * 4 / 20


def test_causal_attention_stores_no_mask_once_it_is_optimized():
    q, keys, v = (given(name, 4, n, 16) for name in "qkv")
    bias = build.where(build.iota(n) <= build.iota(n)[:, None], scalar(0, "float32"), -np.inf)
    term, length = softmax(q @ keys.mT + bias) @ v, 1 << 16
    check_at([(0,), (1,), (37,)], term)
    best = pipeline.optimize(graph_of(term), Options.of(threads=2)).graph
    assert arena_bytes(best.outputs[0], length) < length * length / 5


def test_a_mask_of_padding_is_gathered_once_and_not_for_each_query():
    q, keys = given("q", n, 16), given("k", n, 16)
    padding = build.gather(given("flags", m, dtype="bool"), given("places", n, dtype="int64"))
    graph = graph_of(build.where(padding, q @ keys.mT, -np.inf))
    assert padding in [stage.result for stage in partition(graph)]


def test_every_hint_packs_a_weight_alike():
    def packed(hint):
        product = given("x", Symbol("n", hint=hint).dim, 64) @ weights(64, 336)
        return list(generate(graph_of(product), SERVER, 2, "default").weights.values())

    assert packed(1) == packed(2) == packed(4) == packed(1000)


def test_an_open_batch_of_one_still_has_work_for_every_thread():
    x = given("x", Symbol("batch", hint=2).dim, 28, 28, 192)
    y = build.conv(
        x, weights(3, 3, 1, 192), low=(1, 1), high=(1, 1), groups=192, channels_last=True
    )
    for kernel in kernels_of(graph_of(y @ weights(192, 32)), SERVER.machine(2)):
        outermost = kernel.routine.body[0].var
        assert outermost.extent != x.shape[0] or len(kernel.nests) == 1


def test_a_sum_that_is_far_longer_than_its_hint_is_still_accurate():
    x = given("x", n)
    (total,) = compiled(x.sum()).call(np.full(1 << 24, 0.1, "float32"))
    assert total == pytest.approx(0.1 * (1 << 24), 1e-4)


def test_sizes_that_data_decides_cut_the_program_into_segments():
    x, count, kept = given("x", n, 3), Symbol("count"), Symbol("kept", high=1000)
    doubled = apply(Fn.TANH, x) @ weights(3, 5)
    mask = doubled[:, 0] > 0
    rows = build.gather(doubled, build.nonzero(mask, count.dim))
    is_small = rows < 0.5
    sizes = (count, mask.astype("int64").sum()), (kept, is_small.astype("int64").sum())
    small = build.gather(rows.reshape((-1,)), build.nonzero(is_small, kept.dim))
    graph = Graph((x,), (rows, small + doubled.sum(), doubled), sizes)
    program = pipeline.build(graph, Options.of(rules=[], threads=2))
    for length in (100, 0, 1, 333):
        array = random_array((length, 3))
        for got, want in zip(program.call(array), interpret(graph, [array]), strict=True):
            assert_close(got, want)
    with pytest.raises(ShapeError, match=r"kept must be at most 1000, where kept is \d+"):
        program.call(random_array((9000, 3)))


def test_sizes_and_indices_that_the_program_cannot_take_are_refused():
    x, y, at = given("a", n, m), given("b", n), given("c", k, dtype="int64")
    call = compiled(x[:, 2] + y, build.gather(y, at)).call
    a, b, none = np.ones((4, 3), "float32"), np.ones(4, "float32"), np.zeros(0, "int64")
    assert [x.shape for x in call(a[:0], b[:0], none)] == [(0,), (0,)]
    assert call(a.T.copy().T, b.astype(">f4"), [3])[0].tolist() == [2] * 4
    with pytest.raises(ShapeError, match=r"axis 0 must be 4, where n is 4 \(axis 0 of input 'a'\)"):
        call(a, b[:3], none)
    with pytest.raises(ShapeError, match="where m is 2"):
        call(a[:, :2], b, none)
    for rows, index in ((4, 4), (0, 0), (2, -3)):
        with pytest.raises(OutOfRangeError):
            call(a[:rows], b[:rows], np.array([index]))


def test_a_size_past_32_bits_does_not_wrap():
    empty = given("x", n, 0)
    last = build.iota(3 * n)[-1:] + scalar(n * 2, "int64")
    (result,) = pipeline.build(Graph((empty,), (last,)), Options.of(rules=[])).call(
        np.empty((1 << 33, 0), "float32")
    )
    assert result.tolist() == [5 * (1 << 33) - 1]
