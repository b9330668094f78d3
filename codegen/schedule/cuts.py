"""Confines nests to one block of their leading loops."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from tensoregg.codegen.loops.affine import Index, Var, unflatten
from tensoregg.codegen.loops.ragged import clipped, local, runs_of
from tensoregg.codegen.loops.sizes import quotient, typical
from tensoregg.codegen.loops.statements import Store
from tensoregg.codegen.loops.values import Buffer, Load, Substitution, looked_up, walk
from tensoregg.codegen.lower.nests import Contraction, Nest, remembered
from tensoregg.codegen.schedule.threads import window
from tensoregg.ir.dims import Dim, greatest, proved
from tensoregg.ir.types import ceil_div
from tensoregg.machine.layout import ALIGNMENT
from tensoregg.machine.machine import Machine

# Rows that turn out long are taken fewer at a time, to fill this share of the second cache...
SCRATCH_SHARE = 0.25
# ...but never fewer than this many register tiles, since each block reads its second factors anew.
MIN_BLOCK_TILES = 4


@dataclass(frozen=True, order=True)
class Cut:
    """The leading loops as `count` runs of `rows`. A block is up to `size` rows of one run."""

    count: int
    rows: int = 1
    size: int = 1
    granule: int = 1
    """Blocks hold a multiple of this many rows, but for the last of a run."""

    def step(self, parts: int) -> int:
        """What a run's blocks must be a multiple of, for each of `parts` to have as many."""
        return parts if quotient(self.count, greatest(parts)) is None else 1

    def typical_blocks(self, threads: int) -> int:
        """How many blocks one run is cut into, at the hints."""
        rows, step = typical(self.rows), self.step(threads)
        return min(ceil_div(ceil_div(rows, self.size), step) * step, ceil_div(rows, self.granule))


class Share(NamedTuple):
    """A loop's extent as three factors: among the runs, among the rows, and within a row."""

    runs: int
    rows: int
    rest: int


@dataclass(frozen=True)
class Blocked:
    """Nests that do one block's work, for each value of `block`."""

    block: Var
    nests: tuple[Nest, ...]
    scratch: tuple[Buffer, ...]


class Confinement(NamedTuple):
    block: Var
    substitution: Substitution
    lane: Var | None
    """The variable that vectors run along within the block."""


class _Place(NamedTuple):
    """Where a block lies: in which run, from which row of it, and over how many."""

    run: Index
    first: int = 0
    rows: int = 1


def leading(nest: Nest) -> tuple[Var, ...]:
    return nest.axes[:-1] if isinstance(nest, Contraction) else nest.axes


@remembered
def shares(nest: Nest, cut: Cut) -> Mapping[Var, Share] | None:
    """The loops that `cut` divides, and how; None if the nest cannot be cut so."""
    extents = {var: var.extent for var in leading(nest)}
    if (runs := _take(extents, cut.count)) is None or (rows := _take(extents, cut.rows)) is None:
        return None
    if len(rows) > 1 and not _can_merge(nest, rows, extents):
        return None
    cut_loops = (var for var in extents if var in runs or var in rows)
    return {var: Share(runs.get(var, 1), rows.get(var, 1), extents[var]) for var in cut_loops}


def keeps_to_blocks(nests: Sequence[Nest], count: int) -> bool:
    """Whether, in `count` equal blocks, each accesses only its share of what passes between nests.

    Then so does any run of those blocks.
    """
    # Not only those that are read: a load may have been simplified away, while its store stays.
    passed = {result for nest in nests[:-1] for result in nest.results}
    for nest in reversed(nests):
        if looks_up(nest, passed):
            return False
        shared = (buffer for buffer in (*nest.reads, *nest.results) if buffer in passed)
        if not all(keeps_to_share(nest, buffer, count) for buffer in shared):
            return False
    return True


