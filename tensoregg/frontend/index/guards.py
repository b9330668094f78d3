"""What the enclosing `.when` calls promise, and the proof that a read stays inside its tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tensoregg.errors import Error, ShapeError
from tensoregg.frontend.index import tree
from tensoregg.frontend.index.affine import Affine
from tensoregg.frontend.index.domain import Domain
from tensoregg.frontend.index.values import cast, elementwise, positions, spread, unfolded
from tensoregg.ir import Term
from tensoregg.ir.dtypes import BOOL
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.labelled import Labelled, among

# The most index values to try one by one: a fraction of a second's work.
_ENUMERATION_LIMIT = 2**24


@dataclass(frozen=True)
class Condition:
    mask: Labelled
    bound: Affine | None = None
    """If the condition compares affine functions: a function that is >= 0 just where it holds."""


Guard = tuple[Condition, ...]


def bound_of(test: tree.Node, domain: Domain) -> Affine | None:
    if not isinstance(test, tree.Call):
        return None
    match test.function, list(map(domain.affine, test.operands)):
        case "<" | "<=", [Affine() as a, Affine() as b]:
            return b - a - Affine(test.function == "<")
        case ">" | ">=", [Affine() as a, Affine() as b]:
            return a - b - Affine(test.function == ">")
    return None


def bounds(guard: Guard) -> list[Affine]:
    return [condition.bound for condition in guard if condition.bound]


def conjunction(guard: Sequence[Condition]) -> Labelled:
    masks = [condition.mask for condition in guard] or [cast(True, BOOL)]
    return reduce(partial(elementwise, Term.__and__), masks)


def negation(guard: Guard) -> Condition:
    bound = Affine(-1) - guard[0].bound if len(guard) == 1 and guard[0].bound else None
    return Condition(elementwise(Term.__invert__, conjunction(guard)), bound)


def check_within(
    guard: Guard, index: Affine | Labelled, extent: int, element: tree.Element, dimension: int
) -> None:
    """Refuses an index that depends on no input, and leaves [0, extent) where the guard holds."""
    suspect = None
    if isinstance(index, Affine):
        span = index.span_given(bounds(guard))
        if not span or (span.start >= 0 and span.stop <= extent):
            return
        suspect = span.start if span.start < 0 else span.stop - 1
        index = positions(index)
    known = [c for c in guard if c.mask.term.is_constant]
    relevant = [c for c in known if not c.mask.labels or among(c.mask.labels, index.labels)]
    mask = unfolded(conjunction(relevant))
    extents = index.extents | mask.extents
    if index.term.is_constant and math.prod(extents.values()) <= _ENUMERATION_LIMIT:
        values, used = (value_of(spread(x, extents)) for x in (index, mask))
        strays = values[used & ((values < 0) | (values >= extent))]
        suspect = max(map(int, (strays.min(), strays.max())), key=abs) if strays.size else None
    if suspect is not None:
        raise _stray(suspect, extent, element, dimension)


def _stray(value: int, extent: int, element: tree.Element, dimension: int) -> Error:
    at = element.indices[dimension].place
    test = f"{at} >= 0" if value < 0 else f"{at} < {extent}"
    target = f"dimension {dimension} of {element.tensor}"
    return at.error(
        ShapeError,
        f"`{at}` reaches {value}, but {target} has extent {extent}",
        f"Narrow its axes in `where`, or guard the read: `{element.place}.when([{test}], 0)`.",
    )
