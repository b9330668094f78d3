"""The program that a command is about, from any kind of source, with the inputs that were given."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

import tensoregg
from tensoregg.cli.arrays import read_inputs
from tensoregg.cli.parser import ShapeArgument
from tensoregg.cli.scripts import Reference, rules_in
from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import ArgumentError
from tensoregg.format.container import is_saved_program
from tensoregg.ir.types import Axes
from tensoregg.profiling import Profile, profiler
from tensoregg.programs.function import FunctionProgram
from tensoregg.programs.program import Program
from tensoregg.rules import DEFAULT

Feed = Mapping[str, np.ndarray]

# The flags that steer the search, which a saved program has behind it.
_SEARCH_FLAGS = ("precision", "tune", "rules", "without")


@dataclass(frozen=True)
class Subject:
    name: str
    program: Program
    given: Mapping[str, Any]

    @property
    def compiled(self) -> Compiled:
        return self.program._compiled()

    @property
    def missing(self) -> list[str]:
        return [name for name in self.program._required() if name not in self.given]

    def feed(self) -> Mapping[str, Any]:
        """The inputs that were given, and random ones for the rest."""
        return {**self.program.sample_inputs(), **self.given} if self.missing else self.given

    def call(self) -> tuple[Compiled, Sequence[np.ndarray]]:
        """The code that runs on `feed`, and its arrays."""
        args, kwargs = self.program._arguments(self.feed())
        return self.program._bound(tuple(args), kwargs)

    def profile(self) -> Profile:
        return profiler.profile(*self.call())


def subject_of(settings: Namespace) -> Subject:
    if reference := Reference.parse(settings.program):
        return _function(reference, settings)
    path = Path(settings.program)
    path.open("rb").close()  # the plainest error for a missing file
    if dtypes := [shape.name for shape in settings.shape if shape.dtype]:
        raise ArgumentError(f"a model decides its inputs' dtypes. Give {dtypes[0]} only a shape.")
    subject = _saved(path, settings) if is_saved_program(path) else _model(path, settings)
    if subject.given and not subject.missing:
        subject.call()  # the inputs may ask for another variant, by their shapes or their values
    return subject


def _function(reference: Reference, settings: Namespace) -> Subject:
    function = reference.value()
    if not callable(function):
        raise ArgumentError(f"{settings.program} is a {type(function).__name__}, not a function")
    signature, constants = _signature(function, settings.program), dict(settings.set)
    given = read_inputs(settings.input, [x for x in signature.parameters if x not in constants])
    examples = {shape.name: _example(shape) for shape in settings.shape}
    _check_agreement(settings.shape, given)
    if twice := constants.keys() & (examples | given).keys():
        raise ArgumentError(f"{min(twice)!r} is given both as an array and by --set. Drop one.")

    values = constants | examples | given
    # By position as far as possible, since some parameters take no keyword.
    args = [values.pop(name) for name in takewhile(values.__contains__, _positional(signature))]
    try:
        signature.bind(*args, **values)
    except TypeError as error:
        raise ArgumentError(
            f"{reference.name}{signature}: {error}. "
            "Give each argument by --shape NAME=8x64, --input NAME=FILE or --set NAME=VALUE."
        ) from None
    if settings.open and "shapes" in signature.parameters:
        raise ArgumentError("--open cannot serve a function that has a parameter named shapes.")
    values |= {"shapes": _opened(settings.open, examples | given)} if settings.open else {}
    with reference.blamed():
        program = FunctionProgram(function, args, values, _options(settings))
    return Subject(f"{reference.path.name}:{reference.name}", program, given)


def _opened(opened: Sequence[tuple[str, Axes]], arrays: Feed) -> dict[str, list[int | None]]:
    """The arrays' shapes, with None for each of these axes."""
    shapes: dict[str, list[int | None]] = {}
    for name, axes in opened:
        if name not in arrays or max(axes) >= arrays[name].ndim:
            raise ArgumentError(
                f"--open needs an array {name!r} with an axis {max(axes)}. "
                "Give one of a usual size, by --shape or --input."
            )
        shape = shapes.get(name, arrays[name].shape)
        shapes[name] = [None if axis in axes else extent for axis, extent in enumerate(shape)]
    return shapes


def _model(path: Path, settings: Namespace) -> Subject:
    from tensoregg.frontend.onnx.reader import read_model  # importing onnx takes a while
    from tensoregg.frontend.onnx.signature import Signature
    from tensoregg.programs.model import ModelProgram

    _refuse(settings, ["set"], "is for the arguments of a function. Use --input")
    _refuse(settings, ["open"], "is for a function. A model's dimensions are open until given")
    options, model = _options(settings), read_model(path)
    declared = Signature.of(model, None)
    given = read_inputs(settings.input, [*dict.fromkeys([*declared.required, *declared.inputs])])
    _check_agreement(settings.shape, given)
    shapes: dict[str, Any] = {
        name: extents if name in model.inputs or len(extents) != 1 else extents[0]
        for name, extents, _ in settings.shape
    }
    if unknown := given.keys() - model.inputs.keys():
        raise ArgumentError(f"the model has no input {min(unknown)!r}, only {[*model.inputs]}.")
    shapes |= {name: array.shape for name, array in given.items()}
    return Subject(path.name, ModelProgram(path, shapes, options), given)


def _saved(path: Path, settings: Namespace) -> Subject:
    _refuse(settings, _SEARCH_FLAGS, "cannot change a saved program. Compile its source again")
    _refuse(
        settings, ["shape", "open"], "cannot change a saved program. Give --input, or its source"
    )
    program = tensoregg.load(path, threads=settings.threads, target=settings.target)
    given = read_inputs(settings.input, program._required())
    return Subject(path.name, program, given | dict(settings.set))


def _options(settings: Namespace) -> Options:
    added = [rules_in(text) for text in settings.rules]
    return Options.of(
        threads=settings.threads,
        precision=settings.precision or "default",
        rules=DEFAULT + added - settings.without,
        target=settings.target,
        tune=settings.tune,
    )


def _refuse(settings: Namespace, flags: Sequence[str], reason: str) -> None:
    for flag in flags:
        if getattr(settings, flag):
            raise ArgumentError(f"--{flag} {reason}.")


def _signature(function: Callable[..., Any], name: str) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} does not name its arguments. Wrap it in a def.") from None


def _positional(signature: inspect.Signature) -> list[str]:
    return [x.name for x in signature.parameters.values() if x.kind < x.VAR_POSITIONAL]


def _example(shape: ShapeArgument) -> np.ndarray:
    """Only its type counts, so its pages are never touched."""
    try:
        dtype = np.dtype(shape.dtype or np.float32)
    except TypeError:
        raise ArgumentError(
            f"there is no dtype {shape.dtype!r}. Write one such as int32."
        ) from None
    try:
        return np.zeros(shape.extents, dtype)
    except ValueError as error:
        raise ArgumentError(
            f"{shape.name} cannot have the shape {shape.extents}: {error}"
        ) from None


def _check_agreement(shapes: Sequence[ShapeArgument], given: Feed) -> None:
    for name, extents, dtype in shapes:
        array = given.get(name)
        if array is not None and (array.shape != extents or array.dtype != (dtype or array.dtype)):
            raise ArgumentError(
                f"--shape {name} disagrees with its array, {array.dtype}{list(array.shape)}. "
                "Leave the shape out."
            )
