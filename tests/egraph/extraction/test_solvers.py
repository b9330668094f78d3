"""The solvers against brute force, on random problems with cycles and sharing."""

import random

import pytest

from tensoregg.egraph.extraction import refinement
from tensoregg.egraph.extraction.bounds import dearest_paths, landmark_cuts
from tensoregg.egraph.extraction.exact import Budget, cheaper_than
from tensoregg.egraph.extraction.exchange import exchange
from tensoregg.egraph.extraction.greedy import greedy
from tensoregg.egraph.extraction.problem import Choice, Problem, cost_of
from tensoregg.egraph.extraction.refinement import refine

UNLIMITED = 10**9


def random_problem(seed, goals=8):
    """Goal 0 is a root. Needs point mostly away from it; one in five points anywhere."""
    rng = random.Random(seed)
    choices = []
    for goal in range(goals):
        for _ in range(rng.randint(1, 3)):
            pool = range(goals) if rng.random() < 0.2 else range(goal + 1, min(goal + 5, goals))
            needs = rng.sample(pool, min(len(pool), rng.choice([1, 1, 2, 2, 3])))
            choices.append(Choice(goal, rng.choice([0, 0, 1, 2, 3, 5, 8, 13]), tuple(needs)))
    return Problem(choices, tuple({0, rng.randrange(3)}))


def brute_force(problem):
    """The least cost over every acyclic way to meet the roots, or None."""

    def is_acyclic(chosen):
        met = set()
        for _ in chosen:
            met |= {goal for goal, choice in chosen.items() if met >= set(choice.needs)}
        return met == set(chosen)

    def costs(chosen):
        wanted = {*problem.roots, *(need for choice in chosen.values() for need in choice.needs)}
        if missing := wanted - set(chosen):
            for choice in problem.choices:
                if choice.goal == min(missing):
                    yield from costs(chosen | {choice.goal: choice})
        elif is_acyclic(chosen):
            yield sum(choice.cost for choice in chosen.values())

    return min(costs({}), default=None)


def assert_solves(problem, selection):
    met = set()
    for goal, choice in selection.items():
        assert choice.goal == goal and choice in problem.choices and met >= set(choice.needs)
        met.add(goal)
    assert met >= set(problem.roots)


@pytest.fixture(scope="module")
def cases():
    return [(problem, brute_force(problem)) for problem in map(random_problem, range(300))]


def test_greedy_solves_exactly_the_solvable_problems(cases):
    assert 10 < sum(best is None for _, best in cases) < 200
    for problem, best in cases:
        selection = greedy(problem)
        assert (selection is None) == (best is None)
        if selection is not None:
            assert_solves(problem, selection)
            assert cost_of(selection) >= best


def test_the_integer_program_finds_the_optimum(cases):
    for problem, best in cases:
        selection = cheaper_than(problem, 200, Budget(UNLIMITED))
        assert (selection is None) == (best is None)
        if selection is not None:
            assert_solves(problem, selection)
            assert cost_of(selection) == best
            assert cheaper_than(problem, best, Budget(UNLIMITED)) is None


def test_refinement_makes_a_small_greedy_answer_optimal(cases):
    improved = 0
    for problem, best in cases:
        if (first := greedy(problem)) is not None:
            refined = refine(problem, first, UNLIMITED)
            assert_solves(problem, refined)
            assert cost_of(refined) == best
            improved += cost_of(first) > best
    assert improved > 10


def test_exchanges_keep_a_selection_valid_and_mend_most_of_what_greed_misses(cases):
    missed = left = 0
    large = [(random_problem(seed, goals=60), None) for seed in range(100)]
    for problem, best in cases + large:
        if (first := greedy(problem)) is not None:
            better = exchange(problem, first)
            assert_solves(problem, better)
            assert cost_of(better) <= cost_of(first)
            if best is not None:
                missed, left = missed + cost_of(first) - best, left + cost_of(better) - best
    assert left < missed / 2


def test_landmarks_never_overestimate(cases):
    for problem, best in cases:
        if best is not None:
            assert landmark_cuts(problem, UNLIMITED, 0).least <= best
            depths, _ = dearest_paths(problem, [choice.cost for choice in problem.choices])
            assert max(depths[root] for root in problem.roots) <= best


def test_narrow_windows_keep_a_selection_valid_and_no_dearer(monkeypatch):
    monkeypatch.setattr(refinement, "WINDOW", 6)
    gain = 0
    for seed in range(40):
        problem = random_problem(seed, goals=40)
        if (first := greedy(problem)) is not None:
            refined = refine(problem, first, UNLIMITED)
            assert_solves(problem, refined)
            assert cost_of(refined) <= cost_of(first)
            gain += cost_of(first) - cost_of(refined)
    assert gain > 0


def test_a_deep_ladder_of_shared_goals_is_priced_as_a_dag():
    """As a tree, the ladder costs 2**3000, and the one dear leaf would win."""
    choices = [Choice(0, 1, ()), Choice(6000, 10**6, ())]
    for rung in range(0, 6000, 2):
        choices += [Choice(rung + 1, 1, (rung,)), Choice(rung + 2, 1, (rung, rung + 1))]
    assert cost_of(greedy(Problem(choices, (6000,)))) == 6001


def test_with_no_work_allowed_the_greedy_answer_stands():
    shared = [Choice(0, 6, ()), Choice(1, 6, ()), Choice(2, 10, ())]
    problem = Problem([*shared, Choice(0, 0, (2,)), Choice(1, 0, (2,))], (0, 1))
    first = greedy(problem)
    assert cost_of(refine(problem, first, 0)) == 12
    assert cost_of(refine(problem, first, 100)) == 10
