"""A function's calling convention as a list of steps, each an operation on earlier steps' values.

The steps read the arguments, require what the trace relied on, run the program, store what the
function stored and build its result. They have no loops, and call only what is listed here.
"""

import collections
import dataclasses
import enum
import functools
import math
import operator
import reprlib
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, ModuleType
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, Error, ShapeError, UnsupportedError
from tensoregg.format import fields
from tensoregg.format.fields import entry, expect, typed
from tensoregg.frontend.numpy import diagnostics
from tensoregg.frontend.numpy.calls.script import same
from tensoregg.frontend.numpy.capture import classes
from tensoregg.frontend.numpy.capture.overlap import stretches
from tensoregg.frontend.numpy.functions.places import slice_bounds
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.ir import TensorType

# Python's own arithmetic, on the numbers among the arguments.
_OPERATORS = "add sub mul truediv floordiv mod pow neg pos abs invert lshift rshift"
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
    "min": min,
    "max": max,
    "round": round,
    "to_bool": bool,
    "to_int": int,
    "to_float": float,
    "slice_bounds": slice_bounds,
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


class Mismatch(Exception):
    """The steps do not describe this call, and have changed nothing."""

    def __init__(self, kind: type[Error], complaint: str) -> None:
        self.kind, self.complaint = kind, complaint
        self.step = 0


