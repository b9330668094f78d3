import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.onnx.limits import FIRST_OPSET
from tests.frontend.onnx import suite
from tests.frontend.onnx.random_nodes import GENERATORS, Draw
from tests.frontend.onnx.support import (
    assert_same,
    by_runtime,
    floats,
    interpreted,
    model_of,
    parsed,
)

SEEDS = range(16)
OF_ANY_FLOAT = """AveragePool BatchNormalization Conv ConvTranspose CumSum Det DFT Gemm GridSample
GRU LayerNormalization LogSoftmax LpPool LRN LSTM MaxPool Pad ReduceLogSumExp Resize RoiAlign"""
REFUSALS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


def versions(operator):
    return [
        schema
        for schema in onnx.defs.get_all_schemas_with_history()
        if (schema.domain, schema.name) == ("", operator)
        and schema.since_version >= first_version(operator)
    ]


def first_version(operator):
    known = onnx.defs.has(operator, FIRST_OPSET)
    return onnx.defs.get_schema(operator, FIRST_OPSET).since_version if known else FIRST_OPSET


def as_input(value):
    if isinstance(value, np.ndarray):
        return value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == float else array


def in_opset(schema, outputs=1, **arguments):
    """A model of one node and its feed, or None if this version lacks one of the arguments."""
    given = {name: value for name, value in arguments.items() if value is not None}
    formals = [formal.name for formal in schema.inputs]
    feed = {name: as_input(given.pop(name)) for name in formals if name in given}
    if not given.keys() <= schema.attributes.keys():
        return None
    inputs = " ".join(name if name in feed else "" for name in formals).rstrip().split(" ")
    node = helper.make_node(schema.name, inputs, [f"out{i}" for i in range(outputs)], **given)
    return model_of([node], feed, max(schema.since_version, FIRST_OPSET)), feed


def comparisons(operator, seeds):
    """Random nodes in every version of the operator, with ONNX Runtime's outputs if it has any."""
    for schema in versions(operator):
        for seed in seeds:
            if case := in_opset(schema, **GENERATORS[operator](Draw(seed))):
                try:
                    yield *case, by_runtime(*case)
                except REFUSALS:
                    continue


@pytest.mark.parametrize("operator", GENERATORS)
def test_every_version_agrees_with_onnx_runtime(operator):
    cases = list(comparisons(operator, SEEDS))
    assert len(cases) >= len(SEEDS) / 4
    for model, feed, expected in cases:
        assert_same(interpreted(model, feed), expected, onnx.printer.to_text(model))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("operator", OF_ANY_FLOAT.split())
def test_other_floats_give_what_float32_gives(operator, dtype):
    for seed in range(4):
        drawn = GENERATORS[operator](Draw(seed))
        data = {
            k: v.astype(dtype) for k, v in drawn.items() if getattr(v, "dtype", 0) == np.float32
        }
        same = {name: x.astype(np.float32) for name, x in data.items()}
        if case := in_opset(schema := versions(operator)[-1], **drawn | data):
            [y, *_], [expected, *_] = (
                interpreted(*case),
                interpreted(*in_opset(schema, **drawn | same)),
            )
            assert y.dtype == dtype
            assert np.linalg.norm(y - expected) <= (
                1e-2 if dtype == np.float16 else 1e-5
            ) * np.linalg.norm(expected)


@pytest.mark.parametrize("node", ["ReduceMean(x)", "GlobalAveragePool(x)", "ReduceL2(x)"])
def test_float16_is_summed_in_float32(node):
    x = np.full((1, 1, 400), 1000, np.float16)
    [y] = interpreted(parsed(f"(float16[1, 1, 400] x) => (y) {{ y = {node} }}"), {"x": x})
    assert y.item() == (20000 if "L2" in node else 1000)


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization(x, one)",
        "InstanceNormalization(x, one, zero)",
        "GroupNormalization <num_groups = 1> (x, one, zero)",
        "MeanVarianceNormalization <axes = [2]> (x)",
    ],
)
def test_a_large_mean_does_not_cancel_the_variance(node):
    x = floats(1, 1, 64) + 3000
    model = parsed(
        f"(float[1, 1, 64] x) => (y) {{ y = {node} }}",
        21,
        one=np.float32([1]),
        zero=np.float32([0]),
    )
    exact = x.astype(float)
    np.testing.assert_allclose(
        interpreted(model, {"x": x})[0], (exact - exact.mean()) / exact.std(), atol=2e-3
    )


def test_the_whole_operator_suite_imports_rightly_or_is_refused():
    assert len(suite.cases()) > 1000
    for case in suite.cases():
        if suite.REFUSED.search(case.name):
            with pytest.raises(UnsupportedError):
                suite.check(case, interpreted)
        else:
            suite.check(case, interpreted)


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_a_batch_first_layer_is_the_time_first_one_transposed(operator):
    for seed in range(8):
        drawn, schema = GENERATORS[operator](Draw(seed)), versions(operator)[-1]
        y, *states = by_runtime(*in_opset(schema, **drawn))  # which has no batch-first layout
        turned = {
            name: drawn[name].swapaxes(0, 1)
            for name in ("X", "initial_h", "initial_c")
            if drawn.get(name) is not None
        }
        outputs = interpreted(*in_opset(schema, **drawn | turned, layout=1))
        assert_same(outputs, [np.moveaxis(y, 2, 0), *(state.swapaxes(0, 1) for state in states)])
