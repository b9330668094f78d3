"""Nests as the scheduler first sees them: by what they read and write, and which are alike."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensoregg.codegen.loops.values import Buffer, Load
from tensoregg.codegen.lower.forms import Form
from tensoregg.codegen.lower.nests import Contraction, Nest
from tensoregg.codegen.schedule.lanes import choose_lane
from tensoregg.codegen.schedule.normalize import in_order_of, normalize
from tensoregg.machine.machine import Machine


@dataclass(frozen=True, eq=False)
class Step:
    lowered: Nest
    kind: int
    """Steps of one kind differ only in `buffers`."""
    buffers: tuple[Buffer, ...]
    machine: Machine

    @cached_property
    def nest(self) -> Nest:
        """The nest, ready to schedule. Most steps repeat an earlier one, and are never asked."""
        return choose_lane(normalize(self.lowered), self.machine)

    @property
    def results(self) -> tuple[Buffer, ...]:
        return self.lowered.results

    @cached_property
    def reads(self) -> dict[Buffer, None]:
        return dict.fromkeys(buffer.whole for buffer in self.lowered.reads)


def steps_of(
    nests: Mapping[Nest, Form], machine: Machine, kinds: dict[Hashable, int]
) -> list[Step]:
    """`kinds` numbers the forms so far, and learns the new ones."""
    steps = []
    for nest, form in nests.items():
        kind = kinds.setdefault((form.outline, form.version), len(kinds))
        steps.append(Step(nest, kind, form.buffers, machine))
    return steps


def nests_of(run: Sequence[Step]) -> list[Nest]:
    """The nests of a run of steps. A last product follows the rows that it is passed."""
    *nests, last = (step.nest for step in run)
    if isinstance(last, Contraction) and isinstance(rows := last.operands[0], Load):
        is_passed = any(rows.buffer in nest.results for nest in nests)
        last = in_order_of(rows.index, last) if is_passed else last
    return [*nests, last]


def pattern(steps: Sequence[Step]) -> tuple[Hashable, list[Buffer]]:
    """What a run of steps shares with every run that takes the same code; and its buffers."""
    numbers: dict[Buffer, int] = {}
    wiring = [(s.kind, *(numbers.setdefault(b, len(numbers)) for b in s.buffers)) for s in steps]
    return tuple(wiring), list(numbers)
