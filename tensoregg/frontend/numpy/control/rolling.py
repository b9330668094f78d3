"""A loop as one step, which is traced again until it changes nothing but what is carried."""

import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensoregg.frontend.numpy.control import forms, twins
from tensoregg.frontend.numpy.control.flow import Region, flow
from tensoregg.frontend.numpy.control.forms import Fixed, Form
from tensoregg.frontend.numpy.control.jumps import (
    FALSE,
    Block,
    Dead,
    Jump,
    Missing,
    Way,
    either,
    negated,
    select,
)
from tensoregg.frontend.numpy.control.state import RESULT, Mismatch, Slot, State
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.array import Traced, shown
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.ir import Term, build, dims
from tensoregg.ir.dtypes import BOOL

# Forms only widen, so a few passes settle them. A tuple that nests deeper at each step never does.
_MAX_PASSES = 12


@dataclass(frozen=True)
class Loop:
    """A `for` or a `while`."""

    step: Callable[[int], Jump]
    """Runs the step of that index, and then the test, if there is one."""
    count: int | None
    reach: Sequence[Block]
    """The user's blocks that a step runs."""
    unread: frozenset[str]
    """The variables that a step assigns before it reads them."""
    dead: Dead
    """After a step."""

    @property
    def key(self) -> Hashable:
        return id(self.reach[0].__code__)


class _Kinship(enum.IntEnum):
    """When two arrays may be one."""

    AT_FIRST = enum.auto()
    BY_FLAG = enum.auto()
    IN_PART = enum.auto()


@dataclass
class _Guess:
    """What a step is taken to change."""

    forms: dict[Slot, Form] = field(default_factory=dict)
    buffers: dict[Buffer, None] = field(default_factory=dict)
    kinships: dict[twins.Pair, _Kinship] = field(default_factory=dict)
    debts: dict[tuple[Buffer, Hashable], None] = field(default_factory=dict)
    """An older buffer, and what it owes when a step ends: a buffer, or the key of an array."""
    masks_part: bool = False
    """Whether masks that start equal come to differ. Selections go together only under one mask."""


def settled(loop: Loop, entry: Jump, done: int) -> "Step":
    """The loop's step from the index `done` on, with all that it changes carried."""
    state = State(loop.reach)
    guess = _Guess(buffers=dict.fromkeys(flow().written.get(loop.key, ())))
    for _ in range(_MAX_PASSES):
        step = Step(loop, entry, done, state, guess)
        if step.is_right:
            flow().written[loop.key] = list(step.found.buffers)
            return step
        guess = step.found
    raise Mismatch("its variables take another form at each step.")


