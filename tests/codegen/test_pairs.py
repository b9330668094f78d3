import numpy as np
import pytest

from tensoregg.ir import build
from tensoregg.machine.target import Target
from tests.codegen.support import check, given, random_array

AVX2 = Target.named("avx2")
pytestmark = pytest.mark.skipif(not AVX2.runs_here or AVX2.byte_dots, reason="needs plain AVX2")


def trained(*shape, spread):
    values = (random_array(shape) * spread).round().clip(-128, 127).astype("int8")
    return build.constant(values).astype("int32")


def check_at_full_scale(term, x):
    """Most inputs are 255, at which any pair of weights that can saturate does."""
    values = np.where(random_array(x.shape) > -1, 255, random_array(x.shape, "uint8"))

    return check(term, arguments=[values], target="avx2")


@pytest.mark.parametrize(("spread", "is_paired"), [(10, True), (35, True), (500, False)])
def test_bytes_that_are_summed_in_pairs_never_saturate(spread, is_paired):
    x = given("x", 2, 7, 96, dtype="uint8")
    program = check_at_full_scale(x.astype("int32") @ trained(2, 96, 43, spread=spread), x)
    assert ("dot_up" in program.c_source) == is_paired


def test_spilled_weights_find_their_tap_and_its_padding():
    x = given("x", 1, 9, 7, 32, dtype="uint8")
    settings = {"low": (1, 1), "high": (1, 1), "strides": (2, 1), "groups": 2}
    w = trained(3, 3, 16, 48, spread=35)
    y = build.conv(x.astype("int32"), w, channels_last=True, **settings)
    assert "dot_up" in check_at_full_scale(y, x).c_source
