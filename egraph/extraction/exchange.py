"""Improving a selection by exchanging one choice at a time, in time linear in the problem.

Greedy extraction prices each goal alone. Given x @ w and (x @ w) / 2 it folds the 2 into a second
set of weights, and so makes two products. Here a choice is priced by what it adds to the rest.
"""

from collections import Counter

from tensoregg.egraph.extraction.greedy import settle
from tensoregg.egraph.extraction.problem import Choice, Goal, Problem, Selection, select

MAX_SWEEPS = 4
# An exchange that involves more goals than this is left to `refinement`.
MAX_REACH = 48


def exchange(problem: Problem, selection: Selection) -> Selection:
    """A selection that costs no more."""
    for _ in range(MAX_SWEEPS):
        sweep = _Sweep(problem, selection)
        if not sum(map(sweep.improve, selection)):
            break
        selection = select(sweep.chosen, problem.roots)
    return selection


class _Sweep:
    def __init__(self, problem: Problem, selection: Selection) -> None:
        self.problem = problem
        paid = [Choice(goal, 0, ()) for goal in selection]
        unpaid = [choice for choice in problem.choices if choice.goal not in selection]
        self.chosen = settle(Problem(paid + unpaid, ())) | selection
        """The selection, and for any other goal, the cheapest way to it from the selection."""
        self.uses = Counter(need for choice in selection.values() for need in choice.needs)
        self.uses.update(problem.roots)
        self.rank = {goal: i for i, goal in enumerate(selection)}
        """A goal in use never ranks below one that it needs."""

    def improve(self, goal: Goal) -> bool:
        """Make every exchange for `goal` that pays. Return whether there was one."""
        others = [c for c in self.problem.choices_for(goal) if c is not self.chosen[goal]]
        return bool(self.uses[goal]) and sum(map(self._try, others)) > 0

    def _try(self, choice: Choice) -> bool:
        goal, old = choice.goal, self.chosen[choice.goal]
        reached = self._reach(choice)
        if reached is None:
            return False
        added = [choice, *(self.chosen[other] for other in reached if not self.uses[other])]
        change = Counter(need for new in added for need in new.needs)
        gain, dropped = -sum(new.cost for new in added), [old]
        for unused in dropped:
            gain += unused.cost
            for need in unused.needs:
                change[need] -= 1
                if not self.uses[need] + change[need]:
                    dropped.append(self.chosen[need])
        if gain > 0:
            self.chosen[goal] = choice
            self.uses.update(change)
            self.rank.update(dict.fromkeys(reached, self.rank[goal]))
        return gain > 0

    def _reach(self, choice: Choice) -> list[Goal] | None:
        """The goals under `choice` that do not yet come before it. None if they form a cycle."""
        rank = self.rank[choice.goal]
        finished: dict[Goal, bool] = {choice.goal: False}
        stack = [(need, False) for need in choice.needs]
        while stack:
            goal, expanded = stack.pop()
            if expanded:
                finished[goal] = True
            elif finished.get(goal) or (self.uses[goal] and self.rank[goal] < rank):
                continue
            elif goal in finished or goal not in self.chosen or len(finished) > MAX_REACH:
                return None
            else:
                finished[goal] = False
                stack += [(goal, True), *((need, False) for need in self.chosen[goal].needs)]
        return list(finished)[1:]
