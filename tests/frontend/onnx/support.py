"""Small models, run through the interpreter and through ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tensoregg.frontend.onnx.reader import read_model
from tensoregg.frontend.onnx.signature import Signature
from tensoregg.frontend.onnx.variants import Specialiser
from tensoregg.ir import Graph
from tensoregg.ir.interpreter import interpret
from tensoregg.programs.variants import Variants

onnxruntime.set_default_logger_severity(4)


def parsed(text, opset=17, **weights):
    """A model from the text of its graph, which functions of the domain `local` may follow."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()
    )
    return model


def model_of(nodes, feed, opset):
    """A model that takes the feed, and gives every output of the nodes."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output if name]
    graph = helper.make_graph(nodes, "model", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


@dataclass(frozen=True)
class Interpreted:
    """Stands in for a compiled program, and takes no time to build."""

    graph: Graph

    def call(self, *arrays):
        outputs = interpret(self.graph, arrays)
        for output, term in zip(outputs, self.graph.outputs, strict=True):
            assert (output.dtype, output.ndim) == (term.dtype, term.ndim)
            assert output.shape == term.shape or not term.type.is_static
        return outputs


class Served:
    """A model's variants as a program keeps them, and the graphs that were built for them."""

    def __init__(self, source):
        model, self.built, self.variants = read_model(source), [], Variants()
        self.signature = Signature.of(model, None)
        self.specialiser = Specialiser(lambda: model, self.signature, self.build)

    def build(self, graph):
        self.built.append(graph)
        return Interpreted(graph)

    def __call__(self, feed):
        return self.variants.select(self.specialiser.for_call, self.signature.arrays(feed))[1]


def interpreted(source, feed):
    return Served(source)(feed)


def by_runtime(model, feed):
    """The outputs of ONNX Runtime, with its optimizer off."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def assert_same(outputs, expected, context="", rtol=1e-4, atol=2e-5):
    for got, want in zip(outputs, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), context
        if want.dtype == np.float16:
            np.testing.assert_allclose(got, want, 4e-3, 2e-3, err_msg=context)
        elif want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol, atol, err_msg=context)
        else:
            np.testing.assert_array_equal(got, want, err_msg=context)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def single(name, inputs, outputs="y", *, domain, version=1, **attributes):
    """A model of one node, and its feed. None leaves out an input, and "-" an output."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {key: np.asarray(x) for key, x in zip(names, inputs, strict=True) if key}
    results = [output.strip("-") for output in outputs.split()]
    model = model_of(
        [helper.make_node(name, names, results, domain=domain, **attributes)], feed, 17
    )
    if domain:
        model.opset_import.append(helper.make_opsetid(domain, version))
    return model, feed
