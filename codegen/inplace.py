"""Removes copies, by giving one memory to buffers whose values are never needed at once.

Lowering copies freely: into a loop and around it, out of a branch, and before each update. This is
a register allocator's coalescing, for arrays. It alone answers for not losing an old value.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, permutations

from tensoregg.codegen.control.tree import (
    Abreast,
    Block,
    Choice,
    Copy,
    Item,
    Let,
    Patch,
    Repeat,
    Swap,
    Test,
    buffers_of,
    buffers_within,
    flattened,
    rewritten,
    with_runs,
)
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.nests import Nest, Reduction
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir.dims import hint

Live = frozenset[Buffer]
Copier = Callable[[Copy], list[Kernel]]


def coalesced(
    block: Block, fixed: Collection[Buffer], overwritten: Collection[Buffer], copier: Copier
) -> tuple[Block, dict[Buffer, Buffer]]:
    """The block with kernels for the copies that remain, and the buffer that stands for each.

    `fixed` buffers have places of their own, and their values are wanted after the block. Those
    of them that are `overwritten` keep their values for as long as the call can still fail.
    """
    copies = [(item, runs) for item, runs in with_runs(block) if isinstance(item, Copy)]
    copies.sort(key=lambda pair: -pair[1] * hint(pair[0].source.nbytes))
    tracked = frozenset(buffer for copy, _ in copies for buffer in (copy.target, copy.source))
    clashes = _Clashes(block, tracked, tracked.intersection(overwritten))
    clashes.before(block, tracked.intersection(fixed))
    classes = _Classes(clashes.found, fixed)
    for copy, _ in copies:
        classes.join(copy.target, copy.source)
    home = {buffer: classes.find(buffer) for buffer in tracked}

    def is_needed(item: Item) -> bool:
        return not isinstance(item, Copy) or home[item.target] is not home[item.source]

    block = rewritten(block, lambda item: filter(is_needed, [item]))
    uses = _uses(block, home) + Counter(fixed)

    def finished(item: Item) -> Iterable[Item]:
        if isinstance(item, Copy):
            return copier(item)
        return [item.kernel if isinstance(item, Patch) else item]

    def swapping(item: Item) -> list[Item]:
        return [_with_swaps(item, home, uses, copier) if isinstance(item, Repeat) else item]

    return rewritten(rewritten(block, swapping), finished), home


class _Clashes:
    """Finds the pairs of buffers of which one is written while the other's value is wanted."""

    def __init__(self, block: Block, tracked: Live, protected: Live) -> None:
        self._tracked, self._protected = tracked, protected
        self._first_writer = {
            buffer: item
            for item in reversed(list(flattened(block)))
            for buffer, writes in buffers_of(item).items()
            if writes
        }
        self.found: dict[Buffer, set[Buffer]] = defaultdict(set)

    def before(self, block: Block, live: Live) -> Live:
        """What is wanted before `block`, if `live` is after it."""
        for item in reversed(block):
            match item:
                case Repeat():
                    live |= self._exposed((item,))[0]
                    self.before(item.body, live)
                case Choice(_, then, otherwise):
                    live = self.before(then, live) | self.before(otherwise, live)
                    live |= self._effects(item)[0]
                case Abreast(loops):
                    self._set_apart([buffers_within(loop) for loop in loops])
                    live = self.before(tuple(chain(*loops)), live)
                case _:
                    reads, writes = self._effects(item)
                    self._note(item, reads, writes, live)
                    live = (live - writes) | reads
        return live

    def _exposed(self, block: Block) -> tuple[Live, Live]:
        """What `block` may read before it writes it, and what it surely writes."""
        exposed = written = Live()
        for item in block:
            reads, writes = self._effects(item)
            if isinstance(item, Repeat):
                reads |= self._exposed(item.body)[0]
            elif isinstance(item, Abreast):
                reads, writes = self._exposed(tuple(chain(*item.loops)))
            elif isinstance(item, Choice):
                (a, sure), (b, also) = map(self._exposed, (item.then, item.otherwise))
                reads, writes = reads | a | b, sure & also
            exposed, written = exposed | (reads - written), written | writes
        return exposed, written

    def _effects(self, item: Item) -> tuple[Live, Live]:
        used = {b: writes for b, writes in buffers_of(item).items() if b in self._tracked}
        writes = Live(buffer for buffer, is_written in used.items() if is_written)
        # A kernel that is not the first to write a buffer changes only a part of it.
        kept = (b for b in writes if not (isinstance(item, Copy) or self._first_writer[b] is item))
        protected = self._protected if isinstance(item, Test | Let) else ()
        return (Live(used) - writes).union(kept, protected), writes

    def _note(self, item: Item, reads: Live, writes: Live, live: Live) -> None:
        for target in writes:
            others = (live | writes) - {item.source} if isinstance(item, Copy) else live | writes
            others |= {x for x in reads - others if not _may_replace(item, target, x)}
            self._add(target, others)

    def _set_apart(self, uses: Sequence[Mapping[Buffer, bool]]) -> None:
        """What one thread writes clashes with all that another uses meanwhile."""
        for ours, theirs in permutations(uses, 2):
            for target in self._tracked.intersection(b for b, writes in ours.items() if writes):
                self._add(target, self._tracked.intersection(theirs))

    def _add(self, target: Buffer, others: Live) -> None:
        for other in others - {target}:
            if other.dtype == target.dtype:
                self.found[target].add(other)
                self.found[other].add(target)


