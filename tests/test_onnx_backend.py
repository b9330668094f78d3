from functools import cache

import numpy as np
import pytest
from onnx import helper

from tensoregg import UnsupportedError, onnx_backend
from tensoregg.frontend.onnx.limits import LAST_OPSET
from tensoregg.frontend.onnx.support import refusal_of
from tests.frontend.onnx import suite
from tests.frontend.onnx.support import floats, parsed

# Every case is interpreted elsewhere. Here some are compiled, many to a model, since starting the
# C compiler costs more than one case does.
MODELS = 8


@cache
def chosen_cases():
    """For each operator and dtype, the case with the fewest other nodes, and then the most data."""

    def merit(case):
        return -len(case.model.graph.node), sum(x.size for x in suite.feed_of(case).values())

    best = {}
    for case in sorted(suite.cases(), key=merit):
        if not suite.REFUSED.search(case.name):
            graph = case.model.graph
            alone = len(graph.node) == 1
            dtypes = tuple(
                x.type.tensor_type.elem_type for x in [*graph.input[:1], graph.output[0]]
            )
            for operator in suite.operators_of(graph):
                best[operator, None] = case
                if alone:
                    best[operator, dtypes] = case
    return sorted({case.name: case for case in best.values()}.values(), key=lambda case: case.name)


@pytest.mark.parametrize("part", range(MODELS))
def test_cases_of_the_operator_suite_pass_as_compiled_code(part):
    cases = chosen_cases()[part::MODELS]
    try:
        suite.check_together(cases, onnx_backend.run_model)
    except Exception as error:
        for case in cases:
            try:
                suite.check(case, onnx_backend.run_model)
            except Exception as alone:
                error.add_note(f"{case.name} also fails alone: {alone!r}")
        raise


def test_the_compiled_cases_cover_every_supported_operator_that_has_a_case():
    def operators(cases):
        return set().union(*(suite.operators_of(case.model.graph) for case in cases))

    supported = {name for name in operators(suite.cases()) if not refusal_of(name, LAST_OPSET)}
    assert len(supported) > 150
    assert supported - operators(chosen_cases()) == set()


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
        parsed(f"(float[3] x) => (y) {{ y = {name}(x) }}") for name in ("Neg", "StringNormalizer")
    )
    assert onnx_backend.is_compatible(plain)
    assert not onnx_backend.is_compatible(noisy)
    assert not onnx_backend.is_compatible(plain, "CUDA")
    with pytest.raises(UnsupportedError, match="CUDA"):
        onnx_backend.prepare(plain, "CUDA:0")
