"""The order in memory of a new array."""

from typing import Any

from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.layout import letter_of
from tensoregg.ir import Axes, Shape


def common_order(shape: Shape, *operands: Any, order: str | None = None) -> Axes | None:
    """The order in memory of an elementwise result: by default its operands', if they agree."""
    if (letter := letter_of(order, "KCFA")) == "A":
        letter = (
            "F" if all(x.is_contiguous("F") for x in operands if isinstance(x, Traced)) else "C"
        )
    if len(shape) < 2 or letter != "K":
        return tuple(reversed(range(len(shape)))) if letter == "F" else None
    layouts = (x.layout for x in operands if isinstance(x, Traced) and x.extents == shape)
    orders = {layout.order for layout in layouts if all(layout.directions)}
    return orders.pop() if len(orders) == 1 else None
