"""Sequences and optionals, which exist only at import: as tuples of terms, and as None."""

from typing import Any

from tensoregg.errors import ModelError, OutOfRangeError, ShapeError
from tensoregg.frontend.onnx.limits import STEPS
from tensoregg.frontend.onnx.operators.shapes import pieces
from tensoregg.frontend.onnx.table import Context, Flag, Subgraph, Tensors, Value, operator
from tensoregg.frontend.positions import sliced, stacked
from tensoregg.ir import Term, build
from tensoregg.ir.dtypes import INT64


@operator("SequenceEmpty")
def empty(*, dtype: int | None = None) -> Tensors:
    return ()


@operator("SequenceConstruct")
def construct(*items: Term) -> Tensors:
    return items


@operator("SequenceLength")
def length(items: Tensors) -> Term:
    return build.constant(len(items), INT64)


@operator("SequenceAt")
def at(items: Tensors, position: int) -> Term:
    return items[_place(items, position)]


@operator("SequenceInsert")
def insert(items: Tensors, item: Term, position: int | None = None) -> Tensors:
    place = len(items) if position is None or position == len(items) else _place(items, position)
    return (*items[:place], item, *items[place:])


@operator("SequenceErase")
def erase(items: Tensors, position: int = -1) -> Tensors:
    place = _place(items, position)
    return items[:place] + items[place + 1 :]


@operator("SequenceMap")
def map_over(items: Tensors, *others: Value, body: Subgraph, node: Context) -> list[Tensors]:
    columns = [other if isinstance(other, tuple) else [other] * len(items) for other in others]
    results: list[Any] = [body(*row, steps=len(items)) for row in zip(items, *columns, strict=True)]
    return list(zip(*results, strict=True)) or [()] * node.outputs


@operator("ConcatFromSequence")
def concatenate(items: Tensors, *, axis: int, new_axis: Flag) -> Term:
    if not items:
        raise ShapeError("its sequence is empty")
    return stacked(items, axis) if new_axis else build.concatenate(items, axis)


@operator("SplitToSequence", note="The number of parts is a setting.")
def split_up(
    x: Term, split: Term | None = None, *, axis: int, keepdims: Flag, node: Context
) -> Tensors:
    if split is not None and split.ndim:
        return tuple(pieces(x, node.extents(split), axis))
    size = 1 if split is None else int(node.known(split))
    whole, rest = divmod(x.shape[x.axis(axis)], size)
    STEPS.check(whole := int(whole), "tensors in a sequence")
    parts = pieces(x, (size,) * whole + ((rest,) if rest else ()), axis)
    return tuple(part if keepdims or split is not None else sliced(part, axis, 0) for part in parts)


@operator("Optional")
def optional(element: Value = None, *, type: object = None) -> Value:
    return element


@operator("OptionalHasElement")
def has_element(element: Value = None) -> Term:
    return build.constant(element is not None)


@operator("OptionalGetElement")
def get_element(element: Value) -> Value:
    if element is None:
        raise ModelError("its optional is empty")
    return element


def _place(items: Tensors, position: int) -> int:
    if not -len(items) <= position < len(items):
        raise OutOfRangeError(f"a sequence of {len(items)} tensors has no position {position}")
    return position % len(items)
