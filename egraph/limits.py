"""How much work the optimizer may do."""

from dataclasses import dataclass
from numbers import Integral, Real

from tensoregg.errors import ArgumentError

# The default bound on an e-graph grows with the program, so that time stays linear in its size.
BASE_NODES, NODES_PER_TERM = 5000, 3


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Reaching a limit is no error: the best program found so far is the result."""

    nodes: int | None = None
    """The nodes that rules may add in one phase. By default, this grows with the program."""
    iterations: int = 60
    """The rounds of matching and rewriting in one phase."""
    solver_work: int = 4000
    """The exact solver's steps in one extraction. With 0, extraction is heuristic alone."""
    seconds: float = 300.0
    """A last resort for saturation, and the one limit that depends on the machine's speed."""

    def __post_init__(self) -> None:
        counts = {"iterations": self.iterations, "solver_work": self.solver_work}
        if self.nodes is not None:
            counts["nodes"] = self.nodes
        for name, count in counts.items():
            if not isinstance(count, Integral) or count < 0:
                raise ArgumentError(f"Limits({name}=...) must be an integer >= 0, not {count!r}")
        if not isinstance(self.seconds, Real) or not self.seconds > 0:
            raise ArgumentError(f"Limits(seconds=...) must be above 0, not {self.seconds!r}")

    def nodes_for(self, terms: int) -> int:
        """The nodes that one phase may add to a program of so many terms."""
        return BASE_NODES + NODES_PER_TERM * terms if self.nodes is None else self.nodes
