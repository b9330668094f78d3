"""Programs on which the checker tries a rule, where its pattern says too little to draw them."""

from collections.abc import Callable
from typing import NamedTuple

from tensoregg.ir import Term


class Example(NamedTuple):
    """A function of tensors, whose dtype and extents the checker draws.

    `axes` has a word for each tensor, and in it a letter for each axis, or a digit for an axis of
    that extent: `Example("mk kn n", lambda a, b, v: a @ b @ v)`. "m<n" is m indices below n.
    """

    axes: str
    function: Callable[..., Term]
