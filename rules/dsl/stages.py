"""What the author of a rule needs of other stages. They lie above the rules, and lend it here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.ir import Graph, Term


@dataclass(init=False)
class Stages:
    numpy: Callable[[Callable[..., Any], Any, Any, Callable[[Term, Any], Any]], Any]
    """Calls a function of arrays on terms, with the NumPy front end."""
    compiled: Callable[[Graph], Callable[..., Sequence[np.ndarray]]]
    """A graph as it stands, in C."""
    seconds: Callable[[Graph, Iterable[Any] | None], float]
    """A graph's estimated time after these rules, at any precision; or with None, as it stands."""


STAGES = Stages()