def label(value: Any) -> str | None:
    """The name that identifies a class, a member of an enum or a function written in C."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}" if value.name else None
    is_builtin = isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType)
    if isinstance(value, type) or is_builtin:
        return f"{value.__module__}.{value.__qualname__}"
    return f"ufunc {value.__name__}" if isinstance(value, np.ufunc) else None


def _require(actual: Any, expected: Any) -> None:
    if not same(actual, expected):
        shown = map(reprlib.repr, (actual, expected))
        raise Mismatch(ArgumentError, "is {}, but the program was saved for {}".format(*shown))


def _require_array(value: Any, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    kind: type[Error]
    if type(value) not in (np.ndarray, np.memmap):
        kind, found = ArgumentError, f"is a {type(value).__name__}"
    elif value.shape != shape:
        kind, found = ShapeError, f"has shape {value.shape}"
    elif value.dtype != dtype and value.dtype.newbyteorder("=") != dtype:
        kind, found = DTypeError, f"has dtype {value.dtype}"
    else:
        return
    raise Mismatch(kind, f"{found}, but the program was saved for {TensorType(dtype, shape)}")


def _require_apart(arrays: Any, written: Any, strides_show: bool) -> None:
    if stretches(arrays, written, strides_show):
        gaps = ", or have gaps" if strides_show else ""
        raise Mismatch(ArgumentError, f"overlap where the function writes{gaps}. Pass copies")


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


def _view(memory: np.ndarray, shape: Any, strides: Any, offset: int, writeable: bool) -> Any:
    low, high = (
        offset + sum(pick(0, (n - 1) * stride) for n, stride in zip(shape, strides, strict=True))
        for pick in (min, max)
    )
    if 0 not in shape and not (min(shape, default=1) > 0 and 0 <= low <= high < memory.size):
        raise ValueError("the view leaves its array")
    view = Layout(shape, strides, offset).view_of(memory)
    view.flags.writeable &= writeable
    return view


@functools.cache
def _record_class(name: str, names: tuple[str, ...], is_tuple: bool) -> type:
    """The same for the same description, so that results compare equal."""
    if is_tuple:
        return collections.namedtuple(name, names)
    return dataclasses.make_dataclass(name, names)


_READABLE: dict[type, tuple[str, ...]] = {
    np.ndarray: ("flags",),
    np.memmap: ("flags",),
    type(np.empty(0).flags): ("writeable",),
    slice: ("start", "stop", "step"),
}
_IMMUTABLES: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "slice": slice,
    "range": range,
    "ellipsis": lambda: ...,
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: list(items),
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "ordered_dict": collections.OrderedDict,
    "array": np.array,
    "as_array": np.asarray,
    "number": lambda array: array.item(),
    "view": _view,
    "item": operator.getitem,
    "items": classes.items_of,
    "keys": lambda mapping: [*mapping],
    "length": len,
    "attribute": _public(getattr),
    "attribute_names": lambda owner: [*vars(owner)],
    "has_attribute": lambda owner, name: name in vars(owner),
    "type_name": lambda value: type(value).__name__,
    "label": label,
    "identical": operator.is_,
    "require": _require,
    "require_array": _require_array,
    "require_apart": _require_apart,
    "raise_unless": _raise_unless,
    "set_item": operator.setitem,
    "delete_item": operator.delitem,
    "set_attribute": _public(classes.set_attribute),
    "delete_attribute": _public(delattr),
    "extend": list.extend,
    **_IMMUTABLES,
    **ARITHMETIC,
}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**", "eq": "=="}
_SIGNS |= {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_DESCRIPTIONS = {
    "item": "{}[{}]",
    "keys": "the list of the keys of {}",
    "length": "the length of {}",
    "type_name": "the type of {}",
    "identical": "whether {} and {} are one object",
    "has_attribute": "whether {} has an attribute {}",
    "attribute_names": "the list of the attributes of {}",
    **dict.fromkeys(["items", "label", "array", "as_array", "number"], "{}"),
    **{name: f"({{}} {sign} {{}})" for name, sign in _SIGNS.items()},
}
_LONGEST_DESCRIPTION = 200

Tensors = Callable[[Any], np.ndarray]
_Work = tuple[int, Callable[..., Any], tuple[int, ...]]


class Steps:
    """The steps of one variant, checked and ready. The last one's value is the result."""

    def __init__(self, rows: Any, tensor: Tensors, record_classes: Mapping[str, type]) -> None:
        self.rows: list[list[Any]] = typed(rows, list)
        self.known: dict[int, Any] = {}
        """The values that are the same in every call, by their steps."""
        self.parameters: dict[int, str] = {}
        self.run: int | None = None
        """The step that runs the program, and whose value is the list of its outputs."""
        self.record_classes = record_classes
        self._before: list[_Work] = []
        self._after: list[_Work] = []
        for i, row in enumerate(self.rows):
            self._add(i, row, tensor)
        expect(bool(self.rows), "a list of steps is empty")
        self._blank = [self.known.get(i) for i in range(len(self.rows))]

    def start(self, named: Mapping[str, Any]) -> list[Any]:
        """The values of the steps that precede the run. Raises `Mismatch`."""
        values = self._blank.copy()
        for i, name in self.parameters.items():
            values[i] = named[name]
        value = values.__getitem__
        try:
            for i, function, operands in self._before:
                values[i] = function(*map(value, operands))
        except Mismatch as mismatch:
            mismatch.complaint = f"{self.describe(operands[0])} {mismatch.complaint}"
            mismatch.step = i
            raise
        except Exception as error:
            failure = Mismatch(ArgumentError, f"{self.describe(i)} raises {error!r}")
            failure.step = i
            raise failure from None
        return values

    def inputs(self, values: Sequence[Any]) -> list[np.ndarray]:
        assert self.run is not None
        return [values[i] for i in self.rows[self.run][1:]]

    def finish(self, values: list[Any], outputs: Sequence[np.ndarray]) -> Any:
        assert self.run is not None
        values[self.run], value = outputs, values.__getitem__
        try:
            for i, function, operands in self._after:
                values[i] = function(*map(value, operands))
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise ArgumentError(f"the step {self.describe(i)} raises {error!r}") from None
        return values[-1]

    def describe(self, step: int) -> str:
        """A step's value, in the user's terms."""
        texts: list[str] = []
        for i, (name, *operands) in enumerate(self.rows[: step + 1]):
            if i in self.known or i in self.parameters:
                text = self.parameters[i] if i in self.parameters else reprlib.repr(self.known[i])
            elif name == "attribute" and len(operands) == 2:
                text = f"{texts[operands[0]]}.{self.known.get(operands[1])}"
            elif name in _DESCRIPTIONS and len(operands) >= _DESCRIPTIONS[name].count("{}"):
                text = _DESCRIPTIONS[name].format(*(texts[j] for j in operands))
            else:
                text = f"{'' if name == 'tuple' else name}({', '.join(texts[j] for j in operands)})"
            texts.append(text[:_LONGEST_DESCRIPTION])
        return texts[-1]

    def _add(self, i: int, row: Any, tensor: Tensors) -> None:
        match typed(row, list):
            case ["value", None | int() | str() as value]:
                self.known[i] = value
            case ["float", str(text)]:
                self.known[i] = float(text)
            case ["dtype", name]:
                self.known[i] = fields.dtype(name)
            case ["tensor", number]:
                self.known[i] = tensor(number)
            case ["parameter", str(name)]:
                self.parameters[i] = name
            case _:
                name, *operands = row
                self._add_operation(i, name, tuple(entry(range(i), j) for j in operands))

    def _add_operation(self, i: int, name: str, operands: tuple[int, ...]) -> None:
        if name == "run":
            expect(self.run is None, "a variant runs twice")
            self.run = i
        elif name in _IMMUTABLES and all(j in self.known for j in operands):
            self.known[i] = _IMMUTABLES[name](*(self.known[j] for j in operands))
        else:
            is_record = name in ("record", "named_tuple")
            function = functools.partial(self._record, name) if is_record else OPERATIONS[name]
            (self._before if self.run is None else self._after).append((i, function, operands))

    def _record(self, kind: str, name: str, names: tuple[str, ...], *values: Any) -> Any:
        is_tuple = kind == "named_tuple"
        cls = self.record_classes.get(name) or _record_class(name, names, is_tuple)
        parts = dict(zip(names, values, strict=True))
        return classes.rebuild(cls, values, {}) if is_tuple else classes.rebuild(cls, (), parts)
