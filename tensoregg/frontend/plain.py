"""A caller's array-like argument, as a plain array of a dtype that tensoregg has."""

from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.ir.dtypes import is_element, unsupported


def check_unmasked(name: str, value: Any) -> None:
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise UnsupportedError(f"{name} has a mask, which would be ignored. Call its .filled().")


def plain_array(name: str, value: Any) -> np.ndarray:
    check_unmasked(name, value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be made an array: {error}") from None
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if is_element(native) and native.kind != "c":
        return array.astype(native, copy=False)
    if isinstance(value, np.ndarray | np.generic):
        raise unsupported(array.dtype, name)
    raise ArgumentError(f"{name} must be an array of real numbers, not {value!r:.60}")
