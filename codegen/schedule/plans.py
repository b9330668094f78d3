"""Chooses the blocks that a run of nests is cut into."""

import itertools
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tensoregg.codegen.loops.sizes import ample, degree, in_order, quotient, typical
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.nests import Contraction, Nest, Scatter
from tensoregg.codegen.schedule.cuts import SCRATCH_SHARE, Cut, keeps_to_blocks, leading, shares
from tensoregg.codegen.schedule.estimate import (
    blocked_cycles,
    compute_cycles,
    separate_cycles,
)
from tensoregg.codegen.schedule.halos import Halos, halos_of, may_roll, widest_halo
from tensoregg.ir.dims import Dim, greatest, symbols_in
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import MANY, tile_rows

# The sizes that are tried for a block with a ragged end, in register tiles or else in rows.
BLOCK_SIZES = (1, 2, 4, 8, 16, 32, 64)
# Equal blocks have less code, and serve any extent that has no prime factor above this.
MAX_EVEN_FACTOR = 16
# Estimates that differ by less than this factor count as equal.
TOLERANCE = 1.005
# Rows that are each worth sharing, as a batch's images or sequences are, must be hinted this many.
MIN_ROWS_PER_THREAD = 4
# The share of the second cache for the weights of a block whose rows are those of its products.
WEIGHTS_SHARE = 0.125
# Overlapping blocks are tried where a result would fill this share of the second cache...
MIN_ROLLED_SHARE = 0.5
# ...and no halo is more than this share of it, or than this many blocks.
MAX_HALO_SHARE, MAX_HALO_BLOCKS = 0.125, 3
# For a byte of a very large result, or of a block that outgrows its cache: it settles a near tie.
OUTSIZE_CYCLES = 0.05


class Plan(NamedTuple):
    cycles: float
    cut: Cut | None = None
    halos: Halos | None = None


_IMPOSSIBLE = Plan(math.inf)


def best_plan(nests: Sequence[Nest], private: Collection[Buffer], machine: Machine) -> Plan:
    """One nest alone; or several in the best blocks."""
    if len(nests) == 1:
        return Plan(separate_cycles(nests[0], machine))
    if any(isinstance(nest, Scatter) for nest in nests):
        return _IMPOSSIBLE
    if not all(nest.is_static for nest in nests):
        return _best_ragged(nests, private, machine)
    common = math.gcd(*(math.prod(var.extent for var in leading(nest)) for nest in nests))
    apart = sum(separate_cycles(nest, machine) for nest in nests)
    counts = [count for count in _divisors(common)[1:] if _fits(nests, Cut(count))]
    equal = _best_equal(nests, counts, apart, private, machine)
    held = max((b.nbytes for b in private), default=0) / (equal.cut or Cut(machine.threads)).count
    if held > MIN_ROLLED_SHARE * machine.levels[1].capacity and may_roll(nests):
        rolled = _best_overlapping(nests, counts, apart, private, machine)
        equal = min(equal, rolled, key=lambda plan: plan.cycles)
    if all(n <= MAX_EVEN_FACTOR for n in _primes(_divisors(common)[1:])):
        return equal
    return min(equal, _best_ragged(nests, private, machine), key=lambda plan: plan.cycles)


def _best_equal(
    nests: Sequence[Nest],
    counts: list[int],
    apart: float,
    private: Collection[Buffer],
    machine: Machine,
) -> Plan:
    """The best number of equal blocks, if that beats running the nests apart."""
    # What cannot be cut in two or three cannot be cut finer: most runs of nests end here.
    barred = [prime for prime in _primes(counts) if not keeps_to_blocks(nests, prime)]
    cuts = (Cut(count) for count in counts if all(count % prime for prime in barred))
    plans = sorted((_cycles(nests, cut, private, machine), cut) for cut in cuts)
    worthwhile = (Plan(cycles, cut) for cycles, cut in plans if cycles < apart)
    return next(
        (p for p in worthwhile if p.cut and keeps_to_blocks(nests, p.cut.count)), _IMPOSSIBLE
    )


def _best_overlapping(
    nests: Sequence[Nest],
    counts: list[int],
    apart: float,
    private: Collection[Buffer],
    machine: Machine,
) -> Plan:
    """The same, for blocks that read their neighbours."""
    # A halo is as wide in the coarsest blocks that have one as in any.
    widest = next(filter(None, (widest_halo(nests, count) for count in counts)), math.inf)
    if widest > MAX_HALO_SHARE:
        return _IMPOSSIBLE
    plans = [_IMPOSSIBLE]
    for count in (count for count in counts if count * widest <= MAX_HALO_BLOCKS):
        if (halos := halos_of(nests, count, private)) and max(halos.slots) < count:
            plans.append(
                Plan(_cycles(nests, Cut(count), private, machine, halos), Cut(count), halos)
            )
    best = min(plans, key=lambda plan: plan.cycles)
    return best if best.cycles < apart else _IMPOSSIBLE


