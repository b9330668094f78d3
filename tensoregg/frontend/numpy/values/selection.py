"""`x[mask]`, which is left as `x` and the mask until its elements have to be moved together."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.recording import apply, current
from tensoregg.frontend.numpy.sizes import Body
from tensoregg.frontend.numpy.values.array import Traced, shown
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer, known
from tensoregg.frontend.numpy.values.methods import Methods
from tensoregg.frontend.numpy.values.symbolic import (
    UFUNC_OF_OPERATOR,
    attribute_for_caller,
)
from tensoregg.ir import Term, build, ops
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.types import replaced, without


class Selection(Methods):
    """The slices of `whole` along `axis` for which `keep` is true. The others are computed too."""

    def __init__(self, whole: Term | Traced, keep: Term, axis: int = 0) -> None:
        self.array = whole if isinstance(whole, Traced) else Traced.array(whole)
        self.keep = keep
        self.axis = axis
        self._packings: list[tuple[list[Body], Traced]] = []

    @property
    def whole(self) -> Term:
        return self.array.term

    @property
    def mask(self) -> Term:
        """`keep`, in a shape that broadcasts against `whole`."""
        return self.keep.reshape(replaced((1,) * self.ndim, self.axis, self.keep.size))

    @property
    def count(self) -> Term:
        return _count(self.keep)

    @property
    def is_known(self) -> bool:
        return False

    @property
    def _packed(self) -> Traced | None:
        """A size that was read in a loop or a branch means nothing outside it."""
        bodies = current().sizes.bodies
        return next((x for inside, x in self._packings if inside == bodies[: len(inside)]), None)

    @property
    def is_packed(self) -> bool:
        return self._packed is not None

    def packed(self) -> Traced:
        """The selection as an array. It is a view, so a write to either shows in the other."""
        if (packed := self._packed) is None:
            positions, axis = positions_of(self.keep), self.axis

            def load() -> Term:
                is_iota = isinstance(self.whole.op, ops.Iota)
                return positions if is_iota else build.gather(self.whole, positions, axis)

            def store(kept: Term) -> None:
                rows = build.scatter(
                    self.whole.moveaxis(axis, 0), positions, kept.moveaxis(axis, 0)
                )
                self.array.store(rows.moveaxis(0, axis))

            packed = Traced(DerivedBuffer(load, store))
            self._packings.append(([*current().sizes.bodies], packed))
        return packed

    def concrete(self, need: str, remedy: str) -> Any:
        return self.packed().concrete(need, remedy)

    def operate_in_place(self, function: Callable[..., Any], other: Any) -> Any:
        apply(UFUNC_OF_OPERATOR[function], self, other, out=self)
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        if self._packed is not None:
            return self._packed.shape
        shape = self.array.shape
        return (*shape[: self.axis], Traced.python(self.count), *shape[self.axis + 1 :])

    @property
    def size(self) -> Any:
        rest = math.prod(without(self.whole.shape, (self.axis,)))
        return self.shape[self.axis] if rest == 1 else self.shape[self.axis] * shown(rest)

    @property
    def T(self) -> "Selection":
        return Selection(self.array.T, self.keep, self.ndim - 1 - self.axis)

    def __len__(self) -> int:
        return len(self.packed())

    def __iter__(self) -> Iterator[Any]:
        if self.axis:
            return (self[i] for i in range(self.whole.shape[0]))
        return iter(self.packed())

    __getattribute__ = attribute_for_caller

    @property
    def placeholder(self) -> str:
        extents = ("?" if a == self.axis else str(n) for a, n in enumerate(self.whole.shape))
        return f"<traced {self.dtype}[{', '.join(extents)}]>"


def positions_of(keep: Term) -> Term:
    """Where a vector is true. A first trace specialises on one that does not depend on data."""
    recording = current()
    is_fixed = keep.is_known or (keep.type.is_static and not recording.sizes.are_open)
    if is_fixed and (mask := recording.specialise(keep)) is not None:
        return known(np.flatnonzero(mask))
    return build.nonzero(keep, recording.sizes.of_data(_count(keep), keep.size))


def _count(keep: Term) -> Term:
    return keep.astype(INT64).sum()
