"""Python functions that run at each call, between the compiled parts of a traced function."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy.calls.steps import Value
from tensoregg.frontend.numpy.diagnostics import TracedGlobals
from tensoregg.frontend.numpy.examples import are_guessed, likely_values, plain_values
from tensoregg.frontend.numpy.functions.table import name_of
from tensoregg.frontend.numpy.recording import Feed, current, is_recording
from tensoregg.frontend.numpy.values.array import Kind, Traced, as_term
from tensoregg.frontend.numpy.values.number import PYTHON_NUMBERS, Number
from tensoregg.frontend.numpy.values.symbolic import Symbolic, real_of, substitute
from tensoregg.ir import Graph, TensorType, Term
from tensoregg.ir.complex import from_pairs, pairs
from tensoregg.ir.control import graphs_in
from tensoregg.ir.dtypes import is_complex, is_element
from tensoregg.ir.ops.complex import complex_in, pairs_in
from tensoregg.ir.ops.foreign import SITES, Outside

P = ParamSpec("P")
R = TypeVar("R")


def outside(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, marked to run in Python at each call of a compiled function that uses it.

    It gets read-only arrays, and must return the same shapes and dtypes for the same shapes. It is
    also called while compiling, to learn those.
    """
    if not callable(function):
        raise ArgumentError(f"outside takes a function, not {function!r}")
    return _Marked(function)


def refuse_to_store(graph: Graph) -> None:
    for term in (term for inner in graphs_in(graph) for term in inner.terms):
        if isinstance(term.op, Outside):
            raise UnsupportedError(
                f"the program runs {term.op.name} in Python at each call, and a saved or exported "
                "one holds no Python. Call that apart, and pass its result in."
            )


class _Marked:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_recording():
            return self._function(*args, **kwargs)
        function = _passed(self._function)
        return call_outside(name_of(function.example), function, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else lambda *args, **kwargs: self(instance, *args, **kwargs)


class Passed(NamedTuple):
    """An object that reaches the function as the caller has it."""

    variable: Value
    example: Any


@dataclass(frozen=True)
class _Leaf:
    """Stands for one of the arrays, or with no kind for one of the passed objects."""

    position: int
    kind: Kind | None
    is_complex: bool = False
    """If so, the program holds its parts as pairs."""


@dataclass(frozen=True, eq=False)
class _Plan:
    name: str
    arguments: Any
    """The function, its positional arguments and its keywords, with leaves in them."""
    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...]
    returned: Any


class _Site(bytearray):
    """One place at which a call in progress goes outside. Its bytes are its handle."""

    def __init__(self, plan: _Plan, objects: Sequence[Any]) -> None:
        super().__init__(np.int64(id(self)).tobytes())
        self.plan, self.objects = plan, objects
        self.operands, self.results = plan.operands, plan.results
        SITES[id(self)] = self

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        plan = self.plan
        returned, results = _taken_apart(_called(plan.arguments, arrays, self.objects), plan.name)
        if (
            types := tuple(map(TensorType.of, results))
        ) != plan.results or returned != plan.returned:
            raise ShapeError(
                f"{plan.name} returned {list(types)}, but {list(plan.results)} when the program "
                "was compiled. Its results' types must follow from those of its arguments."
            )
        return results


def _handle(plan: _Plan, *objects: Any) -> np.ndarray:
    """The array keeps the site alive for the call."""
    return np.ndarray((), np.int64, _Site(plan, objects))


def call_outside(name: str, function: Passed, args: Any, kwargs: Any) -> Any:
    recording, terms, objects = current(), list[Term](), [function]

    def slotted(value: Any) -> Any:
        # An integer that the call gives may decide a shape, so the program is compiled for it.
        is_setting = isinstance(value, Number) and isinstance(value, int)
        if isinstance(value, Symbolic) and not (value.is_known or is_setting):
            term = as_term(value)
            held = pairs(term) if is_complex(term.dtype) else term
            terms.append(held.reshape(map(int, held.shape)))
            return _Leaf(len(terms) - 1, _kind_of(value), held is not term)
        objects.append(_passed(value))
        return _Leaf(len(objects) - 1, None)

    arguments = _Leaf(0, None), *substitute((tuple(args), dict(kwargs)), slotted)
    returned, results = _taken_apart(_tried(arguments, terms, [x.example for x in objects]), name)
    types = tuple(map(TensorType.of, results))
    plan = _Plan(name, arguments, tuple(x.type for x in terms), types, returned)
    variable = recording.script.let(_handle, plan, *(x.variable for x in objects))
    handle = recording.add_input("outside", Feed(variable, np.zeros((), np.int64), is_data=True))
    found = recording.sizes.scope.call_outside(Outside(name, len(terms), types), handle, terms)
    recording.examples.update(zip(found, results, strict=True))
    return substitute(returned, lambda x: _traced(found[x.position], x) if x else x)