def _may_replace(item: Item, target: Buffer, source: Buffer) -> bool:
    """Whether an item that reads `source` would still be right if `target` were the same memory."""
    match item:
        case Copy():
            return True
        case Patch():
            return source is item.original or target.size == 1
        case Kernel(nests=(*others, last)):
            is_apart = not any(_reads(nest, source) for nest in others)
            return is_apart and _reads_in_turn(last, target, source)
    return False


def _reads(nest: Nest, buffer: Buffer) -> bool:
    return any(read.whole is buffer for read in nest.reads)


def _reads_in_turn(nest: Nest, target: Buffer, source: Buffer) -> bool:
    """Whether each element of `source` is read only to make the same element of `target`."""
    if type(nest) not in (Nest, Reduction) or [s.buffer for s in nest.stores] != [target]:
        return False
    loads = [read for read in nest.loads if read.buffer.whole is source]
    return all(read.buffer is source and read.index is nest.stores[0].index for read in loads)


class _Classes:
    """Sets of buffers that share their memory. A fixed buffer stands for its set."""

    def __init__(self, clashes: dict[Buffer, set[Buffer]], fixed: Collection[Buffer]) -> None:
        self._clashes, self._fixed = clashes, set(fixed)
        self._parent: dict[Buffer, Buffer] = {}

    def find(self, buffer: Buffer) -> Buffer:
        path = []
        while buffer in self._parent:
            path.append(buffer)
            buffer = self._parent[buffer]
        self._parent |= dict.fromkeys(path, buffer)
        return buffer

    def join(self, first: Buffer, second: Buffer) -> None:
        """Unless they clash."""
        a, b = self.find(first), self.find(second)
        if a is b or {a, b} <= self._fixed or b in self._clashes[a]:
            return
        if b in self._fixed or (a not in self._fixed and self._weight(b) > self._weight(a)):
            a, b = b, a
        self._parent[b] = a
        for other in self._clashes.pop(b, ()):
            self._clashes[other].remove(b)
            self._clashes[other].add(a)
            self._clashes[a].add(other)

    def _weight(self, buffer: Buffer) -> int:
        return len(self._clashes[buffer])


def _uses(block: Block, home: Mapping[Buffer, Buffer]) -> Counter[Buffer]:
    return Counter(home.get(b, b) for item in flattened(block) for b in buffers_of(item))


def _with_swaps(
    loop: Repeat, home: Mapping[Buffer, Buffer], uses: Counter[Buffer], copier: Copier
) -> Repeat:
    """The loop with a swap for each last copy of an array whose memory serves only this loop."""
    inside, last = _uses(loop.body, home), list(_last_copies(loop.body))
    mentions = Counter(home[buffer] for copy in last for buffer in (copy.target, copy.source))
    swaps = {}
    for copy in last:
        carried, spare = home[copy.target], home[copy.source]
        is_alone = mentions[carried] == mentions[spare] == 1 and inside[spare] == uses[spare]
        if is_alone and spare.size != 1 and (homing := copier(Copy(carried, spare))):
            swaps[copy] = Swap(carried, spare, *homing)
    body = tuple(item for item in loop.body if not (isinstance(item, Copy) and item in swaps))
    return replace(loop, body=body, swaps=tuple(swaps.values()))


def _last_copies(body: Block) -> Iterator[Copy]:
    for item in reversed(body):
        if not isinstance(item, Copy):
            return
        yield item
