"""The shapes of a model's inputs: those it declares, those of `shapes=`, and those of a call."""

import operator
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError
from tensoregg.frontend.onnx.coding import RANDOM_KEY, Coding
from tensoregg.frontend.onnx.syntax import Declared, Model
from tensoregg.frontend.plain import check_unmasked
from tensoregg.ir import Shape, Term, build

Shapes: TypeAlias = Mapping[str, Sequence[int | str | None] | int]
"""A shape for an input's name, in which None or a name leaves an axis open, or a symbol's size."""
Dimensions: TypeAlias = tuple[int | str, ...]
_Array = TypeVar("_Array", np.ndarray, Term)

# Of the inputs, in a message. A language model has two for each layer.
MAX_LISTED = 8


class UndecidedError(ArgumentError):
    """The model cannot be imported until it is called."""


@dataclass(frozen=True)
class Signature:
    """What a call must pass."""

    required: tuple[str, ...]
    inputs: Mapping[str, Declared]
    """The required inputs, and those that have a default in the model."""
    symbols: Mapping[str, int]
    """The likely sizes of open dimensions, which have the name of one that `shapes=` fixed."""
    coding: Coding = field(default_factory=Coding)

    @classmethod
    def of(cls, model: Model, shapes: Shapes | None) -> "Signature":
        inputs = model.inputs
        required = (name for name in inputs if name not in model.body.stored and name != RANDOM_KEY)
        return cls(tuple(required), inputs, {}, model.coding).narrowed(shapes)

    def narrowed(self, shapes: Shapes | None) -> "Signature":
        """What the model declares, with the sizes that `shapes` gives."""
        if not isinstance(shapes := {} if shapes is None else shapes, Mapping):
            raise ArgumentError(f"shapes must map the names of inputs to shapes, but is {shapes!r}")
        inputs, symbols = dict(self.inputs), dict[str, int]()
        for name, wish in shapes.items():
            if name in inputs:
                old, inputs[name] = self.inputs[name], _narrowed(inputs[name], wish)
                pairs = zip(old.dimensions or (), inputs[name].dimensions or (), strict=False)
                symbols |= {a: b for a, b in pairs if isinstance(a, str) and isinstance(b, int)}
                continue
            sharing = [x for x in self.inputs.values() if name in (x.dimensions or ())]
            if not sharing:
                raise ArgumentError(
                    f"shapes names {name!r}, which is neither an input of the model nor a "
                    f"dimension. Its inputs are {_listed(self.inputs)}."
                )
            for x in sharing:
                sizes = [wish if extent == name else None for extent in x.dimensions or ()]
                inputs[x.name] = _narrowed(inputs[x.name], sizes)
        symbols.pop("?", None)
        return replace(self, inputs=inputs, symbols=symbols)

    def dimensions(self, call: Mapping[str, Shape] | None = None) -> dict[str, Dimensions]:
        """Those of a call's inputs, or with no call, those that the required ones likely have."""
        found: dict[str, Dimensions] = {}
        usual = (*self.required, RANDOM_KEY) if self.coding.is_random else self.required
        for x in map(self.inputs.__getitem__, usual if call is None else call):
            if x.dimensions is None and call is None:
                raise UndecidedError(f"the rank of the input {x.name!r}, {x}, is open")
            labels = ("?",) * len(call[x.name]) if call and x.dimensions is None else x.dimensions
            likely = self.symbols if call is None else {}
            found[x.name] = tuple(
                likely.get(n, n) if isinstance(n, str) else n for n in labels or ()
            )
        return found

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call, by the names of the inputs."""
        if len(args) > len(self.required):
            raise ArgumentError(
                f"the model takes {len(self.required)} input(s), but got {len(args)}. {self._usage}"
            )
        feed = dict(zip(self.required, args, strict=False))
        if twice := feed.keys() & kwargs.keys():
            raise ArgumentError(f"the input {min(twice)!r} is given both by position and by name")
        return feed | dict(kwargs)

    def arrays(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The feed in the model's order, if it fits the model."""
        return {x.name: _fitted(feed[x.name], x) for x in self._fed(feed)}

    def terms(
        self, feed: Mapping[str, Any], term_of: Callable[[Any], Term | None]
    ) -> dict[str, Term]:
        """As `arrays`, where some values are another program's terms. The rest are constants."""
        given = {x: term_of(feed[x.name]) for x in self._fed(feed)}
        return {
            x.name: build.constant(_fitted(feed[x.name], x)) if y is None else _checked(y, x)
            for x, y in given.items()
        }

    def _fed(self, feed: Mapping[str, Any]) -> list[Declared]:
        if not isinstance(feed, Mapping):
            kind = type(feed).__name__
            raise ArgumentError(f"run needs a dict of inputs by name, not a {kind}. {self._usage}")
        if unknown := [name for name in feed if name not in self.inputs]:
            raise ArgumentError(f"the model has no input {unknown[0]!r}. {self._usage}")
        if missing := [name for name in self.required if name not in feed]:
            raise ArgumentError(f"the input {missing[0]!r} is missing. {self._usage}")
        return [x for name, x in self.inputs.items() if name in feed]

    @property
    def _usage(self) -> str:
        return f"Pass {_listed({name: self.inputs[name] for name in self.required})}."


