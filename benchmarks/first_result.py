"""Time a first result from an empty cache, and a start from a full one, beside ONNX Runtime.

    python -m benchmarks.first_result [NETWORK | MODEL.onnx ...] [--threads N] [--beside CHECKOUT]

Each figure is a fresh process's. A first result includes importing tensoregg, and its CPU seconds
include the C compiler and egglog. A start is `compile`, or the making of a session, with the import
apart. A file's inputs are in the `.npz` beside it, or else are zeros of their declared shapes.
`--beside` also times the first result of another checkout of tensoregg.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.networks import NETWORKS

_CHILD = """
import json, os, sys, time
import numpy as np
who, path, inputs, threads = sys.argv[1:]
feed, marks = dict(np.load(inputs)), []
def mark():
    marks.append((time.perf_counter(), time.process_time() + sum(os.times()[2:4])))
mark()
runtime = __import__(who)
mark()
if who == "tensoregg":
    shapes = {name: x.shape for name, x in feed.items()}
    run, arguments = runtime.compile(path, shapes=shapes, threads=int(threads)).run, [feed]
else:
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = int(threads), 3
    run, arguments = runtime.InferenceSession(path, options).run, [None, feed]
mark()
run(*arguments)
mark()
print(json.dumps(marks))
"""


def steps(who: str, model: Path, inputs: Path, threads: int, **environment: str) -> np.ndarray:
    """The seconds, and the CPU seconds, to import, to open the model and to run it."""
    command = [sys.executable, "-P", "-c", _CHILD, who, model, inputs, str(threads)]
    printed = subprocess.check_output(command, env=os.environ | environment)
    return np.diff(json.loads(printed), axis=0)


def files(name: str, folder: Path) -> tuple[Path, Path]:
    """The model and its inputs."""
    model = Path(name)
    if name in NETWORKS:
        onnx.save(NETWORKS[name](), model := folder / "model.onnx")
    if (inputs := model.with_suffix(".npz")).exists():
        return model, inputs
    graph = onnx.load(model, load_external_data=False).graph
    stored, zeros = {tensor.name for tensor in graph.initializer}, {}
    for x in (x for x in graph.input if x.name not in stored):
        kind = x.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        zeros[x.name] = np.zeros([d.dim_value or 1 for d in kind.shape.dim], dtype)
    np.savez(inputs := folder / "inputs.npz", **zeros)
    return model, inputs


def row(name: str, threads: int, beside: Path | None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work = *files(name, Path(folder)), threads
        ours = {"PYTHONPATH": str(Path(__file__).parents[1]), "TENSOREGG_CACHE": f"{folder}/ours"}
        firsts = [steps("tensoregg", *work, **ours)]
        starts = [steps("tensoregg", *work, **ours), steps("onnxruntime", *work)]
        if beside:
            theirs = {"PYTHONPATH": str(beside), "TENSOREGG_CACHE": f"{folder}/theirs"}
            firsts.append(steps("tensoregg", *work, **theirs))
    figures = [start[step] for step in (1, 0) for start in starts]
    cells = [f"{wall:.2f} ({cpu:.2f})" for wall, cpu in figures]
    cells += [f"{wall:.1f} ({cpu:.1f})" for wall, cpu in (first.sum(0) for first in firsts)]
    return f"| {' | '.join([Path(name).stem, *cells])} |"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(NETWORKS))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--beside", type=Path)
    arguments = parser.parse_args(argv)
    heads = ["Start", "A session", "Import", "ONNX Runtime's", "First result"]
    heads += ["The other checkout's"] * bool(arguments.beside)
    print(f"| Seconds (CPU seconds) | {' | '.join(heads)} |\n| --- |{' ---: |' * len(heads)}")
    for name in arguments.models:
        print(row(name, arguments.threads, arguments.beside), flush=True)


if __name__ == "__main__":
    main()