def _best_ragged(nests: Sequence[Nest], private: Collection[Buffer], machine: Machine) -> Plan:
    plans = (_best_size(nests, cut, private, machine) for cut in _row_cuts(nests))
    return min(plans, key=lambda plan: plan.cycles, default=_IMPOSSIBLE)


def _best_size(
    nests: Sequence[Nest], cut: Cut, private: Collection[Buffer], machine: Machine
) -> Plan:
    row_bytes = sum(buffer.nbytes // (cut.count * cut.rows) for buffer in private)
    granule = _granule(nests, cut, machine)
    if degree(row_bytes) > 1 or _may_idle_threads(nests, cut, granule, machine):
        return _IMPOSSIBLE
    sizes = [granule * n for n in BLOCK_SIZES if n == 1 or granule * n < 2 * greatest(cut.rows)]
    sizes[1:] = [n for n in sizes[1:] if n * typical(row_bytes) <= machine.levels[1].capacity]
    cuts = (replace(cut, size=size, granule=granule) for size in sizes)
    plans = {each.size: Plan(_cycles(nests, each, private, machine), each) for each in cuts}
    # The estimate cannot tell apart the sizes that fit a cache, or that pass the hinted rows.
    least, room = min(p.cycles for p in plans.values()), SCRATCH_SHARE * machine.levels[1].capacity
    alike = (size for size, plan in plans.items() if plan.cycles <= least * TOLERANCE)
    return plans[min(alike, key=lambda size: abs(size * typical(row_bytes) - room))]


def _may_idle_threads(nests: Sequence[Nest], cut: Cut, granule: int, machine: Machine) -> bool:
    """Whether the rows may turn out too few to share, while there is much else to do."""
    total = cut.count * cut.rows
    if machine.threads == 1 or not isinstance(total, Dim):
        return False
    steps = (math.prod(var.extent for var in (*nest.axes, *nest.inner)) for nest in nests)
    within = symbols_in(count // total for count in steps)
    is_heavy = (
        sum(compute_cycles(nest, machine) for nest in nests)
        > typical(total) * machine.speeds.least_part
    )
    is_coarse = set(within).isdisjoint(symbols_in([total])) if within else is_heavy
    if is_coarse and typical(total) < MIN_ROWS_PER_THREAD * machine.threads:
        return True
    # Each thread fetches all the weights, where apart it would fetch only its share of them.
    # It also decodes them all, so narrow ones count as they are once decoded.
    products = (nest for nest in nests if isinstance(nest, Contraction))
    sizes = (nest.stream_bytes for nest in products)
    weights = sum(size for size in sizes if not isinstance(size, Dim))
    return weights > machine.levels[1].capacity * (WEIGHTS_SHARE if granule > 1 else 1)


def _row_cuts(nests: Sequence[Nest]) -> Iterator[Cut]:
    """For each way to see the nests as independent rows, those rows in the fewest runs."""
    extents = ((var.extent for var in leading(nest)) for nest in nests)
    edges = {n for some in extents for n in itertools.accumulate(some, operator.mul, initial=1)}
    ordered = sorted(edges, key=lambda edge: (ample(edge), in_order(edge)))
    for total in reversed(ordered[1:]):
        if _fits(nests, Cut(total)) and keeps_to_blocks(nests, total):
            cuts = (Cut(n, rows) for n in ordered if (rows := quotient(total, n)) not in (None, 1))
            yield from itertools.islice((cut for cut in cuts if _fits(nests, cut)), 1)


def _granule(nests: Sequence[Nest], cut: Cut, machine: Machine) -> int:
    """The height of the first register tile whose rows are the cut's."""
    for nest in nests:
        if isinstance(nest, Contraction) and (found := shares(nest, cut)):
            rows = (var for var in leading(nest) if var not in nest.operands[1].variables)
            if all(var in found and found[var].rest == 1 for var in rows):
                return tile_rows(MANY, nest.vectors, nest.registers, machine.speeds)
    return 1


def _fits(nests: Sequence[Nest], cut: Cut) -> bool:
    return all(shares(nest, cut) is not None for nest in nests)


def _cycles(
    nests: Sequence[Nest],
    cut: Cut,
    private: Collection[Buffer],
    machine: Machine,
    halos: Halos | None = None,
) -> float:
    count = typical(cut.count) * cut.typical_blocks(machine.threads)
    largest = max((typical(buffer.nbytes) for buffer in private), default=0) / max(count, 1)
    outsize = OUTSIZE_CYCLES * machine.threads * max(largest - machine.l2_bytes, 0)
    return outsize + blocked_cycles(nests, cut, private, machine, halos)


def _primes(numbers: Sequence[int]) -> list[int]:
    """Those of `numbers` that no other divides."""
    return [n for n in numbers if not any(n % smaller == 0 for smaller in numbers if smaller < n)]


@cache
def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})
