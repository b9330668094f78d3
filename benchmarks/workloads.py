"""What can be timed, and the command line that chooses it."""

import argparse
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.networks import NETWORKS
from benchmarks.programs import PROGRAMS
from tensoregg import Error
from tensoregg.frontend.samples import sample_inputs
from tensoregg.programs.model import model_graph

_GROUPS = {"models": [*NETWORKS], "programs": [*PROGRAMS], "all": [*NETWORKS, *PROGRAMS]}


@dataclass(frozen=True)
class Workload:
    name: str
    source: Path | Callable
    """An ONNX file or a NumPy function."""
    feed: dict[str, np.ndarray]

    @property
    def is_model(self) -> bool:
        return isinstance(self.source, Path)

    def given_to(self, entry_point: Callable, **options: Any) -> Any:
        """The result of `tensoregg.compile` or `tensoregg.optimize` for this workload."""
        if self.is_model:
            options["shapes"] = {name: array.shape for name, array in self.feed.items()}
        return entry_point(self.source, *(() if self.is_model else self.feed.values()), **options)

    def reference(self) -> list[np.ndarray]:
        """The right results: NumPy's, ONNX Runtime's, or without that, ONNX's own evaluator's."""
        if not self.is_model:
            return [self.source(*self.feed.values())]
        if importlib.util.find_spec("onnxruntime"):
            from onnxruntime import InferenceSession as Evaluator
        else:
            from onnx.reference import ReferenceEvaluator as Evaluator
        return Evaluator(str(self.source)).run(None, self.feed)


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = ", ".join([*_GROUPS, *_GROUPS["all"]])
    parser.add_argument("workloads", nargs="+", type=_known, help=f"ONNX files, or any of: {known}")
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,224,224",
        help="the shape of an ONNX file's input, where the file leaves it open",
    )
    parser.add_argument("--inputs", type=Path, help="an .npz of inputs, in place of random ones")
    parser.add_argument("--threads", type=int, default=len(cores()))
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contestant")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="relative error allowed")
    return parser


def chosen(settings: argparse.Namespace) -> Iterator[Workload]:
    """The workloads that were asked for. A built-in model's file lasts until the next is made."""
    for name in (name for word in settings.workloads for name in _GROUPS.get(word, [word])):
        if name in PROGRAMS:
            yield Workload(name, PROGRAMS[name].function, PROGRAMS[name].arguments())
        elif name in NETWORKS:
            with tempfile.TemporaryDirectory() as folder:
                onnx.save(NETWORKS[name](), path := Path(folder, f"{name}.onnx"))
                yield Workload(name, path, _random_feed(path, {}))
        elif settings.inputs:
            yield Workload(Path(name).stem, Path(name), dict(np.load(settings.inputs)))
        else:
            yield Workload(Path(name).stem, Path(name), _random_feed(name, dict(settings.shape)))


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _random_feed(path: Path | str, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    try:
        graph = model_graph(path, shapes)
    except Error as error:
        raise SystemExit(f"{path}: {error}\nHere, shapes are given with --shape.") from None
    return {x.op.name: array for x, array in zip(graph.inputs, sample_inputs(graph), strict=True)}


def _known(word: str) -> str:
    if word in _GROUPS or word in _GROUPS["all"] or Path(word).is_file():
        return word
    raise argparse.ArgumentTypeError(f"{word!r} is no file, nor one of the workloads in --help")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    return name, tuple(int(extent) for extent in extents.split(",") if extent)