def _tried(arguments: Any, terms: Sequence[Term], objects: Sequence[Any]) -> Any:
    """What a trial returns. That the function rejects a guess says nothing of the real call."""

    def trial(values: Sequence[np.ndarray]) -> Any:
        return Context().run(_called, arguments, values, objects)  # where it sees no trace

    try:
        return trial(likely_values(terms))
    except Exception:
        for values in plain_values(terms) if terms and are_guessed(terms) else ():
            with suppress(Exception):
                return trial(values)
        raise


def _passed(value: Any) -> Passed:
    recording = current()
    if passed := getattr(type(value), "__passed__", None):
        return passed(value)
    if isinstance(value, Symbolic):
        value = copy.copy(value.concrete("", ""))
        return Passed(recording.script.constant(value), value)
    if found := recording.lend(value):
        return Passed(found[1].variable, found[0])
    if isinstance(getattr(value, "__globals__", None), TracedGlobals):
        raise UnsupportedError(
            f"{value.__name__} is defined within a compiled function, so it cannot run outside. "
            "Define it at the top of a module, and pass it what it needs."
        )
    return Passed(recording.script.constant(real := real_of(value)), real)


def _kind_of(value: Any) -> Kind:
    """By what the value says it is, as a traced one says too."""
    if isinstance(value, np.ndarray):
        return Kind.ARRAY
    return Kind.SCALAR if isinstance(value, np.generic) else Kind.PYTHON


def _called(arguments: Any, arrays: Sequence[np.ndarray], objects: Sequence[Any]) -> Any:
    def filled(leaf: _Leaf) -> Any:
        if leaf.kind is None:
            return _read_only(x) if type(x := objects[leaf.position]) is np.ndarray else x
        array = complex_in(arrays[leaf.position]) if leaf.is_complex else arrays[leaf.position]
        if leaf.kind is Kind.ARRAY:
            return _read_only(array)
        return array[()] if leaf.kind is Kind.SCALAR else array.item()

    function, args, kwargs = substitute(arguments, filled)
    containers = [x for x in (*args, *kwargs.values()) if isinstance(x, tuple | list | dict)]
    before = substitute(containers, lambda x: x)  # keeps its items, and so their ids
    returned = function(*args, **kwargs)
    if substitute(containers, id) != substitute(before, id):
        raise UnsupportedError(
            "an outside function changes a list or a dict that it is given, which is a copy. "
            "Return what it adds instead."
        )
    return returned


def _read_only(array: np.ndarray) -> np.ndarray:
    """A copy, since the function may keep it. A write would be lost, so it raises."""
    own = array.copy()
    own.flags.writeable = False
    return own


def _taken_apart(returned: Any, name: str) -> tuple[Any, list[np.ndarray]]:
    """What a function returned, with a leaf in the place of each array and number; and those."""
    arrays: list[np.ndarray] = []

    def slotted(value: Any) -> _Leaf | None:
        if value is None:
            return None
        is_plain = type(value) in (np.ndarray, *PYTHON_NUMBERS) or isinstance(value, np.generic)
        if not is_plain or not is_element((array := np.asarray(value)).dtype):
            what = getattr(value, "dtype", "") if is_plain else f"a {type(value).__name__}"
            raise DTypeError(
                f"{name} returned {what or value}, which a compiled function cannot hold. "
                "Return arrays and numbers, alone or in tuples, lists and dicts."
            )
        arrays.append(pairs_in(array) if is_complex(array.dtype) else array)
        return _Leaf(len(arrays) - 1, _kind_of(value), is_complex(array.dtype))

    return substitute(returned, slotted), arrays


def _traced(held: Term, leaf: _Leaf) -> Traced:
    term = from_pairs(held) if leaf.is_complex else held
    if leaf.kind is Kind.PYTHON:
        return Traced.python(term)
    return Traced.array(term) if leaf.kind is Kind.ARRAY else Traced.result(term)
