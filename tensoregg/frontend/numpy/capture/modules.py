"""Copies of modules' globals, filled in as names are read."""

import types
from collections.abc import Callable
from typing import Any

from tensoregg.frontend.numpy.capture.builtins import BUILTINS
from tensoregg.frontend.numpy.control import hooks
from tensoregg.frontend.numpy.control.syntax.expressions import HOOKS
from tensoregg.frontend.numpy.diagnostics import TracedGlobals

# Python itself reads or writes these, and never asks `__missing__`.
_PRESET = ("__name__", "__package__", "__spec__")
_ABSENT = object()


class Globals(TracedGlobals):
    """A module's globals, as the copies of its functions see them."""

    def __init__(
        self, real: dict[str, Any], load: Callable[[str], Any], imported: Callable[..., Any]
    ) -> None:
        """`load` gives a name's stand-in, or raises KeyError. `imported` replaces `__import__`."""
        super().__init__({name: real.get(name) for name in _PRESET})
        builtins = _Builtins(BUILTINS, __import__=imported)
        builtins.globals = self
        self.update(__builtins__=builtins, __warningregistry__={}, **{HOOKS: hooks})
        self._load = load

    def __missing__(self, name: str) -> Any:
        self[name] = self._load(name)
        return self[name]

    def __contains__(self, name: Any) -> bool:
        return self.get(name, _ABSENT) is not _ABSENT

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


class _Builtins(dict[str, Any]):
    """The body of a class gives `Globals` no chance to load a name, but then looks here."""

    globals: Globals

    def __missing__(self, name: str) -> Any:
        return self.globals[name]


class Module(types.ModuleType):
    """One of the user's modules."""

    def __init__(self, names: Globals) -> None:
        super().__init__(names["__name__"])
        super().__setattr__("__names__", names)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__names__[name]
        except KeyError:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self.__names__[name] = value
