"""`x[mask]`, whose length depends on the data, and so may never show."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.diagnostics import Line
from tensoregg.frontend.numpy.recording import apply, current
from tensoregg.frontend.numpy.values.array import Traced, shown
from tensoregg.frontend.numpy.values.symbolic import UFUNC_OF_OPERATOR, Methods
from tensoregg.ir import Shape, Term, scalar
from tensoregg.ir.dtypes import BOOL, INT64
from tensoregg.ir.types import replaced, without

_REMEDY = (
    "A selection can be computed with, reduced (x[mask].mean()) and assigned through the same "
    "mask. For anything else keep the array's shape, with np.where(mask, x, fill)."
)


class Selection(Methods):
    """The slices of `whole` along `axis` for which `keep` is true. The others are computed too."""

    def __init__(self, whole: Term | Traced, keep: Term, axis: int = 0) -> None:
        self.array = whole if isinstance(whole, Traced) else Traced.array(whole)
        self.keep = keep
        self.axis = axis
        self.is_resolved = False
        self.line = Line.current()

    @property
    def whole(self) -> Term:
        return self.array.term

    @property
    def mask(self) -> Term:
        """`keep`, in a shape that broadcasts against `whole`."""
        return self.keep.reshape(replaced((1,) * self.ndim, self.axis, self.keep.size))

    @property
    def count(self) -> Term:
        return self.keep.astype(INT64).sum()

    @property
    def is_known(self) -> bool:
        return False

    def resolved(self, need: str) -> Traced:
        """The selection as an array, which it can be only if the mask does not depend on data."""
        if self.is_resolved:
            return self.array
        if (keep := current().specialise(self.keep)) is None:
            raise UnsupportedError(
                f"{need} needs the size of {self!r}, which depends on the data in the function's "
                f"arguments and is not known while it is compiled. {_REMEDY}"
            )
        self.array = apply(np.take, self.array, np.flatnonzero(keep), self.axis)
        self.keep, self.is_resolved = scalar(True, BOOL, [keep.sum()]), True
        return self.array

    def concrete(self, need: str, remedy: str) -> Any:
        return self.resolved(need).concrete(need, remedy)

    def operate_in_place(self, function: Callable[..., Any], other: Any) -> Any:
        return apply(UFUNC_OF_OPERATOR[function], self, other, out=self)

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
        shape: Shape = self.whole.shape
        return tuple(map(shown, replaced(shape, self.axis, Traced.python(self.count))))  # type: ignore[arg-type]

    @property
    def size(self) -> Traced:
        return Traced.python(self.count * math.prod(without(self.whole.shape, (self.axis,))))

    @property
    def T(self) -> "Selection":
        return Selection(self.array.T, self.keep, self.ndim - 1 - self.axis)

    def __len__(self) -> int:
        return len(self.resolved("len()"))

    def __iter__(self) -> Iterator[Any]:
        if self.axis:
            return (self[i] for i in range(self.whole.shape[0]))
        return iter(self.resolved("a loop"))

    def __repr__(self) -> str:
        extents = ("?" if a == self.axis else str(n) for a, n in enumerate(self.whole.shape))
        return f"<traced {self.dtype}[{', '.join(extents)}]>"
