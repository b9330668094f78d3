"""Which axes of the caller's arrays are open: those that `shapes=` names, or that have changed."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensoregg.errors import ArgumentError, ShapeError
from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.ir import Shape


class Open(NamedTuple):
    name: str
    """That of its symbol."""
    usual: int
    """The greatest extent that it is known to have had."""


class OpenAxes:
    """What is declared of one function's arrays, and what its traces have seen of them."""

    def __init__(self, shapes: Any = None) -> None:
        if not isinstance(shapes := {} if shapes is None else shapes, Mapping):
            raise ArgumentError(f"shapes must map the names of arrays to shapes, but is {shapes!r}")
        self.declared = {path: _dimensions(path, shape) for path, shape in shapes.items()}
        self._ranges: dict[tuple[str, bool, int, int], tuple[int, int]] = {}

    @property
    def may_be_open(self) -> bool:
        return bool(self.declared or self._ranges)

    def of(self, source: Source, shape: Shape) -> dict[int, Open]:
        if source.is_argument and source.path in self.declared:
            named = enumerate(self.declared[source.path])
            return {axis: Open(name, 0) for axis, name in named if isinstance(name, str)}
        found, prefix = {}, "" if source.is_argument else "captured "
        for axis, extent in enumerate(shape):
            key = source.path, source.is_argument, len(shape), axis
            low, high = self._ranges.get(key, (extent, extent))
            low, high = self._ranges[key] = min(low, extent), max(high, extent)
            if low < high:
                found[axis] = Open(f"{prefix}{source.path}.shape[{axis}]", high)
        return found

    def check(self, path: str, shape: Shape, named: dict[str, tuple[int, str]]) -> None:
        """Refuse a shape that is not as declared. `named` gathers the names' values in one call."""
        declared = self.declared[path]
        pairs = list(zip(shape, declared, strict=False))
        if len(shape) != len(declared) or any(n != m for n, m in pairs if not isinstance(m, str)):
            raise ShapeError(f"{path} has shape {shape}, but shapes= gives it as {declared}")
        for axis, (extent, name) in enumerate(pairs):
            if isinstance(name, str):
                place = f"axis {axis} of {path}"
                first, where = named.setdefault(name, (extent, place))
                if first != extent:
                    raise ShapeError(f"{name!r} is {first} at {where}, but {extent} at {place}")


def _dimensions(path: str, shape: Any) -> tuple[int | str, ...]:
    """An axis that is left open with None gets a name of its own."""
    try:
        if not isinstance(shape, str):
            return tuple(
                (n or f"{path}.shape[{axis}]") if isinstance(n, str | None) else operator.index(n)
                for axis, n in enumerate(shape)
            )
    except TypeError:
        pass
    raise ArgumentError(f"the shape for {path!r} must hold integers, names or None: {shape!r}")
