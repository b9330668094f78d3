"""Random chains of the ONNX operators that optimizers fuse, fold and reorder, and so get wrong.

Weights are small multiples of a half, and scales are powers of two. The arithmetic is then nearly
always exact, so that a cast or a rounding late in a chain has one right answer.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.frontend.onnx.random_nodes import Draw

SIDE = 4
"""Every axis but the batch has this extent, so that mistaking one for another raises no error."""


class Chains:
    """One model of several chains. Each step maps a [1, 4, 4, 4] tensor to another."""

    def __init__(self, seed):
        self.d, self.nodes, self.weights = Draw(seed), [], []

    def node(self, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == float else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def halves(self, *shape):
        return self.d.whole(-4, 4, *shape) / 2

    def broadcastable(self):
        return self.d.pick((), (1,), (SIDE,), (SIDE, 1), (SIDE, 1, 1), (SIDE, 1, SIDE))

    def convolution(self, x):
        group, size, operator = (
            self.d.pick(1, 2, 4),
            self.d.pick(1, 3),
            self.d.pick("Conv", "Conv", "ConvTranspose"),
        )
        low = self.d.ints(0, size - 1, 2)
        pads = low + [size - 1 - n for n in low]
        w = self.halves(SIDE, SIDE // group, size, size)
        return self.node(operator, x, w, self.d.pick("", self.halves(SIDE)), group=group, pads=pads)

    def batch_norm(self, x):
        statistics = [self.halves(SIDE) for _ in range(3)]
        return self.node(
            "BatchNormalization", x, *statistics, 4.0 ** self.d.whole(-1, 1, SIDE), epsilon=0.0
        )

    def product(self, x):
        w = self.halves(SIDE, SIDE)
        if self.d.flag():
            return self.node("MatMul", *self.d.pick((x, w), (w, x), (x, x)))
        rows, c = (
            self.node("Flatten", x, axis=3),
            self.halves(*self.d.pick((), (SIDE,), (SIDE**2, 1))),
        )
        y = self.node(
            "Gemm", rows, w, c, alpha=self.d.pick(1.0, -0.5), beta=2.0, transB=self.d.int(0, 1)
        )
        return self.node("Reshape", y, [1, SIDE, SIDE, SIDE])

    def with_constant(self, x):
        shape = self.broadcastable()
        c = self.d.pick(self.halves(*shape), np.full(shape, self.d.pick(0.0, 1.0, -1.0)))
        return self.node(
            self.d.pick("Add", "Sub", "Mul", "Max", "Min"), *self.d.pick((x, c), (c, x))
        )

    def with_itself(self, x):
        other = self.d.pick(x, self.step(x))
        return self.node(self.d.pick("Add", "Sub", "Mul", "Max"), other, x)

    def power(self, x):
        return self.node("Pow", self.clip(x), self.d.whole(0, 2, *self.broadcastable()) * 1.0)

    def clip(self, x):
        return self.node("Clip", x, self.halves(), self.halves() + 2)

    def unary(self, x):
        return self.node(self.d.pick("Relu", "Relu", "Neg", "Abs", "Floor", "Identity"), x)

    def round_trip(self, x):
        narrow = self.d.pick(
            TensorProto.INT32, TensorProto.FLOAT16, TensorProto.BOOL, TensorProto.DOUBLE
        )
        return self.node("Cast", self.node("Cast", x, to=narrow), to=TensorProto.FLOAT)

    def quantized(self, x):
        shape = self.d.pick((), (SIDE,))
        scale = np.full(shape, self.d.pick(0.5, -0.25, 1 / 64))
        zero = self.d.whole(0, 9, *shape, dtype=self.d.pick(np.int8, np.uint8))
        q = self.node("QuantizeLinear", x, scale, zero, axis=self.d.int(1, 3))
        return self.node("DequantizeLinear", q, scale, zero, axis=self.d.int(1, 3))

    def padded_window(self, x):
        mode, fill = self.d.pick("constant", "constant", "edge"), self.d.pick("", self.halves())
        padded = self.node("Pad", x, [0, 0, 1, 0, 0, 0, 0, 0], fill, mode=mode)
        return self.d.pick(
            lambda: self.node("MaxPool", padded, kernel_shape=[2, 2], pads=[0, 1, 0, 0]),
            lambda: self.node("AveragePool", padded, kernel_shape=[2, 2], pads=[0, 1, 0, 0]),
            lambda: self.node("Conv", padded, self.halves(SIDE, SIDE, 2, 2), pads=[0, 0, 0, 1]),
        )()

    def centred(self, x):
        operator = self.d.pick("ReduceMean", "ReduceMax", "ReduceSum", "ReduceMin")
        axes = [1 + axis % 3 for axis in self.d.axes(3)]
        return self.node("Sub", x, self.node(operator, x, axes, keepdims=self.d.int(0, 1)))

    def transposed(self, x):
        return self.node("Transpose", x, perm=[0, *(1 + self.d.rng.permutation(3)).tolist()])

    def regrouped(self, x):
        parted = self.node("Reshape", x, self.d.pick([2, 0, -1], [8, 2, 0], [0, 16, -1]))
        turned = self.node("Transpose", parted, perm=self.d.rng.permutation(3).tolist())
        return self.node("Reshape", turned, [1, SIDE, SIDE, -1])

    def shuffled(self, x):
        axis = self.d.int(1, 3)
        slices = self.d.pick(((3, 0, -2), (2, -9, -2)), ((1, 9, 1), (0, 1, 1)), ((-1, -9, -1),))
        parts = [self.node("Slice", x, [a], [b], [axis], [step]) for a, b, step in slices]
        return self.node("Concat", *parts, axis=axis)

    def step(self, x):
        return self.d.pick(*STEPS)(self, x)

    def model(self, chains, length):
        """Some tensors within the chains are outputs too."""
        outputs = []
        for _ in range(chains):
            x = "x"
            for left in reversed(range(length)):
                x = self.step(x)
                if left == 0 or self.d.int(0, 4) == 0:
                    outputs.append(onnx.ValueInfoProto(name=x))
        image = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, SIDE, SIDE, SIDE))
        graph = helper.make_graph(self.nodes, "chains", [image], outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])


STEPS = (
    *[Chains.convolution, Chains.batch_norm, Chains.with_constant, Chains.transposed] * 2,
    *[Chains.product, Chains.with_itself, Chains.power, Chains.clip, Chains.unary, Chains.centred],
    *[Chains.round_trip, Chains.quantized, Chains.padded_window, Chains.regrouped, Chains.shuffled],
)
