"""A branch on a traced condition: each side is traced apart, and what they change is joined."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.control import failures, forms, twins
from tensoregg.frontend.numpy.control.conditions import facts_of
from tensoregg.frontend.numpy.control.flow import Region
from tensoregg.frontend.numpy.control.jumps import (
    FALSE,
    ONWARD,
    TRUE,
    Block,
    Dead,
    Jump,
    Missing,
    Way,
    negated,
    select,
)
from tensoregg.frontend.numpy.control.state import RESULT, Mismatch, Slot, State
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.ir import Term, ops, postorder
from tensoregg.ir.captures import Captures, may_fail

# To compute this many simple terms for nothing costs less than a branch that is mispredicted.
_MAX_SPECULATED = 12
_COSTLY = 4
_NOTHING_DEAD: Dead = (frozenset(),) * len(Way)


@dataclass
class _Side:
    region: Region
    jump: Jump = ONWARD
    changes: dict[Slot, Any] = field(default_factory=dict)
    error: Exception | None = None

    def value(self, slot: Slot, state: State, dead: Dead) -> Any:
        if all(slot.variable in dead[way] for way in self.jump.ways):
            return Missing.DEAD
        return self.changes[slot] if slot in self.changes else state.saved(slot)


def after(jump: Jump, rest: Block, dead: Dead, reach: Sequence[Block] = ()) -> Jump:
    """Runs `rest` unless `jump` has left the block. `reach` stands for it if it is no block."""
    if Way.ON not in jump.ways:
        return jump
    if len(jump.ways) == 1:
        return rest() or ONWARD
    return split(jump.ways[Way.ON], rest, partial(jump.without, Way.ON), dead, reach or [rest])


def split(
    flag: Term, then: Block, otherwise: Block, dead: Dead | None, reach: Sequence[Block | None]
) -> Jump:
    """`reach` holds the user's blocks that the two sides run."""
    try:
        state, sides = State(reach), []
        for block, holds in ((then, True), (otherwise, False)):
            sides.append(side := _traced(block, flag, holds, state))
            if side.error:
                _fail(side, flag if holds else negated(flag))
                break
        else:
            return _joined(flag, sides, state, dead or _NOTHING_DEAD)
    except Mismatch as mismatch:
        raise UnsupportedError(
            f"which way this branch goes is not known while it is compiled, and {mismatch}"
        ) from None
    return (otherwise if holds else then)() or ONWARD


def _traced(block: Block, flag: Term, holds: bool, state: State) -> _Side:
    side = _Side(Region(current().sizes.scope.branch(), [*facts_of(flag, holds)]))
    try:
        with side.region.entered():
            side.jump = block() or ONWARD
            side.changes = state.changes()
    except Exception as error:
        if not failures.is_failure(error):
            raise
        side.error = error
    finally:
        state.restore()
    return side


def _fail(side: _Side, is_taken: Term) -> None:
    """The call fails if it takes this side. So what follows belongs to the other."""
    assert side.error
    scope, own = current().sizes.scope, side.region.scope
    if not (own.checks or own.sizes or failures.values_in(side.error)):
        failures.fail_like(side.error, unless=negated(is_taken))
        return
    with side.region.entered():
        failures.fail_like(side.error, unless=FALSE)
    scope.choose(is_taken, (own, []), (scope.branch(), []), known=side.region.journal.terms)


def _joined(flag: Term, sides: list[_Side], state: State, dead: Dead) -> Jump:
    journal = sides[0].region.journal
    slots = dict.fromkeys(slot for side in sides for slot in side.changes)
    values = [
        {slot: side.value(slot, state, dead) for slot in slots} | {RESULT: side.jump.value}
        for side in sides
    ]
    is_old = partial(forms.is_old, state, journal)
    common = {x: forms.common(values[0][x], values[1][x], is_old, x.name) for x in values[0]}
    ways = list(dict.fromkeys(way for side in sides for way in side.jump.ways))

    # If twins were written on two sides, each would owe the other.
    wrote = {x for side in sides for x in side.region.changes if side.region.has_written(x)}
    is_mutual = any(not wrote.isdisjoint(buffer.twins) for buffer in wrote)
    terms, flags = [], []
    for side, own in zip(sides, values, strict=True):
        with side.region.entered():
            terms.append([*map(side.jump.flag, ways), *forms.terms_of(common, own)])
            flags.append(twins.flags_of(forms.arrays_of(common, own), journal))
            side.region.collect_debts()
            for buffer in list(side.region.journal.before) if is_mutual else ():
                buffer.settle()
    pairs = twins.joined(*flags)
    changed = list(dict.fromkeys(buffer for side in sides for buffer in side.region.changes))
    written = [buffer for buffer in changed if any(x.region.has_written(buffer) for x in sides)]
    for i, side in enumerate(sides):
        terms[i] += (both[i] for both in pairs.values() if both)
        terms[i] += map(side.region.contents, written)

    results = _chosen(flag, sides, terms)
    taken = {way: next(results) for way in ways}
    built = {slot: form.built(results, slot.name) for slot, form in common.items()}
    same = {pair: next(results) if both else None for pair, both in pairs.items()}
    for buffer in written:
        buffer.hold(next(results))
    for buffer in changed:
        _join_records(buffer, sides)
    twins.link(forms.arrays_of(common, built), same)
    returned = built.pop(RESULT)
    state.restore(built)
    return Jump.of(taken, returned)


def _join_records(buffer: Buffer, sides: list[_Side]) -> None:
    held = [side.region.changes.get(buffer) for side in sides]
    debts = [debt for x in held for debt in (x.debts if x else buffer.debts)]
    buffer.record([x.written for x in held if x], debts)


def _chosen(flag: Term, sides: list[_Side], terms: list[list[Term]]) -> Iterator[Term]:
    """Both sides are computed if that is cheap and safe, and else only the one that is taken."""
    scope = current().sizes.scope
    known = [flag, *(term for side in sides for term in side.region.journal.terms)]
    is_at_hand = Captures(known).is_at_hand
    pairs = list(zip(*terms, strict=True))
    own = [side.region.scope for side in sides]
    if not any(x.checks or x.sizes for x in own) and _is_cheap(pairs, is_at_hand):
        return (select(flag, a, b) for a, b in pairs)
    inner = [(a, b) for a, b in pairs if not {a, b} <= {TRUE, FALSE}]
    then, otherwise = ((x, [pair[i] for pair in inner]) for i, x in enumerate(own))
    found = dict(zip(inner, scope.choose(flag, then, otherwise, known=known), strict=True))
    return (found[pair] if pair in found else select(flag, *pair) for pair in pairs)


def _is_cheap(pairs: list[tuple[Term, ...]], is_at_hand: Callable[[Term], bool]) -> bool:
    """In a loop, an array that a branch seldom changes must not be copied at each step."""
    roots = [term for a, b in pairs if a is not b or not is_at_hand(a) for term in (a, b)]
    if current().sizes.bodies and any(term.size != 1 for term in roots):
        return False
    cost = 0.0
    for term in postorder(roots, is_at_hand):
        if is_at_hand(term) or isinstance(term.op, ops.Size | ops.Reshape | ops.Broadcast):
            continue
        if may_fail(term) or not (term.traits.is_elementwise or isinstance(term.op, ops.Slice)):
            return False
        cost += 1 if term.traits.work <= _COSTLY else _MAX_SPECULATED
    return cost < _MAX_SPECULATED
