import re

import numpy as np
import pytest

from tensoregg.frontend import layers
from tensoregg.ir import Fn, apply, build, scalar
from tensoregg.machine.target import Target
from tests.codegen.support import check, compiled, given, weights

pytestmark = pytest.mark.usefixtures("with_and_without_rules")

TARGETS = [name for name in ("avx512", "avx2", "portable") if Target.named(name).runs_here]


@pytest.mark.parametrize("target", TARGETS)
def test_views_compose_into_indices(target):
    x, y = given("x", 5, 37, 19), given("y", 5, 3, 19)
    check(
        x.transpose((2, 0, 1))[::-1, 1:, ::3] + 1,
        x.mT.reshape((5, 37, 19)),
        build.pad(x, (1, 0, 2), (0, 3, 1), 7.5)[:, ::2],
        build.concatenate([y, x[:, :0], x, y * 2], 1),
        build.concatenate([x, x[..., :1], x[..., ::-2]], 2),
        build.windows(x, (1, 2), (3, 2), (2, 1), (1, 4)),
        build.update(x, [range(4, -1, -1), range(2, 11, 3), range(19)], y),
        y[:, :1].broadcast_to((2, 5, 4, 19)),
        target=target,
    )


def test_an_output_may_be_an_input_a_constant_a_repeat_or_empty():
    x = given("x", 3, 5)
    doubled = x * 2
    check(x, weights(4), doubled, doubled.reshape((15,)), x[:0], scalar(3, "int8", (2, 2)))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "float32", "int64"])
def test_transposing_moves_whole_vectors(dtype):
    program = check(given("x", 3, 70, 131, dtype=dtype).mT)
    assert program.kernels[0].width > 1


def test_padded_bytes_are_not_transposed_in_wide_masked_tiles():
    x = given("x", 120, 140, dtype="uint8")
    program = check(build.pad(x.mT, (3, 2), (1, 5), 9))
    assert "[4096]" not in program.c_source


def test_a_chain_of_maps_and_views_is_one_kernel():
    x = given("x", 40, 50)
    (kernel,) = check(apply(Fn.TANH, x[1:] - x[:-1]).mT * weights(39)).kernels
    assert {"tanh", "sub", "mul"} <= set(kernel.operators)


def test_depthwise_convolution_with_channels_first_has_no_scalar_inner_loop():
    x = given("x", 1, 128, 128, 128)
    y = build.conv(x, weights(128, 1, 3, 3), low=(1, 1), high=(1, 1), groups=128)
    (kernel,) = check(y + weights(128, 1, 1)).kernels
    assert kernel.width == Target.host().vector_bytes // 4


def test_a_loop_that_gathers_lane_by_lane_reports_one_lane():
    positions = build.constant(np.arange(64)[::-1] * 3)
    (kernel,) = check(build.gather(given("x", 200), positions)).kernels
    assert kernel.width == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_convolution_in_both_layouts(stride):
    settings = {"strides": (stride, stride), "low": (1, 2), "high": (1, 0), "groups": 24}
    check(
        build.conv(given("x", 2, 24, 13, 35), weights(48, 1, 3, 3), **settings),
        build.conv(given("y", 1, 9, 11, 24), weights(3, 3, 1, 24), channels_last=True, **settings),
    )


def test_wide_windows_are_summed_in_vector_loops():
    settings = {"low": (3, 3), "high": (3, 3), "groups": 24}
    padded = build.pad(given("z", 1, 9, 12, 20), (0, 3, 3, 0), (0, 3, 3, 0), -np.inf)
    program = check(
        build.conv(given("x", 1, 24, 13, 35), weights(24, 1, 7, 7), **settings),
        build.conv(given("y", 1, 14, 15, 24), weights(7, 7, 1, 24), channels_last=True, **settings),
        build.windows(padded, (1, 2), (7, 7)).max((4, 5)),
    )
    assert all(kernel.width > 1 for kernel in program.kernels)


