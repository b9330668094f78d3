"""NumPy, `math` and other libraries, as a traced function sees them. The real ones never change."""

import collections
import contextvars
import enum
import functools
import inspect
import queue
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Hashable, Iterator, MappingView
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.capture import draws, files, warning
from tensoregg.frontend.numpy.capture.builtins import TYPES, converter, is_unknown, to_python
from tensoregg.frontend.numpy.diagnostics import Line
from tensoregg.frontend.numpy.functions.table import name_of
from tensoregg.frontend.numpy.recording import apply, current, is_recording
from tensoregg.frontend.numpy.values.array import Traced, as_term, python_integer
from tensoregg.frontend.numpy.values.hazards import keeps_finite, watch
from tensoregg.frontend.numpy.values.number import compute, is_python_number
from tensoregg.frontend.numpy.values.symbolic import StandIn, leaves
from tensoregg.ir import Fn
from tensoregg.ir import apply as elementwise

_RANDOM = "Draw the numbers from np.random.default_rng(), or mark it with tensoregg.outside."
_OUTSIDE = "Mark it with tensoregg.outside, or pass its result in."

# What gives another result at each call, by the start of its full name, with the remedy.
_WOULD_FREEZE = {
    **dict.fromkeys(["numpy.random.", "random.", "_random.", "secrets.", "uuid.uuid"], _RANDOM),
    **dict.fromkeys(["time.time", "time.perf_counter", "time.monotonic"], _OUTSIDE),
    **dict.fromkeys(["time.process_time", "time.thread_time", "time.clock_gettime"], _OUTSIDE),
    **dict.fromkeys(["posix.urandom", "posix.getrandom"], _RANDOM),
    "numpy.save": _OUTSIDE,
}
# Classes of Python's and NumPy's own whose instances hold the user's numbers and arrays.
_HOLDERS = ("types.SimpleNamespace", "argparse.Namespace", "numpy.poly")
# Where a library keeps its modes, such as `np.errstate`'s. Its own are left to it.
THREAD_STATE = (contextvars.ContextVar, threading.local)
# Classes whose instances give out values that change, but cannot be copied or compared.
_OUT_OF_SIGHT = (*THREAD_STATE, Iterator, MappingView, queue.Queue, queue.SimpleQueue, weakref.ref)


class _Module(StandIn):
    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self.__real__, name))


class _Function(_Module):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return apply(self.__real__, *args, **kwargs)


class _Subscriptable(StandIn):
    """`np.r_`, `np.mgrid` and their like."""

    def __getitem__(self, key: Any) -> Any:
        return apply(self.__real__.__getitem__, key)


class _MathFunction(_Module):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, name = self.__real__, self.__real__.__name__
        if all(map(is_python_number, args)) and not kwargs:
            return compute(function, *args)
        if name == "erf" and is_unknown(args[0]):
            return Traced.python(elementwise(Fn.ERF, to_python(float, args[0]).term))
        ufunc = (
            getattr(np, name, None) if name not in ("remainder", "modf", "frexp", "ldexp") else None
        )
        if isinstance(ufunc, np.ufunc) and len(args) == ufunc.nin and any(map(is_unknown, args)):
            operands = (x if name in ("gcd", "lcm") else to_python(float, x) for x in args)
            found = apply(ufunc, *operands).term
            if name in ("floor", "ceil", "trunc"):
                return python_integer(found)
            watch(lambda: keeps_finite(found, *map(as_term, args)), ValueError, OverflowError)
            return Traced.python(found)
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


def vectorize(*args: Any, **kwargs: Any) -> _Function:
    return _Function(np.vectorize(*args, **kwargs))


def stand_in(value: Any) -> Any:
    """What a trace sees of `value`, which belongs to a library."""
    if callable(value) and not isinstance(value, np.ufunc):
        note_use(value)
    if (known := _stand_ins.get(id(value))) is not None:
        return known
    if isinstance(made := _new_stand_in(value), StandIn):
        return _stand_ins.setdefault(id(value), made)
    return made


def note_use(callee: Any) -> None:
    if is_recording() and not _is_standard(_module_of(callee)):
        current().libraries.setdefault(name_of(callee), Line.current())


def refuse_table(kind: type, path: str) -> None:
    if _is_pandas(kind):
        raise UnsupportedError(
            f"{path} is a pandas {kind.__name__}, whose labels a compiled function cannot follow. "
            "Convert it with .to_numpy() outside the function."
        )


def _is_pandas(kind: type) -> bool:
    """Whether it is one of pandas' containers, or of their kin."""
    is_theirs = any(base.__module__.partition(".")[0] == "pandas" for base in kind.__mro__)
    return is_theirs and (hasattr(kind, "__array__") or hasattr(kind, "__getitem__"))


