"""A call of a library's function inside a trace: run as it is if all is known, else traced."""

import contextlib
import functools
import inspect
import types
import weakref
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.control.watching import count_operation
from tensoregg.frontend.numpy.functions.table import UnlistedError, entry_for, name_of
from tensoregg.frontend.numpy.functions.ufuncs import call_ufunc, meaning_of
from tensoregg.frontend.numpy.masked.calls import call_on_selections
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.array import Traced, shown
from tensoregg.frontend.numpy.values.hazards import refuse_trapped
from tensoregg.frontend.numpy.values.layout import Layout, address
from tensoregg.frontend.numpy.values.methods import is_subclassed
from tensoregg.frontend.numpy.values.orders import in_numpys_order
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import (
    UFUNC_OF_OPERATOR,
    Symbolic,
    leaves,
    real_of,
    substitute,
)
from tensoregg.ir.dims import Dim

# These choose between a view and a copy by their argument's strides.
_BY_STRIDES = (
    np.reshape,
    np.ndarray.reshape,
    np.ravel,
    np.ndarray.ravel,
    np.ascontiguousarray,
    np.asfortranarray,
)
_PLAIN = (int, float, bool, np.ndarray, np.memmap)
_OVERRIDES = ("__array_ufunc__", "__array_function__", "__array_wrap__")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(kwargs.get("like"), Symbolic):
        del kwargs["like"]
    if kwargs.get("device") == "cpu":
        del kwargs["device"]
    symbols, entry = list(leaves((args, kwargs), (Symbolic, Dim))), entry_for(function)
    if Dim in map(type, symbols):  # an entry may pass on what it read from a term's shape
        args, kwargs = substitute((args, kwargs), shown)
        is_operator = function in UFUNC_OF_OPERATOR
        return function(*args) if is_operator else call(function, *args, **kwargs)
    if all(symbol.is_known for symbol in symbols) and (entry is None or entry.eager):
        if function in _BY_STRIDES and any(x.ndim > 1 for x in symbols if isinstance(x, Traced)):
            current().reads_strides = True  # np.zeros_like(x) has the order of x
        return _eagerly(function, args, kwargs)
    count_operation()
    substitute((args, kwargs), _admitted)
    refuse_trapped()
    if any(isinstance(symbol, Selection) for symbol in symbols):
        return call_on_selections(function, args, kwargs)
    if isinstance(function, np.ufunc) and meaning_of(function):
        return in_numpys_order(functools.partial(call_ufunc, function), function, args, kwargs)
    refusal = UnlistedError(
        f"{name_of(function)} is not supported on arrays that depend on the function's "
        "arguments. Write it with the functions listed in docs/reference/numpy-functions.md, or "
        "mark it with tensoregg.outside, and it will run in Python at each call."
    )
    if entry:
        try:
            return in_numpys_order(entry, function, args, kwargs)
        except UnlistedError as error:
            refusal = error
    if not any(isinstance(x, Traced) and current().is_data(x.term) for x in symbols):
        return _eagerly(function, args, kwargs)  # the program specialises on its operands
    # Much of NumPy is written in NumPy, and can be traced as the user's code is.
    if isinstance(source := inspect.unwrap(function), types.FunctionType):
        # Another library's complaint is more likely about a stand-in than about the call.
        is_numpys = name_of(function).startswith("np.")
        with contextlib.suppress(UnsupportedError, AttributeError if is_numpys else Exception):
            return current().follow(source)(*args, **kwargs)
    raise UnsupportedError(str(refusal))


def _admitted(value: Any) -> None:
    """Refuses an operand that gives NumPy's functions another meaning."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, Symbolic | np.generic):
        return
    if any(hasattr(kind, name) for name in _OVERRIDES):
        raise UnsupportedError(
            f"a traced array meets a {kind.__name__}, whose operations differ from an array's. "
            "Convert that with np.asarray."
        )


def _eagerly(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's own result. An array in it that is a view of an argument shares its buffer."""
    given: list[tuple[Traced, np.ndarray]] = []

    def unwrapped(value: Any) -> Any:
        if not isinstance(value, Symbolic):
            return real_of(value)
        real = value.concrete(name_of(function), "")
        if isinstance(value, Traced):
            given.append((value, real))
        return real

    def wrapped(value: Any) -> Any:
        if type(value) is not np.ndarray:
            for traced, real in given if is_subclassed(value) else ():
                if np.may_share_memory(value, real):
                    traced.buffer.lent += (weakref.ref(value),)
            return value
        for traced, real in given:
            memory = traced.buffer.memory
            if value is real:
                return traced
            if memory is not None and np.may_share_memory(value, memory):
                if value.dtype != memory.dtype:
                    return Traced(Traced.known(value).buffer, writeable=False)
                layout = Layout.of(value, address(memory))
                return Traced(traced.buffer, layout, writeable=value.flags.writeable)
        is_fresh = value.flags.owndata and value.flags.forc and name_of(function).startswith("np.")
        return Traced.known(value, copy=not is_fresh or not value.flags.writeable)

    args, kwargs = substitute((args, kwargs), unwrapped)
    twinned = {x.buffer: x.buffer.held for x, _ in given if x.buffer.twins}
    result = function(*args, **kwargs)
    for buffer, before in twinned.items():
        if buffer.changed_from(before):
            buffer.indebt_twins()
    has_arrays = not all(isinstance(x, Symbolic) for x in leaves(result, np.ndarray))
    return substitute(result, wrapped) if has_arrays else result
