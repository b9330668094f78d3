"""A program as a tree: kernels and copies, within loops and branches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir import Graph, TensorType, Term
from tensoregg.ir.dims import Symbol, greatest
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.ops.checks import Failure

Block: TypeAlias = tuple["Item", ...]


@dataclass(frozen=True, eq=False)
class Copy:
    """It costs nothing if the two buffers can be one."""

    target: Buffer
    source: Buffer


@dataclass(frozen=True, eq=False)
class Patch:
    """A kernel that changes a part of `target`, which began as a copy of `original`."""

    kernel: Kernel
    target: Buffer
    original: Buffer


@dataclass(frozen=True, eq=False)
class Let:
    """Reads a size."""

    symbol: Symbol
    value: Buffer


@dataclass(frozen=True, eq=False)
class Test:
    """Ends the call, unless `holds`."""

    holds: Buffer
    failure: Failure
    values: tuple[Buffer, ...]

    @property
    def kind(self) -> tuple[Failure, str]:
        """As a `Layout` lists it."""
        return self.failure, "".join("d" if is_float(x.dtype) else "q" for x in self.values)


@dataclass(frozen=True, eq=False)
class Swap:
    """In place of a copy at the end of each step, two buffers trade their memory."""

    carried: Buffer
    spare: Buffer
    homing: Kernel
    """Copies the spare to the carried buffer, after an odd number of steps."""


@dataclass(frozen=True)
class Waves:
    """How a loop is tiled in time. Its kernels run the bands between the two symbols `ends`."""

    bands: int
    ends: tuple[Symbol, Symbol]
    lags: tuple[int, ...]
    """By how many bands each kernel trails the first of its step."""
    skew: int
    """By how many a step trails the one before it."""
    steps: int
    """How many steps make one wave."""
    width: int
    """By how many bands a wave moves on at a time."""
    parts: int


@dataclass(frozen=True, eq=False)
class Repeat:
    index: Symbol
    body: Block
    condition: Buffer | None
    runs: float
    """Its likely number of steps."""
    swaps: tuple[Swap, ...] = ()
    waves: Waves | None = None


@dataclass(frozen=True, eq=False)
class Choice:
    condition: Buffer
    then: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class Abreast:
    """Loops that share nothing and cannot fail. Each runs on a thread of its own."""

    loops: tuple[Block, ...]


@dataclass(frozen=True, eq=False)
class Serial:
    """One function for one thread, in which small kernels are written out with their loops."""

    body: Block
    buffers: Mapping[Buffer, bool]
    """The memory that it shares with the rest of the program, and whether it writes to each."""
    own: tuple[Buffer, ...]
    """Small buffers that nothing else uses, which become its variables."""

    @property
    def kernels(self) -> list[Kernel]:
        return kernels_in(self.body)

    @property
    def kind(self) -> str:
        has_loop = any(isinstance(item, Repeat) for item in flattened(self.body))
        return "loop" if has_loop else "sequence"


Item: TypeAlias = Kernel | Copy | Patch | Let | Test | Repeat | Choice | Abreast | Serial
Unit: TypeAlias = Kernel | Serial
"""What the entry point calls."""


@dataclass(frozen=True)
class Program:
    segments: Sequence[tuple[tuple[Symbol, ...], Block]]
    """For each, the symbols whose values the caller then has, and what runs."""
    arguments: Sequence[Buffer]
    """The caller's arrays: the inputs, the outputs, and the sizes that data decides."""
    constants: Mapping[Buffer, Term]
    outputs: tuple[TensorType, ...]
    decided: tuple[Symbol, ...]
    index_extents: tuple[int, ...] = ()
    shared: Mapping[Buffer, Buffer] = field(default_factory=dict)
    """For a buffer that may lie in another's memory, the one that stands for that memory."""
    graphs: Sequence[Graph] = ()
    """The program and its bodies, as they were lowered."""

    @property
    def block(self) -> Block:
        return tuple(item for _, block in self.segments for item in block)

    @cached_property
    def failures(self) -> dict[tuple[Failure, str], int]:
        """The number of each kind of test."""
        kinds = dict.fromkeys(item.kind for item in inlined(self.block) if isinstance(item, Test))
        return {kind: i for i, kind in enumerate(kinds)}

    def home(self, buffer: Buffer) -> Buffer:
        return self.shared.get(buffer.whole, buffer.whole)


