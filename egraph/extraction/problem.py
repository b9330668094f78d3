"""DAG extraction in the abstract: an AND-OR graph in which a shared goal is paid for once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError
from typing import Any, NamedTuple

Goal = int


class Choice(NamedTuple):
    """One way to meet a goal, once the goals that it needs are met."""

    goal: Goal
    cost: int
    """An integer >= 0, so that equal sums are equal in any order."""
    needs: tuple[Goal, ...]
    """Without repeats."""
    label: Any = None
    """What the choice stands for, which no solver looks at."""


Selection = dict[Goal, Choice]
"""A choice for each goal that the roots need, each after those that it needs."""


@dataclass(frozen=True)
class Problem:
    choices: Sequence[Choice]
    roots: tuple[Goal, ...]

    @cached_property
    def ways(self) -> Mapping[Goal, list[int]]:
        """The positions of the choices for each goal."""
        ways = defaultdict(list)
        for position, choice in enumerate(self.choices):
            ways[choice.goal].append(position)
        return ways

    def choices_for(self, goal: Goal) -> list[Choice]:
        return [self.choices[i] for i in self.ways[goal]]

    @cached_property
    def users(self) -> Mapping[Goal, list[int]]:
        """The positions of the choices that need each goal."""
        users = defaultdict(list)
        for position, choice in enumerate(self.choices):
            for need in choice.needs:
                users[need].append(position)
        return users


def cost_of(selection: Selection) -> int:
    return sum(choice.cost for choice in selection.values())


def select(chosen: Mapping[Goal, Choice], roots: Iterable[Goal]) -> Selection:
    """Those of the `chosen` that `roots` need, in order. Raises CycleError."""
    selection: Selection = {}
    path: set[Goal] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        goal, expanded = stack.pop()
        if expanded:
            path.remove(goal)
            selection[goal] = chosen[goal]
        elif goal in path:
            raise CycleError("choices need one another")
        elif goal not in selection:
            path.add(goal)
            stack.append((goal, True))
            stack.extend((need, False) for need in reversed(chosen[goal].needs))
    return selection
