"""How each system runs a workload. Each gives a function that returns the list of results."""

from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import programs
from benchmarks.workloads import Workload

Run = Callable[[], Sequence[Any]]
Contestant = Callable[[Workload, int], Run]


def tensoregg(
    workload: Workload, threads: int, without: Sequence[str] = (), *, tune: bool = False
) -> Run:
    import tensoregg

    rules = tensoregg.rules.DEFAULT - without
    program = workload.given_to(tensoregg.compile, threads=threads, rules=rules, tune=tune)
    if workload.is_model:
        return lambda: list(program.run(workload.feed).values())
    return _calling(program, workload.feed.values())


def onnxruntime(workload: Workload, threads: int) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(workload.source, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, workload.feed)


def openvino(workload: Workload, threads: int) -> Run:
    import openvino
    from openvino import properties

    model = openvino.Core().read_model(workload.source)
    model.reshape({name: openvino.PartialShape(x.shape) for name, x in workload.feed.items()})
    # Left to itself, it computes in bfloat16 on a CPU that can.
    float32 = {properties.hint.inference_precision: openvino.Type.f32}
    compiled = openvino.compile_model(
        model, "CPU", float32 | {properties.inference_num_threads: threads}
    )
    return lambda: compiled(workload.feed, share_inputs=True, share_outputs=True).to_tuple()


def numpy(workload: Workload, threads: int) -> Run:
    return _calling(workload.source, workload.feed.values())


def jax(workload: Workload, threads: int) -> Run:
    import jax

    jax.config.update("jax_enable_x64", True)
    programs.np = jax.numpy  # this process is JAX's alone
    compiled = jax.jit(workload.source)
    return _calling(
        lambda *xs: compiled(*xs).block_until_ready(), map(jax.device_put, workload.feed.values())
    )


def torch(workload: Workload, threads: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    return _calling(torch.compile(workload.source, fullgraph=True), workload.feed.values())


def _calling(function: Callable, arguments: Any) -> Run:
    arguments = tuple(arguments)
    return lambda: [function(*arguments)]


# By the name of the package that each needs.
MODEL_PEERS: dict[str, Contestant] = {"onnxruntime": onnxruntime, "openvino": openvino}
PROGRAM_PEERS: dict[str, Contestant] = {"numpy": numpy, "jax": jax, "torch": torch}
