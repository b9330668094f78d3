"""Ways to stand in for a selection with an array of fixed shape."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.functions.table import refuse
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import leaves
from tensoregg.ir import Fn, Term, build
from tensoregg.ir.dtypes import BOOL


class SizeShows(Exception):
    """The function cannot be applied without knowing how many elements are selected."""


def require(holds: bool) -> None:
    if not holds:
        raise SizeShows


def selections_in(*values: Any) -> list[Selection]:
    return [x for x in leaves(values) if isinstance(x, Selection)]


def filled(x: Selection, fill: Any) -> Traced:
    """The whole array, with `fill` wherever nothing is selected."""
    return Traced.array(build.where(x.mask, x.whole, fill))


def worst(fn: Fn, dtype: np.dtype) -> Any:
    """What never beats another element to being the greatest (`MAX`) or the least (`MIN`)."""
    return fn is Fn.MIN if dtype == BOOL else fn.identity(dtype)


def unwritable(load: Callable[[], Term]) -> Traced:
    """What NumPy gives as a view of a selection, and a write to which could not be passed on."""

    def store(_: Term) -> None:
        raise refuse("writing to a slice of x[mask]", "Assign to x[mask] as a whole.")

    return Traced(DerivedBuffer(load, store))


def packed(x: Selection) -> Term:
    """The whole array, with the selected slices moved to the front."""
    return build.gather(x.whole, build.sort(~x.keep, 0, positions=True), x.axis)
