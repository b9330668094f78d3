"""The element types: one table, and the questions that the rest of the package asks of it.

NumPy's `dtype.kind` does not answer them, since a type that NumPy lacks has the kind "V".
"""

from dataclasses import dataclass
from functools import cache
from importlib import import_module

import numpy as np

from tensoregg.errors import DTypeError, UnsupportedError

BOOL = np.dtype("bool")
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")

# The real ones that NumPy itself has. A term may have any in `_TABLE`.
DTYPES = (BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, FLOAT32, FLOAT64)


@dataclass(frozen=True, slots=True)
class _Row:
    kind: str  # NumPy's letter for the numbers that it holds
    storage: np.dtype
    computed: np.dtype
    is_extension: bool = False  # ml_dtypes defines it, and is imported only for its sake


_TABLE = {
    "bool": _Row("b", UINT8, BOOL),
    **{dtype.name: _Row("i", dtype, dtype) for dtype in (INT8, INT16, INT32, INT64)},
    **{dtype.name: _Row("u", dtype, dtype) for dtype in (UINT8, UINT16, UINT32, UINT64)},
    "float16": _Row("f", UINT16, FLOAT32),
    "bfloat16": _Row("f", UINT16, FLOAT32, is_extension=True),
    "float32": _Row("f", FLOAT32, FLOAT32),
    "float64": _Row("f", FLOAT64, FLOAT64),
    # Only the terms of a traced function have these, until `planes` makes them real.
    **{dtype.name: _Row("c", dtype, dtype) for dtype in (COMPLEX64, COMPLEX128)},
}


@cache
def _row(dtype: np.dtype) -> _Row:
    """A dtype outside the table is what NumPy says it is, so a user's array may be asked about."""
    return _TABLE.get(dtype.name, _Row(dtype.kind, dtype, dtype))


@cache
def is_element(dtype: np.dtype) -> bool:
    """Whether a term may have `dtype`."""
    return dtype.name in _TABLE and dtype.isnative


def named(name: str) -> np.dtype:
    """The dtype of a row. Raises `KeyError` if there is none."""
    if _TABLE[name].is_extension:
        import_module("ml_dtypes")  # which tells NumPy the name
    return np.dtype(name)


def offered(dtype: np.dtype) -> np.dtype:
    """`dtype`, which a user asked for, if a term may have it."""
    if not is_element(dtype):
        raise unsupported(dtype)
    return dtype


def offered_real(dtype: np.dtype, holder: str = "") -> np.dtype:
    """As `offered`, for a front end that has no complex numbers."""
    if not is_element(dtype) or is_complex(dtype):
        raise unsupported(dtype, holder)
    return dtype


def unsupported(dtype: np.dtype, holder: str = "") -> UnsupportedError:
    subject = f"{holder} is an array of {dtype}, which is" if holder else f"arrays of {dtype} are"
    return UnsupportedError(
        f"{subject} not supported. Use bool, an integer type, or a float of 16, 32 or 64 bits."
    )


def kind_of(dtype: np.dtype) -> str:
    return _row(dtype).kind


def is_float(dtype: np.dtype) -> bool:
    return _row(dtype).kind == "f"


def is_complex(dtype: np.dtype) -> bool:
    return _row(dtype).kind == "c"


def is_inexact(dtype: np.dtype) -> bool:
    """Whether it is a float or a complex number."""
    return _row(dtype).kind in "fc"


def part_of(dtype: np.dtype) -> np.dtype:
    """The dtype of a number's real part."""
    return np.finfo(dtype).dtype if is_complex(dtype) else dtype


def complex_of(dtype: np.dtype) -> np.dtype:
    """The least complex dtype that holds `dtype`."""
    return np.promote_types(dtype, COMPLEX64)


def is_integer(dtype: np.dtype) -> bool:
    """Whether it is a signed or an unsigned integer. A bool is neither."""
    return _row(dtype).kind in "iu"


def is_signed(dtype: np.dtype) -> bool:
    """Whether it is a signed integer."""
    return _row(dtype).kind == "i"


def is_unsigned(dtype: np.dtype) -> bool:
    return _row(dtype).kind == "u"


def storage(dtype: np.dtype) -> np.dtype:
    """The type of C that holds an element's bits in memory."""
    return _row(dtype).storage


def computed_in(dtype: np.dtype) -> np.dtype:
    """The dtype in which arithmetic on `dtype` is done, and its sums are accumulated."""
    return _row(dtype).computed


def is_narrow(dtype: np.dtype) -> bool:
    """Whether it is stored in fewer bits than it is computed in."""
    return computed_in(dtype).itemsize > dtype.itemsize


def widened(dtype: np.dtype) -> np.dtype:
    """The type of the same kind that has twice the bits."""
    return np.dtype(f"{kind_of(dtype)}{2 * dtype.itemsize}")


def _is_extension(dtype: np.dtype) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def float_limits(dtype: np.dtype) -> np.finfo:
    """`np.finfo`, which knows only NumPy's own floats."""
    return (import_module("ml_dtypes") if _is_extension(dtype) else np).finfo(dtype)


def extremes(dtype: np.dtype) -> tuple[np.generic, np.generic]:
    """The least and the greatest number of the type, which for floats are the infinities."""
    if is_complex(dtype):
        raise DTypeError(f"an order needs real numbers, not {dtype}. Take .real, .imag or abs.")
    if is_float(dtype):
        return dtype.type(-np.inf), dtype.type(np.inf)
    return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
