"""Rewrite rules: the language that they are written in, their checker, and the built-in ones."""

from typing import TYPE_CHECKING

from tensoregg.rules import (
    activations,
    contractions,
    convolution,
    dsl,
    folding,
    gathers,
    identities,
    layout,
    linear_algebra,
    normalization,
    quantization,
    reductions,
    scalars,
    slices,
    transposed_convolution,
    views,
    winograd,
)
from tensoregg.rules.dsl import *
from tensoregg.rules.dsl import Rule, RuleSet

_TOPICS = (
    scalars,
    identities,
    activations,
    views,
    layout,
    slices,
    gathers,
    reductions,
    contractions,
    normalization,
    linear_algebra,
    folding,
    convolution,
    transposed_convolution,
    winograd,
    quantization,
)

DEFAULT = RuleSet(
    value for topic in _TOPICS for value in vars(topic).values() if isinstance(value, Rule)
)

__all__ = ["DEFAULT", "check"]
__all__ += dsl.__all__

if TYPE_CHECKING:
    from tensoregg.rules.checker.verdict import check
else:

    def __getattr__(name):
        """Importing the checker takes as long as defining every rule, and few programs need it."""
        if name != "check":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tensoregg.rules.checker.verdict import check

        return check