def test_an_output_larger_than_the_caches_is_streamed():
    program = check(given("x", Target.host().l3_bytes // 4) * 2)
    assert "IS_ALIGNED(&y0" in program.c_source


def test_linear_combinations_over_a_cropped_grid_share_their_parts():
    matrix = [[1, 1, 1, 0], [0, 1, -1, -0.5]]
    tiles = build.combine(build.combine(given("x", 4, 4, 4, 4, 20), 1, matrix), 3, matrix)
    (kernel,) = check(tiles.reshape((8, 8, 20))[:7, :7] + given("y", 7, 7, 20)).kernels
    assert kernel.width > 1


def test_half_precision_rounds_after_each_operator():
    x = given("x", 50, dtype="float16")
    program = compiled((x + 2048) - 2048)
    values = np.linspace(0, 3, 50).astype(np.float16)
    np.testing.assert_array_equal(program.call(values)[0], (values + 2048) - 2048)


def test_exact_precision_fuses_no_multiply_add():
    a, b, c = given("a", 99), given("b", 99), given("c", 99)
    x = np.linspace(1, 2, 99, dtype=np.float32)
    assert not compiled(a * b + c, precision="exact").call(x, x, -(x * x))[0].any()


def test_a_product_that_is_used_twice_is_rounded_alike_for_both():
    scaled = given("x", 3, 40) * 0.3
    x = np.random.default_rng(0).uniform(1e9, 1e10, (3, 40)).astype(np.float32)
    (shifted,) = compiled(scaled - scaled.max(1, keepdims=True)).call(x)
    np.testing.assert_array_equal(shifted.max(1), 0)


def test_a_softmax_of_large_scaled_numbers_does_not_overflow():
    a, b, c = (given(name, 3, 40) for name in "abc")
    x = np.random.default_rng(0).uniform(1e10, 1e11, (3, 40)).astype(np.float32)
    program = compiled(*(layers.softmax(y, (1,)) for y in (a * 0.3, b.mT / 7, c * 0.3 + 1)))
    for y in program.call(x, x, x):
        np.testing.assert_array_equal(y.max(1), 1)


def test_identical_kernels_are_emitted_once():
    u = given("u", 64, 64)
    for _ in range(12):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u = build.update(u, [range(1, 63)] * 2, laplacian * 0.25)
    program = check(u)
    assert len(program.kernels) >= 6
    assert len({kernel.name for kernel in program.kernels}) <= 3


def test_a_long_concatenation_copies_each_part_once():
    x = given("x", 300, 40)
    program = check(build.concatenate([x[i : i + 1] * float(i) for i in range(300)], 0))
    kernels = re.findall(r"KERNEL map.*?^}", program.c_source, re.DOTALL | re.MULTILINE)
    assert kernels and not any(" ? " in kernel for kernel in kernels)


def test_a_graph_thousands_of_terms_deep_compiles():
    x = total = given("x", 20, dtype="int32")
    for _ in range(1500):
        total = total * 3 + x
    check(total)


def test_steps_that_differ_in_a_number_or_a_row_share_their_kernel():
    x, state = given("x", 2, 30, 24), given("h", 2, 24)
    for t in range(30):
        gain = float(np.cos(t + 0.5)) / 8  # small, or the steps would amplify a change in rounding
        state = apply(Fn.TANH, (state @ weights(24, 24)) * gain + x[:, t])
    assert len({kernel.name for kernel in check(state).kernels}) <= 3


@pytest.mark.parametrize("shape", [(2**16 + 1,), (4000, 17 + 32)])
def test_vectors_that_take_turns_at_a_chain_of_functions_keep_their_own_values(shape):
    x = given("x", *shape)
    check(apply(Fn.ATAN2, apply(Fn.SIN, x), apply(Fn.EXP, x[..., :1])) * x)


def test_a_sum_of_squares_is_fused_unless_its_last_bit_matters():
    total = ((x := given("x", 4, 64)) * x).sum(1)
    assert "= fma_" in check(total).c_source
    assert "= fma_" not in check(apply(Fn.FLOOR, total)).c_source
