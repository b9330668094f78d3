"""A constant whose elements are all equal becomes a literal, whatever its shape or its name."""

import numpy as np
import onnx

import tensoregg

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 18]>
    dequantize (int32[64, 256] x) => (float[64, 256] y) {
        centred = Sub(x, zero_point)
        real = Cast <to = 1> (centred)
        scaled = Mul(real, scale)
        y = Mul(scaled, gain)
    }
""")
constants = {
    "zero_point": np.array([59], np.int32),
    "scale": np.full((64, 256), 0.125, np.float32),
    "gain": np.full(256, 3, np.float32),
}
for name, array in constants.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))

program = tensoregg.compile(model)
print(program.explain())

x = program.sample_inputs()["x"]
np.testing.assert_allclose(program(x), (x - 59) * 0.375)
