"""Text generation, beside ONNX Runtime: python -m benchmarks.generation [MODEL.onnx]

It reads prompts of several lengths, and then takes one token at a time, feeding each step's
`present` back as `past`. With no file, the model is a quantized Llama with random weights, which by
default has the shape of SmolLM2-135M.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tensoregg
from benchmarks.contest import milliseconds, print_header, print_row

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], Feed]

# Each layer of bytes rounds its input, so two right results drift apart.
TOLERANCE = 0.2
# The other contestant's idle threads spin for a while.
SETTLING_SECONDS = 0.5
POSITIONS, LEAST_VOCABULARY = 8192, 1000
SHAPE = {"layers": 30, "heads": 9, "groups": 3, "head": 64, "hidden": 1536, "vocabulary": 49152}
WEIGHTS = {"bits": 4, "block": 32, "level": 4}


class Llama:
    """Its operators are those that onnxruntime-genai's builder writes."""

    def __init__(self, shape: argparse.Namespace) -> None:
        self.shape, self.width = shape, shape.heads * shape.head
        self._rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._stored: list[TensorProto] = []

    def model(self) -> onnx.ModelProto:
        shape = self.shape
        angles = np.arange(POSITIONS)[:, None] / 1e4 ** np.linspace(0, 1, shape.head // 2)
        tables = [self._constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
        seen = self._node("ReduceSum", "attention_mask", self._constant(np.array([1])), keepdims=0)
        last = self._node("Sub", seen, self._constant(np.array(1)))
        total = self._node("Shape", "attention_mask", start=1)
        lengths = [self._node("Cast", n, to=TensorProto.INT32) for n in (last, total)]
        x = self._node(
            "Gather", self._constant(self._normal(shape.vocabulary, self.width)), "input_ids"
        )
        for layer in range(shape.layers):
            x = self._node("Add", x, self._attention(self._norm(x), layer, *lengths, *tables))
            x = self._node("Add", x, self._perceptron(self._norm(x)))
        logits = self._linear(self._norm(x), self.width, shape.vocabulary)
        self._nodes.append(helper.make_node("Identity", [logits], ["logits"]))

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            names = (name for i in range(shape.layers) for name in _cache_names(prefix, i))
            extents = ["batch", shape.groups, length, shape.head]
            return [helper.make_tensor_value_info(x, TensorProto.FLOAT, extents) for x in names]

        inputs = [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "all"]),
            *caches("past_key_values", "old"),
        ]
        outputs = [onnx.ValueInfoProto(name="logits"), *caches("present", "all")]
        graph = helper.make_graph(self._nodes, "llama", inputs, outputs, self._stored)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def _attention(self, x: str, layer: int, *positions: str) -> str:
        shape, mixed = self.shape, f"mixed{layer}"
        packed = self._linear(x, self.width, self.width + 2 * shape.groups * shape.head)
        operands = [packed, "", "", *_cache_names("past_key_values", layer), *positions]
        settings = {"num_heads": shape.heads, "kv_num_heads": shape.groups, "do_rotary": 1}
        results = [mixed, *_cache_names("present", layer)]
        self._nodes.append(
            helper.make_node(
                "GroupQueryAttention", operands, results, domain="com.microsoft", **settings
            )
        )
        return self._linear(mixed, self.width, self.width)

    def _perceptron(self, x: str) -> str:
        gate, up = (self._linear(x, self.width, self.shape.hidden) for _ in range(2))
        gated = self._node("Mul", self._node("Mul", gate, self._node("Sigmoid", gate)), up)
        return self._linear(gated, self.shape.hidden, self.width)

    def _norm(self, x: str) -> str:
        gain = self._constant(1 + self._normal(self.width) / 8)
        return self._node("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=1e-5)

    def _linear(self, x: str, depth: int, columns: int) -> str:
        bits, block = self.shape.bits, self.shape.block
        blocks = -(-depth // block)
        codes = self._rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
        scales = self._normal(columns, blocks) * 2 / 2**bits / depth**0.5
        settings = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        settings |= {"accuracy_level": self.shape.level, "domain": "com.microsoft"}
        return self._node("MatMulNBits", x, *map(self._constant, (codes, scales)), **settings)

    def _normal(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32)

    def _constant(self, values: np.ndarray) -> str:
        self._stored.append(numpy_helper.from_array(values, f"w{len(self._stored)}"))
        return self._stored[-1].name

    def _node(self, operator: str, *operands: str, **attributes: Any) -> str:
        result = f"x{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, operands, [result], **attributes))
        return result


def _cache_names(prefix: str, layer: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for part in ("key", "value")]


class Turn(NamedTuple):
    prompt: float
    token: float
    """The median of its steps, in seconds."""
    logits: np.ndarray
    """Of the last step."""


def converse(run: Run, names: Sequence[str], past: Feed, prompt: int, steps: int) -> Turn:
    tokens = np.random.default_rng(prompt).integers(LEAST_VOCABULARY, size=(1, prompt + steps))
    time.sleep(SETTLING_SECONDS)
    ends, seconds = range(prompt, prompt + steps + 1), []
    for start, end in zip([0, *ends], ends, strict=False):
        feed = past | {
            "input_ids": tokens[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        started = time.perf_counter()
        results = run({name: feed[name] for name in names})
        seconds.append(time.perf_counter() - started)
        past = {name: results[name.replace("past_key_values", "present")] for name in past}
    return Turn(seconds[0], statistics.median(seconds[1:]), results["logits"][0, -1])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a decoder with `past_key_values` inputs")
    parser.add_argument("--prompts", type=int, nargs="+", default=[16, 200, 1000])
    parser.add_argument("--target")
    for name, default in {**SHAPE, **WEIGHTS, "steps": 32, "threads": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = parser.parse_args(arguments)
    source = settings.model or Llama(settings).model()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    session = onnxruntime.InferenceSession(settings.model or source.SerializeToString(), options)
    outputs, names = ([x.name for x in xs] for xs in (session.get_outputs(), session.get_inputs()))
    empty = {
        x.name: np.zeros((1, x.shape[1], 0, settings.head), np.float32)
        for x in session.get_inputs()
        if x.name.startswith("past_key_values")
    }
    program = tensoregg.compile(
        source, threads=settings.threads, target=settings.target, append_in_place=True
    )
    runs = program.run, lambda feed: dict(zip(outputs, session.run(None, feed), strict=True))
    for run in runs:
        converse(run, names, empty, 2, 2)
    print_header("tokens", "step", "tensoregg", "onnxruntime", "ratio")
    for length in settings.prompts:
        ours, theirs = (converse(run, names, empty, length, settings.steps) for run in runs)
        gap = np.linalg.norm(ours.logits - theirs.logits) / np.linalg.norm(theirs.logits)
        if not gap <= TOLERANCE:
            raise SystemExit(f"the logits are wrong after a prompt of {length} tokens")
        for step, a, b in zip(("prompt", "token"), ours, theirs, strict=False):
            print_row(str(length), step, milliseconds(a), milliseconds(b), f"{b / a:.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
