"""Measure kernels against the machine's peak, and the cost model against the clock.

    python -m benchmarks.kernels                  every table
    python -m benchmarks.kernels --only matmul    or conv, int8, predictions

Weights are constants, convolutions are channels-last, and no rule is applied, so that each row is
one contraction as written. The peak is measured again beside each row, as the clock wanders.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import tensoregg
from benchmarks.contest import check, milliseconds, print_header, print_row
from benchmarks.networks import NETWORKS
from benchmarks.workloads import cores
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.frontend.samples import sample_inputs
from tensoregg.ir import Fn, Graph, Term, apply, build, ops
from tensoregg.ir.interpreter import interpret
from tensoregg.profiling import Profile, profiler, roofline

# A prediction counts as right if it is within this share of the measured time.
TOLERANCE = 0.25


def matmul(rows: int, depth: int, columns: int, batch: tuple[int, ...] = ()) -> Graph:
    """With a `batch`, the second operand is an input too, as in attention."""
    a = build.placeholder("a", np.float32, (*batch, rows, depth))
    if not batch:
        return Graph((a,), (a @ _weights(depth, columns),))
    b = build.placeholder("b", np.float32, (*batch, depth, columns))
    return Graph((a, b), (a @ b,))


def conv(side: int, inputs: int, outputs: int, kernel: int, stride: int = 1, n: int = 1) -> Graph:
    x = build.placeholder("x", np.float32, (n, side, side, inputs))
    return Graph((x,), (_convolved(x, _weights(kernel, kernel, inputs, outputs), stride),))


def quantized_conv(n: int, side: int, inputs: int, outputs: int, kernel: int) -> Graph:
    """Bytes in and out: a bias, a scale, rounding and clipping follow the sum."""
    rng = np.random.default_rng(0)
    x = build.placeholder("x", np.uint8, (n, side, side, inputs))
    w = build.constant(rng.integers(-127, 128, (kernel, kernel, inputs, outputs), np.int8))
    bias = build.constant(rng.integers(-999, 999, outputs, np.int32))
    scale = build.constant(rng.uniform(1e-4, 1e-3, outputs), np.float32)
    sums = _convolved(x.astype(np.int32), w.astype(np.int32), 1) + bias
    steps = apply(Fn.RINT, sums.astype(np.float32) * scale)
    return Graph((x,), (build.minimum(build.maximum(steps, 0), 255).astype(np.uint8),))


CONTRACTIONS: dict[str, dict[str, Callable[[], Graph]]] = {
    "matmul": {
        "1024x1024 @ 1024x1024": partial(matmul, 1024, 1024, 1024),
        "2048x2048 @ 2048x2048": partial(matmul, 2048, 2048, 2048),
        "128x768 @ 768x3072": partial(matmul, 128, 768, 3072),
        "49x512 @ 512x2048": partial(matmul, 49, 512, 2048),
        "1x2048 @ 2048x1000": partial(matmul, 1, 2048, 1000),
        "12 of 128x32 @ 32x128": partial(matmul, 128, 32, 128, (12,)),
        "12 of 128x128 @ 128x32": partial(matmul, 128, 128, 32, (12,)),
        "197x333 @ 333x511": partial(matmul, 197, 333, 511),
    },
    "conv": {
        "3x3, 8x56x56x128 to 128": partial(conv, 56, 128, 128, 3, n=8),
        "3x3, 56x56x64 to 64": partial(conv, 56, 64, 64, 3),
        "3x3, 7x7x512 to 512": partial(conv, 7, 512, 512, 3),
        "7x7/2, 224x224x3 to 64": partial(conv, 224, 3, 64, 7, 2),
        "3x3/2, 224x224x3 to 32": partial(conv, 224, 3, 32, 3, 2),
        "3x3, 37x37x45 to 77": partial(conv, 37, 45, 77, 3),
    },
    "int8": {
        "1x1, 16x14x14x256 to 1024": partial(quantized_conv, 16, 14, 256, 1024, 1),
        "3x3, 16x14x14x256 to 256": partial(quantized_conv, 16, 14, 256, 256, 3),
    },
}


def predicted_share(profile: Profile) -> float:
    """The share of the time spent in kernels whose time the cost model predicts well."""
    close = (
        kernel.seconds
        for kernel in profile.kernels
        if abs(kernel.predicted_seconds - kernel.seconds) <= TOLERANCE * kernel.seconds
    )
    return sum(close) / profile.seconds


def print_contractions(table: str, options: Options) -> None:
    unit = "int8" if table == "int8" else "float32"
    print_header(table.ljust(25), "time", "GFLOP/s", f"{unit} peak", "of the peak", "of the roof")
    for name, make in CONTRACTIONS[table].items():
        graph = make()
        compiled, arrays = pipeline.build(graph, options), sample_inputs(graph)
        check(compiled.call(*arrays), interpret(graph, arrays), 1e-5)
        profile = profiler.profile(compiled, arrays)
        peak = roofline.measure(options.target, options.threads).peaks[unit]
        rate = _operations(graph) / profile.seconds
        roof = sum(kernel.roof_seconds for kernel in profile.kernels) / profile.seconds
        figures = f"{rate / 1e9:.0f}", f"{peak / 1e9:.0f}", f"{rate / peak:.0%}", f"{roof:.0%}"
        print_row(name.ljust(25), milliseconds(profile.seconds), *figures)


def print_predictions(threads: int, target: str | None) -> None:
    print_header("model", "measured", "predicted", f"time predicted within {TOLERANCE:.0%}")
    for name, make in NETWORKS.items():
        profile = tensoregg.compile(make(), threads=threads, target=target).profile()
        times = map(milliseconds, (profile.seconds, profile.predicted_seconds))
        print_row(name, *times, f"{predicted_share(profile):.0%}")


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    tables = [*CONTRACTIONS, "predictions"]
    parser.add_argument("--only", choices=tables, action="append")
    parser.add_argument("--threads", type=int, default=len(cores()))
    parser.add_argument("--target", help="such as avx2")
    settings = parser.parse_args(command_line)
    options = Options.of(threads=settings.threads, target=settings.target, rules=[])
    for table in settings.only or tables:
        if table in CONTRACTIONS:
            print_contractions(table, options)
        else:
            print_predictions(settings.threads, settings.target)
        print()
    return 0


def _weights(*shape: int) -> Term:
    return build.constant(np.random.default_rng(0).standard_normal(shape, np.float32))


def _convolved(x: Term, w: Term, stride: int) -> Term:
    pads = (w.shape[0] // 2,) * 2
    return build.conv(x, w, strides=(stride, stride), low=pads, high=pads, channels_last=True)


def _operations(graph: Graph) -> int:
    """Of the contraction alone: its tail counts in the time, and not in the work."""
    contractions = (term for term in graph.terms if isinstance(term.op, ops.MatMul | ops.Conv))
    return sum(2 * term.size * math.prod(term.traits.summed) for term in contractions)


if __name__ == "__main__":
    sys.exit(main())
