"""Ways to stand in for a selection with an array of fixed shape."""

from typing import Any

import numpy as np

from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import leaves
from tensoregg.ir import Fn, build
from tensoregg.ir.dtypes import BOOL


class SizeShows(Exception):
    """The function needs the selected elements side by side."""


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