def looks_up(nest: Nest, buffers: set[Buffer]) -> bool:
    """Whether any index takes a position from one of `buffers`. Such a load cannot be moved."""
    return nest.has_lookups and not buffers.isdisjoint(_buffers_in(nest.indices()))


@remembered
def keeps_to_share(nest: Nest, buffer: Buffer, count: int) -> bool:
    """Whether each of `count` equal blocks accesses only its own share of `buffer`."""
    if (share := quotient(buffer.size, count)) is None:
        return False
    block, confine, _ = confinement(nest, count)
    offset = cache(lambda linear: confine.index(linear) - block.index * share)
    return all(
        (offset(a.index.linear) + a.index.constant).lies_within(0, share + 1 - a.span)
        for a in nest.accesses
        if a.buffer is buffer
    )


@remembered
def confinement(nest: Nest, count: int) -> Confinement:
    """To one of `count` equal blocks. It is far less work to apply than `in_block`."""
    block = Var.fresh(count)
    bindings, loops = _confining(nest, Cut(count), _Place(block.index))
    lanes = loops.get(nest.lane, [nest.lane]) if nest.lane else []
    return Confinement(block, Substitution(bindings), next(reversed(lanes), None))


def in_blocks(
    nests: Sequence[Nest], cut: Cut, private: Container[Buffer], parts: int, machine: Machine
) -> Blocked:
    """The nests for one block. A `private` result, read by no other, shrinks to one block's."""
    results = (result for nest in nests for result in nest.results if result in private)
    per_row = {buffer: buffer.size // (cut.count * cut.rows) for buffer in results}
    row_bytes = sum(size * buffer.dtype.itemsize for buffer, size in per_row.items())
    block, place = _placed(cut, _granules(cut, row_bytes, machine), parts)
    confined = [nest.rebound(*_confining(nest, cut, place)) for nest in nests]
    first = place.run * cut.rows + place.first
    pitches = {
        b: _pitch(b, size, first, confined) if cut.size > 1 else size for b, size in per_row.items()
    }
    scratch = {buffer: Buffer(buffer.dtype, pitch * cut.size) for buffer, pitch in pitches.items()}

    def moved(access: Load | Store) -> tuple[Buffer, Index]:
        if (buffer := access.buffer) not in scratch:
            return buffer, access.index
        index, gap = access.index - first * per_row[buffer], pitches[buffer] - per_row[buffer]
        return scratch[buffer], index if gap == 0 else index + index // per_row[buffer] * gap

    return Blocked(block, tuple(relocated(n, moved) for n in confined), tuple(scratch.values()))


def in_block(nest: Nest, block: Var) -> Nest:
    """The nest for one of as many equal blocks as `block` has values."""
    return nest.rebound(*_confining(nest, Cut(block.extent), _Place(block.index)))


def relocated(nest: Nest, moved: Callable[[Load | Store], tuple[Buffer, Index]]) -> Nest:
    nest = nest.substituted(Substitution(on_load=lambda r: r.moved(*moved(r), r.conditions)))
    places = [(store, *moved(store)) for store in nest.stores]
    stores = tuple(replace(store, buffer=buffer, index=at) for store, buffer, at in places)
    return replace(nest, stores=stores)


def _pitch(buffer: Buffer, size: int, first: Index, nests: Sequence[Nest]) -> int:
    """The distance between rows in scratch: whole cache lines, if every access knows its row."""
    line = ALIGNMENT // buffer.dtype.itemsize
    if size % line == 0 or proved(size < line):
        return size
    indices = (
        a.index - first * size for nest in nests for a in nest.accesses if a.buffer is buffer
    )
    if any(next((index // size).divisions(), None) for index in indices):
        return size
    return ((size + line - 1) // line // 2 * 2 + 1) * line  # an odd number spreads over the sets


def _granules(cut: Cut, row_bytes: int, machine: Machine) -> int:
    """The most in one block."""
    most = cut.size // cut.granule
    fewest = min(most, MIN_BLOCK_TILES if cut.granule > 1 else 1)
    if not isinstance(row_bytes, Dim) or fewest == most:
        return most
    room = max(int(SCRATCH_SHARE * machine.levels[1].capacity), typical(row_bytes) * cut.size)
    return clipped(Index.of(room // cut.granule) // row_bytes, fewest, most, most)


def _placed(cut: Cut, granules: int, parts: int) -> tuple[Var, _Place]:
    """The loop over blocks, and where each lies. They are near equal, and as many for each part."""
    if cut.size == 1:
        block = Var.fresh(cut.count * cut.rows)
        run, first = unflatten(block.index, (cut.count, cut.rows))
        return block, _Place(run, local(first, 0, cut.rows - 1))
    total = runs_of(cut.rows, cut.granule)
    step = cut.step(parts)
    blocks = clipped(runs_of(runs_of(total, granules), step) * step, 0, total)
    block = Var.fresh(cut.count * blocks)
    run, number = unflatten(block.index, (cut.count, blocks))
    start, stop = (local(edge) * cut.granule for edge in window(total, number, blocks))
    likely = ceil_div(typical(cut.rows), cut.typical_blocks(typical(parts)))
    rows = local(clipped(stop, 0, cut.rows) - start, 1, cut.size, likely)
    return block, _Place(run, local(start, 0, cut.rows - rows), rows)


def _confining(
    nest: Nest, cut: Cut, place: _Place
) -> tuple[dict[Var, Index], dict[Var, list[Var]]]:
    """The bindings that confine a nest to one block, and the loops that are left of those cut."""
    found = shares(nest, cut)
    assert found is not None
    runs = unflatten(place.run, [share.runs for share in found.values()])
    bindings = {
        var: at * (s.rows * s.rest) for (var, s), at in zip(found.items(), runs, strict=True)
    }
    loops: dict[Var, list[Var]] = {var: [] for var in found}
    spanned = [var for var, share in found.items() if share.rows != 1]
    if len(spanned) > 1:
        loops[spanned[-1]].append(row := Var.fresh(place.rows))
        rows = unflatten(row.index + place.first, [found[var].rows for var in spanned])
        for var, at in zip(spanned, rows, strict=True):
            bindings[var] += at * found[var].rest
    for var, share in found.items():
        first, rows_held = (place.first, place.rows) if spanned == [var] else (0, 1)
        loops[var].append(rest := Var.fresh(rows_held * share.rest))
        bindings[var] += rest.index + first * share.rest
    return bindings, {var: [v for v in left if v.extent != 1] for var, left in loops.items()}


def _take(extents: dict[Var, int], count: int) -> dict[Var, int] | None:
    """Divides `count` out of the first of `extents`, and gives the factor that each lost."""
    taken = {}
    for var, extent in extents.items():
        if count == 1 or extent == 1:
            continue
        if (more := quotient(count, extent)) is not None:
            taken[var], extents[var], count = extent, 1, more
        elif (left := quotient(extent, count)) is not None:
            taken[var], extents[var], count = count, left, 1
        else:
            return None
    return taken if count == 1 else None


def _can_merge(nest: Nest, rows: Iterable[Var], left: Mapping[Var, int]) -> bool:
    """Whether one loop can run over several, for no more than a division in each row."""
    if isinstance(nest, Contraction):
        return len({var in nest.operands[1].variables for var in rows}) == 1
    guarded = {var for guard in nest.guards for var in guard.variables}
    return not any(var in guarded or (var is nest.lane and left[var] == 1) for var in rows)


def _buffers_in(indices: Iterable[Index]) -> set[Buffer]:
    """The buffers from which `indices` look positions up."""
    values = walk(value for index in indices for value in looked_up(index))
    nested = [index for value in values for index in value.indices]
    buffers = {value.buffer for value in values if isinstance(value, Load)}
    return buffers | _buffers_in(nested) if nested else buffers
