"""Loops of stencils, tiled in time. For a long run: python -m tests.codegen.test_waves 0 500"""

import random
import sys
from dataclasses import replace

import numpy as np
import pytest

from tensoregg.codegen.control import waves
from tensoregg.codegen.control.building import structured
from tensoregg.codegen.control.tree import Repeat, inlined
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Graph, build
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.scopes import Scope
from tensoregg.ir.spans import Span
from tensoregg.machine.machine import Speeds
from tensoregg.machine.target import Target
from tests.codegen.support import arguments_for, given
from tests.codegen.test_blocks import SERVER


def cramp(patch):
    """A machine on which a grid of a few thousand elements outgrows the caches."""
    tiny = replace(Target.host(), l1_bytes=512, l2_bytes=1 << 13, l3_bytes=1 << 15)
    patch.setattr(Target, "host", staticmethod(lambda: tiny))
    speeds, machine = Speeds(team=0, least_part=1, barrier=1), Target.machine
    patch.setattr(Target, "machine", lambda *given: replace(machine(*given), speeds=speeds))
    patch.setattr(waves, "MIN_CALL_CYCLES", 4)


def random_stencils(seed):
    """Integer grids, each step of which stores shifted parts of some into a part of another."""
    pick = (rng := random.Random(seed)).choice
    shape = pick([(rng.randrange(900, 3000),), (rng.randrange(90, 200), pick([3, 8, 11]))] * 2)
    shape = (rng.randrange(60, 99), 4, 5) if seed % 7 == 0 else shape
    inputs = [given(name, *shape, dtype="int32") for name in "xyz"]
    loop = Scope().loop(rng.randrange(2, 30))
    grids = [*map(loop.carry, inputs[:2]), inputs[2]]

    def part(counts, near):
        starts = (near[0] + rng.randint(-2, 2), *(rng.randrange(4) for _ in counts[1:]))
        triples = zip(counts, starts, shape, strict=True)
        return [Span(count, min(max(start, 0), n - count)) for count, start, n in triples]

    for _ in range(rng.randint(1, 4)):
        counts = [pick([n, n - 1, n - 2, n - 2, n // 2, 1]) for n in shape]
        place = part(counts, [pick([0, 1, shape[0]])])
        reads = [pick(grids).select(part(counts, [place[0].start])) for _ in range(pick([1, 3, 5]))]
        patch = sum(reads[1:], reads[0] * 3) + build.size(loop.index).astype("int32")
        grids[pick([0, 1])] = build.update(pick(grids[:2]), place, patch)
    return Graph(tuple(inputs), tuple(loop.close(grids[:2])))


def is_tiled_and_right(seed):
    graph = random_stencils(seed)
    program = pipeline.build(graph, Options.of(rules=[], threads=1 + seed % 3))
    arguments = arguments_for(graph)
    for got, want in zip(program.call(*arguments), interpret(graph, arguments), strict=True):
        np.testing.assert_array_equal(got, want, f"seed {seed}")
    return "last_front" in program.c_source


def waves_of(shape, step):
    loop = Scope().loop(100)
    x = given("x", *shape, dtype="float64")
    graph = Graph((x,), tuple(loop.close([step(loop.carry(x), loop.index)])))
    program = structured(graph, SERVER.machine(2), "default")
    return next(item.waves for item in inlined(program.block) if isinstance(item, Repeat))


def smoothed(x, _):
    return build.update(x, [range(1, x.shape[0] - 1), range(x.shape[1])], x[2:] + x[:-2])


@pytest.mark.parametrize("seed", [1, 5, 6])
def test_steps_in_waves_agree_with_the_interpreter(seed, monkeypatch):
    cramp(monkeypatch)
    assert is_tiled_and_right(seed)


def test_a_wave_over_a_large_grid_stays_in_the_second_cache():
    found = waves_of((4000, 1000), smoothed)
    held = (found.steps * found.skew + found.width) / found.bands * 2 * 4000 * 1000 * 8
    assert found.steps >= 8
    assert held < SERVER.l2_bytes


def test_a_recurrence_along_the_rows_needs_no_skew():
    def step(x, i):
        before, after = ([Span(4000), Span(1, i + k)] for k in (0, 1))
        return build.update(x, after, x.select(before) * x.select(after))

    assert waves_of((4000, 101), step).skew == 0


def test_a_loop_over_single_elements_of_a_large_grid_is_not_tiled():
    def step(x, i):
        return build.update(x, [Span(1, i + 1), Span(1, i)], x.select([Span(1, i)] * 2) * 2)

    assert waves_of((4000, 1000), step) is None


def test_a_step_that_wraps_around_is_not_tiled():
    assert waves_of((4000, 1000), lambda x, _: build.concatenate([x[1:], x[:1]], 0) + x) is None


if __name__ == "__main__":
    cramp(pytest.MonkeyPatch())
    tiled = [seed for seed in range(*map(int, sys.argv[1:])) if is_tiled_and_right(seed)]
    print(f"all agree, of which these were tiled: {tiled}")
