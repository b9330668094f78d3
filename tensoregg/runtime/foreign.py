"""Gives a library what it calls out for: SciPy's LAPACK, and the way back into Python."""

import ctypes
import threading
from functools import cache
from typing import Any

import numpy as np

from tensoregg.ir.ops.foreign import SITES
from tensoregg.machine.layout import LAPACK_ROUTINES


class _Raised(threading.local):
    error: BaseException | None = None
    """What a function raised, until the call that it ended raises it again."""


raised = _Raised()


def link(ffi: Any, find: Any) -> None:
    """`find` gives the address of one of the library's variables, if it has it."""
    if table := ffi.cast("uintptr_t *", find(b"tensoregg_lapack")):
        table[0 : len(LAPACK_ROUTINES)] = _lapack_addresses()
    if way_back := ffi.cast("void **", find(b"tensoregg_outside")):
        way_back[0] = _way_back(ffi)


@cache
def _lapack_addresses() -> list[int]:
    from scipy.linalg import cython_blas, cython_lapack  # slow to import

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsules = map((cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__).get, LAPACK_ROUTINES)
    return [address(capsule, name(capsule)) for capsule in capsules]


@cache
def _way_back(ffi: Any) -> Any:
    def view(pointer: Any, like: Any) -> np.ndarray:
        return np.ndarray(like.shape, like.dtype, ffi.buffer(pointer, like.nbytes))

    def call(arrays: Any, sizes: Any) -> None:
        site: Any = SITES[ffi.cast("int64_t *", arrays[0])[0]]
        first = sizes[0]
        results = [view(arrays[i], y) for i, y in enumerate(site.results, first)]
        has_returned = ffi.cast("char *", arrays[first + len(results)])
        has_returned[0] = b"\0"
        values = site(*(view(arrays[i], x) for i, x in enumerate(site.operands, 1)))
        for result, value in zip(results, values, strict=True):
            result[...] = value
        has_returned[0] = b"\1"

    def note(_: Any, error: BaseException, __: Any) -> None:
        raised.error = error

    return ffi.callback("void(void *const *, const int64_t *)", call, onerror=note)