class Step:
    """One pass over a loop's step. If its guess is right, `close` makes the loop of it."""

    def __init__(self, loop: Loop, entry: Jump, done: int, state: State, guess: _Guess) -> None:
        self._loop, self._entry, self._state, self._guess = loop, entry, state, guess
        self.count = None if loop.count is None else loop.count - done
        self.condition = entry.flag(Way.ON) if len(entry.ways) > 1 else None
        self._has_steps = self.count is None or self.count > 0
        self._is_entered = self.condition is None and dims.proved(self._has_steps)
        self.scope = current().sizes.scope.loop(self.count, condition=self.condition)
        self.region = Region(self.scope)
        self.initial: dict[Term, Term] = {}
        """Of each carried value, by the term in which a step finds it."""
        self.following: dict[Term, Term] = {}
        self.is_exact = True
        """Whether each value has the type that it would have in Python."""
        self._heads: dict[Hashable, list[Term]] = {}
        self._masks: dict[Term, Term] = {}

        self._read_firsts(guess.forms)
        contents = {buffer: buffer.contents for buffer in guess.buffers}
        try:
            with self.region.entered():
                heads = self._enter(contents)
                self.jump = loop.step(done + self.scope.index)
                self.found = self._leave(heads)
        finally:
            state.restore()
        self._read_firsts(self.found.forms)
        self._add_twins()
        self.is_right = self._for_heads(self.found) == self._for_heads(guess)
        if self.is_right:
            self._carry_the_rest()
            self.is_right = self.found.masks_part == guess.masks_part

    @property
    def roots(self) -> list[Term]:
        own = (term for _, term in self.scope.sizes)
        return [*self.following.values(), self.jump.flag(Way.ON), *own, *self.scope.checks]

    def close(self) -> Jump:
        """Leaves the variables and buffers as the loop does, and gives the way in which it ends."""
        found, region = self.found, self.region
        following = [self.following[head] for head in self.initial]
        go_on = self.jump.flag(Way.ON)
        closed = self.scope.close(following, condition=go_on, known=region.journal.terms)
        results = dict(zip(self.initial, closed, strict=True))
        final = {key: [results[head] for head in heads] for key, heads in self._heads.items()}
        for buffer in found.buffers:
            if self.following[head := self._heads[buffer][0]] is not head:
                buffer.hold(results[head])
                buffer.record([region.changes[buffer].written], buffer.debts)
        values = {
            slot: form.built(iter(final[slot]), slot.name) if slot in final else self._last(slot)
            for slot, form in found.forms.items()
        }
        is_entered = select(self._entry.flag(Way.ON), build.truth(self._has_steps), FALSE)
        self._relate(found, values, negated(is_entered), lambda pair: final[pair][0])
        returned = values.pop(RESULT, Missing.DEAD)
        self._state.restore(dict.fromkeys(self._dead, Missing.DEAD) | values)
        ways = {way: final[way][0] for way in Way if way in final}
        if self.count is not None or self._may_take(Way.END) or not ways:
            ways[Way.END] = negated(functools.reduce(either, ways.values(), FALSE))
        return Jump.of(ways, returned)

    def _is_read(self, slot: Slot) -> bool:
        return slot is not RESULT and slot.variable not in self._loop.unread

    def _may_take(self, way: Way) -> bool:
        return way in self.jump.ways or way in self._entry.ways

    def _first(self, slot: Slot) -> Any:
        if slot is RESULT:
            return self._entry.value
        matters = self._is_read(slot) or not self._is_entered
        return self._state.saved(slot) if matters else Missing.DEAD

    def _read_firsts(self, found: Mapping[Slot, Form]) -> None:
        firsts = {slot: self._first(slot) for slot in found}
        self._first_terms = {slot: form.terms(firsts[slot]) for slot, form in found.items()}
        self._first_flags = twins.flags_of(forms.arrays_of(found, firsts), self.region.journal)

    def _carried(self, key: Hashable, initial: Sequence[Term]) -> list[Term]:
        if key not in self._heads:
            self._heads[key] = [self._head(key, term) for term in initial]
            self.initial |= zip(self._heads[key], initial, strict=True)
        return self._heads[key]

    def _head(self, key: Hashable, initial: Term) -> Term:
        is_read = isinstance(key, Slot) and self._is_read(key)
        if self._guess.masks_part or not (is_read and initial.dtype == BOOL and initial.ndim == 1):
            return self.scope.carry(initial)
        if initial not in self._masks:
            self._masks[initial] = self.scope.carry(initial)
        return self._masks[initial]

    def _carried_flag(self, pair: twins.Pair) -> Term:
        return self._carried(pair, [self._first_flags.get(pair) or FALSE])[0]

    def _enter(self, contents: Mapping[Buffer, Term]) -> dict[Slot, Any]:
        """Puts the carried values in the place of the first ones."""
        guess = self._for_heads(self._guess)
        for buffer, term in contents.items():
            buffer.hold(*self._carried(buffer, [term]))
        heads = {
            slot: form.built(iter(self._carried(slot, self._first_terms[slot])), slot.name)
            for slot, form in guess.forms.items()
        }
        is_first = build.truth(dims.equal(self.scope.index, 0))
        self._relate(guess, heads, is_first, self._carried_flag)
        self._state.restore(heads)
        return heads

    def _relate(
        self,
        guess: _Guess,
        values: Mapping[Slot, Any],
        is_first: Term,
        flag_of: Callable[[twins.Pair], Term],
    ) -> None:
        """Gives the arrays among the values their twins, and older buffers their debts."""
        arrays, flags = forms.arrays_of(guess.forms, values), twins.Flags()
        for pair, kinship in guess.kinships.items():
            if kinship is _Kinship.AT_FIRST:
                flags[pair] = select(self._first_flags.get(pair) or FALSE, is_first, FALSE)
            else:
                flags[pair] = flag_of(pair) if kinship is _Kinship.BY_FLAG else None
        twins.link(arrays, flags)
        for buffer, writer in guess.debts:
            owed: Any = arrays[writer].buffer if writer in arrays else writer
            buffer.record([], [*buffer.debts, owed])

    def _leave(self, heads: Mapping[Slot, Any]) -> _Guess:
        state, region = self._state, self.region
        if Way.ON not in self.jump.ways:
            raise Mismatch("its first step ends it.")
        changes = state.changes()
        self._dead = [slot for slot in changes if slot.variable in self._loop.dead[Way.ON]]
        live = [slot for slot in [*self._guess.forms, *changes] if slot not in self._dead]
        values = {
            x: changes[x] if x in changes else state.saved(x) for x in live if x is not RESULT
        }
        if any(not slot.variable and values[slot] is heads[slot] for slot in heads):
            raise Mismatch("it changes a container, and then puts another in its place.")
        self._values = values | ({RESULT: self.jump.value} if self._may_take(Way.RETURN) else {})

        old = self._guess
        found = _Guess(self._widened(), {**old.buffers}, {}, {**old.debts}, old.masks_part)
        self._terms = {slot: form.terms(self._values[slot]) for slot, form in found.forms.items()}
        self._flags = twins.flags_of(forms.arrays_of(found.forms, self._values), region.journal)
        lasting = forms.arrays_of(self._for_heads(found).forms, self._values).items()
        keys = {x.buffer: key for key, x in lasting if isinstance(x, Traced) and twins.is_whole(x)}
        region.collect_debts(but=keys)
        for buffer, held in region.changed().items():
            owed = (writer and keys.get(writer, writer) for writer in held.debts)
            found.debts |= dict.fromkeys((buffer, writer) for writer in owed)
            found.buffers |= {buffer: None} if region.has_written(buffer, held) else {}
        return found

    def _widened(self) -> dict[Slot, Form]:
        found = dict(self._guess.forms)
        is_old = functools.partial(forms.is_old, self._state, self.region.journal)
        for slot, value in self._values.items():
            first = self._first(slot)
            form = found[slot] = forms.widened(
                found.get(slot, Fixed(first)), value, is_old, slot.name
            )
            if self._is_read(slot):
                self.is_exact &= forms.is_exact(form, value) and forms.may_start(form, first)
        return found

    def _add_twins(self) -> None:
        self.found.kinships = kinships = dict(self._guess.kinships)
        for pair, flags in twins.joined(self._first_flags, self._flags).items():
            by_flag = _Kinship.AT_FIRST if flags and flags[1] is FALSE else _Kinship.BY_FLAG
            kinships[pair] = max(
                kinships.get(pair, by_flag), by_flag if flags else _Kinship.IN_PART
            )

    def _for_heads(self, guess: _Guess) -> _Guess:
        """The part of a guess that a step relies on."""

        def are_read(keys: Iterable[Any]) -> bool:
            return all(isinstance(key, Buffer) or self._is_read(key[0]) for key in keys)

        read = {slot: form for slot, form in guess.forms.items() if self._is_read(slot)}
        kinships = {pair: kinship for pair, kinship in guess.kinships.items() if are_read(pair)}
        return _Guess(read, guess.buffers, kinships, guess.debts)

    def _carry_the_rest(self) -> None:
        def carry(key: Hashable, initial: Sequence[Term], following: Sequence[Term]) -> None:
            for head, term in zip(self._carried(key, initial), following, strict=True):
                self.found.masks_part |= self.following.setdefault(head, term) is not term

        for way in filter(self._may_take, (Way.BREAK, Way.RETURN)):
            carry(way, [self._entry.flag(way)], [self.jump.flag(way)])
        for slot in (slot for slot in self.found.forms if self._last(slot) is None):
            carry(slot, self._first_terms[slot], self._terms[slot])
        for pair, kinship in self.found.kinships.items():
            if kinship is _Kinship.BY_FLAG:
                self.following[self._carried_flag(pair)] = self._flags.get(pair) or FALSE
        for buffer in self.found.buffers:
            carry(buffer, [], [self.region.contents(buffer)])

    def _last(self, slot: Slot) -> Any:
        """The final value of a variable that only follows the index, if that is known."""
        value, index = self._values[slot], dims.as_symbol(self.scope.index)
        is_counted = self._is_entered and len(self.jump.ways) == 1 and not self._is_read(slot)
        size = forms.size_in(value) if is_counted and index and self.count is not None else None
        if size is None or any(x in dims.symbols_in([size]) for x, _ in self.scope.sizes):
            return None
        assert index and self.count is not None
        return shown(dims.substitute(size, {index: self.count - 1}))
