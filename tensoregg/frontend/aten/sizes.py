"""PyTorch's symbolic numbers, which are SymPy expressions, as our sizes and scalar terms."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import torch

from tensoregg.ir import Fn, Term, apply, dims, scalar
from tensoregg.ir.dims import Symbol, Undecided
from tensoregg.ir.dtypes import FLOAT64

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Symbols = Mapping[Any, Symbol]
"""Ours, for each of SymPy's."""
NO_SYMBOLS: Symbols = MappingProxyType({})


def _power(base: int, exponent: int) -> int:
    return math.prod([base] * exponent)


# By the name of an expression's class.
_INTEGERS: dict[str, Any] = {
    "Add": lambda *xs: sum(xs),
    "Mul": lambda *xs: math.prod(xs),
    "Max": lambda *xs: functools.reduce(dims.maximum, xs),
    "Min": lambda *xs: functools.reduce(dims.minimum, xs),
    "Identity": dims.extent,
    "Pow": _power,
    "PowByNatural": _power,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}
_FLOATS: dict[str, Callable[..., Term]] = {
    "Add": lambda *xs: functools.reduce(operator.add, xs),
    "Mul": lambda *xs: functools.reduce(operator.mul, xs),
    "ToFloat": lambda x: x,
    "OpaqueUnaryFn_sqrt": functools.partial(apply, Fn.SQRT),
    **dict.fromkeys(["Pow", "FloatPow"], operator.pow),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
}


def number_of(value: Any, symbols: Symbols) -> Any:
    """An integer as a size, and a float as a term. Anything that is not symbolic stays as it is."""
    if not isinstance(value, SYMBOLIC):
        return value
    if (expression := value.node.expr).is_number or not expression.free_symbols:
        return value.node.pytype(expression)
    return (_size if isinstance(value, torch.SymInt) else _float)(expression, symbols)


def _size(expression: Any, symbols: Symbols) -> int:
    if expression.is_Integer:
        return int(expression)
    if expression in symbols:
        return symbols[expression].dim
    kind, operands = type(expression).__name__, expression.args
    if kind in ("CeilToInt", "FloorToInt") and type(operands[0]).__name__ == "IntTrueDiv":
        a, b = (_size(x, symbols) for x in operands[0].args)
        return (a + b - 1) // b if kind == "CeilToInt" else a // b
    if kind not in _INTEGERS or (kind == "Pow" and not operands[1].is_positive):
        raise Undecided(f"the size {expression} is no polynomial")
    return _INTEGERS[kind](*(_size(x, symbols) for x in operands))


def _float(expression: Any, symbols: Symbols) -> Term:
    if expression.is_number:
        return scalar(float(expression), FLOAT64)
    if expression.is_integer:
        return scalar(_size(expression, symbols), FLOAT64)
    if (kind := type(expression).__name__) not in _FLOATS:
        raise Undecided(f"the number {expression} cannot be computed from sizes")
    return _FLOATS[kind](*(_float(x, symbols) for x in expression.args))