def _listed(inputs: Mapping[str, Declared]) -> str:
    shown = [f"{name!r}: {x}" for name, x in inputs.items()]
    if len(shown) > MAX_LISTED:
        shown[MAX_LISTED - 1 :] = [f"and {len(shown) - MAX_LISTED + 1} more"]
    return ", ".join(shown) or "nothing"


def _narrowed(x: Declared, wish: Any) -> Declared:
    try:
        sizes = tuple(n if isinstance(n, str | None) else operator.index(n) for n in wish)
    except TypeError:
        raise ArgumentError(f"the shape for {x.name!r} must hold integers: {wish!r}") from None
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError(
            f"the shape {sizes} for the input {x.name!r} has a negative dimension. "
            "Give its size, or None to take it from each call."
        )
    if not _admits(x, [None if isinstance(size, str) else size for size in sizes]):
        raise ShapeError(
            f"the shape {sizes} does not fit the input {x.name!r}, which is {x}. "
            "Only a dimension that the model leaves open can be chosen."
        )
    pairs = zip(x.dimensions or ("?",) * len(sizes), sizes, strict=True)
    kept = (old if new in (None, "") or isinstance(old, int) else new or 0 for old, new in pairs)
    return replace(x, dimensions=tuple(kept))


def _admits(x: Declared, shape: Sequence[int | None]) -> bool:
    if x.dimensions is None or x.dimensions == shape:
        return True
    if len(x.dimensions) != len(shape):
        return False
    for axis, declared in x.fixed:  # noqa: SIM110 (a generator would treble a call's checks)
        if shape[axis] not in (declared, None):
            return False
    return True


def _fitted(value: Any, x: Declared) -> np.ndarray:
    array = np.asarray(value) if hasattr(value, "dtype") else _from_python(value, x)
    if array is not value:
        check_unmasked(f"the input {x.name!r}", value)
    return _checked(array, x)


def _checked(array: _Array, x: Declared) -> _Array:
    if array.dtype != x.dtype:
        raise DTypeError(
            f"the input {x.name!r} must be {x}, but has the dtype {array.dtype}. "
            f"Convert it with .astype(np.{x.dtype})."
        )
    if not _admits(x, array.shape):
        raise ShapeError(
            f"the input {x.name!r} must be {x}, but has the shape {array.shape}. "
            "Reshape it, or compile a model that leaves these dimensions open."
        )
    return array


def _from_python(value: Any, x: Declared) -> np.ndarray:
    """Numbers and lists have no dtype of their own, and take the input's if it is of their kind."""
    try:
        kind = np.asarray(value).dtype.kind
        if kind == x.dtype.kind or (kind == "i" and x.dtype.kind in "uf"):
            return np.asarray(value, x.dtype)
    except (ValueError, OverflowError):
        pass
    raise DTypeError(f"the input {x.name!r} must be {x}, but is {reprlib.repr(value)}")
