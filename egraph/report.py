"""What an optimization did, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Stop(StrEnum):
    """Why saturation stopped."""

    SATURATED = "saturated"
    NODE_LIMIT = "node limit"
    ITERATION_LIMIT = "iteration limit"
    TIME_LIMIT = "time limit"


@dataclass(frozen=True)
class Saturation:
    """One run of rules over an e-graph."""

    phase: str
    stop: Stop
    iterations: int
    nodes: int
    """The size of the e-graph afterwards."""
    growing: tuple[str, ...] = ()
    """At a limit, the rules that were adding the most."""

    def __str__(self) -> str:
        how = "saturated" if self.stop is Stop.SATURATED else f"reached the {self.stop}"
        blame = f"; still growing: {', '.join(self.growing)}" if self.growing else ""
        rounds = counted(self.iterations, "iteration")
        return f"{self.phase}: {how} after {rounds}, with {counted(self.nodes, 'node')}{blame}"


@dataclass(frozen=True)
class Report:
    cost_before: float
    """Estimated seconds a call, as written."""
    cost_after: float
    rules: Mapping[str, int]
    """The rules that led to the result, with the number of their applications that did."""
    saturations: tuple[Saturation, ...]
    saturation_seconds: float
    extraction_seconds: float

    @property
    def stop(self) -> Stop:
        """The first limit that saturation reached, if any."""
        limits = (run.stop for run in self.saturations if run.stop is not Stop.SATURATED)
        return next(limits, Stop.SATURATED)

    @property
    def is_cut_short(self) -> bool:
        """Whether the clock ended a run, so that the result may differ the next time."""
        return any(run.stop is Stop.TIME_LIMIT for run in self.saturations)

    def __str__(self) -> str:
        lines = [f"Estimated time: {duration(self.cost_before)} -> {duration(self.cost_after)}"]
        if self.rules:
            lines.append("Rules that led to the result:")
            lines += (f"  {name} x{count}" for name, count in self.rules.items())
        else:
            lines.append("No rule led to a cheaper program.")
        if self.saturations:
            lines += ["Saturation:", *(f"  {run}" for run in self.saturations)]
        return "\n".join(lines)


def duration(seconds: float) -> str:
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
    scale, unit = next((pair for pair in units if seconds >= pair[0]), (1e-9, "ns"))
    return f"{float(f'{seconds / scale:.3g}'):g} {unit}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
