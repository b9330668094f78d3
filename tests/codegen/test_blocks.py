from dataclasses import replace

import pytest

from tensoregg.codegen.generate import generate
from tensoregg.codegen.loops.affine import Index
from tensoregg.codegen.loops.statements import Loop, flattened
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Fn, apply, build
from tensoregg.machine.target import Target
from tests.codegen.support import check, given, graph_of, kernels_of, weights

CACHES = {"l1_bytes": 32 << 10, "l2_bytes": 1 << 20, "l3_bytes": 32 << 20}
SERVER = replace(Target.named("avx2"), **CACHES)


def softmax(x, axis=-1):
    e = apply(Fn.EXP, x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def attention(heads, length, width):
    q, k, v = (given(name, heads, length, width) for name in "qkv")
    return softmax(q @ k.mT * 0.125) @ v


def arena_bytes(*outputs):
    return generate(graph_of(*outputs), SERVER, 2, "default").layout.arena_bytes


def test_softmax_is_one_kernel_that_stores_no_full_size_temporary():
    y = softmax(given("x", 2048, 500))
    assert len(check(y).kernels) == 1
    assert arena_bytes(y) < y.type.nbytes / 20


def test_attention_is_right_block_by_block():
    check(attention(3, 96, 16), softmax(given("x", 1021, 203)))


def on_server(target, term):
    """The code that a user gets for `term`: through the default rules."""
    target = replace(Target.named(target), **CACHES)
    options = replace(Options.of(threads=2), target=target)
    best = pipeline.optimize(graph_of(term), options).graph
    return generate(best, target, options.threads, options.precision)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize(("length", "heads_of_scores"), [(1024, 1 / 2), (2048, 1)])
def test_attention_never_stores_its_score_matrix(target, length, heads_of_scores):
    packed_keys_and_values, one_heads_scores = 2 * 8 * length * 64 * 4, length * length * 4
    arena = on_server(target, attention(8, length, 64)).layout.arena_bytes
    assert arena < packed_keys_and_values + one_heads_scores * heads_of_scores


@pytest.mark.parametrize("sum_first", [False, True])
def test_a_second_factor_is_made_before_any_branch_of_its_chain(sum_first):
    q, k, v = (given(name, 8, 1024, 64) for name in "qkv")
    e = apply(Fn.EXP, q @ k.mT)
    mixed, total = (e @ (v @ weights(64, 64)))[..., :32], e.sum(-1, keepdims=True)
    y = total * mixed if sum_first else mixed * total
    assert arena_bytes(y) < e.type.nbytes / 2


def test_a_result_that_is_read_outside_its_block_is_still_whole():
    e = apply(Fn.EXP, given("x", 600, 300))
    total = e.sum(1, keepdims=True)
    check(e / total, total, e[::-1] / total, softmax(e, 0))


def test_blocks_with_padded_borders_are_right():
    x = given("x", 1, 56, 56, 48)
    settings = {"low": (1, 1), "high": (1, 1), "groups": 48, "channels_last": True}
    check(build.maximum(build.conv(x, weights(3, 3, 1, 48), **settings), 0) @ weights(48, 24))


def test_dead_buffers_are_reused():
    x = given("x", 512, 512)
    for _ in range(10):
        x = x.mT @ weights(512, 512)
    assert arena_bytes(x) <= 3 * x.type.nbytes


@pytest.mark.parametrize("threads", [3, 64])
def test_more_threads_than_cores_give_the_same_results(threads):
    x = given("x", 1, 28, 28, 32)
    y = build.conv(x, weights(3, 3, 32, 96), low=(1, 1), high=(1, 1), channels_last=True)
    check(softmax(y), y.sum((1, 2)), attention(4, 64, 16), threads=threads)


def statements_run(body, bound):
    """How many statements `body` runs, given the values of the variables that windows depend on."""
    total = 0
    for statement in body:
        if not isinstance(statement, Loop):
            total += 1
            continue
        var, (start, stop) = statement.var, (statement.var.start, statement.var.stop)
        if statement.window:
            low, high = (edge.substitute(bound).constant for edge in statement.window)
            start, stop = max(start, low), min(stop, high)
        inner = [s for s in flattened(statement.body) if isinstance(s, Loop) and s.window]
        if any(var in edge.variables for loop in inner for edge in loop.window):
            steps = ({**bound, var: Index.of(i)} for i in range(start, stop))
            total += sum(statements_run(statement.body, step) for step in steps)
        else:
            total += max(stop - start, 0) * statements_run(statement.body, bound)
    return total


@pytest.mark.parametrize(
    "term",
    [
        given("x", 49, 512) @ given("w", 512, 2048),
        given("x", 3136, 256) @ given("w", 256, 64),
        given("x", 36, 49, 128) @ given("w", 36, 128, 128),
        softmax(given("x", 4096, 1024)),
        apply(Fn.TANH, given("x", 1_000_003)),
    ],
)
def test_work_is_balanced_across_64_threads(term):
    kernel = kernels_of(graph_of(term), SERVER.machine(64))[-1]
    shares = [
        statements_run(kernel.routine.body, {kernel.part: Index.of(part)}) for part in range(64)
    ]
    assert kernel.part.extent == 64
    assert max(shares) <= 1.35 * sum(shares) / 64


@pytest.mark.parametrize(("heads", "length"), [(1, 509), (8, 509), (2, 4093)])
def test_blocks_have_a_ragged_end_where_no_size_divides_the_length(heads, length):
    y = attention(heads, length, 64).transpose((1, 0, 2))
    packed_keys_and_values = 2 * heads * (length + 64) * 64 * 4
    assert arena_bytes(y) < packed_keys_and_values + length * length * 4 * 0.75
