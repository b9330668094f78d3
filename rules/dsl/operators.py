"""Operators of a user's own, which rules can rewrite into."""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensoregg.errors import RuleError
from tensoregg.ir import Term
from tensoregg.ir.dims import extent
from tensoregg.ir.dtypes import kind_of
from tensoregg.ir.ops.defined import DEFINITIONS, Defined, Definition
from tensoregg.rules.dsl import arrays
from tensoregg.rules.dsl.guards import require
from tensoregg.rules.dsl.pattern import InNumPy, Unknown


class Call(NamedTuple):
    definition: Definition
    operands: tuple[Term, ...]
    settings: tuple[int, ...]


BODIES: "weakref.WeakKeyDictionary[Term, Call]" = weakref.WeakKeyDictionary()
"""The calls that bodies have taken the place of, so that the checker can compare the two."""


def operator(
    *misplaced: object,
    type: Callable[..., Any] | None = None,
    body: Callable[..., Any] | None = None,
    c: str | None = None,
    operations: Callable[..., int] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an operator of a NumPy function, which is its meaning.

    Its positional parameters are tensors, and those after `*` are integers. The functions below
    take the same. Called on arrays it is still that function, and in a rule it is the operator.

    Args:
        type: from the operands' types, the result's `(dtype, shape)`. It may use `require`.
        body: computes it from tensors. The optimizer sees this in the operator's place.
        c: or else, the statements of a C function that fills `out`.
        operations: about how many the C makes. By default, one for each element in and out.
    """
    is_whole = callable(type) and (callable(body) if c is None else isinstance(c, str) and not body)
    if misplaced or type is None or not is_whole:
        raise RuleError(
            "an operator has a type, and either a body or C: write "
            '@operator(type=lambda x: (x.dtype, x.shape), c="...") or @operator(type=..., body=...)'
        )

    def define(meaning: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(meaning)
        names = _parameters(meaning.__name__, signature)
        definition = Definition(meaning.__name__, *names, meaning, type, operations, c)
        DEFINITIONS[definition.digest] = definition

        @functools.wraps(meaning)
        def called(*args: Any, **kwargs: Any) -> Any:
            (bound := signature.bind(*args, **kwargs)).apply_defaults()
            if any(isinstance(x, Unknown) for x in bound.args):
                return InNumPy()
            if not any(isinstance(x, Term) for x in bound.args):
                return meaning(*args, **kwargs)
            settings = tuple(map(extent, bound.kwargs.values()))
            return arrays.taking_arrays(_applied)(definition, body, bound.args, settings)

        return called

    return define


def _parameters(name: str, signature: inspect.Signature) -> tuple[tuple[str, ...], tuple[str, ...]]:
    parameters = signature.parameters.values()
    operands = tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
    settings = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    if not operands or len(operands + settings) < len(parameters) or "out" in signature.parameters:
        raise RuleError(
            f"the operator {name} takes {signature}. Name each of its tensors, of which it needs "
            "one, and after a `*` each of its integers. `out` is its result."
        )
    return operands, settings


def _applied(definition: Definition, body: Any, operands: Sequence[Term], settings: Any) -> Term:
    name = definition.name
    if not all(isinstance(x, Term) for x in operands):
        raise RuleError(f"{name} takes tensors. Put its integers after a `*` in its signature")
    result = definition.infer([x.type for x in operands], settings)
    if body is None:
        for dtype in (*(x.dtype for x in operands), result.dtype):
            require(kind_of(dtype) != "f" or dtype.itemsize > 2, f"C has no {dtype}")
        DEFINITIONS[definition.digest] = definition  # it may have come in a pickle
        op = Defined(name, definition.digest, settings, result.dtype, result.shape)
        return Term(op, *operands)
    term = arrays.call(body, *operands, as_numpy=True, **definition.named(settings))
    if not isinstance(term, Term) or term.type != result:
        raise RuleError(f"the body of {name} gives {term!r}, but its type says {result}")
    if term not in operands:
        BODIES[term] = Call(definition, tuple(operands), settings)
    return term
