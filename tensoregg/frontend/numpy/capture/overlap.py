"""Arrays of a call whose place in memory matters, and which are therefore traced as they lie.

Each array is normally a row-major buffer of its own. That would be wrong for one that overlaps an
array that is written, or whose strides show. Such arrays become views of one stretch of memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.values.layout import Layout, address

# Deciding whether two strided arrays share an element is NP-hard. Past this, we say they do.
_MAX_WORK = 10_000


@dataclass(frozen=True)
class Stretch:
    """`size` consecutive elements, and where some of the call's arrays, by number, lie in them."""

    size: int
    members: tuple[tuple[int, Layout], ...]


def stretches(
    arrays: Sequence[np.ndarray], written: Sequence[int], strides_show: bool
) -> tuple[Stretch, ...]:
    """This runs at each call of a function that writes, so its usual answer, none, is quick."""
    groups: list[set[int]] = []
    for i in written:
        a = arrays[i]
        owns_data = a.base is None
        for j, b in enumerate(arrays):
            if i != j and (a is b or not (owns_data and b.base is None)) and _overlap(a, b):
                joined = [group for group in groups if i in group or j in group]
                groups = [g for g in groups if g not in joined] + [{i, j}.union(*joined)]
    if strides_show:
        for i, a in enumerate(arrays):
            if not a.flags.c_contiguous and not any(i in group for group in groups):
                groups.append({i})
    return tuple([_stretch(arrays, sorted(group)) for group in groups]) if groups else ()


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, _MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _stretch(arrays: Sequence[np.ndarray], numbers: list[int]) -> Stretch:
    members = [arrays[i] for i in numbers]
    starts, ends = zip(*map(byte_bounds, members), strict=True)
    origin, dtype = min(starts), members[0].dtype
    for a in members:
        steps = (address(a) - origin, *a.strides)
        if a.dtype != dtype or not dtype.isnative or any(step % a.itemsize for step in steps):
            raise UnsupportedError(
                "the function writes to memory that its arguments see with different dtypes, or "
                "with strides that are no whole elements. Pass a copy of one of them."
            )
    layouts = tuple((i, Layout.of(arrays[i], origin)) for i in numbers)
    return Stretch((max(ends) - origin) // dtype.itemsize, layouts)


def memory_around(array: np.ndarray, offset: int, size: int) -> np.ndarray:
    """The stretch of `size` elements in which `array` starts at `offset`."""
    interface = {
        "version": 3,
        "typestr": array.dtype.str,
        "data": (address(array) - offset * array.itemsize, not array.flags.writeable),
        "shape": (size,),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