def _table(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """A pandas object can be made only of what is the same in every call."""
    if not all(x.is_known for x in leaves((args, kwargs))):
        refuse_table(kind, "this")
    return apply(kind, *args, **kwargs)


# By the id of what each stands for and keeps alive, so that `f is np.tanh` can hold.
_stand_ins: "weakref.WeakValueDictionary[int, StandIn]" = weakref.WeakValueDictionary()


def _new_stand_in(value: Any) -> Any:
    if isinstance(value, type) and value in TYPES:
        return TYPES[value]
    module = _module_of(value)
    package = module.partition(".")[0]
    if package == "tensoregg":
        return value
    if isinstance(value, types.ModuleType):
        return _Module(value)
    name = f"{module}.{getattr(value, '__name__', None) or type(value).__name__}"
    if package == "numpy" and vars(np).get(name.rpartition(".")[2]) is value:
        name = name_of(value).replace("np.", "numpy.", 1)  # and not the file that defines it
    if module.startswith("numpy.random") and (drawing := draws.stand_in(value)):
        return drawing
    for start, remedy in _WOULD_FREEZE.items():
        if name.startswith(start) or name.endswith(".rvs"):
            shown = name.replace("numpy", "np").replace(".mtrand", "").replace("._generator", "")
            return _Frozen(value, shown, remedy)
    if any(value is grid for grid in (np.r_, np.c_, np.mgrid, np.ogrid)):
        return _Subscriptable(value)
    if any(value is reader for reader in files.READERS):
        return files.Reader(value)
    if value is warnings.warn:
        return warning.warn
    if value is np.vectorize:
        return vectorize
    if isinstance(value, type) and _is_pandas(value):
        return converter(value, _table)
    if isinstance(value, type) or not callable(value):
        return value
    if package == "math":
        return _MathFunction(value)
    if isinstance(ufunc := getattr(value, "__self__", None), np.ufunc):
        return functools.partial(apply, getattr(np.ufunc, value.__name__), ufunc)
    is_blind = package == "json"  # it would take a stand-in for an object that it cannot write
    return value if package in sys.stdlib_module_names and not is_blind else _Function(value)


def is_users(value: Any, own_package: str) -> bool:
    """Whether `value` is copied and traced. A library's code is called as it is instead."""
    if not isinstance(value, type | types.ModuleType) and hasattr(value, "__wrapped__"):
        value = inspect.unwrap(value)  # a library's decorator is followed to the user's function
    return is_users_module(_module_of(value), own_package)


def is_users_module(module: str, own_package: str) -> bool:
    return not _is_standard(module) and (
        module.partition(".")[0] == own_package or not _file_of(module).startswith(_installed())
    )


def has_state(cls: type) -> bool:
    """Whether instances of `cls` may hold arrays and numbers that change between calls."""
    name = f"{cls.__module__}.{cls.__name__}"
    is_record = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return name.startswith(_HOLDERS) or is_record or not _is_standard(cls.__module__)


def has_contents(value: Any) -> bool:
    """Whether a method that is bound to `value` may answer differently from call to call."""
    return isinstance(value, (list, dict, set, collections.deque, np.ndarray, *_OUT_OF_SIGHT))


def could_go_stale(value: Any, own_package: str) -> bool:
    """Whether a trace that used `value` as it is, uncopied, could miss a change to it."""
    if isinstance(value, type):  # most metaclasses are a library's, whose classes only declare
        return is_users(type(value), own_package) and not issubclass(value, enum.Enum)
    if isinstance(value, _OUT_OF_SIGHT) or hasattr(type(value), "__array__"):
        return not hasattr(value, "write")  # a file is an iterator too
    is_own = is_users(type(value), own_package) and not isinstance(value, types.ModuleType)
    return is_own or not isinstance(value, Hashable)


def _module_of(value: Any) -> str:
    """The name of the module that defines `value`, or its class."""
    match value:
        case types.ModuleType():
            return value.__name__
        case types.FunctionType():
            return value.__globals__.get("__name__") or ""
        case types.BuiltinMethodType() | types.MethodType() if value.__self__ is not None:
            is_numpys = isinstance(value.__self__, types.ModuleType) and value.__module__ == "numpy"
            return "numpy" if is_numpys else _module_of(value.__self__)
    names_its_own = isinstance(value, type) or callable(value)
    return (names_its_own and getattr(value, "__module__", None)) or type(value).__module__ or ""


def _is_standard(module: str) -> bool:
    """Whether `module` is part of Python, NumPy or tensoregg."""
    package, path = module.partition(".")[0], _file_of(module)
    if package in sys.stdlib_module_names:  # unless a module of the user's has taken the name
        return not path or path.startswith((sys.base_prefix, sys.base_exec_prefix))
    return package in ("numpy", "tensoregg")


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


@functools.cache
def _installed() -> tuple[str, ...]:
    """The folders that packages are installed in."""
    return tuple(path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
