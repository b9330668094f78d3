"""What `compile` returns, whatever it was given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensoregg.codegen.report import KernelInfo
from tensoregg.egraph import Explanation
from tensoregg.pipeline import Compiled
from tensoregg.rules import Rule


class Program(ABC):
    """A compiled program. Threads may share one."""

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the program, with arguments and results as its source has them."""

    @abstractmethod
    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Run the program on inputs given by name, and return its outputs by name."""

    @abstractmethod
    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Valid random inputs for `run`."""

    @abstractmethod
    def _compiled(self) -> Compiled:
        """The variant that was built last."""

    @property
    def c_source(self) -> str:
        """The generated C, as one translation unit."""
        return self._compiled().c_source

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """The kernels, in the order in which they run."""
        return self._compiled().kernels

    def explain(self, rule: Rule | str | None = None) -> Explanation:
        """What the optimizer did, or with `rule`, what became of that rule."""
        return self._compiled().explain(rule)
