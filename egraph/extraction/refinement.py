"""Improving a selection by solving one window of it at a time exactly.

A window is a run of neighbouring choices. What comes before it is already paid for, and what comes
after it stays as it is. A small program is one window, so its answer is optimal.
"""

import heapq
from collections.abc import Sequence

from tensoregg.egraph.extraction.exact import Budget, cheaper_than
from tensoregg.egraph.extraction.problem import Choice, Goal, Problem, Selection, cost_of, select

# Goals in a window: enough for a residual block, or for attention's three projections.
WINDOW = 40
# The choices that one window may weigh, those nearest to its results first.
MAX_CHOICES = 600
# A smaller gain, as a share of a window's cost, is not worth the search.
MIN_GAIN = 0.01
# Nor is a window that takes a smaller share of the program's cost.
MIN_SHARE = 0.01
# Where one window gains nothing, its like seldom do. Then only those with this share are tried.
LARGE_SHARE = 0.3


def refine(problem: Problem, selection: Selection, work: int) -> Selection:
    """A selection that costs no more, for about `work`, spent on the dearest windows first."""
    windows, budget = _Windows(problem, selection), Budget(work)
    least = 0.0
    for first in windows.dearest_first():
        if budget.left <= 0:
            break
        if (start := windows.position.get(first)) is None or windows.cost(start) < least:
            continue
        part, cost = windows.cut_out(start)
        if better := cheaper_than(part, cost - int(cost * MIN_GAIN), budget):
            changes = {goal: choice.label for goal, choice in better.items()}
            windows = _Windows(problem, select(windows.selection | changes, problem.roots))
        else:
            least = LARGE_SHARE * cost_of(windows.selection)
    return windows.selection


class _Windows:
    def __init__(self, problem: Problem, selection: Selection) -> None:
        self.problem, self.selection = problem, selection
        self.order: Sequence[Choice] = list(selection.values())
        self.position = {goal: i for i, goal in enumerate(selection)}
        self.last_use = {need: i for i, choice in enumerate(self.order) for need in choice.needs}
        self.last_use |= dict.fromkeys(problem.roots, len(selection) + WINDOW)

    def dearest_first(self) -> list[Goal]:
        """The first goals of windows that overlap by half."""
        starts = range(0, max(1, len(self.order) - WINDOW // 2), WINDOW // 2)
        least = MIN_SHARE * cost_of(self.selection)
        dear = (start for start in starts if self.cost(start) >= least)
        return [self.order[start].goal for start in sorted(dear, key=self.cost, reverse=True)]

    def cost(self, start: int) -> int:
        return sum(choice.cost for choice in self.order[start : start + WINDOW])

    def cut_out(self, start: int) -> tuple[Problem, int]:
        """The problem of making the window's results in any way, and what they cost now."""
        end, cost = start + WINDOW, self.cost(start)
        window = [choice.goal for choice in self.order[start:end]]
        roots = tuple(goal for goal in window if self.last_use[goal] >= end)
        choices: list[Choice] = []
        queue = sorted((0, goal) for goal in window)
        seen: set[Goal] = set()
        while queue and len(choices) < MAX_CHOICES:
            above, goal = heapq.heappop(queue)
            if goal in seen:
                continue
            seen.add(goal)
            for choice in self.problem.choices_for(goal):
                needs = tuple(g for g in choice.needs if self.position.get(g, start) >= start)
                is_early = all(self.position.get(need, start) < end for need in needs)
                if is_early and above + choice.cost <= cost:
                    choices.append(Choice(goal, choice.cost, needs, choice))
                    for need in needs:
                        heapq.heappush(queue, (above + choice.cost, need))
        return Problem(choices, roots), cost
