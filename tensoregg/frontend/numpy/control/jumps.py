"""How a block ends. After a traced branch, that may be known only when the program runs."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensoregg.ir import Fn, Term, build, ops

TRUE, FALSE = build.truth(True), build.truth(False)


class Way(enum.IntEnum):
    ON = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    END = 4
    """A loop's test has failed."""


class Missing(enum.Enum):
    DEAD = enum.auto()
    """No one will read it."""
    UNBOUND = enum.auto()


@dataclass(frozen=True)
class Jump:
    ways: Mapping[Way, Term]
    """A bool scalar for each way that it may take. One of them holds."""
    value: Any = Missing.DEAD
    """What it returns."""

    @classmethod
    def of(cls, ways: Mapping[Way, Term], value: Any = Missing.DEAD) -> "Jump":
        open_ways = {way: flag for way, flag in ways.items() if flag is not FALSE}
        if len(open_ways) == 1:
            return cls(dict.fromkeys(open_ways, TRUE), value)
        return cls(open_ways, value)

    @classmethod
    def by(cls, way: Way, value: Any = Missing.DEAD) -> "Jump":
        return cls({way: TRUE}, value)

    def flag(self, way: Way) -> Term:
        return self.ways.get(way, FALSE)

    def without(self, way: Way) -> "Jump":
        """Given that it does not take that way."""
        return Jump.of({**self.ways, way: FALSE}, self.value)

    def turned(self, old: Way, new: Way) -> "Jump":
        if old not in self.ways:
            return self
        joined = either(self.flag(old), self.flag(new))
        return Jump.of({**self.ways, old: FALSE, new: joined}, self.value)


ONWARD = Jump.by(Way.ON)

Block: TypeAlias = Callable[..., Jump | None]
Dead: TypeAlias = tuple[frozenset[str], ...]
"""For each way, the variables that no one reads after it."""


def negated(flag: Term) -> Term:
    if flag in (TRUE, FALSE):
        return FALSE if flag is TRUE else TRUE
    return flag.args[0] if flag.op == ops.Map(Fn.NOT) else ~flag


def either(a: Term, b: Term) -> Term:
    return select(a, TRUE, b) if b is not TRUE else b


def select(flag: Term, a: Term, b: Term) -> Term:
    """`where`, and for bools the logic that it comes to."""
    if a is b or flag in (TRUE, FALSE):
        return b if flag is FALSE else a
    if a is TRUE or b is FALSE:
        return flag if a is TRUE and b is FALSE else flag | b if a is TRUE else flag & a
    if a is FALSE or b is TRUE:
        return select(negated(flag), b, a)
    return build.where(flag, a, b)
