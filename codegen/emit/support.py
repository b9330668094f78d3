"""The C that kernels rely on: vector helpers, the team of threads, and sorting."""

from importlib.resources import files
from string import Template

import numpy as np

from tensoregg.codegen.simd import Simd
from tensoregg.machine.target import Target


class Support:
    """Remembers which definitions a program's kernels have asked for."""

    def __init__(self, target: Target) -> None:
        self.simd = Simd(target)
        self._sorts: dict[str, str] = {}

    def sort(self, dtype: np.dtype) -> str:
        """The name of the function that sorts keys of `dtype`."""
        name = f"sort_{dtype}"
        if name not in self._sorts:
            types = {"key": self.simd.element(dtype), "bits": f"uint{8 * dtype.itemsize}_t"}
            self._sorts[name] = Template(header("sort.h")).substitute(types, name=name)
        return name

    def definitions(self) -> str:
        return "\n".join([self.simd.definitions(), header("kernel.h"), *self._sorts.values()])


def header(name: str) -> str:
    """The text of a C file of this folder, such as "team.h" for threads or "clock.h" for timing."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
