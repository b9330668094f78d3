"""Stand-ins for the caller's tuples, lists, dicts and sets, and for what they hold."""

import collections
import copy
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.capture import classes
from tensoregg.frontend.numpy.capture.source import (
    VALUES,
    Holds,
    LazyList,
    ListShadow,
    Shadow,
    Source,
)
from tensoregg.frontend.numpy.paths import step_to
from tensoregg.frontend.numpy.values.array import Traced

if TYPE_CHECKING:
    from tensoregg.frontend.numpy.capture.mirror import Mirror

PLAIN = (*classes.CONTAINERS, collections.defaultdict, collections.Counter)
# A longer container of plain values is checked whole, and not item by item.
_MAX_ITEMISED = 16


def of_object_array(mirror: "Mirror", array: np.ndarray, source: Source) -> Traced:
    """An array of objects, as one of their stand-ins."""
    if array.dtype != object:
        raise UnsupportedError(f"{source.path} has a field of objects. Convert it to a dict.")
    mirror.script.require(steps.IS_ARRAY, source.variable, np.ndarray, array.dtype, array.shape)
    flat = Source(mirror.script.let(list, mirror.read(source, "flat")), f"{source.path}.flat")
    items = np.fromiter(of_items(mirror, list(array.flat), flat), object, array.size)
    return Traced(Traced.known(items.reshape(array.shape)).buffer, writeable=False)


def _key(mirror: "Mirror", key: Any, owner: Source) -> Any:
    """The stand-in for an object must find what the object itself would."""
    if is_plain_key(key):
        return key
    if type(key) is tuple:
        return tuple(_key(mirror, part, owner) for part in key)
    source = Source(mirror.script.constant(key), mirror.unique_path(f"key of {owner.path}", key))
    stand_in = mirror.of(key, source)
    mirror.keys += [mirror.mirrored[id(key)][2]] if id(key) in mirror.mirrored else []
    return stand_in


def of_container(mirror: "Mirror", value: Any, source: Source, lazy: bool) -> Any:
    mirror.script.require_type(source.variable, type(value))
    if isinstance(value, tuple):
        return tuple(of_items(mirror, value, source))
    stand_in = LazyList() if lazy and isinstance(value, list) else copy.copy(value)
    stand_in.clear()
    shadow_items(mirror, value, mirror.remember(value, stand_in, source), source)
    return stand_in


def shadow_items(mirror: "Mirror", value: Any, stand_in: Any, source: Source) -> None:
    """Fill the stand-in for a list or a dict, which may hold itself, and so exists already."""
    if isinstance(value, dict):
        items = {_key(mirror, k, source): x for k, x in of_items(mirror, value, source).items()}
        for key, item in items.items():
            classes.foundation(type(stand_in)).__setitem__(stand_in, key, item)
        mirror.shadows.append(Shadow(source, Holds.ITEMS, stand_in, items))
        return
    shadow = ListShadow(source, stand_in)
    mirror.shadows.append(shadow)

    def fetch() -> None:
        shadow.read = of_items(mirror, value, source)
        list.__setitem__(stand_in, slice(0), shadow.read)

    if isinstance(stand_in, LazyList):
        stand_in.fetch = fetch
    else:
        fetch()


def of_items(mirror: "Mirror", container: Any, source: Source) -> Any:
    """Stand-ins for what a container holds, in a plain list or dict."""
    script, held, variable = mirror.script, classes.items_of(container), source.variable
    is_dict = isinstance(held, dict)
    pairs = held.items() if is_dict else enumerate(held)
    if type(container) not in (tuple, list, dict):
        variable = script.let(classes.items_of, variable)
    values = held.values() if is_dict else held
    if len(held) > _MAX_ITEMISED and all(_is_fixed(item, source) for item in values):
        script.require_equal(variable, tuple(held) if type(container) is tuple else held.copy())
        return held
    if is_dict:
        script.require(steps.HAS_KEYS, variable, [*held])
    else:
        script.require(operator.eq, script.let(len, variable), len(held))
    # Left to themselves, the integers of a list would each recompile at their first change.
    is_integers = source.is_argument and all(type(item) is int for item in values)
    vary = is_integers and mirror.has_changed(held.copy(), source)
    for key, item in list(pairs):
        inner = script.let(operator.getitem, variable, key)
        part = Source(inner, source.path + step_to(container, key), source.is_argument)
        if vary:
            mirror.history[part.path, True] = None
        held[key] = mirror.of(item, part, lazy=is_dict and not source.is_argument)
    return held


def of_frozenset(mirror: "Mirror", value: frozenset[Any], source: Source) -> frozenset[Any]:
    mirror.script.require_equal(source.variable, value)
    return frozenset(_key(mirror, member, source) for member in value)


def is_plain_key(key: Any) -> bool:
    """Whether it equals its stand-in, as a class does."""
    if isinstance(key, tuple | frozenset):
        return all(map(is_plain_key, key))
    return isinstance(key, (*VALUES, type))


def _is_fixed(item: Any, source: Source) -> bool:
    """Whether the program is compiled for the value of `item`, which is then no input."""
    is_input = source.is_argument and type(item) in (int, float)
    return not is_input and isinstance(item, VALUES) and is_plain_key(item)
