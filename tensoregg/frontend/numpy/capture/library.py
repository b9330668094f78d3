"""NumPy, `math` and the builtins, as a traced function sees them. The real ones never change."""

import builtins
import functools
import operator
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.recording import apply
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.numpy.values.number import compute, is_python_number
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import Symbolic, TypeStandIn, real_type
from tensoregg.ir.types import DTYPES

_RANDOM = "Draw the numbers outside the compiled function, and pass them in."
_OUTSIDE = "Do it outside the compiled function, and pass the result in."

# What gives another result at each call, by the start of its full name, with the remedy.
_WOULD_FREEZE = {
    **dict.fromkeys(["numpy.random.", "random.", "_random.", "secrets."], _RANDOM),
    **dict.fromkeys(["time.time", "time.perf_counter", "time.monotonic"], _OUTSIDE),
    **dict.fromkeys(["numpy.load", "numpy.save", "numpy.genfromtxt", "numpy.fromfile"], _OUTSIDE),
}
_INSTALLED = tuple({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})


class StandIn:
    """An object that replaces `__real__`, a part of a library, inside a trace."""

    def __init__(self, real: Any) -> None:
        self.__real__ = real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__real__)

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self.__real__, name))

    def __eq__(self, other: object) -> bool:
        return bool(self.__real__ == (other.__real__ if isinstance(other, StandIn) else other))

    def __hash__(self) -> int:
        return hash(self.__real__)

    def __repr__(self) -> str:
        return repr(self.__real__)


