"""Products whose weights are decoded in the microkernel."""

import numpy as np
import pytest

from tensoregg.frontend import quantized
from tensoregg.ir import build, encodings, scalar
from tensoregg.ir.dtypes import named
from tensoregg.machine.target import Target
from tests.codegen.support import check, given, weights
from tests.codegen.test_cramped import cramp
from tests.codegen.test_sizes import check_at, n

BFLOAT16 = named("bfloat16")


@pytest.fixture(autouse=True)
def small_weights_stay_narrow(monkeypatch):
    monkeypatch.setattr(encodings, "MIN_ENCODED", 1)


def matrix(bits, blocks, block, columns, *, centred=False, source=weights):
    data = source(columns, blocks * block * bits // 8, dtype="uint8")
    shape = columns, blocks
    zeros = scalar(3, "uint8", shape) if centred else weights(*shape, dtype="uint8") % 4
    return quantized.Matrix.of(data, weights(*shape), zeros, bits)


def held(program):
    return sum(block.nbytes for block in program.weights)


def test_narrow_weights_take_any_number_of_rows_from_one_copy():
    x, codes = given("x", n, 128), matrix(4, 4, 32, 70, centred=True)
    halves = weights(128, 70).astype(BFLOAT16).astype("float32")
    sizes = [(0,), (1,), (2,), (3,), (9,), (150,)]
    program = check_at(sizes, codes.times_bytes(x), x @ codes.values, x @ halves)
    assert held(program) < 128 * 96 * (2 + 2 * (1 / 2 + 4 / 32)) + 1000


@pytest.mark.parametrize("target", ["avx2", None])
def test_every_encoding_survives_slabs_and_ragged_tiles(monkeypatch, target):
    if target and not Target.named(target).runs_here:
        pytest.skip("this CPU lacks it")
    cramp(monkeypatch)
    x, row = given("x", 29, 64), given("row", 1, 64)
    halves = matrix(4, 2, 32, 9).values.astype("float16")
    check(
        matrix(2, 4, 16, 19).times_bytes(x),
        matrix(4, 1, 64, 3, centred=True).times_bytes(row),
        matrix(8, 2, 32, 17).times_bytes(row),
        x @ matrix(8, 4, 16, 19).values,
        row @ matrix(4, 2, 32, 4)._replace(zeros=weights(2, 4)).values,
        row @ build.concatenate([matrix(2, 2, 32, k).values for k in (5, 6)], 1),
        row @ halves.astype("float32"),
        x @ weights(5, 64, dtype="int8").astype("float32").mT,
        target=target,
    )


def test_codes_that_are_arguments_are_packed_at_run_time():
    codes = matrix(4, 2, 16, 5, source=lambda *shape, dtype: given("codes", *shape, dtype=dtype))
    x = given("x", 3, 32)
    check(codes.times_bytes(x), x @ codes.values)


def test_a_table_that_is_also_a_factor_is_read_from_its_panels():
    table, ids = weights(600, 130), given("ids", 6, dtype="int64")
    twin = build.constant(table.op.data.T)
    arguments = [np.array([0, 599, 48, -1, 17, 300])]
    program = check(build.gather(table, ids) @ twin, arguments=arguments)
    assert held(program) < 1.3 * table.type.nbytes


def test_a_table_that_only_resembles_a_factor_keeps_its_values():
    table, ids = weights(600, 130), given("ids", 2, dtype="int64")
    other = table.op.data.T.copy()
    other[-1, -1] = 100
    check(build.gather(table, ids) @ build.constant(other), arguments=[np.array([599, 3])])
