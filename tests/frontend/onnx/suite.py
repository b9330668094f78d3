"""The operator suite that the onnx package ships, less what is not plain tensors."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
from onnx import helper
from onnx.backend.test.loader import load_model_tests

from tensoregg.frontend.onnx.limits import LAST_OPSET
from tensoregg.ir.dtypes import DTYPES
from tests.frontend.onnx.support import assert_same, model_of

_ELEMENT_TYPES = set(map(onnx.helper.np_dtype_to_tensor_dtype, DTYPES))

REFUSED = re.compile(
    "dequantizepacked|image_decoder|tfidf|training_dropout(?!_zero)|bitcast.*float"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero
        every = load_model_tests(kind="node")
    return [
        case
        for case in sorted(every, key=lambda case: case.name)
        if _is_plain(case.model.graph)
        and case.model.opset_import[0].version <= LAST_OPSET
        and "bernoulli" not in case.name  # its expected values follow one particular generator
    ]


def _is_plain(graph):
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= _ELEMENT_TYPES and not any(node.domain for node in graph.node)


def operators_of(graph):
    """The names of the graph's operators, and of those in its subgraphs."""
    inner = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
    return {node.op_type for node in graph.node}.union(*map(operators_of, inner))


def check(case, run):
    """Check `run(model, feed)`, which returns the outputs in order."""
    _compare(case, run(case.model, feed_of(case)))


def feed_of(case):
    pairs = zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    return {value.name: _array(x) for value, x in pairs}


def expected_of(case):
    return list(map(_array, case.data_sets[0][1]))


def check_together(cases, run):
    """Check the cases as one model, in which each is a function that keeps its own opset."""
    functions, calls, feed = [], [], {}
    for case in cases:
        graph, inputs = case.model.graph, feed_of(case)
        outputs = [value.name for value in graph.output]
        # Sizes that inputs decide would cut the program into as many segments as it has cases.
        sizes = [name for name, x in inputs.items() if x.dtype == np.int64 and x.ndim <= 1]
        fixed = [
            *graph.initializer,
            *(onnx.numpy_helper.from_array(inputs.pop(n), n) for n in sizes),
        ]
        stored = [helper.make_node("Constant", [], [x.name], value=x) for x in fixed]
        nodes, opsets = [*stored, *graph.node], case.model.opset_import
        functions.append(helper.make_function("suite", case.name, inputs, outputs, nodes, opsets))
        sides = ([f"{case.name} {name}" for name in side] for side in (inputs, outputs))
        calls.append(helper.make_node(case.name, *sides, name=case.name, domain="suite"))
        feed.update(zip(calls[-1].input, inputs.values(), strict=True))
    model = model_of(calls, feed, LAST_OPSET)
    model.functions.extend(functions)
    results = iter(run(model, feed))
    for case in cases:
        _compare(case, [next(results) for _ in case.model.graph.output])


def _compare(case, outputs):
    assert_same(outputs, expected_of(case), case.name, case.rtol, max(case.atol, 1e-6))


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
