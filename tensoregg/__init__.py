"""tensoregg: an e-graph optimizer that compiles tensor programs to C."""

from tensoregg import nn, rules
from tensoregg.api import compile, jit, optimize
from tensoregg.egraph import CostModel, Limits
from tensoregg.errors import Error, UnsupportedError
from tensoregg.expression import einstein_v2
from tensoregg.loading import load
from tensoregg.program import Program

__all__ = [
    "CostModel",
    "Error",
    "Limits",
    "Program",
    "UnsupportedError",
    "compile",
    "einstein_v2",
    "jit",
    "load",
    "nn",
    "optimize",
    "rules",
]
