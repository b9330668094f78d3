"""What `compile` returns, whatever it was given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensoregg.codegen.report import KernelInfo
from tensoregg.egraph import Explanation
from tensoregg.frontend import samples
from tensoregg.pipeline import Compiled
from tensoregg.profiling import Profile, profiler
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

    @abstractmethod
    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        """The variant that a call with these arguments runs, and the arrays that it is given."""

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

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel, on the arguments of a call, or if there are none, on random inputs."""
        if args or kwargs:
            return profiler.profile(*self._bound(args, kwargs))
        compiled = self._compiled()
        return profiler.profile(compiled, samples.sample_inputs(compiled.graph))
