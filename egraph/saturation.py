"""Applying rules until nothing is new, or a limit is reached."""

from collections import Counter
from collections.abc import Callable, Collection

from tensoregg.egraph.engine import OutOfTime
from tensoregg.egraph.matching import Match, Matcher
from tensoregg.egraph.report import Saturation, Stop
from tensoregg.rules.dsl.definition import Phase

# A rule that has added this share of the allowed nodes backs off until the others are done, so
# that one which grows without end starves no other.
FIRST_SHARE = 0.125
# The number of rules that a report blames for a limit.
BLAMED = 3
# Classes that grow large match over and over, and add little. So a run is also full once it has
# tried this many matches for each node that it may hold. Real models try one at most.
MATCHES_PER_NODE = 4
# Merging constants takes their values, and each order of merging a chain gives other last bits, so
# few nodes make endless matches. A run tries so many, and so many more for each node that it had.
BASE_MERGES, MERGES_PER_NODE = 300, 3


def saturate(
    matcher: Matcher, phases: Collection[Phase], *, nodes: int, iterations: int
) -> Saturation:
    """Run the rules of `phases`, adding about `nodes` nodes at most."""
    run = _Run(matcher, phases, nodes)
    return run.reported(lambda: run.to_fixpoint(iterations))


def sweep(matcher: Matcher, phase: Phase, *, nodes: int) -> Saturation:
    """Apply the rules of `phase` to the e-graph as it is, and not to their own results."""
    run = _Run(matcher, [phase], nodes)
    return run.reported(run.once)


class _Run:
    def __init__(self, matcher: Matcher, phases: Collection[Phase], nodes: int) -> None:
        self.matcher, self.egraph, self.phases = matcher, matcher.egraph, phases
        self.ceiling = len(self.egraph) + nodes
        self.share = max(1.0, nodes * FIRST_SHARE)
        self.iterations = self.tried = 0
        self.merges_left = BASE_MERGES + MERGES_PER_NODE * len(self.egraph)
        self.growth: Counter[str] = Counter()
        """The nodes that each rule has added."""
        self.latest: Counter[str] = Counter()
        """Each rule's rewrites in the last iteration."""
        self.deferred: list[Match] = []

    def reported(self, schedule: Callable[[], Stop]) -> Saturation:
        try:
            self.egraph.rebuild()
            stop = schedule()
        except OutOfTime:
            stop = Stop.TIME_LIMIT
        culprits = self.latest if stop is Stop.ITERATION_LIMIT else self.growth
        blamed = [] if stop is Stop.SATURATED else culprits.most_common(BLAMED)
        names = tuple(name for name, _ in blamed)
        return Saturation("+".join(self.phases), stop, self.iterations, len(self.egraph), names)

    def to_fixpoint(self, iterations: int) -> Stop:
        while self.iterations < iterations:
            self.iterate(until=lambda: bool(self.latest))
            if self.deferred and self.is_full:
                return Stop.NODE_LIMIT
            if not self.latest:
                return Stop.SATURATED if self.merges_left >= 0 else Stop.NODE_LIMIT
        return Stop.ITERATION_LIMIT

    def once(self) -> Stop:
        self.iterate(until=lambda: False)
        return Stop.NODE_LIMIT if self.deferred else Stop.SATURATED

    def iterate(self, until: Callable[[], bool]) -> None:
        """Apply the new matches, and then let rules that backed off go on `until` it holds."""
        self.iterations += 1
        self.latest = Counter()
        self.apply([*self.deferred, *self.matcher.search(self.phases)])
        while self.deferred and not self.is_full and not until():
            self.share *= 2
            self.apply(self.deferred)
        self.egraph.rebuild()

    @property
    def is_full(self) -> bool:
        return len(self.egraph) >= self.ceiling or self.tried >= MATCHES_PER_NODE * self.ceiling

    def apply(self, matches: list[Match]) -> None:
        self.deferred = []
        for match in matches:
            name, size = match.rule.name, len(self.egraph)
            if self.is_full or self.growth[name] >= self.share:
                self.deferred.append(match)
                continue
            if match.merges_constants:
                self.merges_left -= 1
                if self.merges_left < 0:
                    continue
            self.matcher.engine.check_time()
            self.tried += 1
            if self.matcher.apply(match):
                self.latest[name] += 1
                self.growth[name] += len(self.egraph) - size
