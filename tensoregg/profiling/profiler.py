"""Times each kernel inside real calls, in a twin of the program that reads the clock."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from tensoregg.codegen.emit.entry import stamps_per_thread
from tensoregg.codegen.generate import Generated, generate
from tensoregg.codegen.report import KernelInfo
from tensoregg.codegen.work import Work
from tensoregg.driver.pipeline import Compiled
from tensoregg.driver.probing import cached_library
from tensoregg.driver.progress import progress
from tensoregg.egraph import CostModel
from tensoregg.ir import TensorType, ops
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.hinted import Hinted
from tensoregg.profiling.report import KernelProfile, Profile
from tensoregg.profiling.roofline import Roofline, roofline
from tensoregg.runtime.executable import Executable

# Calls are timed for this long, within these counts, after one that warms the caches.
SECONDS, MIN_RUNS, MAX_RUNS = 0.5, 3, 1000
NANOSECOND = 1e-9

Twin = Callable[..., object]


def profile(compiled: Compiled, arrays: Sequence[np.ndarray]) -> Profile:
    """The profile of `compiled.call(*arrays)`."""
    compiled = compiled.plain
    compiled.call(*arrays)  # any complaint about the arrays or the target comes before the wait
    options = compiled.options
    with progress(len(compiled.graph.terms)) as announce:
        announce("adding timers")
        generated = generate(
            compiled.best, options.cpu, options.threads, options.precision, timed=True
        )
        shape = generated.layout.threads, stamps_per_thread(len(generated.kernels))
        twin = _loaded(generated, compiled, TensorType(INT64, shape))
        announce("timing kernels")
        roof = roofline(options.target, options.threads)
        runs, calls = _timed_runs(twin.function(), arrays, shape, len(generated.kernels))
    model = options.cost_model or CostModel()
    rates = model.rates(Hinted(twin.latest_sizes).graph(compiled.graph), options.machine)
    assert generated.work is not None
    works = generated.work(twin.latest_sizes)
    # A call reads each weight once, so all the others pass through the caches before its next turn.
    weights = sum(work.weight_bytes for work in works)
    weights = min(weights, generated.layout.weight_bytes)
    medians = np.median(runs, axis=0).tolist()

    def predicted(work: Work) -> float:
        spared = 0.0 if options.cost_model else sum(map(rates.spared, work.passed))
        return max(sum(runs * model.stage(stage, rates) for stage, runs in work.stages) - spared, 0)

    kernels = (
        _judged(info, work, count, seconds, predicted(work), roof, weights)
        for info, work, count, seconds in zip(generated.kernels, works, calls, medians, strict=True)
    )
    return Profile(tuple(kernels), len(runs), roof)


def _loaded(generated: Generated, compiled: Compiled, stamps: TensorType) -> Executable:
    library = cached_library(generated.source.units, generated.flags, generated.layout.threads)
    inputs = {x.op.name: x.type for x in compiled.graph.inputs if isinstance(x.op, ops.Input)}
    unused_name = "stamps" + "_" * max(map(len, inputs), default=0)
    inputs = {unused_name: stamps} | inputs
    return Executable(library, generated.layout, inputs, compiled.weights)


def _timed_runs(
    twin: Twin, arrays: Sequence[np.ndarray], shape: tuple[int, int], kernels: int
) -> tuple[list[np.ndarray], list[int]]:
    """The seconds of each kernel in each run, and its calls. It ends when its last thread does."""
    stamps = np.zeros(shape, INT64)
    twin(stamps, *arrays)
    has_laps, extras = stamps[0, kernels + 1], stamps[0, kernels + 2 : 2 * kernels + 2]
    runs: list[np.ndarray] = []
    deadline = time.perf_counter() + SECONDS
    while len(runs) < MIN_RUNS or (len(runs) < MAX_RUNS and time.perf_counter() < deadline):
        twin(stamps, *arrays)
        ends = stamps[:, 1 : kernels + 1].max(axis=0)
        starts = np.append(stamps[0, 0], ends)[:kernels]
        runs.append((ends - (starts if has_laps else np.maximum(starts, extras))) * NANOSECOND)
    return runs, extras.tolist() if has_laps else [1] * kernels


def _judged(
    info: KernelInfo,
    work: Work,
    calls: int,
    seconds: float,
    predicted: float,
    roof: Roofline,
    weights: int,
) -> KernelProfile:
    computing = roof.computing(work.operations)
    moving = roof.moving(work.weight_bytes, weights) + roof.moving(work.data_bytes, work.data_bytes)
    return KernelProfile(
        **vars(info),
        calls=calls,
        seconds=seconds,
        predicted_seconds=float(calls * predicted),
        flops=calls * sum(work.operations.values()),
        bytes=calls * (work.weight_bytes + work.data_bytes),
        roof_seconds=calls * max(computing, moving),
        bound="compute" if computing > moving else "memory",
    )
