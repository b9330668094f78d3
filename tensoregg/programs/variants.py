"""The table of one source's programs, each behind a guard that says which calls it answers."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tensoregg.errors import UnsupportedError
from tensoregg.support.locks import Lock

# Enough for the batch sizes or sequence lengths that a service buckets its requests into. The one
# that was used longest ago then makes room, and comes back from the disk cache if it is needed.
MAX_VARIANTS = 64
# A new variant turns away the very call that made it only if another thread changes what it reads.
_MAX_ATTEMPTS = 3

_Guard = TypeVar("_Guard", bound=Callable[..., Any])
_Program = TypeVar("_Program")
_clock = itertools.count()


@dataclass(slots=True, eq=False)
class Variant(Generic[_Guard, _Program]):
    guard: _Guard
    """Of a call: None to turn it away, and otherwise what the program needs to answer it.

    It leaves a call that it turns away as it was, though it may run the program to tell. It may
    admit any set of calls, and two guards may admit the same one.
    """
    program: _Program
    last_used: int = -1


class Variants(Generic[_Guard, _Program]):
    """Threads may share it. A call takes no lock, so building a variant holds up no other's."""

    def __init__(self, table: Iterable[Variant[_Guard, _Program]] = (), limit: int = 0) -> None:
        self.table = tuple(table)
        """The newest first, which is the order in which guards are asked."""
        self.latest = next(iter(self.table), None)
        """The one that was used last. A caller in a hurry may ask its guard first."""
        self._limit, self._building = limit or MAX_VARIANTS, Lock()

    def by_use(self) -> list[Variant[_Guard, _Program]]:
        return sorted(self.table, key=lambda variant: variant.last_used, reverse=True)

    def find(self, *call: Any) -> tuple[_Program, Any] | None:
        """The program whose guard admits the call, and what that guard returned."""
        for variant in self.table:
            if (admitted := variant.guard(*call)) is not None:
                variant.last_used, self.latest = next(_clock), variant
                return variant.program, admitted
        return None

    def select(
        self, make: Callable[..., tuple[_Guard, _Program]], *call: Any
    ) -> tuple[_Program, Any]:
        """As `find`, but if there is none, `make(*call)` builds one, on one thread at a time."""
        if found := self.find(*call):
            return found
        with self._building:
            for _ in range(_MAX_ATTEMPTS):
                if found := self.find(*call):
                    return found
                variant = self.add(make, *call)
                if (admitted := variant.guard(*call)) is not None:
                    return variant.program, admitted
        raise UnsupportedError(
            "a value that the function reads changes while it is being compiled. "
            "Pass that value as an argument."
        )

    def add(
        self, make: Callable[..., tuple[_Guard, _Program]], *arguments: Any
    ) -> Variant[_Guard, _Program]:
        with self._building:
            variant = Variant(*make(*arguments), last_used=next(_clock))
            kept = set(self.by_use()[: self._limit - 1])
            self.table = (variant, *(other for other in self.table if other in kept))
            self.latest = variant
        return variant
