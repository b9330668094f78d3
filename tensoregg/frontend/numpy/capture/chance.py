"""Whether a library's code, which a trace cannot see into, has drawn random numbers in it."""

import gc
import numbers
import pickle
import random
import threading
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls.steps import Constant, Steps, same
from tensoregg.frontend.numpy.diagnostics import Line
from tensoregg.ir import Graph

_DATA = (numbers.Number, str, bytes, np.ndarray, np.generic)
_MAX_SHOWN = 3


class Rerun:
    """A second run of a function, which must find what the first has, and move no generator.

    The first alone would miss a tossed coin, and the second a generator that is made in the run.
    """

    def __init__(self, graph: Graph, steps: Steps) -> None:
        self._found = _findings(graph, steps)
        is_alone = threading.active_count() == 1  # or the draws may be another thread's
        self._generators = _generators() if is_alone else []
        self._states = list(map(_state, self._generators))

    def check(self, graph: Graph, steps: Steps, libraries: dict[str, Line | None]) -> None:
        is_still = list(map(_state, self._generators)) == self._states
        if not is_still or not same(self._found, _findings(graph, steps)):
            names = [*libraries][-_MAX_SHOWN:]
            lines = dict.fromkeys(f"\n{libraries[name]}" for name in names if libraries[name])
            raise UnsupportedError(
                f"{' or '.join(names)} draws random numbers, or for another reason gives another "
                "result each time, and would run only once, when the function is compiled. Give "
                f"it a fixed seed, or call it outside and pass the result in.{''.join(lines)}"
            )


def _findings(graph: Graph, steps: Steps) -> list[Any]:
    values = [steps.result, *(x for step in (*steps.before, *steps.after) for x in step.operands)]
    constants = (x.value for x in values if isinstance(x, Constant))
    return [graph.digest, *(x for x in constants if issubclass(type(x), _DATA))]


def _generators() -> list[Any]:
    objects = gc.get_objects()
    kinds = {
        x for x in set(map(type, objects)) if issubclass(x, (np.random.BitGenerator, random.Random))
    }
    kinds -= {random.SystemRandom}
    return [x for x in objects if type(x) in kinds]


def _state(generator: Any) -> bytes:
    is_pythons = isinstance(generator, random.Random)
    return pickle.dumps(random.Random.getstate(generator) if is_pythons else generator.state)
