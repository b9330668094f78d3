"""The operator suite that the onnx package ships, less what is not plain tensors."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tensoregg.ir.dtypes import DTYPES
from tests.frontend.onnx.support import assert_same

_ELEMENT_TYPES = set(map(onnx.helper.np_dtype_to_tensor_dtype, DTYPES))

REFUSED = re.compile(
    "bernoulli|dequantizepacked|image_decoder|tfidf|training_dropout(?!_zero)|bitcast.*float"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero
        return [case for case in load_model_tests(kind="node") if _is_plain(case.model.graph)]


def _is_plain(graph):
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= _ELEMENT_TYPES and not any(node.domain for node in graph.node)


def check(case, run):
    """Check `run(model, feed)`, which returns the outputs in order."""
    inputs, outputs = (list(map(_array, side)) for side in case.data_sets[0])
    feed = {value.name: x for value, x in zip(case.model.graph.input, inputs, strict=False)}
    assert_same(run(case.model, feed), outputs, case.name, case.rtol, max(case.atol, 1e-6))


def _array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
