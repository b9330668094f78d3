"""A model compiled once with open sizes, beside the same model compiled for one shape.

    python -m benchmarks.open_sizes MODEL.onnx --shape image=1,3,224,224

The memory is the resident set of a fresh process, with a warm cache, after many requests. In each,
every open size is drawn between half of the given one and the whole of it, and a batch from 1 to 3.
It needs Linux.
"""

import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import contestants
from benchmarks.contest import Timing, contest, milliseconds, print_header, print_row
from benchmarks.contestants import Run
from benchmarks.workloads import Workload, argument_parser, chosen
from tensoregg.ir import dims
from tensoregg.ir.binding import bind
from tensoregg.programs.model import model_graph

Shapes = dict[str, tuple[int, ...]]
MAX_BATCH = 3


def with_open_sizes(workload: Workload, threads: int) -> Run:
    import tensoregg

    program = tensoregg.compile(workload.source, threads=threads)
    return lambda: list(program.run(workload.feed).values())


def requests(workload: Workload, count: int) -> Iterator[Shapes]:
    graph, rng = model_graph(workload.source), np.random.default_rng(0)
    given = bind(graph, [array.shape for array in workload.feed.values()])
    for _ in range(count):
        ends = {s: (1, MAX_BATCH) if n <= MAX_BATCH else (n // 2, n) for s, n in given.items()}
        sizes = {s: int(rng.integers(low, high + 1)) for s, (low, high) in ends.items()}
        yield {x.op.name: tuple(dims.substitute(n, sizes) for n in x.shape) for x in graph.inputs}


def resident(
    who: contestants.Contestant, workload: Workload, threads: int, shapes: list[Shapes]
) -> int:
    """In MiB. A contestant reads its workload's feed anew in each call."""
    feed = dict(workload.feed)
    run = who(replace(workload, feed=feed), threads)
    for request in shapes:
        feed.update((name, np.resize(workload.feed[name], x)) for name, x in request.items())
        run()
    return int(re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "--requests", type=int, default=200, help="shapes before the memory is read"
    )
    settings, failed = parser.parse_args(arguments), False
    print_header("model", "static", "open", "open / static", "resident", "ONNX Runtime's")
    for workload in chosen(settings):
        rivals = {"static": contestants.tensoregg, "open": with_open_sizes}
        static, opened = contest(workload, rivals, settings).values()
        if not (isinstance(static, Timing) and isinstance(opened, Timing)):
            print_row(workload.name, str(static), str(opened))
            failed = True
            continue
        shapes, memory = list(requests(workload, settings.requests)), []
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TENSOREGG_CACHE"] = cache
            for who, some in [
                (with_open_sizes, []),
                (with_open_sizes, shapes),
                (contestants.onnxruntime, shapes),
            ]:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    memory.append(
                        process.submit(resident, who, workload, settings.threads, some).result()
                    )
        times = milliseconds(static.seconds), milliseconds(opened.seconds)
        ratio = f"{opened.seconds / static.seconds:.2f}"
        print_row(workload.name, *times, ratio, *(f"{size} MiB" for size in memory[1:]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
