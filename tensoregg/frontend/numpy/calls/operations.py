"""The operations that a saved function's steps may name. They have no loops, and are all here."""

import collections
import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, ModuleType
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, Error, ShapeError, UnsupportedError
from tensoregg.frontend.numpy import diagnostics
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.capture import classes, results
from tensoregg.frontend.numpy.capture.overlap import stretches
from tensoregg.ir.ops.complex import complex_in, pairs_in

# Python's own arithmetic, on the numbers among the arguments.
_OPERATORS = "add sub mul truediv floordiv mod neg pos abs invert lshift rshift"
_COMPARISONS = "lt le gt ge eq ne"
_MATH = """acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees erf erfc
exp exp2 expm1 fabs factorial floor fmod frexp gamma gcd hypot isclose isfinite isinf isnan isqrt
lcm ldexp lgamma log log10 log1p log2 modf nextafter perm pow radians remainder sin sinh sqrt tan
tanh trunc ulp"""
ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in f"{_OPERATORS} {_COMPARISONS}".split()},
    **{f"math.{name}": getattr(math, name) for name in _MATH.split()},
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "divmod": divmod,
    "pow": pow,
    "min": min,
    "max": max,
    "round": round,
    "to_bool": bool,
    "to_int": int,
    "to_float": float,
    "to_complex": complex,
    **steps.PARTS,
    "slice_bounds": lambda start, stop, extent: slice(start, stop).indices(extent),
}

# The most specific first.
ERRORS: dict[str, type[Error]] = {
    "linear algebra": diagnostics.LinAlgError,
    "overflow": diagnostics.NumberRangeError,
    "zero division": diagnostics.ZeroWeightsError,
    "shape": ShapeError,
    "unsupported": UnsupportedError,
    "argument": ArgumentError,
}


def label(value: Any) -> str | None:
    """The name that identifies a class, a member of an enum or a function written in C."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}" if value.name else None
    is_builtin = isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType)
    if isinstance(value, type) or is_builtin:
        return f"{value.__module__}.{value.__qualname__}"
    return f"ufunc {value.__name__}" if isinstance(value, np.ufunc) else None


def _is_array(value: Any, dtype: np.dtype, shape: tuple[int, ...]) -> bool:
    is_shaped = type(value) in (np.ndarray, np.memmap) and value.shape == shape
    return is_shaped and (value.dtype == dtype or value.dtype.newbyteorder("=") == dtype)


def _raise_unless(holds: Any, kind: str, message: str) -> None:
    if not holds:
        raise ERRORS[kind](message)


def _public(function: Callable[..., Any]) -> Callable[..., Any]:
    """Through special attributes, a file could reach all of Python."""

    def guarded(owner: Any, name: str, *rest: Any) -> Any:
        is_listed = function is getattr and name in _READABLE.get(type(owner), ())
        if not is_listed and (name.startswith("__") or not classes.can_copy(type(owner))):
            raise TypeError(f"a {type(owner).__name__}'s attribute {name!r} is out of bounds")
        return function(owner, name, *rest)

    return guarded


def _extent(value: Any, axis: int) -> int | None:
    """What is no such array is left for `require_array` to turn away, which can say why."""
    return value.shape[axis] if isinstance(value, np.ndarray) and axis < value.ndim else None


@functools.cache
def _record_class(name: str, names: tuple[str, ...], is_tuple: bool) -> type:
    """The same for the same description, so that results compare equal."""
    if is_tuple:
        return collections.namedtuple(name, names)
    return dataclasses.make_dataclass(name, names)


def record(
    known: Mapping[str, type], is_tuple: bool, name: str, names: tuple[str, ...], *values: Any
) -> Any:
    """An instance of the class `name`, which is made anew unless it is `known`."""
    cls = known.get(name) or _record_class(name, names, is_tuple)
    parts = dict(zip(names, values, strict=True))
    return classes.rebuild(cls, values, {}) if is_tuple else classes.rebuild(cls, (), parts)


_READABLE: dict[type, tuple[str, ...]] = {
    np.ndarray: ("flags",),
    np.memmap: ("flags",),
    type(np.empty(0).flags): ("writeable",),
    slice: ("start", "stop", "step"),
}
IMMUTABLES: dict[str, Callable[..., Any]] = {
    "tuple": steps.tuple_of,
    "slice": slice,
    "range": range,
    "ellipsis": lambda: ...,
}
CONDITIONS: dict[str, Callable[..., Any]] = {
    "require": steps.same,
    "require_array": _is_array,
    "require_apart": lambda arrays, written, gaps_show: not stretches(arrays, written, gaps_show),
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "list": steps.list_of,
    "dict": steps.dict_of,
    "ordered_dict": collections.OrderedDict,
    "array": np.array,
    "as_array": np.asarray,
    "pairs": pairs_in,
    "from_pairs": complex_in,
    "number": steps.NUMBER,
    "view": results.checked_view,
    "extent": _extent,
    "item": operator.getitem,
    "items": classes.items_of,
    "keys": steps.KEYS,
    "length": len,
    "attribute": _public(getattr),
    "attribute_names": steps.ATTRIBUTE_NAMES,
    "has_attribute": steps.HAS_ATTRIBUTE,
    "type_name": lambda value: type(value).__name__,
    "label": label,
    "identical": operator.is_,
    "raise_unless": _raise_unless,
    "set_item": operator.setitem,
    "delete_item": operator.delitem,
    "set_attribute": _public(classes.set_attribute),
    "delete_attribute": _public(delattr),
    "extend": list.extend,
    **IMMUTABLES,
    **ARITHMETIC,
}
