"""Greedy DAG extraction: Knuth's generalisation of Dijkstra's algorithm, over sets of choices.

Goals are settled cheapest first, so no choice can close a cycle. A goal's price is that of the set
of choices under it, in which a shared one counts once. Each goal is settled with no thought for
its users, so two of them may miss a chance to share: that is left to `exchange`.
"""

import heapq

import numpy as np

from tensoregg.egraph.extraction.problem import Choice, Goal, Problem, Selection, select

# Up to this many bits, a loop over a set beats NumPy's overhead.
_FEW_BITS = 12


def greedy(problem: Problem) -> Selection | None:
    """A cheap selection, or None if the problem has none."""
    settled = settle(problem)
    return select(settled, problem.roots) if settled.keys() >= set(problem.roots) else None


def settle(problem: Problem) -> dict[Goal, Choice]:
    """A cheap choice for every goal that can be met."""
    choices = problem.choices
    unmet = [len(choice.needs) for choice in choices]
    queue = [(choice.cost, i, True) for i, choice in enumerate(choices) if not choice.needs]
    heapq.heapify(queue)
    settled: dict[Goal, Choice] = {}
    cones = _Cones(problem)
    while queue:
        price, i, is_exact = heapq.heappop(queue)
        choice = choices[i]
        if choice.goal not in settled:
            # A union of sets is slow, so a choice first queues at a bound on its price.
            if not is_exact and (true_price := cones.price(choice)) > price:
                heapq.heappush(queue, (true_price, i, True))
                continue
            settled[choice.goal] = choice
            cones.settle(choice, price)
            for user in problem.users[choice.goal]:
                unmet[user] -= 1
                if not unmet[user]:
                    ready = choices[user]
                    heapq.heappush(queue, (price + ready.cost, user, len(ready.needs) == 1))
        cones.release(choice)
    return settled


class _Cones:
    """The paid choices under each settled goal, as the bits of an integer."""

    def __init__(self, problem: Problem) -> None:
        self._bits: dict[Goal, int] = {}
        self._prices: dict[Goal, int] = {}
        self._readers = {goal: len(users) for goal, users in problem.users.items()}
        # Floats hold the cost that stands in for infinity, and are exact for hours of picoseconds.
        self._bit_costs = np.zeros(len(problem.choices), np.float64)
        self._bit_count = 0

    def price(self, choice: Choice) -> int:
        dearest = max(choice.needs, key=self._prices.__getitem__)
        others = self._union(choice) ^ self._bits[dearest]
        return choice.cost + self._prices[dearest] + self._cost_of(others)

    def settle(self, choice: Choice, price: int) -> None:
        self._prices[choice.goal] = price
        if choice.needs:
            self._bits[choice.goal] = self._union(choice) | self._new_bit(choice.cost)

    def release(self, choice: Choice) -> None:
        """Drop the sets that no other choice will read, or memory would grow quadratically."""
        for need in choice.needs:
            self._readers[need] -= 1
            if not self._readers[need]:
                self._bits.pop(need, None)

    def _union(self, choice: Choice) -> int:
        bits = 0
        for need in choice.needs:
            if need not in self._bits:  # leaves all settle at once, so each waits for its bit
                self._bits[need] = self._new_bit(self._prices[need])
            bits |= self._bits[need]
        return bits

    def _new_bit(self, cost: int) -> int:
        if not cost:
            return 0
        self._bit_costs[self._bit_count] = cost
        self._bit_count += 1
        return 1 << (self._bit_count - 1)

    def _cost_of(self, bits: int) -> int:
        cost = 0
        for _ in range(_FEW_BITS):
            if not bits:
                return cost
            highest = bits.bit_length() - 1
            cost += int(self._bit_costs[highest])
            bits ^= 1 << highest
        octets = np.frombuffer(bits.to_bytes(bits.bit_length() // 8 + 1, "little"), np.uint8)
        members = np.unpackbits(octets, bitorder="little").view(bool).nonzero()
        return cost + int(self._bit_costs[members].sum())
