"""Questions that NumPy's functions ask of their operands, traced or plain."""

from typing import Any

import numpy as np

from tensoregg.frontend.numpy.values.array import asarray, is_weak
from tensoregg.frontend.numpy.values.symbolic import leaves


def is_traced(value: object) -> bool:
    """Whether `value` is, or holds, a stand-in of the function that is being traced."""
    return next(leaves(value), None) is not None


def operand(value: Any) -> Any:
    """As `asarray`, but a Python number stays weak."""
    return value if is_weak(value) else asarray(value)


def weak_specimen(value: Any) -> Any:
    """A real Python number of the same type as `value`."""
    return value.__class__(0)


def result_type(*values: Any) -> np.dtype:
    """The dtype that NumPy promotes `values` to."""
    return np.result_type(*(weak_specimen(x) if is_weak(x) else asarray(x).dtype for x in values))
