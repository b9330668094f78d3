"""The arrays in nested arguments and results, by name: `x`, `layers[0][1]`, `state.u`."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.capture.classes import attributes_of


def replaced(value: Any, path: str, new: Mapping[str, Any]) -> Any:
    """`value`, which goes by `path`, with what `new` names put in place. It is not changed."""
    if path in new:
        return new[path]
    if not any(name.startswith((f"{path}[", f"{path}.")) for name in new):
        return value
    parts = {key: replaced(part, path + step, new) for key, step, part in _parts(value)}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), parts.values())
    changed = copy.copy(value)
    for key, part in parts.items():
        if isinstance(value, list | dict):
            changed[key] = part
        else:
            object.__setattr__(changed, key, part)
    return changed


def named_outputs(result: Any) -> dict[str, np.ndarray]:
    """A dict's or a record's parts go by their names, and others by `output0`, `output1`..."""
    if isinstance(result, dict) or hasattr(result, "_fields") or dataclasses.is_dataclass(result):
        named = [(step[1:] if step[0] == "." else str(key), x) for key, step, x in _parts(result)]
    else:
        parts = result if isinstance(result, tuple | list) else [result]
        named = [(f"output{i}", part) for i, part in enumerate(parts)]
    return {path: np.asarray(x) for name, part in named for path, x in _numeric(part, name)}


def integers(named: Mapping[str, Any]) -> dict[str, int]:
    found = (pair for name, value in named.items() for pair in _numeric(value, name))
    return {path: x for path, x in found if type(x) is int}


def _numeric(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray | np.generic | int | float):
        yield path, value
    elif isinstance(value, tuple | list | dict) or dataclasses.is_dataclass(value):
        for _, step, part in _parts(value):
            yield from _numeric(part, path + step)


def _parts(value: Any) -> list[tuple[Any, str, Any]]:
    """Each part's key, what that adds to a path, and the part."""
    if isinstance(value, dict):
        return [(key, step_to(value, key), part) for key, part in value.items()]
    if isinstance(value, tuple | list):
        return [(i, step_to(value, i), part) for i, part in enumerate(value)]
    return [(name, f".{name}", part) for name, part in attributes_of(value).items()]


def step_to(container: Any, key: Any) -> str:
    return f".{container._fields[key]}" if hasattr(type(container), "_fields") else f"[{key!r}]"
