"""tensoregg: an e-graph optimizer that compiles tensor programs to C."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensoregg.support import collector as _collector

with _collector.paused(is_lasting=True):
    from tensoregg import nn, rules
    from tensoregg.api import compile, jit, optimize
    from tensoregg.driver.lending import lend_stages as _lend_stages
    from tensoregg.egraph import CostModel, Limits
    from tensoregg.errors import Error, UnsupportedError
    from tensoregg.frontend.numpy.outside import outside
    from tensoregg.programs.expression import einstein_v2
    from tensoregg.programs.loading import load
    from tensoregg.programs.program import Program

if TYPE_CHECKING:
    from tensoregg.session import InferenceSession

__all__ = [
    "CostModel",
    "Error",
    "InferenceSession",
    "Limits",
    "Program",
    "UnsupportedError",
    "compile",
    "einstein_v2",
    "jit",
    "load",
    "nn",
    "optimize",
    "outside",
    "rules",
]

_lend_stages()

# Stored pickles name these modules as they stood at the top of the package.
for _moved in ("programs.function", "programs.model", "programs.expression", "driver.options"):
    sys.modules[f"{__name__}.{_moved.partition('.')[2]}"] = import_module(f"{__name__}.{_moved}")


def __getattr__(name: str) -> Any:
    """What is slow to import waits until it is asked for."""
    if name == "onnx_backend":
        return import_module("tensoregg.onnx_backend")
    if name == "InferenceSession":
        return import_module("tensoregg.session").InferenceSession
    if name == "__version__":
        return import_module("importlib.metadata").version("tensoregg")
    raise AttributeError(f"module 'tensoregg' has no attribute {name!r}")
