"""What generated code expects of whoever calls it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.ir.types import TensorType

ENTRY_POINT = "void tensoregg_run(void *const *arguments, char *weights, char *arena, int threads)"


@dataclass(frozen=True)
class Layout:
    """`arguments` points at each input and then at each output, all row-major."""

    outputs: tuple[TensorType, ...]
    """The program's results, and then the least and the greatest index of each check."""
    index_extents: tuple[int, ...]
    """For each check, the extent that its indices must lie within for the results to count."""
    weight_bytes: int
    arena_bytes: int
    threads: int
    """The most that can be kept busy, and that the arena has scratch for."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"outputs": [[x.dtype.name, x.shape] for x in self.outputs]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layout":
        outputs = tuple(
            TensorType(np.dtype(name), tuple(shape)) for name, shape in fields["outputs"]
        )
        extents = tuple(fields["index_extents"])
        return cls(
            outputs, extents, fields["weight_bytes"], fields["arena_bytes"], fields["threads"]
        )