class _Function(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return apply(self.__real__, *args, **kwargs)


class _Subscriptable(StandIn):
    """`np.r_`, `np.mgrid` and their like."""

    def __getitem__(self, key: Any) -> Any:
        return apply(self.__real__.__getitem__, key)


class _MathFunction(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__real__
        if all(map(is_python_number, args)) and not kwargs:
            return compute(function, *args)
        name = function.__name__
        ufunc = getattr(np, name, None) if name != "remainder" else None
        if isinstance(ufunc, np.ufunc) and len(args) == ufunc.nin and any(map(_is_unknown, args)):
            result = ufunc(*(_to_python(float, x) for x in args))
            return Traced.python(result.term, int if name in ("floor", "ceil", "trunc") else None)
        return function(*args, **kwargs)


class _Frozen(StandIn):
    """Something that a program would evaluate once, and then repeat for ever."""

    def __init__(self, real: Any, name: str, remedy: str) -> None:
        super().__init__(real)
        self._name, self._remedy = name, remedy

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(
            f"{self._name} would run only once, when the function is compiled, and every call "
            f"would then get the same result. {self._remedy}"
        )

    def __getattr__(self, name: str) -> Any:
        return _Frozen(getattr(self.__real__, name), f"{self._name}.{name}", self._remedy)


def module_of(value: Any) -> str:
    """The name of the module that defines `value`, or its class."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):  # functools.wraps hides where it was written
        return value.__globals__.get("__name__") or ""
    owner = getattr(value, "__self__", None) if isinstance(value, _BOUND) else None
    if owner is not None:
        return module_of(owner)
    has_own = isinstance(value, type) or type(value).__module__ == "numpy"
    return (has_own and getattr(value, "__module__", None)) or type(value).__module__ or ""


_BOUND = (types.BuiltinFunctionType, types.MethodType)


def is_library(module: str, own_package: str) -> bool:
    """Whether `module` is called as it is. The user's own code is copied and traced instead."""
    package = module.partition(".")[0]
    if package in ("numpy", "tensoregg"):
        return True
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    if package in sys.stdlib_module_names:  # unless a module of the user's has taken the name
        return not path or path.startswith(sysconfig.get_path("stdlib"))
    return package != own_package and path.startswith(_INSTALLED)


def stand_in(value: Any) -> Any:
    """What a trace sees of `value`, which belongs to a library."""
    if isinstance(value, type) and value in _TYPES:
        return _TYPES[value]
    module = module_of(value)
    package = module.partition(".")[0]
    name = f"{module}.{getattr(value, '__name__', None) or type(value).__name__}"
    if isinstance(value, types.ModuleType):
        return StandIn(value) if package != "tensoregg" else value
    if remedy := next((r for start, r in _WOULD_FREEZE.items() if name.startswith(start)), None):
        return _Frozen(value, name, remedy)
    if value is np.r_ or value is np.c_ or value is np.mgrid or value is np.ogrid:
        return _Subscriptable(value)
    if value is np.vectorize:
        return _Function(value)
    if isinstance(value, type) or not callable(value) or package == "tensoregg":
        return value
    if package == "math":
        return _MathFunction(value)
    if isinstance(ufunc := getattr(value, "__self__", None), np.ufunc):
        return functools.partial(apply, getattr(np.ufunc, value.__name__), ufunc)
    is_plain = package in sys.stdlib_module_names and not hasattr(value, "cache_info")
    return value if is_plain else _Function(value)


def real(value: Any) -> Any:
    """The inverse of `stand_in`."""
    return value.__real__ if isinstance(value, StandIn) else real_type(value)


def _is_unknown(value: Any) -> bool:
    return isinstance(value, Traced) and not value.is_known


def _to_python(kind: type, value: Any = 0, /, *args: Any, **kwargs: Any) -> Any:
    """`float(value)`, `int(value)` or `bool(value)`, without asking for the value."""
    if is_python_number(value) and not args and not kwargs:
        return compute(kind, value)
    if _is_unknown(value) and (not value.ndim or (kind is bool and value.size == 1)):
        return Traced.python(value.term, kind)
    return kind(value, *args, **kwargs)


def _to_numpy(kind: type, value: Any = 0) -> Any:
    if not isinstance(value, Symbolic | list | tuple):
        return apply(kind, value)
    if isinstance(value, Selection):
        return value.astype(kind)
    converted = asarray(apply(np.asarray, value, kind))
    return converted if converted.ndim else converted[()]


def _type_of(kind: type, *args: Any) -> Any:
    if len(args) != 1:
        return type(*args)
    actual = args[0].__class__ if isinstance(args[0], Symbolic | StandIn) else type(args[0])
    return _TYPES.get(actual, actual)


class _Converter(TypeStandIn):
    """Stands in for `float` or `np.int32`: the same as a dtype, but it converts traced values."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return vars(cls)["convert"](cls.__real__, *args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.__real__, name)


def _converter(kind: type, convert: Callable[..., Any]) -> type:
    members = {"__real__": kind, "convert": convert, "dtype": np.dtype(kind)}
    return _Converter(kind.__name__, (), members)


_TYPES: dict[type, type] = {
    **{kind: _converter(kind, _to_python) for kind in (bool, int, float)},
    **{dtype.type: _converter(dtype.type, _to_numpy) for dtype in DTYPES},
    type: _converter(type, _type_of),
}


def _extreme(builtin: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Python's `min` or `max`, which would branch on each comparison."""

    def better(best: Any, rival: Any) -> Any:
        chosen = apply(np.where, beats(rival, best), rival, best)
        are_python = not any(isinstance(x, np.generic | np.ndarray) for x in (best, rival))
        return Traced.python(as_term(chosen)) if are_python else chosen[()]

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return builtin(*args, **kwargs)
        if len(args) == 1 and isinstance(args[0], Traced | Selection) and args[0].ndim == 1:
            return getattr(args[0], builtin.__name__)()
        items = list(args[0] if len(args) == 1 else args)
        if len(items) > 1 and all(map(is_python_number, items)):
            return compute(builtin, *items)
        if any(map(_is_unknown, items)) and not any(map(np.ndim, items)):
            return functools.reduce(better, items)
        return builtin(items)

    return extreme


def _over_array(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """Python's `any` or `all`."""

    def over_array(items: Any) -> Any:
        if (_is_unknown(items) or isinstance(items, Selection)) and items.ndim == 1:
            return Traced.python(getattr(items, builtin.__name__)().term)
        return builtin(items)

    return over_array


def _sum(items: Any, /, start: Any = 0) -> Any:
    if (_is_unknown(items) or isinstance(items, Selection)) and items.ndim:
        dtype = np.result_type(items.dtype, 0)
        return start + items.sum(0, dtype)
    return sum(items, start)


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Selection) else len(value)


BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{kind.__name__: _TYPES[kind] for kind in (bool, int, float, type)},
    "min": _extreme(min, operator.lt),
    "max": _extreme(max, operator.gt),
    "any": _over_array(any),
    "all": _over_array(all),
    "sum": _sum,
    "len": _len,
}
