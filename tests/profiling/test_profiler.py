"""A profile counts what each kernel does. No test here depends on how long anything takes."""

import json
import time

import numpy as np
import onnx.parser
import pytest

import tensoregg
from tensoregg.errors import ArgumentError, OutOfRangeError, ShapeError
from tensoregg.profiling import profiler
from tensoregg.runtime import executable

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((48, 64), np.float32), RNG.standard_normal((64, 80), np.float32)


@pytest.fixture(autouse=True)
def brief_runs(monkeypatch):
    monkeypatch.setattr(profiler, "MAX_RUNS", 3)


def layer(x):
    return np.maximum(x @ W, 0)


@pytest.fixture(scope="module")
def program():
    return tensoregg.compile(layer, X, threads=2)


def test_a_fused_kernel_has_its_operators_arithmetic_and_bytes(program):
    (kernel,) = program.profile().kernels
    assert kernel.operators == ("matmul", "max")
    assert kernel.flops == 2 * 48 * 64 * 80 + 48 * 80
    assert X.nbytes + W.nbytes + 48 * 80 * 4 <= kernel.bytes < 1.3 * (X.nbytes + 2 * W.nbytes)
    assert kernel.seconds > 0 and kernel.roof_seconds > 0
    assert kernel.gflops_per_second == pytest.approx(kernel.flops / kernel.seconds / 1e9)


def test_the_program_itself_reads_no_clock(program):
    program.profile()
    assert "clock" not in program.c_source
    np.testing.assert_allclose(program(X), layer(X), atol=1e-4)


def test_the_table_and_the_json_name_every_kernel(program):
    profile = program.profile(X)
    record = json.loads(profile.to_json())
    assert [k["name"] for k in record["kernels"]] == [k.name for k in program.kernels]
    assert record["seconds"] == profile.seconds and record["roofline"]["threads"] == 2
    assert all(kernel.name in repr(profile) for kernel in program.kernels)


def test_predictions_are_the_cost_models_and_leave_no_stage_out():
    class OneSecondAStage(tensoregg.CostModel):
        def stage(self, stage, rates):
            return 1.0

    def normalized(x):
        y = np.exp(x - x.max(axis=1, keepdims=True))
        return np.sort(y / y.sum(axis=1, keepdims=True)), x.sum(axis=0)

    options = {"rules": [], "cost_model": OneSecondAStage(), "threads": 2}
    stages = tensoregg.optimize(normalized, X, **options).report.cost_after
    assert tensoregg.compile(normalized, X, **options).profile().predicted_seconds == stages > 3


def test_a_jitted_function_is_compiled_for_the_arguments_and_leaves_them_alone():
    @tensoregg.jit(threads=2)
    def scale(x, factor):
        x *= factor

    with pytest.raises(ArgumentError, match="not been compiled"):
        scale.profile()
    x = X.copy()
    assert scale.profile(x, 3.0).kernels[0].flops == x.size
    np.testing.assert_array_equal(x, X)


def test_one_row_of_bytes_reads_every_byte_of_its_weights():
    w, row = np.random.default_rng(0).integers(-99, 99, (256, 64), np.int8), np.ones((1, 256), "u1")
    program = tensoregg.compile(lambda x: x.astype("i4") @ w.astype("i4"), row, threads=2)
    assert w.nbytes <= sum(kernel.bytes for kernel in program.profile().kernels) < 1.1 * w.nbytes


def test_a_lookup_counts_only_the_rows_read_and_given_indices_are_checked():
    table, rows = np.zeros((5000, 16), np.float32), np.arange(8)
    program = tensoregg.compile("y[N, M] = t[i[N], M]", t=table, i=rows, threads=2)
    assert sum(kernel.bytes for kernel in program.profile().kernels) < table.nbytes / 100
    with pytest.raises(OutOfRangeError):
        program.profile(table, rows + 5000)
    with pytest.raises(ShapeError, match="'i'"):
        program.profile(table, rows[:3])


def test_a_model_is_specialised_to_the_inputs_given():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "g (float[n, 64] stamps) => (float[n, 64] y) { y = Exp(stamps) }"
    )
    assert tensoregg.compile(model, threads=2).profile(stamps=X).kernels[0].flops == X.size


@pytest.mark.parametrize("steps", [0, 40])
def test_the_pause_for_a_size_that_data_decides_is_no_kernels_time(monkeypatch, steps):
    def f(x):
        for _ in range(steps):
            x = np.tanh(x @ W @ W.T)
        return x[x > 0]

    def late(plans, *rest, after=executable._Plans.after):
        time.sleep(0.1)
        return after(plans, *rest)

    program = tensoregg.compile(f, X, threads=1)
    monkeypatch.setattr(executable._Plans, "after", late)
    assert all(0 <= kernel.seconds < 0.1 for kernel in program.profile(X).kernels)
