"""Copies of the caller's functions, whose globals, closures and defaults are stand-ins."""

import operator
import types
from typing import TYPE_CHECKING, Any

from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.capture import library
from tensoregg.frontend.numpy.capture.modules import Globals
from tensoregg.frontend.numpy.capture.source import (
    Holds,
    Shadow,
    Source,
    contents_of,
)
from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.control.syntax.code import rewritten

if TYPE_CHECKING:
    from tensoregg.frontend.numpy.capture.mirror import Mirror


def of_function(
    mirror: "Mirror", function: types.FunctionType, source: Source
) -> types.FunctionType:
    """It is checked by its code, since a lambda or a closure may be new at each call."""
    code, names = function.__code__, of_globals(mirror, function.__globals__)
    if not isinstance(source.variable, steps.Constant):
        mirror.script.require(operator.is_, mirror.read(source, "__code__"), code)
        mirror.script.require(
            operator.is_, mirror.read(source, "__globals__"), function.__globals__
        )
    cells = function.__closure__ or ()
    unfilled = [i for i, cell in enumerate(cells) if id(cell) not in mirror.mirrored]
    for i, cell in enumerate(cells):
        variable = mirror.script.let(operator.getitem, mirror.read(source, "__closure__"), i)
        if i in unfilled:
            path = mirror.unique_path(code.co_freevars[i], cell)
            mirror.remember(cell, types.CellType(), Source(variable, path))
        else:
            mirror.of(cell, Source(variable, ""))
    closure = tuple(mirror.mirrored[id(cell)][1] for cell in cells)
    code = rewritten(code, function.__globals__) if names.is_users and flow().rewrites else code
    stand_in = types.FunctionType(code, names, function.__name__, None, closure)
    mirror.remember(function, stand_in, source)
    for i in unfilled:
        _fill(mirror, *mirror.mirrored[id(cells[i])])
    captured = Source(source.variable, mirror.unique_path(function.__name__, function))
    for name in ("__defaults__", "__kwdefaults__"):
        if getattr(function, name):
            setattr(stand_in, name, mirror.attribute(function, name, captured))
    for name in vars(function).keys() - {"__wrapped__"}:
        setattr(stand_in, name, mirror.attribute(function, name, captured))
    mirror.shadows.append(Shadow(captured, Holds.ATTRIBUTES, vars(stand_in), vars(stand_in).copy()))
    return stand_in


def _fill(mirror: "Mirror", cell: types.CellType, stand_in: types.CellType, source: Source) -> None:
    shadow = Shadow(source, Holds.ATTRIBUTES, stand_in)
    for name, value in contents_of(cell).items():
        inner = Source(mirror.read(source, name), source.path)
        stand_in.cell_contents = shadow.read[name] = mirror.of(value, inner, lazy=True)
    mirror.shadows.append(shadow)


def of_globals(mirror: "Mirror", real: dict[str, Any]) -> Globals:
    if id(real) in mirror.globals:
        return mirror.globals[id(real)]
    script, variable = mirror.script, mirror.script.constant(real)

    def load(name: str) -> Any:
        if name not in real:
            script.require(steps.LACKS, variable, name)
            raise KeyError(name)
        if not names.is_users and isinstance(real[name], library.THREAD_STATE):
            return shadow.read.setdefault(name, real[name])
        inner = script.let(operator.getitem, variable, name)
        source = Source(inner, mirror.unique_path(name, real))
        shadow.read[name] = mirror.of(real[name], source, lazy=True)
        return shadow.read[name]

    def listed() -> list[str]:
        script.require(steps.HAS_KEYS, variable, [*real])
        return [*real]

    names = mirror.globals[id(real)] = Globals(real, load, listed, mirror.imported)
    names.is_users = library.is_users_module(names["__name__"] or "", mirror.own_package)
    shadow = Shadow(Source(variable, ""), Holds.ITEMS, names, contents_of(names))
    mirror.shadows.append(shadow)
    return names
