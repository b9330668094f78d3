"""The normal form: sums of products of tensors whose axes are named indices.

Transposes, reshapes and broadcasts leave no trace in it. A reshape splits an index into several.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from tensoregg.ir import Shape, Term
from tensoregg.ir.dims import exact_quotient
from tensoregg.ir.labelled import Labelled

Index: TypeAlias = int
Group: TypeAlias = tuple[Index, ...]
"""The indices of one axis, the slowest first. An axis of extent one has none."""


class Indices:
    """The extent of each index, and the indices into which some have since been split."""

    def __init__(self) -> None:
        self.extents: dict[Index, int] = {}
        self._parts: dict[Index, Group] = {}

    def fresh(self, extent: int) -> Group:
        if extent == 1:
            return ()
        index = len(self.extents)
        self.extents[index] = extent
        return (index,)

    def shape(self, group: Iterable[Index]) -> Shape:
        return tuple(self.extents[index] for index in group)

    def atoms(self, group: Sequence[Index]) -> Group:
        """The indices that those of `group` are now split into."""
        atoms, pending = [], list(reversed(group))
        while pending:
            if (index := pending.pop()) in self._parts:
                pending += reversed(self._parts[index])
            else:
                atoms.append(index)
        return tuple(atoms)

    def regrouped(self, group: Group, shape: Shape) -> tuple[Group, ...] | None:
        """`group` as the axes of `shape`, splitting indices to fit. None if some do not divide."""
        pending, axes = list(reversed(group)), []
        for wanted in shape:
            axis = []
            while wanted != 1 and pending:
                index = pending.pop()
                if index in self._parts:
                    pending += reversed(self._parts[index])
                elif (rest := exact_quotient(wanted, self.extents[index])) is not None:
                    axis.append(index)
                    wanted = rest
                elif (rest := exact_quotient(self.extents[index], wanted)) is not None:
                    self._parts[index] = self.fresh(wanted) + self.fresh(rest)
                    pending.append(index)
                else:
                    return None
            if wanted != 1:
                return None
            axes.append(tuple(axis))
        return None if pending else tuple(axes)


@dataclass(frozen=True)
class Factor:
    """A term whose elements, in row-major order, are those of `indices`. An index may recur."""

    term: Term
    indices: Group

    @property
    def free(self) -> Group:
        return self.indices

    def renamed(self, names: Mapping[Index, Group]) -> "Factor":
        return replace(self, indices=_renamed(self.indices, names))

    def labelled(self, indices: Indices) -> Labelled:
        return Labelled.diagonal(self.term.reshape(indices.shape(self.indices)), self.indices)


@dataclass(frozen=True)
class Delta:
    """One where two indices are equal. Elsewhere it is a zero of structure, and no operand."""

    row: Group
    column: Group

    @property
    def free(self) -> Group:
        return self.row + self.column

    def renamed(self, names: Mapping[Index, Group]) -> "Delta":
        return Delta(_renamed(self.row, names), _renamed(self.column, names))


@dataclass(frozen=True)
class Product:
    """± the product of `factors`, summed over `summed`."""

    factors: "tuple[Part, ...]"
    summed: Group = ()
    is_negative: bool = False

    @cached_property
    def free(self) -> Group:
        used = (index for factor in self.factors for index in factor.free)
        return tuple(index for index in dict.fromkeys(used) if index not in self.summed)

    def renamed(self, names: Mapping[Index, Group]) -> "Product":
        factors = tuple(factor.renamed(names) for factor in self.factors)
        return Product(factors, _renamed(self.summed, names), self.is_negative)

    def times(self, other: "Product") -> "Product":
        is_negative = self.is_negative != other.is_negative
        return Product(self.factors + other.factors, self.summed + other.summed, is_negative)


@dataclass(frozen=True)
class Sum:
    """A sum over which a product may be distributed."""

    summands: tuple[Product, ...]

    @cached_property
    def free(self) -> Group:
        return tuple(dict.fromkeys(index for part in self.summands for index in part.free))

    def renamed(self, names: Mapping[Index, Group]) -> "Sum":
        return Sum(tuple(part.renamed(names) for part in self.summands))


Part: TypeAlias = Factor | Delta | Sum


@dataclass(frozen=True)
class Formula:
    """A term in normal form."""

    source: Term
    body: Product
    axes: tuple[Group, ...]
    indices: Indices
    work: float
    """That of the term as it is written, with its share of what others use too."""
    has_shared: bool
    """Whether a leaf is itself a sum of products, which others use too."""

    @property
    def output(self) -> Group:
        return sum(self.axes, ())

    def term_of(self, result: Labelled) -> Term:
        """`result`, which may lack indices that it does not vary with, in the source's shape."""
        whole = result.arranged(self.output).broadcast_to(self.indices.shape(self.output))
        return whole.reshape(self.source.shape)


def sum_of(summands: Iterable[Product]) -> Product:
    """Their sum, in which no summand is just another sum."""
    flat = tuple(part for summand in summands for part in _summands(summand))
    return flat[0] if len(flat) == 1 else Product((Sum(flat),))


def size_of(group: Iterable[Any], indices: Indices) -> int:
    return math.prod(indices.shape(set(group)))


def _summands(product: Product) -> Iterator[Product]:
    match product:
        case Product((Sum(summands),), (), is_negative):
            yield from (Product((), (), is_negative).times(part) for part in summands)
        case _:
            yield product


def _renamed(group: Group, names: Mapping[Index, Group]) -> Group:
    return tuple(new for old in group for new in names.get(old, (old,)))
