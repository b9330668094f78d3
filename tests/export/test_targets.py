"""Every instruction set gives the same integers. NEON is cross-compiled, and runs under qemu."""

import numpy as np
import pytest

import tensoregg
from tensoregg import nn
from tests.codegen.support import random_array
from tests.export.support import launcher, make, run

TARGETS = ["portable", "avx2", "avx2+vnni", "avx512+vnni", "neon", "neon+dotprod"]
DENSE, FILTERS = random_array((67, 19), "int8"), random_array((3, 3, 12, 17), "int8")
DEPTHWISE, BIAS = random_array((3, 3, 12), "int8"), random_array((12,), "int16").astype(np.int32)
# A row of extremes would saturate 16-bit sums of pairs.
ROWS, IMAGE = random_array((7, 67), "uint8"), random_array((1, 6, 7, 12), "int8")
ROWS[0], DENSE[:, 0] = 255, -128


def wide(x):
    return x.astype(np.int32)


def requantized(total):
    scaled = nn.q_multiply_shift(total, 1408572815, 31, -8)
    return np.clip(scaled + 59, 0, 255).astype(np.uint8)


def block(rows, image, dense, filters):
    convolved = nn.conv(wide(image), wide(filters), padding=1, channels_last=True)
    depthwise = nn.conv(wide(image), wide(DEPTHWISE[:, :, None]), groups=12, channels_last=True)
    product = wide(rows) @ wide(dense)
    sums = wide(rows).sum(1, dtype=np.int32)
    return product, requantized(convolved), requantized(depthwise + BIAS), sums


def expected(rows, image):
    def windows(x):
        return np.lib.stride_tricks.sliding_window_view(x.astype(np.int64), (3, 3), (1, 2))

    def tail(total):
        return np.clip(((total * 1408572815 + 2**38) >> 39) + 59, 0, 255).astype(np.uint8)

    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    convolved = np.einsum("nhwcij,ijco->nhwo", windows(padded), FILTERS)
    depthwise = np.einsum("nhwcij,ijc->nhwc", windows(image), DEPTHWISE)
    sums = rows.sum(1, dtype=np.int32)
    return wide(rows) @ wide(DENSE), tail(convolved), tail(depthwise + BIAS), sums


@pytest.mark.parametrize("target", TARGETS)
def test_int8_kernels_give_numpys_integers(target, tmp_path):
    launcher(target)
    inputs = ROWS, IMAGE, DENSE, FILTERS
    tensoregg.compile(block, *inputs, target="neon", threads=1).export(tmp_path, target=target)
    if target == "neon+dotprod":
        assert "dot " in (tmp_path / "model_kernels.c").read_text()
    make(tmp_path, target=target)
    wanted = expected(ROWS, IMAGE)
    for got, want in zip(run(tmp_path, inputs, wanted, target), wanted, strict=True):
        np.testing.assert_array_equal(got, want)
