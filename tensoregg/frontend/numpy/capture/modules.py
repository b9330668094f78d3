"""Copies of modules' globals, filled in as names are read."""

import types
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

from tensoregg.frontend.numpy.capture.builtins import BUILTINS
from tensoregg.frontend.numpy.control import hooks
from tensoregg.frontend.numpy.diagnostics import TracedGlobals
from tensoregg.frontend.numpy.frames import HOOKS

# Python itself reads or writes these, and never asks `__missing__`.
_PRESET = ("__name__", "__package__", "__spec__")
_ABSENT = object()


class Globals(TracedGlobals):
    """A module's globals, as the copies of its functions see them."""

    def __init__(
        self,
        real: dict[str, Any],
        load: Callable[[str], Any],
        listed: Callable[[], list[str]],
        imported: Callable[..., Any],
    ) -> None:
        """`load` gives a name's stand-in, or raises KeyError, and `listed` gives all the names.

        `imported` replaces `__import__`.
        """
        super().__init__({name: real.get(name) for name in _PRESET})
        builtins = _Builtins(BUILTINS, __import__=imported)
        builtins.globals = self
        self.update(__builtins__=builtins, __warningregistry__={}, **{HOOKS: hooks})
        self._load, self._listed = load, listed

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

    def __iter__(self) -> Iterator[str]:
        own = (name for name in super().__iter__() if name not in (HOOKS, "__warningregistry__"))
        return iter(dict.fromkeys([*self._listed(), *own]))

    def __len__(self) -> int:
        return len([*self.__iter__()])

    def __bool__(self) -> bool:
        return True

    def keys(self) -> Any:
        return KeysView(self)

    def values(self) -> Any:
        return ValuesView(self)

    def items(self) -> Any:
        return ItemsView(self)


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
            if fallback := self.__names__.get("__getattr__"):
                return fallback(name)
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}") from None

    @property
    def __dict__(self) -> Globals:  # type: ignore[override]
        return self.__names__

    def __dir__(self) -> list[str]:
        return [*self.__names__]

    def __setattr__(self, name: str, value: Any) -> None:
        self.__names__[name] = value
