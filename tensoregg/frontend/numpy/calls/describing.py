"""A saved function's steps in the user's terms, and why they turn a call away."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, Error, ShapeError
from tensoregg.frontend.numpy.calls.steps import KWARGS, Constant, Step, Steps, Value

_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "pow": "**",
    "eq": "==",
}
_SIGNS |= {"ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_DESCRIPTIONS = {
    "item": "{}[{}]",
    "extent": "{}.shape[{}]",
    "keys": "the list of the keys of {}",
    "length": "the length of {}",
    "type_name": "the type of {}",
    "identical": "whether {} and {} are one object",
    "has_attribute": "whether {} has an attribute {}",
    "attribute_names": "the list of the attributes of {}",
    **dict.fromkeys(["items", "label", "array", "as_array", "number", "pairs"], "{}"),
    **{name: f"({{}} {sign} {{}})" for name, sign in _SIGNS.items()},
}
_LONGEST_DESCRIPTION = 200


class Descriptions(dict[Value, str]):
    def __init__(self, steps: Steps) -> None:
        for step in (*steps.before, *steps.after):
            self[step] = self._describe(step)[:_LONGEST_DESCRIPTION]

    def __missing__(self, x: Value) -> str:
        return reprlib.repr(x.value) if isinstance(x, Constant) else x.name

    def _describe(self, step: Step) -> str:
        name, texts = step.name, [self[x] for x in step.operands]
        match name, step.operands:
            case "parameter", (_, Constant(parameter)):
                return parameter
            case "attribute", (_, Constant(attribute)):
                return f"{texts[0]}.{attribute}"
        if name in _DESCRIPTIONS and len(texts) >= _DESCRIPTIONS[name].count("{}"):
            return _DESCRIPTIONS[name].format(*texts)
        return f"{'' if name == 'tuple' else name}({', '.join(texts)})"


class Mismatch(NamedTuple):
    progress: int
    """How many steps the call had passed."""
    kind: type[Error]
    complaint: str


def mismatch(steps: Steps, named: Mapping[str, Any]) -> Mismatch:
    """The first step that turns away a call with these arguments."""
    values: dict[Value, Any] = {KWARGS: named}
    for i, step in enumerate(steps.before):
        operands = [x.value if isinstance(x, Constant) else values[x] for x in step.operands]
        try:
            values[step] = step.function(*operands)
            if step.is_condition and not values[step]:
                if step.name == "require" and (axes := _extents_under(step)):
                    return Mismatch(i, ShapeError, _size_complaint(steps, step, axes, values))
                kind, complaint = _complaint(step.name, *operands)
                described, wanted = Descriptions(steps), step.operands[-1]
                if kind is ShapeError and isinstance(wanted, Step):
                    needed = f"{described[wanted]}, which is {values[wanted]}"
                    complaint = f"has shape {operands[0].shape}, but the program needs {needed}"
                return Mismatch(i, kind, f"{described[step.operands[0]]} {complaint}")
        except Exception as error:
            return Mismatch(i, ArgumentError, f"{Descriptions(steps)[step]} raises {error!r}")
    return Mismatch(0, ArgumentError, "an argument changed during the call")


def _extents_under(step: Step) -> list[Step]:
    """The steps that read an axis, among those that `step` is computed from."""
    under = [step]
    for x in under:
        under += [y for y in dict.fromkeys(x.operands) if isinstance(y, Step) and y not in under]
    return [x for x in under if x.name == "extent"]


def _size_complaint(steps: Steps, step: Step, axes: list[Step], values: Mapping[Value, Any]) -> str:
    described = Descriptions(steps)
    facts = " and ".join(f"{described[axis]} is {values[axis]}" for axis in axes)
    actual, wanted = (described[x] for x in step.operands)
    return f"{facts}, but the program was saved for {actual}" + f" == {wanted}" * (wanted != "True")


def _complaint(condition: str, value: Any, *wanted: Any) -> tuple[type[Error], str]:
    saved = "but the program was saved for"
    if condition == "require":
        return ArgumentError, f"is {reprlib.repr(value)}, {saved} {reprlib.repr(wanted[0])}"
    if condition == "require_apart":
        gaps = ", or have gaps" if wanted[1] else ""
        return ArgumentError, f"overlap where the function writes{gaps}. Pass copies"
    dtype, shape = wanted
    expected = f"{dtype}[{', '.join('?' if n is None else str(n) for n in shape)}]"
    if type(value) not in (np.ndarray, np.memmap):
        return ArgumentError, f"is a {type(value).__name__}, {saved} {expected}"
    if value.shape != shape:
        return ShapeError, f"has shape {value.shape}, {saved} {expected}"
    return DTypeError, f"has dtype {value.dtype}, {saved} {expected}"
