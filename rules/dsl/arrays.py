"""What a user's rule is handed: tensors that have the syntax of terms, and all of NumPy's too.

A term's `==` is identity, and it knows nothing of NumPy. An `Array` holds one, and passes whatever
terms have no syntax for to the NumPy front end, so that a rule builds just what a program would.
"""

import functools
import operator
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from tensoregg.errors import RuleError
from tensoregg.ir import Fn, Term, apply, postorder
from tensoregg.ir.dtypes import BOOL
from tensoregg.ir.term import Number
from tensoregg.rules.dsl.pattern import BINARY_OPERATORS, is_basic, is_reflected
from tensoregg.rules.dsl.stages import STAGES

# Within a user's function: whether NumPy's meaning comes first where terms have one too.
_as_numpy: ContextVar[bool | None] = ContextVar("as_numpy", default=None)
_arrays: "weakref.WeakValueDictionary[Term, Array]" = weakref.WeakValueDictionary()
_TYPE = ("dtype", "shape", "ndim", "size")


class Array:
    def __init__(self, term: Term, view: Any = None) -> None:
        self.term, self.view = term, view

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Term

    def __repr__(self) -> str:
        return repr(self.term)

    def __hash__(self) -> int:
        return hash(self.term)

    def __eq__(self, other: Any) -> Any:
        return _Comparison(Fn.EQ, self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return _Comparison(Fn.NE, self, other) if _is_operand(other) else NotImplemented

    def __bool__(self) -> bool:
        return _no_truth() if self.term.dtype == BOOL and self.term.args else True

    def __len__(self) -> int:
        return operator.index(self.term.shape[0])

    def __iter__(self) -> NoReturn:
        raise TypeError("a tensor is not iterable")

    def __getitem__(self, key: Any) -> Any:
        return (_either if is_basic(key, int, np.integer) else _in_numpy)(
            operator.getitem, self, key
        )

    def __getattr__(self, name: str) -> Any:
        of_terms = hasattr(Term, name)
        of_numpy = hasattr(np.ndarray, name) and name not in _TYPE and not name.startswith("_")
        call = _either if of_terms and of_numpy else _in_numpy if of_numpy else _on_terms
        if not callable(getattr(Term if of_terms else np.ndarray, name, None)):
            return call(getattr, self, name)
        return functools.partial(call, lambda x, *a, **k: getattr(x, name)(*a, **k), self)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _in_numpy(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if name := is_reflected(ufunc, method, args, kwargs):
            return getattr(self, name)(args[0][()])
        return _in_numpy(getattr(ufunc, method), *args, **kwargs)


class _Comparison(Array):
    """`a == b`: elementwise as a tensor, and as a truth, whether they are the same tensor."""

    def __init__(self, fn: Fn, *operands: Any) -> None:
        self.fn, self.operands, self.view = fn, operands, None

    @functools.cached_property
    def term(self) -> Term:  # type: ignore[override]
        def compared(a: Any, b: Any) -> Any:
            if type(a) is Term:
                return apply(self.fn, a, b)
            return a == b if self.fn is Fn.EQ else a != b

        return term_of(_either(compared, *self.operands))

    def __bool__(self) -> bool:
        a, b = map(term_of, self.operands)
        return (a is b) == (self.fn is Fn.EQ) if isinstance(b, Term) else _no_truth()


def call(function: Callable[..., Any], /, *args: Any, as_numpy: bool, **kwargs: Any) -> Any:
    """A user's function, given arrays for terms. Its results are terms again."""
    token = _as_numpy.set(as_numpy)
    try:
        return _mapped(function(*_mapped(args, _array_of), **_mapped(kwargs, _array_of)), term_of)
    finally:
        _as_numpy.reset(token)


def taking_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of terms, which within a user's function takes and gives arrays."""

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if _as_numpy.get() is None:
            return function(*args, **kwargs)
        return _on_terms(function, *args, **kwargs)

    return either


def term_of(value: Any) -> Any:
    """An array's term. A term that the user kept, and has since combined with arrays, is mended."""
    if type(value) is not Term:
        return value.term if isinstance(value, Array) else value
    new: dict[int, Term] = {}
    for x in postorder([value], lambda x: isinstance(x, Array)):
        args = () if isinstance(x, Array) else [new.get(id(y)) or term_of(y) for y in x.args]
        new[id(x)] = x.term if isinstance(x, Array) else Term(x.op, *args)
    return new[id(value)]


def _on_terms(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _mapped(function(*_mapped(args, term_of), **_mapped(kwargs, term_of)), _array_of)


def _in_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def operand(value: Any) -> Any:
        return value.view if isinstance(value, Array) and value.view is not None else term_of(value)

    return STAGES.numpy(function, _mapped(args, operand), _mapped(kwargs, operand), Array)


def _either(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _as_numpy.get() or any(isinstance(x, np.ndarray) for x in args):
        return _in_numpy(function, *args, **kwargs)
    try:
        return _on_terms(function, *args, **kwargs)
    except TypeError:  # NumPy's own keywords, or dtypes that it would promote
        return _in_numpy(function, *args, **kwargs)


def _array_of(value: Any) -> Any:
    """One for each term, so that `is` tells tensors apart."""
    return _arrays.setdefault(value, Array(value)) if type(value) is Term else value


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(item, change) for item in value)
    return change(value)


def _is_operand(value: object) -> bool:
    return isinstance(value, Term | Number | np.ndarray)


def _no_truth() -> NoReturn:
    raise RuleError(
        "a tensor's elements are not known, so it is neither true nor false. "
        "Of a constant, ask value_of(c) or number_of(s)"
    )


def _operator(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    return lambda *operands: _either(function, *operands[::order])


for _name in (*BINARY_OPERATORS.values(), "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Array, f"__{_name}__", _operator(_function))
    if _name in BINARY_OPERATORS.values():
        setattr(Array, f"__r{_name}__", _operator(_function, -1))
