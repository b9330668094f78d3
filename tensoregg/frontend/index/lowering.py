"""Expressions to values, a node at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tensoregg.errors import DTypeError, Error, ModelError
from tensoregg.frontend.index import functions, guards, reads, tree
from tensoregg.frontend.index.affine import Affine
from tensoregg.frontend.index.domain import Domain
from tensoregg.frontend.index.guards import Condition, Guard
from tensoregg.frontend.index.tree import Node
from tensoregg.frontend.index.values import (
    Value,
    cast,
    common_dtype,
    elementwise,
    positions,
    unfolded,
)
from tensoregg.ir import build, scalar
from tensoregg.ir.dtypes import is_integer
from tensoregg.ir.labelled import Labelled


@dataclass(frozen=True)
class Lowering:
    domain: Domain
    guard: Guard = ()

    def value(self, node: Node) -> Value:
        match node:
            case tree.Number():
                return node.value
            case tree.Extent():
                return self.domain.extent(node)
            case tree.Element():
                return self._read(node, self.indices(node))
            case tree.Call():
                operands = list(map(self.value, node.operands))
                with blamed(node):
                    return functions.call(node.function, operands)
            case tree.Cast():
                x, dtype = self.value(node.operand), self._dtype(node.to)
                with blamed(node):
                    return cast(x, dtype)
            case tree.When():
                return self._when(node)
        index = self.domain.affine(node)
        if index is None:  # only a name within `.dtype()` has not been given an extent
            complaint = f"the statement has no axis {node.place}"
            raise node.place.error(ModelError, complaint, "Check its spelling.")
        return positions(index)

    def tensor_value(self, node: Node) -> Labelled:
        """The value of `node`, with a bare number given its default dtype."""
        x = self.value(node)
        with blamed(node):
            return cast(x, common_dtype(x))

    def indices(self, element: tree.Element) -> list[reads.Index]:
        """The element's indices, each of which stays in range or is checked at run time."""
        indices: list[reads.Index] = []
        extents = self.domain.tensor(element).shape
        for dimension, (node, extent) in enumerate(zip(element.indices, extents, strict=True)):
            index = self.domain.affine(node) or self._integers(node)
            if not self.domain.is_empty:
                guards.check_within(self.guard, index, extent, element, dimension)
            indices.append(index if isinstance(index, Affine) else self._guarded(index))
        return indices

    def _read(
        self, element: tree.Element, indices: list[reads.Index], fill: Labelled | None = None
    ) -> Labelled:
        x = self.domain.tensor(element)
        zero = scalar(0, x.dtype)
        if self.domain.is_empty:
            return Labelled(zero, ())
        indices = reads.entangled(indices, self._guarded)
        bounds = guards.bounds(self.guard)
        return reads.read(x, indices, bounds, fill.term if fill else zero, self.domain)

    def _guarded(self, index: reads.Index) -> Labelled:
        """The index's values, and zero wherever the guard says that it is not used."""
        x = positions(index) if isinstance(index, Affine) else index
        if not self.guard:
            return x
        mask = guards.conjunction(self.guard)
        return unfolded(elementwise(lambda used, i: build.where(used, i, 0), mask, x))

    def _integers(self, node: Node) -> Labelled:
        x = unfolded(self.tensor_value(node))
        if not is_integer(x.term.dtype):
            complaint = f"the index `{node.place}` is {x.term.dtype}, but must be an integer"
            raise node.place.error(DTypeError, complaint, "Convert it with .cast(`int32`).")
        return x

    def _when(self, node: tree.When) -> Value:
        inner = self
        for test in node.conditions:  # each condition guards those after it, as in C
            holds = inner.value(test)
            with blamed(test):
                condition = Condition(functions.truth(holds), guards.bound_of(test, self.domain))
            inner = replace(inner, guard=(*inner.guard, condition))
        own = inner.guard[len(self.guard) :]
        then = inner.value(node.then)
        otherwise = replace(self, guard=(*self.guard, guards.negation(own))).value(node.otherwise)
        with blamed(node):
            dtype = common_dtype(then, otherwise)
            then, otherwise = cast(then, dtype), cast(otherwise, dtype)
        padded = inner._padded_read(node.then, own, otherwise)
        return padded or elementwise(build.where, guards.conjunction(own), then, otherwise)

    def _padded_read(self, node: Node, own: Guard, fill: Labelled) -> Labelled | None:
        """A read whose conditions only bound its indices needs no mask: `fill` pads the tensor."""
        if not isinstance(node, tree.Element) or fill.labels or self.domain.is_empty:
            return None
        indices = self.indices(node)
        affine = [index for index in indices if isinstance(index, Affine)]
        is_padding = len(affine) == len(indices) and all(
            c.bound and any(index.is_bounded_by(c.bound) for index in affine) for c in own
        )
        fits = fill.term.dtype == self.domain.tensor(node).dtype
        return self._read(node, indices, fill) if is_padding and fits else None

    def _dtype(self, source: np.dtype | Node) -> np.dtype:
        match source:
            case tree.Variable(name=name) | tree.Element(tensor=name) if (
                name in self.domain.tensors
            ):
                return self.domain.tensors[name].dtype
            case tree.Variable(name=name) if name not in self.domain.extents:
                raise source.place.error(DTypeError, f"{name} has no dtype", "Name a tensor.")
            case Node():
                return self.tensor_value(source).term.dtype
        return source


@contextmanager
def blamed(node: Node) -> Iterator[None]:
    """Shows `node` as the place of an error that was raised without one."""
    try:
        yield
    except Error as error:
        remedy = "Use .cast(...) to change a dtype." if isinstance(error, DTypeError) else ""
        complaint, _, hint = str(error).partition(". ")
        raise node.place.error(type(error), complaint, hint or remedy) from None
