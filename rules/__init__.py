"""Rewrite rules: the language that they are written in, their checker, and the built-in ones."""

from importlib import import_module
from inspect import isfunction
from typing import TYPE_CHECKING

from tensoregg.rules import dsl
from tensoregg.rules.dsl import *
from tensoregg.rules.dsl import Rule, RuleSet
from tensoregg.rules.dsl.arrays import taking_arrays
from tensoregg.rules.dsl.retired import former_names

# The pages of rules, in the order in which they are tried.
_TOPICS = (
    "scalars",
    "identities",
    "activations",
    "views",
    "layout",
    "slices",
    "demand",
    "gathers",
    "reductions",
    "windows",
    "order",
    "loops",
    "monotone",
    "outer",
    "contractions",
    "sparsity",
    "normalization",
    "linear_algebra",
    "solvers",
    "layers",
    "folding",
    "convolution",
    "transposed_convolution",
    "winograd",
    "fourier",
    "quantization",
    "storage",
)
_PAGES = [vars(import_module(f"{__name__}.{topic}")) for topic in _TOPICS]

DEFAULT = RuleSet(value for page in _PAGES for value in page.values() if isinstance(value, Rule))

# A pickle names a rule by its module, where a retired name now stands for its successor.
for _rule in DEFAULT:
    for _family, _name in former_names(_rule.name):
        _PAGES[_TOPICS.index(_family)].setdefault(_name, _rule)

# A user's rule holds arrays, where a built-in one holds terms. Guards take either as it is.
for _name in {*dsl.__all__} - {"operator", "prefer", "proved", "require", "rule"}:
    if isfunction(globals()[_name]):
        globals()[_name] = taking_arrays(globals()[_name])
        globals()[_name].__module__ = __name__

__all__ = ["DEFAULT", "check", "discover"]
__all__ += dsl.__all__

if TYPE_CHECKING:
    from tensoregg.rules.checker.verdict import check
    from tensoregg.rules.discovery.holes import discover
else:

    def __getattr__(name):
        """Importing the checker takes as long as defining every rule, and few programs need it."""
        modules = {"check": "checker.verdict", "discover": "discovery.holes"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{modules[name]}"), name)
