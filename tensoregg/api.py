"""`compile`, `jit` and `optimize`: they tell the kind of program, and pass it on."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

import numpy as np

from tensoregg.driver import pipeline, tuning
from tensoregg.driver.options import OPTION_NAMES, Options
from tensoregg.egraph import Optimized
from tensoregg.errors import ArgumentError
from tensoregg.programs import expression, function
from tensoregg.programs.program import Program

if TYPE_CHECKING:
    from tensoregg.frontend.onnx.signature import Shapes

P = ParamSpec("P")
R = TypeVar("R")


def compile(source: Any, /, *args: Any, **keywords: Any) -> Program:
    """Optimize a program, compile it to C and load it.

        compile(function, x, w)                    example arguments give the types
        compile(function, x, w, shapes={"x": ("n", 3)})                  a name leaves an axis open
        compile("model.onnx", shapes={"image": (1, 3, 224, 224)})        or a ModelProto
        compile("y[N, M] +=! a[N, K] * b[K, M]", a=a, b=b)               an index expression

    The options are keywords: `threads`, `precision`, `rules`, `cost_model`, `limits`, `target`
    and `tune`.
    """
    options, rest = _split(keywords)
    match _kind(source, args):
        case _Kind.FUNCTION:
            return function.FunctionProgram(source, args, rest, options)
        case _Kind.EXPRESSION:
            return expression.ExpressionProgram(source, rest, options)
    from tensoregg.programs.model import ModelProgram  # importing onnx takes a quarter of a second

    return ModelProgram(source, _shapes(rest), options)


def optimize(source: Any, /, *args: Any, **keywords: Any) -> Optimized:
    """The program that `compile`, given the same arguments, would generate, and its report."""
    options, rest = _split(keywords)
    match _kind(source, args):
        case _Kind.FUNCTION:
            graph = function.function_graph(source, args, rest)
        case _Kind.EXPRESSION:
            graph = expression.expression_graph(source, rest)
        case _Kind.MODEL:
            from tensoregg.programs.model import model_graph

            graph = model_graph(source, _shapes(rest))
    return pipeline.optimize(graph, tuning.tuned(graph, options))


@overload
def jit(source: Callable[P, R], /, **options: Any) -> Callable[P, R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(source: Any = None, /, **options: Any) -> Any:
    """A decorator that compiles a NumPy function, at its first call. Axes that change stay open.

    Write `@jit`, or `@jit(threads=1)` with any of the options of `compile`.
    """
    checked = Options.of(**options)

    def decorate(source: Any) -> function.Jitted:
        if not callable(source):
            raise ArgumentError(f"jit takes a function, not {source!r}. For a model, use compile.")
        return function.Jitted(source, checked)

    return decorate if source is None else decorate(source)


class _Kind(Enum):
    FUNCTION = auto()
    EXPRESSION = auto()
    MODEL = auto()


def _kind(source: Any, args: Sequence[Any]) -> _Kind:
    if callable(source):
        return _Kind.FUNCTION
    onnx = sys.modules.get("onnx")
    if not isinstance(source, str | os.PathLike) and not (
        onnx and isinstance(source, onnx.ModelProto)
    ):
        raise ArgumentError(
            f"cannot compile a {type(source).__name__}. "
            "Give a function, the path of an ONNX file, an onnx.ModelProto or an index expression."
        )
    is_expression = isinstance(source, str) and _is_expression(source)
    if args:
        remedy = "Name each array, as in a=a." if is_expression else "Give shapes={name: shape}."
        raise ArgumentError(f"only a function takes example arguments by position. {remedy}")
    return _Kind.EXPRESSION if is_expression else _Kind.MODEL


def _is_expression(text: str) -> bool:
    """Also of a mistaken one, such as an einsum's subscripts, which its parser then explains."""
    looks_like_code = any(sign in text for sign in ("[", "=", "->")) and not text.endswith(".onnx")
    return looks_like_code and not os.path.isfile(text)  # noqa: PTH113, never raises


def _split(keywords: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options, and the keywords that belong to the program."""
    options = {name: keywords[name] for name in OPTION_NAMES if name in keywords}
    for name, value in options.items():
        if isinstance(value, np.ndarray):
            raise ArgumentError(
                f"{name!r} is the name of an option, so it cannot also name an array. "
                "Pass that array to the function by position, or give it another name."
            )
    return Options.of(**options), {name: x for name, x in keywords.items() if name not in options}


def _shapes(keywords: Mapping[str, Any]) -> "Shapes | None":
    if unknown := sorted(keywords.keys() - {"shapes"}):
        raise ArgumentError(
            f"there is no option {', '.join(map(repr, unknown))} for a model. "
            f"The options are shapes, {', '.join(OPTION_NAMES)}."
        )
    return keywords.get("shapes")
