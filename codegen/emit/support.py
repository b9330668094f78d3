"""The C that kernels rely on: vector helpers, the team of threads, sorting and searching."""

from importlib.resources import files

import numpy as np

from tensoregg.codegen.emit.rows import extreme_function, sort_function
from tensoregg.codegen.loops.statements import Function
from tensoregg.codegen.simd import Simd
from tensoregg.ir import Fn
from tensoregg.machine.target import Target


class Support:
    """Remembers which definitions a program's kernels have asked for."""

    def __init__(self, target: Target) -> None:
        self.simd = Simd(target)
        self._functions: dict[str, str] = {}

    def sort(self, dtype: np.dtype, length: int, *, positions: bool) -> str:
        """The name of the function that sorts rows of `length` keys, or finds their order."""
        return self.function(sort_function(self.simd.register(dtype), length, positions=positions))

    def find_extreme(self, dtype: np.dtype, fn: Fn) -> str:
        """The name of the function that finds where a row's maximum or minimum lies."""
        return self.function(extreme_function(self.simd.register(dtype), fn))

    def find_true(self) -> str:
        """The name of the function that finds the true elements of a mask."""
        self._functions["find_true"] = header("nonzero.h")
        return "find_true"

    def function(self, function: Function) -> str:
        self._functions |= {text: text for text in function.definitions}
        return function.name

    def include(self, *names: str) -> None:
        """Puts these headers before every function."""
        self._functions |= {name: header(name) for name in names}

    def definitions(self) -> str:
        return "\n".join([self.simd.definitions(), header("kernel.h"), *self._functions.values()])


def header(name: str) -> str:
    """The text of a C file of this folder, such as "team.h" for threads or "clock.h" for timing."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
