"""Lower bounds on a problem, by landmark cuts (Helmert and Domshlak, ICAPS 2009).

A landmark is a set of choices of which every solution has one. Each takes as much cost out of its
choices as the cheapest has left, so the amounts taken add up to a bound. Without them, the linear
relaxation of extraction halves a goal's weight at each fork, and is useless ten steps down.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from tensoregg.egraph.extraction.problem import Goal, Problem

_START: Goal = -1


@dataclass(frozen=True)
class Bounds:
    least: int
    """No solution costs less."""
    landmarks: list[list[int]]
    """Each as positions of choices."""
    surplus: list[int]
    """For each choice, how much more than `least` any solution with it costs."""


def landmark_cuts(problem: Problem, enough: int, precision: int) -> Bounds:
    """Cut until the bound is `enough`, or no root has a path left that costs over `precision`."""
    costs = [choice.cost for choice in problem.choices]
    least, landmarks = 0, []
    while least < enough:
        depths, supports = dearest_paths(problem, costs)
        root = max(problem.roots, key=depths.__getitem__)
        if depths[root] <= precision:
            break
        landmark = _cut(problem, costs, supports, root)
        taken = min(costs[i] for i in landmark)
        for i in landmark:
            costs[i] -= taken
        least += taken
        landmarks.append(landmark)
    return Bounds(least, landmarks, costs)


def dearest_paths(
    problem: Problem, costs: Sequence[int]
) -> tuple[dict[Goal, int], dict[int, Goal]]:
    """Each goal's cost if only its dearest need is paid for; and that need, for each choice."""
    choices, users = problem.choices, problem.users
    unmet = [len(choice.needs) for choice in choices]
    supports = {i: _START for i, count in enumerate(unmet) if not count}
    queue = sorted((costs[i], choices[i].goal) for i in supports)
    depths: dict[Goal, int] = {}
    while queue:
        depth, goal = heapq.heappop(queue)
        if goal in depths:
            continue
        depths[goal] = depth
        for i in users[goal]:
            unmet[i] -= 1
            if not unmet[i]:
                supports[i] = goal
                if choices[i].goal not in depths:
                    heapq.heappush(queue, (depth + costs[i], choices[i].goal))
    return depths, supports


def _cut(problem: Problem, costs: list[int], supports: dict[int, Goal], root: Goal) -> list[int]:
    """The choices that can be the first in the zone from which `root` is reached for nothing."""
    choices, users = problem.choices, problem.users
    zone, pending = {root}, [root]
    while pending:
        for i in problem.ways[pending.pop()]:
            if not costs[i] and i in supports and supports[i] not in zone:
                zone.add(supports[i])
                pending.append(supports[i])
    unmet = [len(choice.needs) for choice in choices]
    ready = [i for i, count in enumerate(unmet) if not count]
    landmark, met = [], set()
    for i in ready:
        if (goal := choices[i].goal) in zone:
            landmark.append(i)
        elif goal not in met:
            met.add(goal)
            for user in users[goal]:
                unmet[user] -= 1
                if not unmet[user]:
                    ready.append(user)
    return landmark
