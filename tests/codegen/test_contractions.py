import shutil

import numpy as np
import pytest

from tensoregg.codegen.lower import legalize
from tensoregg.ir import Fn, apply, build
from tensoregg.machine.target import Target
from tests.codegen.support import check, compiled, given, random_array, weights

pytestmark = pytest.mark.usefixtures("with_and_without_rules")

NAMES = ("avx512", "avx2", "avx2+vnni", "portable")
TARGETS = [name for name in NAMES if Target.named(name).runs_here]


def small_integers(*shape, dtype="int8"):
    return weights(*shape, dtype=dtype).astype("int32")


@pytest.mark.parametrize("target", TARGETS)
def test_matmul_with_ragged_tiles(target):
    shapes = [(49, 33, 100), (1, 70, 200), (7, 1, 3), (30, 40, 1), (5, 0, 6)]
    products = [given(f"a{m}", m, k) @ given(f"b{m}", k, n) for m, k, n in shapes]
    check(*products, given("a49", 49, 33) @ weights(33, 17), target=target)


@pytest.mark.parametrize("target", ["avx2", None])
def test_a_last_tile_that_overhangs_stores_each_row_once(target):
    a, total = given("a", 661, 20), given("total", 661, 64)
    image = given("image", 1, 23, 29, 8)
    conv = build.conv(image, weights(3, 3, 8, 32), low=(1, 1), high=(1, 1), channels_last=True)
    target = target if target in TARGETS else None
    program = check(total + a @ weights(20, 64), apply(Fn.EXP, conv), target=target)
    assert ", 660);" in program.c_source, "no row is clamped"


def test_matmul_reads_operands_through_views():
    a, b, i = given("a", 3, 20, 4, 8), given("b", 3, 50, 32), build.constant([4, 0, 19, 4])
    merged = a.transpose((0, 2, 1, 3))[:, :, :4].transpose((0, 2, 1, 3)).reshape((3, 4, 32))
    check(
        merged @ b.mT,
        b.mT @ (b * 2),
        b @ weights(1, 32, 24),
        build.gather(b[0], i) @ weights(32, 24),
        b[:, ::-2, ::2].astype("float64") @ weights(16, 9, dtype="float64"),
    )


def test_a_few_rows_times_a_transposed_operand_copy_nothing():
    (kernel,) = check(build.maximum(given("x", 3, 300) @ given("w", 200, 300).mT, 0)).kernels
    assert kernel.width > 1


def test_a_deep_matmul_is_summed_in_slabs():
    depth = Target.host().l2_bytes // 64
    check(build.maximum(given("a", 15, depth) @ weights(depth, 70), 0))


@pytest.mark.parametrize("depth", [100_000, 1_000_003])
def test_a_very_deep_matmul_keeps_its_digits(depth):
    a, b, c = given("a", 3, depth), given("b", depth, 16), given("c", 4, depth)
    tenth = np.float32(0.1)
    arguments = [np.full(x.shape, value, np.float32) for x, value in [(a, tenth), (b, 1), (c, 1)]]
    for product in compiled(a @ b, a @ c.mT).call(*arguments):
        np.testing.assert_allclose(product, depth * float(tenth), rtol=2e-4)


def test_chunks_of_a_deep_matmul_keep_their_batches_and_their_remainder(monkeypatch):
    monkeypatch.setattr(legalize, "CHUNK", 4)
    check(given("a", 2, 5, 203) @ given("b", 2, 203, 7), given("c", 80, 3).mT @ weights(80, 20))


def test_weights_chosen_by_an_input_are_packed_at_run_time():
    x, expert = given("x", 30, 16), given("expert", 2, dtype="int64")
    arguments = [np.array([3, -4]), random_array(x.shape)]
    check(
        x @ build.gather(weights(4, 16, 32), expert[0]),
        x[:, :2] @ build.gather(weights(4, 20), expert),
        x @ build.gather(weights(16, 4, 3), expert, 1).reshape((16, 6)),
        x @ build.concatenate([weights(16, 8), x[:16]], 1)[:, :8],
        arguments=arguments,
    )


def test_the_epilogue_runs_in_the_contractions_kernel():
    y = given("x", 26, 48) @ weights(48, 64) + weights(64)
    gelu = y * (apply(Fn.ERF, y) + 1) + given("r", 26, 64)
    (kernel,) = check(gelu.reshape((26, 2, 32)).transpose((1, 0, 2))).kernels
    assert kernel.kind == "contraction"
    assert kernel.width == Target.host().vector_bytes // 4


@pytest.mark.parametrize("channels_last", [False, True])
def test_convolution_with_padding_strides_dilations_and_groups(channels_last):
    def conv(x, w, **settings):
        if channels_last:
            x, w = (x[0], *x[2:], x[1]), (*w[2:], w[1], w[0])
        source = given(f"x{x}", *x)
        return build.conv(source, weights(*w), channels_last=channels_last, **settings)

    check(
        conv((2, 16, 9, 10), (20, 16, 3, 3), low=(1, 0), high=(1, 2)),
        conv((1, 3, 15, 15), (8, 3, 5, 5), low=(2, 2), high=(2, 2), strides=(2, 2)),
        conv((1, 24, 30), (18, 8, 3), low=(4,), dilations=(3,), groups=3),
        conv((1, 9, 4, 5, 6), (2, 9, 2, 3, 3), low=(1, 1, 1)),
    )


@pytest.mark.parametrize("target", TARGETS)
def test_byte_products_are_exact_for_every_pair_of_signs(target):
    signed, unsigned = given("s", 13, 70, dtype="int8"), given("u", 13, 70, dtype="uint8")
    image = given("x", 1, 6, 7, 8, dtype="uint8").astype("int32")
    rows = [x.astype("int32") for x in (signed, unsigned)]
    check(
        *(a @ small_integers(70, 21, dtype=dtype) for a in rows for dtype in ("int8", "uint8")),
        rows[1] @ rows[0].mT,
        build.conv(image, small_integers(3, 3, 8, 20), low=(1, 1), channels_last=True),
        build.conv(image[..., :3], small_integers(3, 3, 3, 5), high=(1, 1), channels_last=True),
        target=target,
    )


def test_extreme_bytes_do_not_saturate():
    a, b = given("a", 4, 64, dtype="uint8"), given("b", 64, 16, dtype="int8")
    arguments = [np.full((4, 64), 255, np.uint8), np.full((64, 16), -128, np.int8)]
    for target in TARGETS:
        check(a.astype("int32") @ b.astype("int32"), arguments=arguments, target=target)


def test_an_epilogue_may_be_wider_than_the_sums():
    total = given("x", 20, 32, dtype="uint8").astype("int32") @ small_integers(32, 40)
    rescaled = ((total.astype("int64") * 1408572815 + (1 << 39)) >> 40).astype("int32")
    (kernel,) = check(build.minimum(build.maximum(rescaled + 59, 0), 255).astype("uint8")).kernels
    assert kernel.width == Target.host().vector_bytes // 8


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.filterwarnings("ignore:.*has no OpenMP")
def test_clang_compiles_the_same_kernels(monkeypatch):
    monkeypatch.setenv("CC", "clang")
    x = given("x", 1, 20, 20, 24)
    y = build.conv(x, weights(3, 3, 24, 40), low=(1, 1), high=(1, 1), channels_last=True)
    check(apply(Fn.EXP, y - y.max(-1, keepdims=True)).mT, build.sort(x, 1))
