"""The builtins and scalar types that would ask for a traced value, written so that they do not."""

import builtins
import functools
import io
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.messages import refuse_kept
from tensoregg.frontend.numpy.recording import apply
from tensoregg.frontend.numpy.values.array import (
    Traced,
    as_term,
    asarray,
    is_weak,
    python_integer,
    shown,
)
from tensoregg.frontend.numpy.values.number import among_sizes, compute, is_python_number, is_size
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import StandIn, Symbolic, TypeStandIn, real_of
from tensoregg.ir.complex import from_parts, parts
from tensoregg.ir.dtypes import COMPLEX64, COMPLEX128, DTYPES, is_float, is_integer


def is_unknown(value: Any) -> bool:
    return isinstance(value, Traced | Selection) and not value.is_known


def to_python(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """`float(x)`, `int(x)` or `bool(x)`."""
    if len(args) == 1 and not kwargs:
        if is_python_number(x := args[0]):
            return compute(kind, x)
        if is_unknown(x) and (not x.ndim or (kind is bool and x.shape == (1,) * x.ndim)):
            return python_integer(x.term) if kind is int else Traced.python(x.term, kind)
    return kind(*args, **kwargs)


def _to_complex(kind: type, /, real: Any = 0, imag: Any = None) -> Any:
    given = [real] if imag is None else [real, imag]
    if all(map(is_python_number, given)):
        return compute(kind, *given)
    if not any(map(is_unknown, given)) or any(map(np.ndim, given)):
        return kind(*given)
    (a, b), (c, d) = (parts(as_term(x, kind)) for x in (real, 0 if imag is None else imag))
    if imag is None:
        return Traced.python(from_parts(a, b))
    return Traced.python(from_parts(a - d, b + c if np.iscomplexobj(real) else c))


def _to_numpy(kind: type, value: Any = 0) -> Any:
    """`np.float32(x)` and the like."""
    if not isinstance(value, Symbolic | list | tuple):
        return apply(kind, value)
    converted = apply(np.asarray, value, kind)
    return converted if converted.ndim else asarray(converted)[()]


def _type_of(kind: type, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    actual = args[0].__class__ if isinstance(args[0], Symbolic | StandIn | list) else type(args[0])
    return TYPES.get(actual, actual)


def _new_array(kind: type, shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
    """`np.ndarray(shape)`, which is `np.empty` unless it is given memory."""
    if args or kwargs.keys() - {"order"}:
        return apply(kind, shape, dtype, *args, **kwargs)
    return apply(np.empty, shape, dtype, **kwargs)


def _to_memory(kind: type, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and isinstance(value, Symbolic):
        raise UnsupportedError("a traced array has no memory. Mark this with tensoregg.outside.")
    return kind(value)


class _Converter(TypeStandIn):
    """Stands in for `float` or `np.int32`: the same as a dtype, but it converts traced values."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return vars(cls)["convert"](cls.__real__, *args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        member = getattr(cls.__real__, name)
        is_method = cls.__real__ is np.ndarray and isinstance(member, types.MethodDescriptorType)
        return functools.partial(apply, member) if is_method else member


def converter(kind: type, convert: Callable[..., Any]) -> type:
    members = {"__real__": kind, "convert": convert, "dtype": np.dtype(kind)}
    members |= {"__module__": kind.__module__}
    return _Converter(kind.__name__, (), members)


TYPES: dict[type, type] = {
    **{kind: converter(kind, to_python) for kind in (bool, int, float)},
    complex: converter(complex, _to_complex),
    **{dtype.type: converter(dtype.type, _to_numpy) for dtype in (*DTYPES, COMPLEX64, COMPLEX128)},
    type: converter(type, _type_of),
    memoryview: converter(memoryview, _to_memory),
    np.ndarray: converter(np.ndarray, _new_array),
}


def _extreme(builtin: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max`. The result has the dtype that the items promote to."""

    def better(best: Any, rival: Any) -> Any:
        kinds = {(x.dtype, x.kind) if isinstance(x, Traced) else None for x in (best, rival)}
        if len(kinds) == 1 and None not in kinds and is_integer(best.dtype):
            chosen = apply(np.maximum if builtin is max else np.minimum, best, rival)
        else:
            chosen = apply(np.where, beats(rival, best), rival, best)
        return Traced.python(as_term(chosen)) if is_weak(best) and is_weak(rival) else chosen[()]

    def of_vector(x: Any) -> Any:
        """No comparison with a NaN is true, so a NaN wins only by standing first."""
        if not is_float(x.dtype):
            return getattr(x, builtin.__name__)()
        best = apply(getattr(np, f"nan{builtin.__name__}"), x)
        return np.where(np.isnan(x[0]), x[0], best)[()]

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return builtin(*args, **kwargs)
        if len(args) == 1 and is_unknown(args[0]) and args[0].ndim == 1:
            return of_vector(args[0])
        items = list(args[0] if len(args) == 1 else args)
        if len(items) > 1 and all(map(is_python_number, items)):
            return compute(builtin, *items)
        if any(map(is_size, items)) and (size := among_sizes(builtin, *items)) is not None:
            return shown(size)
        if any(map(is_unknown, items)) and not any(map(np.ndim, items)):
            return functools.reduce(better, items)
        return builtin(items)

    return extreme


def _quantifier(builtin: Callable[..., bool], combine: Callable[..., Any]) -> Callable[..., Any]:
    """`any` or `all`."""
    neutral = builtin([])

    def quantifier(items: Any, /) -> Any:
        if is_unknown(items) and items.ndim == 1:
            return to_python(bool, getattr(items, builtin.__name__)())
        so_far = neutral
        for item in items:
            if is_unknown(item):
                so_far = combine(so_far, to_python(bool, item))
            elif bool(item) != neutral:
                return not neutral
        return so_far

    return quantifier


def _sum(items: Any, /, start: Any = 0) -> Any:
    if is_unknown(items) and items.ndim and (isinstance(items, Selection) or items.extents[0] != 0):
        return start + items.sum(0, np.result_type(start, items))
    return sum(items, start)


def _len(value: Any, /) -> Any:
    return value.shape[0] if isinstance(value, Traced | Selection) and value.ndim else len(value)


def _print(*values: Any, file: Any = None, **options: Any) -> None:
    print(*values, file=file, **options)
    if isinstance(file, io.StringIO):
        refuse_kept(file.getvalue())


def _specimen(value: Any) -> Any:
    return value.specimen if isinstance(value, Symbolic) else value


def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    """A stand-in has the attributes of what it stands for, and no others."""
    if not isinstance(owner, Symbolic):
        return getattr(owner, name, *default)
    if not hasattr(owner.specimen, name):
        return getattr(owner.specimen, name, *default)
    try:
        return getattr(owner, name)
    except AttributeError:
        raise UnsupportedError(
            f"{owner!r} has no {name}. Read it outside the compiled function."
        ) from None


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": _extreme(min, operator.lt),
    "max": _extreme(max, operator.gt),
    "any": _quantifier(any, operator.or_),
    "all": _quantifier(all, operator.and_),
    "sum": _sum,
    "len": _len,
    "print": _print,
    "getattr": _getattr,
    "hasattr": lambda owner, name, /: hasattr(_specimen(owner), name),
    "isinstance": lambda value, kinds, /: isinstance(_specimen(value), kinds),
    "issubclass": lambda kind, kinds, /: issubclass(real_of(kind), kinds),
}
BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{kind.__name__: TYPES[kind] for kind in (bool, int, float, complex, type, memoryview)},
    **{name: functools.wraps(getattr(builtins, name))(f) for name, f in _FUNCTIONS.items()},
}
