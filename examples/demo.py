"""A tour: an ONNX convolutional block and a NumPy function, each optimized, checked and timed."""

import timeit

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

import tensoregg

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


BLOCK = """
<ir_version: 9, opset_import: ["" : 18]>
block (float[1, 64, 28, 28] x) => (float[1, 64, 28, 28] y) {
    dense = Conv <pads = [1, 1, 1, 1]> (x, kernel)
    normed = BatchNormalization(dense, gain, shift, mean, variance)
    hidden = Relu(normed)
    mixed = Conv(hidden, mixer)
    y = Add(mixed, x)
}
"""
WEIGHTS = {
    "kernel": normal(64, 64, 3, 3) / 24,
    "mixer": normal(64, 64, 1, 1) / 8,
    "gain": normal(64),
    "shift": normal(64),
    "mean": normal(64),
    "variance": 1 + normal(64) ** 2,
}


def block_in_numpy(x):
    kernel, mixer, gain, shift, mean, variance = WEIGHTS.values()
    patches = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    dense = np.tensordot(patches, kernel, [(1, 4, 5), (1, 2, 3)])
    hidden = np.maximum((dense - mean) / np.sqrt(variance + 1e-5) * gain + shift, 0)
    return x + (hidden @ mixer[:, :, 0, 0].T).transpose(0, 3, 1, 2)


def mix_and_score(tokens, keys, values):
    """Linear attention as a paper would write it, then a softmax."""
    scores = (tokens @ keys.T @ values) / len(keys)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def milliseconds(function, arguments):
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=30)) * 1e3


def show(title, source, examples, reference, arguments):
    print(f"\n== {title} ==\n")
    print(tensoregg.optimize(source, *examples).report)
    program = tensoregg.compile(source, *examples)
    as_written = tensoregg.compile(source, *examples, rules=[])
    print("Kernels:", *program.kernels, sep="\n  ")

    got, want = program(*arguments), reference(*arguments)
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    print(f"Relative error against NumPy: {error:.1e}")
    assert error < 1e-4

    # NumPy goes last, since its threads spin for a while after each call.
    ours, plain, numpy = (milliseconds(f, arguments) for f in (program, as_written, reference))
    print(f"Measured: {ours:.3f} ms a call")
    print(f"  {plain / ours:5.1f}x the speed of the same compiler with no rules ({plain:.3f} ms)")
    print(f"  {numpy / ours:5.1f}x the speed of NumPy ({numpy:.3f} ms)")


model = onnx.parser.parse_model(BLOCK)
model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in WEIGHTS.items())
show("An ONNX model", model, (), block_in_numpy, [normal(1, 64, 28, 28)])

arrays = [normal(1024, 64), normal(1024, 64), normal(1024, 64)]
show("A NumPy function", mix_and_score, arrays, mix_and_score, arrays)
