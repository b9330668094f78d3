"""Loops, branches, checks and updates in place, as C."""

import signal
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from tensoregg.codegen.control.capacity import capacity
from tensoregg.codegen.generate import generate
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.errors import OutOfRangeError, UnsupportedError
from tensoregg.ir import Fn, Graph, apply, build
from tensoregg.ir.dims import MAX_EXTENT, Symbol, maximum, minimum
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.scopes import Scope
from tensoregg.ir.spans import Span
from tensoregg.profiling.profiler import profile
from tests import loops
from tests.codegen.support import arguments_for, assert_close, weights
from tests.codegen.test_blocks import SERVER
from tests.soundness import looping


@cache
def built(case, **options):
    return pipeline.build(case()[0], Options.of(threads=2, **options))


def generated(graph):
    return generate(graph, SERVER, 2, "default")


@pytest.mark.parametrize("case", loops.CASES, ids=lambda case: case.__name__)
def test_optimized_and_compiled_loops_agree_with_numpy(case):
    loops.expect_same(built(case).call_in_place, *case()[1:])


@pytest.mark.parametrize("seed", [4, 12])
def test_random_loops_that_threads_share_agree_with_the_interpreter(seed):
    assert not list(looping.failures([seed], 1))


def test_a_nest_of_small_loops_is_one_function_that_needs_no_memory():
    code = generated(loops.lu(200)[0])
    assert [kernel.kind for kernel in code.kernels] == ["loop"]
    assert (code.layout.arena_bytes, code.layout.threads, code.layout.failures) == (0, 1, ())


def test_a_small_convolution_within_a_loop_is_padded_with_zeros():
    x, root = build.placeholder("x", "float32", (1, 20, 8)), Scope()
    loop = root.loop(3)
    image = loop.carry(x)
    filtered = build.conv(image, weights(5, 8, 8), low=[2], high=[2], channels_last=True)
    graph = root.graph([x], loop.close([apply(Fn.TANH, filtered)]))
    program, arguments = pipeline.build(graph, Options.of(rules=[])), arguments_for(graph)
    assert_close(*program.call(*arguments), *interpret(graph, arguments))
    assert any(not block.any() for block in program.weights)  # and not what the stack held


def test_the_condition_of_a_branch_settles_the_checks_within_it():
    (x,), root = loops.inputs(np.ones(9)), Scope()
    loop = root.loop(9)
    i, y = loop.index, loop.carry(x)
    before, after = (y.select([Span(1, i + k)]) for k in (-1, 2))
    sides = [(loop.branch(), [build.update(y, [Span(1, i)], patch)]) for patch in (before, after)]
    for threshold, failures in [(1, None), (7, None), (8, 1)]:
        graph = root.graph([x], loop.close(loop.choose(i >= threshold, *sides)))
        found = generated(graph).layout.failures
        assert (found and len(found)) == failures


def test_a_stencil_that_reads_what_it_writes_swaps_two_arrays():
    code = generated(loops.diffusion(512, 100)[0])
    assert code.layout.threads == 2
    assert code.layout.arena_bytes == 512 * 512 * 8
    assert "SWAP(turn0, turn1)" in code.source.entry


def test_loops_that_share_nothing_have_a_thread_each_if_they_are_long():
    short, long = (generated(loops.two_ways(steps=steps)[0]) for steps in (2, 200))
    assert (short.layout.threads, long.layout.threads) == (1, 2)
    assert {kernel.threads for kernel in long.kernels} == {1}


def test_writing_an_argument_costs_what_it_touches():
    x, a, at = loops.inputs(np.ones(999), np.ones((999, 999)), np.zeros(1, int))
    flat = a.reshape([-1])
    touched = build.scatter(flat, at, build.gather(flat, at) + 1).reshape(a.shape)
    code = generated(Graph((x, a, at), (x * 2, touched), aliases=((0, 0), (1, 1))))
    assert code.layout.arena_bytes < 999 * 8
    assert not any("copy" in kernel.operators for kernel in code.kernels)


