"""Optimal extraction, as an integer program for HiGHS. Only cycles that turn up are forbidden."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from graphlib import CycleError

import numpy as np

from tensoregg.egraph.extraction.bounds import dearest_paths, landmark_cuts
from tensoregg.egraph.extraction.problem import Choice, Goal, Problem, Selection, cost_of, select

# The nodes of one branch-and-bound search.
MAX_BRANCHES = 50
# Landmarks worth less than this share of the cost to beat are left to HiGHS.
LANDMARK_PRECISION = 3e-3
# The cost to beat, in the units that HiGHS sees: well clear of its absolute tolerances.
_SCALED_COST = 1000.0
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "objective_bound": _SCALED_COST,
    "mip_rel_gap": 1e-6,
    "mip_max_nodes": MAX_BRANCHES,
    # No limit bounds these searches, and there is a good solution to beat already.
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}

_Row = tuple[float, Mapping[int, float]]
"""A least value, and the coefficients of the sum that must reach it."""


@dataclass
class Budget:
    """The work left, in choices weighed and simplex steps. Unlike time, it is the same anywhere."""

    left: int


def cheaper_than(problem: Problem, cost: int, budget: Budget) -> Selection | None:
    """The cheapest selection that `budget` is enough to find, if it costs less than `cost`."""
    budget.left -= len(problem.choices)
    problem = _reachable(problem, range(len(problem.choices)))
    if not problem.choices:
        return None
    bounds = landmark_cuts(problem, cost, int(cost * LANDMARK_PRECISION))
    hopeful = {i for i, surplus in enumerate(bounds.surplus) if bounds.least + surplus < cost}
    pruned = _reachable(problem, hopeful)
    if not pruned.choices:
        return None
    column = {id(choice): i for i, choice in enumerate(pruned.choices)}
    landmarks = ([id(problem.choices[i]) for i in landmark] for landmark in bounds.landmarks)
    program = _IntegerProgram(pruned, cost)
    program.require((1, {column[c]: 1 for c in cut if c in column}) for cut in landmarks)
    program.require(row for goals in _triangles(pruned) for row in program.way_into(goals))
    while budget.left > 0 and (chosen := program.solve(budget)):
        try:
            selection = select(chosen, problem.roots)
        except CycleError:
            program.require(row for goals in _cycles(chosen) for row in program.way_into(goals))
        else:
            return selection if cost_of(selection) < cost else None
    return None


def _reachable(problem: Problem, allowed: Collection[int]) -> Problem:
    """The `allowed` choices that can be part of a solution: none, if there is no solution."""
    problem = Problem([c for i, c in enumerate(problem.choices) if i in allowed], problem.roots)
    met, _ = dearest_paths(problem, [0] * len(problem.choices))
    choices: list[Choice] = []
    pending = list(dict.fromkeys(problem.roots)) if met.keys() >= set(problem.roots) else []
    seen = set(pending)
    while pending:
        for choice in problem.choices_for(pending.pop()):
            if choice.goal not in choice.needs and all(need in met for need in choice.needs):
                choices.append(choice)
                pending += (need for need in choice.needs if need not in seen)
                seen.update(choice.needs)
    return Problem(choices, problem.roots)


def _triangles(problem: Problem) -> list[frozenset[Goal]]:
    """Cycles of up to three goals. Every value has one, in being stored and read again."""
    needs: dict[Goal, set[Goal]] = defaultdict(set)
    for choice in problem.choices:
        needs[choice.goal].update(choice.needs)
    cycles = (
        frozenset({a, b, c})
        for a in list(needs)
        for b in sorted(needs[a])
        for c in sorted({b, *needs[b]})
        if a in needs[c]
    )
    return list(dict.fromkeys(cycles))


def _cycles(chosen: Mapping[Goal, Choice]) -> list[set[Goal]]:
    import networkx

    edges = [(goal, need) for goal, choice in chosen.items() for need in choice.needs]
    components = networkx.strongly_connected_components(networkx.DiGraph(edges))
    return [goals for goals in components if len(goals) > 1]


class _IntegerProgram:
    """A 0-1 variable for each choice."""

    def __init__(self, problem: Problem, cost: int) -> None:
        import highspy

        self.choices, count = problem.choices, len(problem.choices)
        self.columns = problem.ways
        self.highs = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        indices = np.arange(count, dtype=np.int32)
        self.highs.addVars(count, np.zeros(count), np.ones(count))
        self.highs.changeColsCost(
            count, indices, [c.cost * _SCALED_COST / cost for c in self.choices]
        )
        self.highs.changeColsIntegrality(count, indices, np.ones(count, np.uint8))
        self.require(self._structure(problem.roots))

    def require(self, rows: Iterable[_Row]) -> None:
        for least, sum_ in rows:
            self.highs.addRow(least, np.inf, len(sum_), list(sum_), list(sum_.values()))

    def way_into(self, goals: Set[Goal]) -> Iterator[_Row]:
        """If any of `goals` is met, then one of them is met without the others."""
        inside = [i for goal in sorted(goals) for i in self.columns[goal]]
        entries = {i: 1.0 for i in inside if goals.isdisjoint(self.choices[i].needs)}
        for goal in sorted(goals):
            own = self.columns[goal]
            others = {i: 1.0 for i in entries if i not in own}
            yield 0, others | {i: -1.0 for i in own if i not in entries}

    def solve(self, budget: Budget) -> dict[Goal, Choice] | None:
        if self.highs.run().name == "kError":
            # Other code has started HiGHS's process-wide pool, with another number of threads.
            self.highs.setOptionValue("threads", 0)
            self.highs.run()
        budget.left -= len(self.choices) + max(0, self.highs.getInfo().simplex_iteration_count)
        solution = self.highs.getSolution()
        if not solution.value_valid:
            return None
        picked = zip(self.choices, solution.col_value, strict=True)
        return {choice.goal: choice for choice, value in picked if value > 0.5}

    def _structure(self, roots: Iterable[Goal]) -> Iterator[_Row]:
        for root in roots:
            yield 1, dict.fromkeys(self.columns[root], 1)
        for columns in self.columns.values():
            yield -1, dict.fromkeys(columns, -1)
            needing = defaultdict(list)
            for i in columns:
                for need in self.choices[i].needs:
                    needing[need].append(i)
            for need, users in needing.items():
                yield 0, dict.fromkeys(self.columns[need], 1) | dict.fromkeys(users, -1)
