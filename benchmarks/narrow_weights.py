"""Products with narrow weights, beside ONNX Runtime: python -m benchmarks.narrow_weights [KIND ...]

A model is a chain of layers of 576 by 1536 and back, so that its weights stream from memory as a
language model's do. The number of rows is open, and one program serves them all.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tensoregg
from benchmarks.contest import milliseconds, print_header, print_row
from tensoregg.ir.dtypes import named

WIDTHS = 576, 1536
# For codes, their bits and the accuracy level. Floats are float32, of values that fit this type.
KINDS: dict[str, tuple[int, int] | str] = {
    "int4_by_bytes": (4, 4),
    "int8_by_bytes": (8, 4),
    "int4": (4, 0),
    "bfloat16": "bfloat16",
}
# Each layer of bytes rounds its input, so two right results drift apart.
TOLERANCE = 0.2


def chain(kind: str, layers: int, block: int) -> onnx.ModelProto:
    rng, nodes, stored = np.random.default_rng(0), [], {}
    for i in range(layers):
        depth, columns = WIDTHS[i % 2], WIDTHS[1 - i % 2]
        if isinstance(form := KINDS[kind], str):
            w = rng.standard_normal((depth, columns), np.float32) / depth**0.5
            parts, attributes = {f"w{i}": w.astype(named(form)).astype(np.float32)}, {}
        else:
            (bits, level), blocks = form, -(-depth // block)
            codes = rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
            scales = rng.standard_normal((columns, blocks), np.float32) * 3.4 / 2**bits / depth**0.5
            parts = {f"w{i}": codes, f"s{i}": scales}
            attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
            attributes |= {"accuracy_level": level, "domain": "com.microsoft"}
        name = "MatMulNBits" if attributes else "MatMul"
        nodes.append(helper.make_node(name, [f"x{i}", *parts], [f"y{i}"], **attributes))
        nodes.append(helper.make_node("Abs", [f"y{i}"], [f"x{i + 1}"]))
        stored |= parts
    x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, [1, "length", WIDTHS[0]])
    weights = [numpy_helper.from_array(values, name) for name, values in stored.items()]
    graph = helper.make_graph(nodes, kind, [x], [onnx.ValueInfoProto(name=f"x{layers}")], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def seconds(
    runs: Sequence[Callable[[np.ndarray], object]], x: np.ndarray, turns: int
) -> list[float]:
    """The median of each, over turns that they take in alternation."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(turns):
        for run, own in zip(runs, times, strict=True):
            for _ in range(2):  # the first call wakes its threads
                start = time.perf_counter()
                run(x)
            own.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def measure(kind: str, settings: argparse.Namespace) -> None:
    model = chain(kind, settings.layers, settings.block)
    program = tensoregg.compile(model, threads=settings.threads, target=settings.target)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    runs = [program, lambda x: session.run(None, {"x0": x})[0]]
    for rows in settings.rows:
        x = np.random.default_rng(0).standard_normal((1, rows, WIDTHS[0]), np.float32)
        got, want = (run(x) for run in runs)
        if not np.linalg.norm(got - want) <= TOLERANCE * np.linalg.norm(want):
            raise SystemExit(f"{kind} is wrong at {rows} rows")
        ours, theirs = seconds(runs, x, settings.turns)
        print_row(kind, str(rows), milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.2f}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--rows", type=int, nargs="+", default=[9, 1, 150, 333])
    parser.add_argument("--target")
    for name, default in {"layers": 120, "block": 32, "threads": 2, "turns": 9}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = parser.parse_args(arguments)
    if unknown := set(settings.kinds) - KINDS.keys():
        parser.error(f"no such kind: {', '.join(sorted(unknown))}")
    print_header("weights", "rows", "tensoregg", "onnxruntime", "ratio")
    for kind in settings.kinds:
        measure(kind, settings)
    return 0


if __name__ == "__main__":
    sys.exit(main())
