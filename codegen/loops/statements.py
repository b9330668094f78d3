"""Statements: loops, stores and updates of registers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from tensoregg.codegen.loops.affine import Index, Var
from tensoregg.codegen.loops.values import (
    Buffer,
    Conditions,
    Load,
    Register,
    Substitution,
    Value,
    conjunction,
    looked_up,
    walk,
)
from tensoregg.ir import Fn

Body: TypeAlias = tuple["Statement", ...]
Window: TypeAlias = tuple[Index, Index]


@dataclass(frozen=True)
class Loop:
    """`body` for each value of `var`, or for those that lie in a window known only at run time."""

    var: Var
    body: Body
    window: Window | None = None


@dataclass(frozen=True)
class Branch:
    """`then` if all the conditions hold. They depend on no lane."""

    conditions: Conditions
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True)
class Store:
    """Writes an element of a buffer, if all the conditions hold."""

    buffer: Buffer
    index: Index
    value: Value
    conditions: Conditions = ()
    streams: bool = False
    """Whether to write past the caches, where the address allows."""

    span: ClassVar[int] = 1
    """As a `Load`'s."""

    def substituted(self, substitution: Substitution) -> "tuple[Store, ...]":
        """The store after `substitution`, or nothing if it can no longer happen."""
        conditions = conjunction(map(substitution, self.conditions))
        if conditions is None:
            return ()
        index = substitution.index(self.index)
        return (Store(self.buffer, index, substitution(self.value), conditions, self.streams),)


@dataclass(frozen=True)
class Assign:
    """Sets a register. The first in a scope declares it."""

    register: Register
    value: Value


@dataclass(frozen=True)
class Point:
    """Makes `pointer` a name for `buffer` from `index` on; for `fallback`, if a condition fails."""

    pointer: Buffer
    buffer: Buffer
    index: Index
    conditions: Conditions = ()
    fallback: Buffer | None = None


@dataclass(frozen=True)
class Reserve:
    """Declares a small buffer on the stack."""

    buffer: Buffer


@dataclass(frozen=True)
class Prefetch:
    """Asks for a cache line. The index may lie outside the buffer."""

    buffer: Buffer
    index: Index


@dataclass(frozen=True)
class StoreTransposed:
    """Fills a square buffer so that its column i is the vector `rows[i]`."""

    buffer: Buffer
    rows: tuple[Value, ...]
    width: int


class Row(NamedTuple):
    """The elements of a buffer from `start` on."""

    buffer: Buffer
    start: Index


@dataclass(frozen=True)
class SortRow:
    """Stores the elements of `source` in order, or where each was, or both."""

    source: Row
    keys: Row | None
    positions: Row | None
    spare: Row
    """Scratch for a row of the positions, or if there are none, of the keys."""
    length: int
    wanted: tuple[tuple[int, int], ...]
    """The starts and stops of the places to get right. Between them the order is any."""

    @property
    def results(self) -> list[Row]:
        return [row for row in (self.keys, self.positions, self.spare) if row]


@dataclass(frozen=True)
class FindExtreme:
    """Stores where in `source` the first maximum or minimum is, or the first NaN."""

    fn: Fn
    source: Row
    result: Row
    length: int

    @property
    def results(self) -> list[Row]:
        return [self.result]


@dataclass(frozen=True)
class FindTrue:
    """Fills `positions` with those of the first true elements of `mask`, and then with zeros."""

    mask: Buffer
    positions: Buffer


@dataclass(frozen=True)
class Function:
    """Written by hand in C."""

    name: str
    definitions: tuple[str, ...]
    """The texts that it needs, its own last."""


@dataclass(frozen=True)
class Invoke:
    """Calls a function with an array of the buffers' addresses, and one of the sizes."""

    function: Function
    operands: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    sizes: tuple[int, ...]


Statement: TypeAlias = (
    Loop
    | Branch
    | Store
    | Assign
    | Point
    | Reserve
    | Prefetch
    | StoreTransposed
    | SortRow
    | FindExtreme
    | FindTrue
    | Invoke
)


@dataclass(frozen=True)
class Scheduled:
    """Statements, and the buffers that they need besides those of terms."""

    body: Body
    scratch: tuple[Buffer, ...] = ()
    zeros: tuple[Buffer, ...] = ()
    """Buffers that must hold zeros: the rows that padding reads."""


def loops(variables: Iterable[Var], body: Body) -> Body:
    """`body` inside a loop for each variable, the first outermost."""
    for var in reversed(list(variables)):
        body = (Loop(var, body),)
    return body


def provided(conditions: Iterable[Value], body: Body) -> Body:
    """`body`, to run only if all the conditions hold."""
    still_open = conjunction(conditions)
    return () if still_open is None else (Branch(still_open, body),) if still_open else body


def flattened(body: Body) -> Iterator[Statement]:
    """Every statement in `body`, nested ones included."""
    for statement in body:
        yield statement
        match statement:
            case Loop():
                yield from flattened(statement.body)
            case Branch():
                yield from flattened(statement.then + statement.otherwise)


def parts_of(statement: Statement) -> tuple[tuple[Value, ...], tuple[Index, ...]]:
    """The values and the indices that a statement itself holds."""
    match statement:
        case Loop():
            return (), statement.window or ()
        case Branch():
            return statement.conditions, ()
        case Store():
            return (statement.value, *statement.conditions), (statement.index,)
        case Assign():
            return (statement.value,), ()
        case Point():
            return statement.conditions, (statement.index,)
        case Prefetch():
            return (), (statement.index,)
        case StoreTransposed():
            return statement.rows, ()
        case SortRow() | FindExtreme():
            return (), tuple(row.start for row in (statement.source, *statement.results))
    return (), ()


def values_in(body: Iterable[Statement]) -> list[Value]:
    """Every value that `body` evaluates, those inside indices included."""
    parts = [parts_of(statement) for statement in flattened(tuple(body))]
    found = walk(value for values, _ in parts for value in values)
    indices = [index for _, indices in parts for index in indices]
    fresh = found
    while True:
        indices += [index for value in fresh for index in value.indices]
        fresh = walk(value for index in indices for value in looked_up(index))
        if not fresh:
            return list(dict.fromkeys(found))
        found, indices = fresh + found, []


def buffers_in(body: Body) -> dict[Buffer, bool]:
    """The buffers that `body` uses and does not declare, each with whether it is written."""
    written = {value.buffer: False for value in values_in(body) if isinstance(value, Load)}
    declared = set()
    for statement in flattened(body):
        match statement:
            case Store():
                written[statement.buffer] = True
            case Point():
                declared.add(statement.pointer)
                for buffer in filter(None, (statement.buffer, statement.fallback)):
                    written.setdefault(buffer, False)
            case Prefetch():
                written.setdefault(statement.buffer, False)
            case SortRow() | FindExtreme():
                written.setdefault(statement.source.buffer, False)
                written |= {row.buffer: True for row in statement.results}
            case FindTrue(mask, positions):
                written |= {mask: False, positions: True}
            case Invoke(operands=operands, results=results):
                written |= dict.fromkeys(operands, False) | dict.fromkeys(results, True)
            case Reserve():
                declared.add(statement.buffer)
    return {buffer: writes for buffer, writes in written.items() if buffer not in declared}
