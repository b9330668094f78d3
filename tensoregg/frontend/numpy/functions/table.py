"""The table of NumPy functions that can be traced, and how an entry is written.

    @implements(np.outer)
    def outer(a: Traced, b: Traced, out: Out = None) -> Traced:
        return a.reshape(-1, 1) * b.reshape(1, -1)

The parameters are NumPy's. Each one's annotation says what its argument is turned into:

    Traced, Traced | None, list[Traced]   arrays, whatever array-like was given
    Operand                               nothing: a Python number stays weak, and may be traced
    Extents                               integers, of which any may be a symbolic size
    Out                                   nothing; the table stores the result there
    anything else                         a real value, on which the program specialises

An entry may be written in NumPy or in terms. A term that it returns becomes a new array.
A term's extents may be symbolic, and their `==` is then structural: compare an array's `shape`.
One function may serve several entries: further keywords of `implements` are passed on to it, and
are no parameters of the entry.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from tensoregg.errors import DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy.values.array import Kind, Traced, asarray, shown
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.symbolic import Symbolic, static, substitute
from tensoregg.ir import Term, dims

Operand: TypeAlias = Annotated[Any, "operand"]
Extents: TypeAlias = Annotated[Any, "extents"]
Out: TypeAlias = Annotated[Any, "out"]
Axis: TypeAlias = int | tuple[int, ...] | None

_Function = TypeVar("_Function", bound=Callable[..., Any])


class UnlistedError(UnsupportedError):
    """The table has no meaning for a call. There may yet be another way to make it."""


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any] | str
    implementation: Callable[..., Any]
    eager: bool
    """Whether NumPy itself may be called, when all the arguments are known."""
    settings: Mapping[str, Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        parameters = inspect.signature(self.implementation).parameters.values()
        return inspect.Signature([p for p in parameters if p.name not in self.settings])

    def bind(self, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            taken = ", ".join(self.signature.parameters)
            raise UnlistedError(
                f"{name_of(self.function)}: {error}. In a compiled function it takes ({taken})."
            ) from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound, out = self.bind(*args, **kwargs), None
        for name, value in bound.arguments.items():
            annotation = self.signature.parameters[name].annotation
            if annotation is Out:
                out = value
            bound.arguments[name] = self._converted(name, annotation, value)
        found = self.implementation(*bound.args, **bound.kwargs, **self.settings)
        result = substitute(found, _traced)
        return result if out is None else store_in(out, result.term, "same_kind")

    def _converted(self, name: str, annotation: Any, value: Any) -> Any:
        if annotation is Operand or annotation is Out:
            return value
        is_variadic = self.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        if annotation == list[Traced] or (annotation is Traced and is_variadic):
            return [asarray(item) for item in value]
        if annotation is Traced or (annotation == Traced | None and value is not None):
            return asarray(value)
        if annotation is Extents:
            value = substitute(value, _as_extent)
        return static(value, f"the argument {name!r} of {name_of(self.function)}")


TABLE: dict[Callable[..., Any] | str, Entry] = {}


def implements(
    *functions: Any, eager: bool = True, **settings: Any
) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        TABLE.update({f: Entry(f, implementation, eager, settings) for f in functions})
        return implementation

    return register


def entry_for(function: Any) -> Entry | None:
    is_scipys = (getattr(function, "__module__", None) or "").startswith("scipy.")
    return TABLE.get(name_of(function) if is_scipys else function)


def name_of(function: Any) -> str:
    """A function's name as its users write it."""
    if isinstance(function, str):
        return function
    if isinstance(getattr(function, "__self__", None), type(np.r_) | type(np.c_)):
        return "np.r_" if function.__self__ is np.r_ else "np.c_"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if name is None:
        return f"a {type(function).__name__}"
    module = getattr(function, "__module__", None) or ""
    public = [part for part in module.split(".") if part and not part.startswith("_")]
    return ".".join(["np" if part == "numpy" else part for part in public] + [name])


def destination(out: Any) -> Traced:
    """`out`, once it is known to be an array that the trace can write to."""
    if isinstance(out, Traced) and out.kind is Kind.ARRAY:
        return out
    if isinstance(out, np.ndarray) and not isinstance(out, Symbolic):
        raise UnsupportedError(
            "a traced value is stored in an array that was made by code that tensoregg cannot "
            "follow. Write to a copy of it, made with np.array(...)."
        )
    raise DTypeError(f"only an array can be written to, not {out.__class__.__name__}")


def store_in(out: Any, term: Term, casting: Any) -> Traced:
    target = destination(out)
    if not same_shape(target.extents, term.shape):
        raise ShapeError(f"out has shape {target.shape}, but the result has shape {term.shape}")
    check_cast(term.dtype, target.dtype, casting)
    target.store(term)
    return target


def check_cast(source: np.dtype, target: np.dtype, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise DTypeError(
            f"cannot cast {source} to {target} with casting rule {casting!r}. "
            f"Convert it first, with .astype(np.{target})."
        )


def refuse(what: str, remedy: str = "Mark this step with tensoregg.outside.") -> Exception:
    return UnlistedError(f"{what} is not supported in a compiled function. {remedy}")


def _as_extent(value: Any) -> Any:
    is_integer = isinstance(value, Symbolic) and isinstance(value, int | np.integer)
    return dims.extent(value) if is_integer else value


def _traced(value: Any) -> Any:
    if isinstance(value, Term):
        return Traced.result(value)
    return Traced.known(value) if type(value) is np.ndarray else shown(value)
