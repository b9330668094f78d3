"""Well-known networks as ONNX models with random weights, so that nothing is downloaded."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8


class Builder:
    """Appends nodes to a graph. A value is its name, and an array operand becomes a weight."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._weight(x) for x in operands]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def normal(self, *shape: int, mean: float = 0, deviation: float = 0.1) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32) * deviation + mean

    def conv_norm(
        self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> str:
        """A convolution and its batch norm, unfolded, as an exporter leaves them."""
        taps = (inputs // groups, size, size)
        kernel = self.normal(outputs, *taps, deviation=math.prod(taps) ** -0.5)
        y = self.node("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        statistics = (self.normal(outputs, mean=mean) for mean in (1, 0, 0, 1))
        return self.node("BatchNormalization", y, *statistics)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        product = self.node("MatMul", x, self.normal(inputs, outputs, deviation=inputs**-0.5))
        return self.node("Add", product, self.normal(outputs))

    def classifier(self, x: str, channels: int) -> str:
        return self.linear(self.node("Flatten", self.node("GlobalAveragePool", x)), channels, 1000)

    def model(self, input_shape: tuple[int, ...], output: str) -> onnx.ModelProto:
        """The model from a float32 input named "x" to `output`."""
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)
        y = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [x], [y], self.weights)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def _weight(self, values: Any) -> str:
        array = np.asarray(values, np.float32 if isinstance(values, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name


def resnet(depths: tuple[int, ...], *, bottleneck: bool, side: int = 224) -> onnx.ModelProto:
    net, channels = Builder(), 64
    x = net.node("Relu", net.conv_norm("x", 3, channels, 7, stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        outputs = 4 * width if bottleneck else width
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = net.node("Relu", net.conv_norm(x, channels, width, 1)) if bottleneck else x
            y = net.conv_norm(y, width if bottleneck else channels, width, 3, stride)
            y = net.conv_norm(net.node("Relu", y), width, outputs, 1 if bottleneck else 3)
            if (channels, stride) != (outputs, 1):
                x = net.conv_norm(x, channels, outputs, 1, stride)
            x, channels = net.node("Relu", net.node("Add", x, y)), outputs
    return net.model((1, 3, side, side), net.classifier(x, channels))


def mobilenet_v2() -> onnx.ModelProto:
    def activated(*settings: Any) -> str:
        return net.node("Clip", net.conv_norm(*settings), 0.0, 6.0)

    net, channels = Builder(), 32
    x = activated("x", 3, channels, 3, 2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (outputs, depth, stride) in enumerate(stages):
        for block in range(depth):
            hidden = channels * 6 if stage else channels
            y = activated(x, channels, hidden, 1) if stage else x
            y = activated(y, hidden, hidden, 3, 1 if block else stride, hidden)
            y = net.conv_norm(y, hidden, outputs, 1)
            x, channels = net.node("Add", x, y) if block else y, outputs
    return net.model((1, 3, 224, 224), net.classifier(activated(x, channels, 1280, 1), 1280))


def encoder(layers: int, width: int, heads: int, length: int) -> onnx.ModelProto:
    """A BERT-style transformer encoder, from embeddings to embeddings."""

    def by_heads(x: str, order: list[int]) -> str:
        split = net.node("Reshape", net.linear(x, width, width), [1, length, heads, -1])
        return net.node("Transpose", split, perm=order)

    def added_and_normed(x: str, y: str) -> str:
        gain, bias = net.normal(width, mean=1), net.normal(width)
        return net.node("LayerNormalization", net.node("Add", x, y), gain, bias)

    net, x = Builder(), "x"
    for _ in range(layers):
        scores = net.node("MatMul", by_heads(x, [0, 2, 1, 3]), by_heads(x, [0, 2, 3, 1]))
        weights = net.node("Softmax", net.node("Div", scores, math.sqrt(width / heads)))
        mixed = net.node("MatMul", weights, by_heads(x, [0, 2, 1, 3]))
        mixed = net.node("Reshape", net.node("Transpose", mixed, perm=[0, 2, 1, 3]), [1, -1, width])
        x = added_and_normed(x, net.linear(mixed, width, width))
        hidden = net.linear(x, width, 4 * width)
        gate = net.node("Add", net.node("Erf", net.node("Div", hidden, math.sqrt(2))), 1.0)
        hidden = net.node("Mul", net.node("Mul", hidden, gate), 0.5)
        x = added_and_normed(x, net.linear(hidden, 4 * width, width))
    return net.model((1, length, width), x)


NETWORKS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet18": partial(resnet, (2, 2, 2, 2), bottleneck=False),
    "resnet50": partial(resnet, (3, 4, 6, 3), bottleneck=True),
    "mobilenet_v2": mobilenet_v2,
    "encoder": partial(encoder, layers=6, width=384, heads=12, length=128),
}