def test_only_a_call_in_place_writes_its_arguments_and_only_plain_ones():
    program, (_, reference, [[values]]) = built(loops.lu), loops.lu()
    frozen = values.copy()
    frozen.flags.writeable = False
    for call, given in [
        (program.call, values.copy()),
        (program.call_in_place, np.asfortranarray(values)),
        (program.call_in_place, frozen),
    ]:
        np.testing.assert_allclose(call(given), reference(values.copy()))
        np.testing.assert_array_equal(given, values)
    assert program.call_in_place(values)[0] is values


def test_a_failure_shows_its_values_and_leaves_the_arguments_as_they_were():
    x, counts = np.array([4.0, 9, -2.5, 1, 1, -7]), np.zeros(4)
    with pytest.raises(loops.Negative, match=r"^element 2 is -2\.5$"):
        built(loops.raising).call_in_place(x)
    with pytest.raises(OutOfRangeError, match=r"index 4 is .* extent 4\ncounting\.py:3"):
        built(loops.histogram).call_in_place(counts, np.arange(9, dtype="i4"))
    assert x.tolist() == [4, 9, -2.5, 1, 1, -7]
    assert not counts.any()


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_part_of_an_array_needs_no_more_memory_than_the_whole(name):
    n, i = Symbol(name, hint=50), Symbol("i", 0, MAX_EXTENT - 1).dim
    for size in (minimum(i, n.dim) * 8, maximum(n.dim - i, 0) * 8):
        assert capacity(size, {n}) == n.dim * 8


def test_an_array_whose_size_nothing_bounds_is_refused():
    (n,), root = loops.inputs(0), Scope()
    loop = root.loop(3)
    k = loop.carry(n)
    after = build.sort(build.iota(loop.size(k)) * k, 0).sum()
    with pytest.raises(UnsupportedError, match="nothing bounds it"):
        generated(root.graph([n], loop.close([after])))


@contextmanager
def interrupted():
    """By the CPU's time, since the test runner has the alarm clock."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("size", [1, 1 << 16])
def test_an_endless_loop_ends_at_a_signal_and_can_run_again(size):
    (x,), root = loops.inputs(np.ones(size)), Scope()
    loop = root.loop(None, condition=x[0] < 9)
    y = apply(Fn.COS, loop.carry(x))
    graph = root.graph([x], loop.close([y], condition=y[0] < 9))
    program = pipeline.build(graph, Options.of(rules=[], threads=2))
    assert max(kernel.threads for kernel in program.kernels) == min(size, 2)
    with interrupted():
        program.call(np.ones(size))
    assert program.call(np.full(size, 10.0))[0][0] == 10


def test_loops_side_by_side_end_at_a_signal():
    program = pipeline.build(loops.two_ways(steps=10**12)[0], Options.of(rules=[], threads=2))
    with interrupted():
        program.call(np.ones(300), np.ones(300))


def test_a_long_program_with_no_loop_looks_for_a_signal_between_kernels():
    (x,) = loops.inputs(np.ones((1000, 1000)))
    short, long = (generated(Graph((x,), (y,))) for y in (x + x.mT, (x @ x).mT @ (x.mT @ x)))
    assert short.layout.failures is None
    assert "gives_up(status)" in long.source.entry


def test_a_profile_adds_up_the_steps_of_each_kernel():
    program = pipeline.build(loops.diffusion(300, 40)[0], Options.of(rules=[], threads=2))
    stencil = max(profile(program, [np.ones((300, 300))]).kernels, key=lambda k: k.flops)
    assert stencil.flops == pytest.approx(40 * 4 * 298**2, rel=0.05)
    assert (stencil.calls, stencil.seconds > 0) == (40, True)
    (nest,) = profile(built(loops.lu), loops.lu()[2][0]).kernels
    assert (nest.kind, nest.calls, nest.flops > 0) == ("loop", 1, True)
