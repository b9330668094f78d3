"""From a rule's function to its variables and its pattern."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from tensoregg.errors import RuleError
from tensoregg.ir import Fn, ops
from tensoregg.ir.elementwise import COMPARISONS
from tensoregg.rules.dsl.pattern import (
    Attribute,
    InNumPy,
    Node,
    Operator,
    Pattern,
    Run,
    Variable,
    walk,
)
from tensoregg.rules.dsl.spelling import Spelling
from tensoregg.rules.dsl.syntax import Constant, Scalar, Tensor, Tensors

_HOW_TO_WRITE = (
    "A rule returns `pattern, replacement`. Where the replacement or a guard needs a shape, a "
    "dtype or a value, put it in a nested function of no arguments, and return that function."
)


def trace(
    function: Callable[..., Any], *, is_planned: bool = False, in_numpy: bool = False
) -> tuple[dict[str, object], tuple[Pattern, ...], tuple[tuple[Pattern, ...], ...]]:
    """A variable for each parameter, the roots of the pattern, and if it is in NumPy, its forms."""
    if not inspect.isfunction(function):
        raise RuleError(f"@rule decorates a function, not {function!r}")
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
        variables = {name: _variable(name, p.annotation) for name, p in parameters.items()}
        roots = _roots(function(**variables), is_planned)
        if in_numpy or any(map(_needs_numpy, walk(roots))):
            forms = Spelling(function, variables).forms()
            return variables, forms[0], forms
    except Exception as error:
        raise RuleError(
            f"rule {function.__name__} has no pattern: {error}.\n{_HOW_TO_WRITE}"
        ) from error
    if unused := [name for name in variables if name not in _names(roots)]:
        raise RuleError(
            f"rule {function.__name__} takes {', '.join(unused)}, which its pattern does not use. "
            "Every parameter must appear in the pattern, since the match gives it its value."
        )
    return variables, roots, ()


def _needs_numpy(part: Pattern) -> bool:
    """Terms do no arithmetic on truth values, so `(a == b).sum()` means NumPy's promotion."""
    if not isinstance(part, Node):
        return isinstance(part, InNumPy)
    is_arithmetic = part.operator is ops.MatMul or part.fn in (Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV)
    return is_arithmetic and any(isinstance(x, Node) and x.fn in COMPARISONS for x in part.operands)


def _variable(name: str, annotation: Any) -> object:
    if annotation in (Tensor, inspect.Parameter.empty):
        return Variable(name)
    if annotation in (Constant, Scalar):
        return Variable(name, "constant" if annotation == Constant else "scalar")
    if annotation == Tensors:
        return Run(name)
    if isinstance(annotation, type) and issubclass(annotation, ops.Op):
        return Operator(name, annotation)
    return Attribute(name, annotation is int, annotation)


def _roots(result: object, is_planned: bool) -> tuple[Pattern, ...]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise RuleError("it does not return a pair")
    roots = tuple(result[0]) if isinstance(result[0], tuple | list) else (result[0],)
    if not roots or not all(isinstance(root, Pattern) for root in roots):
        raise RuleError("the first of its pair is not made of its parameters")
    if is_planned and len(roots) > 1:
        raise RuleError('in the phase "plan" it has one root: find the others with users_of(x)')
    if not is_planned and any(isinstance(root, Variable) and root.kind == "any" for root in roots):
        raise RuleError("a bare Tensor would match everything")
    return roots


def _names(roots: Iterable[Pattern]) -> set[str | None]:
    parts: list[Any] = list(walk(roots))
    templates = [value for node in parts if isinstance(node, Node) for _, value in node.attributes]
    for template in templates:
        parts.extend(template if isinstance(template, tuple | list) else [template])
    return {part.name for part in parts if isinstance(part, Variable | Node | Run | Attribute)}
