"""Compile and run a model with an installed tensoregg. `test-install` runs this."""

import sys
from pathlib import Path

import numpy as np
import onnx

import tensoregg

MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
layer (float[8, 32] x, float[32, 16] w) => (float[8, 16] y) {
    product = MatMul(x, w)
    y = Tanh(product)
}
"""

assert Path(tensoregg.__file__).is_relative_to(sys.prefix), f"imported {tensoregg.__file__}"
onnx.save(onnx.parser.parse_model(MODEL), "layer.onnx")
program = tensoregg.compile("layer.onnx")
feed = program.sample_inputs()
np.testing.assert_allclose(program.run(feed)["y"], np.tanh(feed["x"] @ feed["w"]), atol=1e-5)
print(f"It compiles and runs a model, in {len(program.kernels)} kernel(s).")