def blocks_of(item: Item) -> tuple[Block, ...]:
    match item:
        case Repeat():
            return (item.body, tuple(swap.homing for swap in item.swaps))
        case Choice():
            return item.then, item.otherwise
        case Abreast():
            return item.loops
    return ()


def flattened(block: Iterable[Item]) -> Iterator[Item]:
    """Every item, each before those within it. What a `Serial` holds is its own affair."""
    for item in block:
        yield item
        for inner in blocks_of(item):
            yield from flattened(inner)


def with_runs(block: Iterable[Item], runs: float = 1) -> Iterator[tuple[Item, float]]:
    """Every item, and how often it likely runs."""
    for item in block:
        yield item, runs
        shares: tuple[float, ...] = (item.runs, 0.5) if isinstance(item, Repeat) else (0.5, 0.5)
        shares = (1,) * len(item.loops) if isinstance(item, Abreast) else shares
        for inner, share in zip(blocks_of(item), shares, strict=False):
            yield from with_runs(inner, runs * share)


def rewritten(block: Block, rewrite: Callable[[Item], Iterable[Item]]) -> Block:
    """The block with each item replaced by what `rewrite` makes of it, the innermost first."""
    items: list[Item] = []
    for item in block:
        match item:
            case Repeat():
                item = replace(item, body=rewritten(item.body, rewrite))
            case Choice(condition, then, otherwise):
                item = Choice(condition, rewritten(then, rewrite), rewritten(otherwise, rewrite))
            case Abreast():
                item = Abreast(tuple(rewritten(loop, rewrite) for loop in item.loops))
        items += rewrite(item)
    return tuple(items)


def buffers_of(item: Item) -> Mapping[Buffer, bool]:
    """Each buffer that the item itself uses, and whether it writes to it."""
    match item:
        case Kernel() | Serial():
            return item.buffers
        case Patch():
            return item.kernel.buffers
        case Copy():
            return {item.source: False, item.target: True}
        case Let():
            return {item.value: False}
        case Test():
            return dict.fromkeys((item.holds, *item.values), False)
        case Abreast():
            return {}
    return {} if item.condition is None else {item.condition: False}


def units_in(block: Iterable[Item]) -> list[Unit]:
    return [item for item in flattened(block) if isinstance(item, Kernel | Serial)]


def inlined(block: Iterable[Item]) -> Iterator[Item]:
    """Every item, those within a `Serial` too."""
    for item in flattened(block):
        yield from flattened(item.body) if isinstance(item, Serial) else [item]


def kernels_in(block: Iterable[Item]) -> list[Kernel]:
    return [item for item in inlined(block) if isinstance(item, Kernel)]


def buffers_within(block: Iterable[Item]) -> dict[Buffer, bool]:
    """Each buffer that any item uses, and whether any writes to it."""
    buffers: dict[Buffer, bool] = {}
    for item in flattened(block):
        buffers |= {b: writes or buffers.get(b, False) for b, writes in buffers_of(item).items()}
    return buffers


def threads_of(block: Iterable[Item]) -> int:
    """The most that it can keep busy."""
    items = list(inlined(block))
    parts = [greatest(item.part.extent) for item in items if isinstance(item, Kernel)]
    parts += (item.waves.parts for item in items if isinstance(item, Repeat) and item.waves)
    return max((1, *parts, *(len(item.loops) for item in items if isinstance(item, Abreast))))


def threads_of_each(block: Block) -> list[int]:
    """For each of its units. In waves, a kernel is shared as its loop is."""
    tiled = (item for item in flattened(block) if isinstance(item, Repeat) and item.waves)
    shared = {id(kernel): threads_of([loop]) for loop in tiled for kernel in loop.body}
    return [shared.get(id(unit)) or threads_of([unit]) for unit in units_in(block)]


def overlaps(item: Item) -> bool:
    """Whether the items within it do not wait for each other, and so need all their memory."""
    return isinstance(item, Abreast) or (isinstance(item, Repeat) and item.waves is not None)


def is_straight(block: Block) -> bool:
    """Whether each item runs once, in turn, at sizes that are known from the start."""
    return not any(isinstance(item, Repeat | Choice | Abreast | Let) for item in block)


def is_parallel(block: Iterable[Item]) -> bool:
    return threads_of(block) > 1
