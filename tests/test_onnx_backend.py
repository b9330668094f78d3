import random

import numpy as np
import pytest
from onnx import helper

from tensoregg import UnsupportedError, onnx_backend
from tensoregg.frontend.onnx.limits import LAST_OPSET
from tests.frontend.onnx import suite
from tests.frontend.onnx.support import floats, parsed

# Every case is imported and interpreted elsewhere. Here each costs a run of the C compiler.
SAMPLE_SIZE = 24


def test_a_seeded_sample_of_the_operator_suite_passes_as_compiled_code():
    supported = [
        case
        for case in sorted(suite.cases(), key=lambda case: case.name)
        if not suite.REFUSED.search(case.name) and case.model.opset_import[0].version <= LAST_OPSET
    ]
    for case in random.Random(0).sample(supported, SAMPLE_SIZE):
        suite.check(case, onnx_backend.run_model)


def test_a_prepared_model_takes_a_list_a_dict_or_an_array():
    prepared = onnx_backend.prepare(
        parsed("(float[3] x) => (float[3] y) { y = Neg(x) }"), threads=1
    )
    x = floats(3)
    for inputs in ([x], {"x": x}, x):
        outputs = prepared.run(inputs)
        assert outputs[0] is outputs["y"]
        np.testing.assert_array_equal(outputs[0], -x)


def test_one_node_runs_in_the_opset_that_is_asked_for():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), floats(1, 2, 3)
    [old], [new] = (onnx_backend.run_node(node, [x], opset_version=opset) for opset in (11, 13))
    np.testing.assert_allclose([old.sum(), new.sum()], [1, 2], rtol=1e-6)


def test_other_devices_and_operators_are_declined():
    plain, noisy = (
        parsed(f"(float[3] x) => (y) {{ y = {name}(x) }}") for name in ("Neg", "RandomNormalLike")
    )
    assert onnx_backend.is_compatible(plain)
    assert not onnx_backend.is_compatible(noisy)
    assert not onnx_backend.is_compatible(plain, "CUDA")
    with pytest.raises(UnsupportedError, match="CUDA"):
        onnx_backend.prepare(plain, "CUDA:0")
