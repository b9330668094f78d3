"""Loads a compiled library and calls it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from tensoregg.ir import TensorType
from tensoregg.machine.layout import Layout
from tensoregg.runtime import library
from tensoregg.runtime.memory import ResultPool, allocate

# From this size on, a result is worth aligning, and malloc may map and unmap it on every call.
POOLED_BYTES = 1 << 16


class Executable:
    """A loaded program. Threads may call it at once: each call borrows an arena of its own."""

    def __init__(
        self, path: Path, layout: Layout, inputs: Mapping[str, TensorType], weights: np.ndarray
    ) -> None:
        self._library = library.Library(path)
        self._run, self._pointer = self._library.run, library.pointer_maker()
        self._layout, self._inputs = layout, dict(inputs)
        self._types = [(x.dtype, x.shape) for x in inputs.values()]
        self._makers = [_maker(output) for output in layout.outputs]
        self._weights, self._weights_pointer = weights, self._pointer(weights)
        self._arenas: list[Any] = []

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        try:
            is_plain = [(array.dtype, array.shape) for array in arrays] == self._types
            pointers = list(map(self._pointer, arrays if is_plain else self._conformed(arrays)))
        except (AttributeError, TypeError, ValueError, BufferError):
            pointers = list(map(self._pointer, self._conformed(arrays)))
        results = [make() for make in self._makers]
        pointers += map(self._pointer, results)
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = self._pointer(allocate(self._layout.arena_bytes))
        threads = 1 if library.has_lost_threads else self._layout.threads
        self._run(pointers, self._weights_pointer, arena, threads)
        self._arenas.append(arena)
        return self._checked(results) if self._layout.index_extents else results

    def _conformed(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """The arguments, row-major, or an error that says how one differs from what is expected."""
        if len(arrays) != len(self._inputs):
            raise ArgumentError(
                f"the program takes {len(self._inputs)} array(s) ({', '.join(self._inputs)}), "
                f"but was given {len(arrays)}"
            ) from None
        conformed = []
        for (name, expected), given in zip(self._inputs.items(), arrays, strict=True):
            array = np.asarray(given)
            if array.dtype.newbyteorder("=") != expected.dtype:
                raise DTypeError(
                    f"input {name!r} is {array.dtype}, but the program was compiled for "
                    f"{expected.dtype}. Use .astype(np.{expected.dtype}), or compile again."
                ) from None
            if array.shape != expected.shape:
                raise ShapeError(
                    f"input {name!r} has shape {array.shape}, but the program was compiled for "
                    f"{expected.shape}. Reshape it, or compile again for the new shape."
                ) from None
            conformed.append(np.asarray(array, expected.dtype, order="C"))
        return conformed

    def _checked(self, results: list[np.ndarray]) -> list[np.ndarray]:
        """The program's own results, unless the extremes that follow them show a bad index."""
        count = len(results) - 2 * len(self._layout.index_extents)
        for i, extreme in enumerate(results[count:]):
            index, extent = extreme.item(), self._layout.index_extents[i // 2]
            if not -extent <= index < extent:
                raise OutOfRangeError.of(index, extent)
        return results[:count]


def _maker(result: TensorType) -> Callable[[], np.ndarray]:
    if result.nbytes >= POOLED_BYTES:
        return ResultPool(result)
    return partial(np.empty, result.shape, result.dtype)
