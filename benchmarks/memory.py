"""The resident memory and the start-up time of a loaded model, beside ONNX Runtime's.

    python -m benchmarks.memory MODEL.onnx [--shape image=1x3x224x224]

Each row is a fresh process, which imports its package, loads the model and runs it three times.
"Ready" is the time from the import to the first result. "Resident" is the process's resident set
after the runs, mapped files included, and "peak" is the most that it ever was. It needs Linux.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

RUNS = 3


def measure(how: str, model: Path, shapes: dict[str, list[int]], folder: Path) -> dict[str, Any]:
    import numpy as np

    started, feed = time.perf_counter(), folder / "feed.npz"
    if how == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        run = lambda arrays: session.run(None, arrays)  # noqa: E731
    else:
        import tensoregg

        is_saved = how == "tensoregg.load"
        program = (
            tensoregg.load(folder / "saved")
            if is_saved
            else tensoregg.compile(model, shapes=shapes)
        )
        run = program.run
        if not feed.exists():
            np.savez(feed, **program.sample_inputs())
    arrays = dict(np.load(feed))
    run(arrays)
    ready = time.perf_counter() - started
    for _ in range(RUNS - 1):
        run(arrays)
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    row = {
        "ready": ready,
        "resident": int(status["VmRSS"]) / 1024,
        "peak": int(status["VmHWM"]) / 1024,
    }
    if how != "onnxruntime":
        row["packed"] = sum(block.nbytes for block in program._compiled().weights) / 2**20
        if not (folder / "saved").exists():
            program.save(folder / "saved")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1x3x224x224")
    parser.add_argument("--cache", help="a cache to use and keep, in place of an empty one")
    arguments = parser.parse_args()
    pairs = (text.rsplit("=", 1) for text in arguments.shape)
    shapes = {name: list(map(int, extents.split("x"))) for name, extents in pairs}
    print(f"{arguments.model.name}: {arguments.model.stat().st_size / 2**20:.0f} MiB")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSOREGG_CACHE"] = arguments.cache or f"{folder}/cache"
        for how in ("first compile", "cached compile", "tensoregg.load", "onnxruntime"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                row = process.submit(measure, how, arguments.model, shapes, Path(folder)).result()
            packed = f", of which {row['packed']:.0f} are packed weights" if "packed" in row else ""
            print(
                f"  {how:15} ready in {row['ready']:5.2f} s, peak {row['peak']:4.0f} MiB, "
                f"resident {row['resident']:4.0f} MiB{packed}",
                flush=True,
            )


if __name__ == "__main__":
    main()
