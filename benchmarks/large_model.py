"""Compile and run a generated model with gigabytes of external weights, and watch the memory.

    python -m benchmarks.large_model [--gigabytes 2.5] [--folder FOLDER]

The peak may be 1.5 times the weights, counting whatever is resident of the mapped file. Each
measurement is made in a fresh process, first with an empty cache and then from the cache. It needs
disk space for twice the weights. Exit status 1: a wrong result, or a peak above the bound.
"""

import argparse
import math
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import tensoregg

WIDTH, ROWS = 4096, 8
LAYER_BYTES = WIDTH * WIDTH * 4
# The arena holds a few activations, of 128 kB each, so it is left out of the bound.
ALLOWED_COPIES = 1.5
TOLERANCE = 1e-4


def image() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)


def write_model(folder: Path, layers: int) -> np.ndarray:
    """A stack of scaled, transposed products, whose weights must be both folded and packed.

    Returns its output for `image()`, which NumPy computes on the way.
    """
    rng, y, scale = np.random.default_rng(1), image(), math.sqrt(12 / WIDTH)
    nodes, weights = [], []
    with (folder / "weights.bin").open("wb") as file:
        for layer in range(layers):
            x, w, product = f"x{layer}", f"w{layer}", f"product{layer}"
            tensor = TensorProto(name=w, data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights.bin")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            weights.append(tensor)
            nodes.append(helper.make_node("Gemm", [x, w], [product], alpha=scale, transB=1))
            nodes.append(helper.make_node("Tanh", [product], [f"x{layer + 1}"]))
            values = rng.random((WIDTH, WIDTH), np.float32) - 0.5
            values.tofile(file)
            y = np.tanh(y @ values.T * scale)
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, y.shape) for i in (0, layers)
    )
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    return y


def measure(folder: Path) -> tuple[np.ndarray, float, int]:
    """The output, the seconds until it came, and the most bytes that were resident."""
    os.environ["TENSOREGG_CACHE"] = str(folder / "cache")
    started = time.perf_counter()
    y = tensoregg.compile(folder / "model.onnx")(image())
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return y, time.perf_counter() - started, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2.5)
    parser.add_argument("--folder", type=Path, help="where to make the temporary files")
    arguments = parser.parse_args()
    layers = math.ceil(arguments.gigabytes * 1e9 / LAYER_BYTES)
    size, holds = layers * LAYER_BYTES, True
    print(f"{size / 1e9:.2f} GB of weights in {layers} layers")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        expected = write_model(Path(name), layers)
        for run in ("cold", "cached"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                y, seconds, peak = process.submit(measure, Path(name)).result()
            error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
            holds &= bool(error < TOLERANCE) and peak <= ALLOWED_COPIES * size
            print(
                f"{run:7}{seconds:5.1f} s, error {error:.1e}, peak {peak / 1e9:.2f} GB: "
                f"{peak / size:.2f} times the weights (at most {ALLOWED_COPIES})"
            )
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
