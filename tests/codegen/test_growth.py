"""Chains that would double in length at each link, or nest too deep, if they were all inlined."""

import numpy as np
import pytest

from tensoregg.ir import build
from tensoregg.machine.target import Target
from tests.codegen.support import arguments_for, check, given, random_array, weights

pytestmark = pytest.mark.usefixtures("with_and_without_rules")

TARGETS = [name for name in ("avx512", "avx2", "portable") if Target.named(name).runs_here]

LINKS = 20
# Far more than code that grows with the number of links needs, and far less than 2 ** LINKS.
MAX_CHARACTERS = 200_000


def check_short(*outputs, **options):
    assert len(check(*outputs, **options).c_source) < MAX_CHARACTERS


def test_repeated_reshapes_and_transposes():
    x, y = given("x", 420), given("y", 420, 8) @ weights(8, 4)
    for link in range(LINKS):
        shape = [(6, 70), (20, 21), (28, 15)][link % 3]
        x, y = x.reshape(shape).mT, y.reshape((*shape, 4)).transpose((1, 0, 2))
    check_short(x, y)


def test_repeated_gathers_at_different_positions():
    x = given("x", 16, dtype="int32")
    left, right = given("left", 16, dtype="int64"), given("right", 16, dtype="int64")
    for _ in range(LINKS):
        x = build.gather(x, left) + build.gather(x, right)
    positions = [np.roll(np.arange(16), shift) for shift in (1, 5)]
    check_short(x, arguments=[*positions, random_array((16,), "int32")])


def test_repeated_concatenations_at_different_offsets():
    x, ends = given("x", 16, dtype="int32"), given("ends", 2, dtype="int32")
    for _ in range(LINKS):
        x = build.concatenate([ends[:1], x, ends[1:]], 0) + build.concatenate([ends, x], 0)
    check_short(x)


@pytest.mark.parametrize("target", TARGETS)
def test_repeated_strided_updates_with_one_number(target):
    sieves = []
    for dtype in ("bool", "float64"):
        x, mark = given(dtype, 1009, dtype=dtype), given(f"{dtype} mark", dtype=dtype)
        for step in (2, 3, 9, -11, 16, 23, 64, -65, 130, 300):
            places = range(abs(step), 1009, abs(step))[:: np.sign(step)]
            x = build.update(
                x, [places], mark if step % 2 else (~mark.astype("bool")).astype(dtype)
            )
        sieves.append(x)
    assert len(check(*sieves, target=target).c_source) < MAX_CHARACTERS / 2


def test_an_empty_sum_over_a_vast_axis():
    check(given("x", 3, 0, 10**12).sum((1, 2)), arguments=[np.empty((3, 0, 10**12), "float32")])


def test_repeated_updates_that_choose_along_many_axes():
    x, patch = given("x", *[3] * 7), given("patch", *[2] * 7)
    for link in range(50):
        corner = [(link >> axis) & 1 for axis in range(7)]
        x = build.update(x, [range(start, start + 2) for start in corner], patch + link)
    check(x)


@pytest.mark.parametrize("target", TARGETS)
def test_a_depthwise_tile_is_written_once_for_its_borders_and_its_interior(target):
    x, w = given("x", 1, 21, 21, 32), weights(3, 3, 1, 32)
    y = build.conv(x, w, groups=32, low=(1, 1), high=(1, 1), channels_last=True)
    kernel = check(y, target=target, threads=1).c_source.partition("UNROLLED KERNEL")[2]
    assert kernel.partition("\n}")[0].count("store_f32") == 7


def test_a_kernel_that_skips_passes_of_gcc_still_rounds_each_product():
    x, w = given("x", 16, 64), given("w", 64, 64)
    program = check(x @ w * given("a", 16, 64) + given("b", 16, 64), precision="exact")
    a, b, w, x = arguments_for(program.graph)
    w, x = np.rint(w), np.rint(x)  # so that the order of the sum cannot matter
    np.testing.assert_array_equal(program.call(a, b, w, x)[0], x @ w * a + b)
    assert "UNROLLED KERNEL" in program.c_source or program.options.target.vector_bytes < 64
