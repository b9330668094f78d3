"""A profile as plain values, as a table and as JSON."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from tensoregg.codegen.report import KernelInfo
from tensoregg.egraph.report import counted, duration
from tensoregg.profiling.roofline import Roofline

GIGA = 1e9
# The printed table stops after this many rows, and cuts a longer list of operators.
SHOWN_ROWS, OPERATORS_WIDTH = 25, 60
HEADINGS = ("kernel", "calls", "time", "share", "GFLOP/s", "GB/s", "of roof", "predicted", "result")


@dataclass(frozen=True)
class KernelProfile(KernelInfo):
    """A kernel's part in one call of the program. Every amount is the total of its `calls`."""

    calls: int
    seconds: float
    predicted_seconds: float
    """What the cost model gives for the stages that the kernel holds."""
    flops: float
    """Arithmetic operations, on integers too. A multiply-add is two, and an `exp` is one."""
    bytes: int
    """Of the arrays that it reads and writes, each element counted once."""
    roof_seconds: float
    """The least time that the roofline allows."""
    bound: Literal["compute", "memory"]
    """Which of the two sets `roof_seconds`."""

    @property
    def gflops_per_second(self) -> float:
        return _ratio(self.flops / GIGA, self.seconds)

    @property
    def gigabytes_per_second(self) -> float:
        return _ratio(self.bytes / GIGA, self.seconds)

    @property
    def roofline_share(self) -> float:
        return _ratio(self.roof_seconds, self.seconds)


@dataclass(frozen=True, repr=False)
class Profile:
    """Where one call's time goes. It prints as a table."""

    kernels: tuple[KernelProfile, ...]
    """In the order in which they run. `slowest` gathers the calls of each."""
    runs: int
    """The number of calls whose median each time is."""
    roofline: Roofline

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def predicted_seconds(self) -> float:
        return sum(kernel.predicted_seconds for kernel in self.kernels)

    def slowest(self) -> list[KernelProfile]:
        """One entry for each C function, with its calls added up, the longest first."""
        calls: dict[str, list[KernelProfile]] = {}
        for kernel in self.kernels:
            calls.setdefault(kernel.name, []).append(kernel)
        return sorted(map(_total, calls.values()), key=lambda kernel: -kernel.seconds)

    def table(self, rows: int | None = None) -> str:
        """The `rows` slowest kernels, or all of them, between a summary and the roofline."""
        kernels = self.slowest()
        shown, rest = kernels[:rows], kernels[len(kernels[:rows]) :]
        lines = _aligned([HEADINGS, *map(self.cells, shown)])
        tails = ["operators", *(_shortened(kernel.operators) for kernel in shown)]
        lines = [f"{line}  {tail}" for line, tail in zip(lines, tails, strict=True)]
        if rest:
            seconds = sum(kernel.seconds for kernel in rest)
            lines.append(f"and {len(rest)} more, {duration(seconds)} together: see table()")
        return "\n".join([self.summary(), "", *lines, "", *self.rates()])

    def to_json(self) -> str:
        derived = ("gflops_per_second", "gigabytes_per_second", "roofline_share")
        kernels = [asdict(k) | {name: getattr(k, name) for name in derived} for k in self.kernels]
        totals = {"seconds": self.seconds, "predicted_seconds": self.predicted_seconds}
        record = totals | {"runs": self.runs, "roofline": asdict(self.roofline), "kernels": kernels}
        return json.dumps(record, indent=2)

    def summary(self) -> str:
        return (
            f"{duration(self.seconds)} a call in {counted(len(self.kernels), 'kernel')} "
            f"(median of {counted(self.runs, 'run')}), predicted {duration(self.predicted_seconds)}"
        )

    def rates(self) -> list[str]:
        """The roofline, in lines of text."""
        roofline = self.roofline
        peaks, bandwidths = (
            ", ".join(f"{name} {rate / GIGA:,.0f}" for name, rate in rates.items())
            for rates in (roofline.peaks, roofline.bandwidths)
        )
        return [
            f"Roofline of {roofline.target} on {counted(roofline.threads, 'thread')}:",
            f"  GFLOP/s: {peaks}",
            f"  GB/s: {bandwidths}",
        ]

    def cells(self, kernel: KernelProfile) -> tuple[str, ...]:
        """The kernel's row of the table, under `HEADINGS`."""
        return (
            kernel.name,
            str(kernel.calls),
            duration(kernel.seconds),
            f"{_ratio(kernel.seconds, self.seconds):.1%}",
            f"{kernel.gflops_per_second:,.1f}",
            f"{kernel.gigabytes_per_second:,.1f}",
            f"{kernel.roofline_share:.0%} {'fma' if kernel.bound == 'compute' else 'mem'}",
            duration(kernel.predicted_seconds) if kernel.predicted_seconds else "-",
            kernel.result,
        )

    def __repr__(self) -> str:
        return self.table(SHOWN_ROWS)


def _total(calls: Sequence[KernelProfile]) -> KernelProfile:
    amounts = ("calls", "seconds", "predicted_seconds", "flops", "bytes", "roof_seconds")
    totals: dict[str, Any] = {name: sum(getattr(call, name) for call in calls) for name in amounts}
    return replace(calls[0], **totals)


def _ratio(part: float, whole: float) -> float:
    """A kernel that another thread's work hid completely took no time."""
    return part / whole if whole else 0.0


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first and last columns are text, and those between are numbers."""
    first, *middle, last = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], middle), row[-1].ljust(last)])
        for row in rows
    ]


def _shortened(operators: Sequence[str]) -> str:
    runs = ((name, len(list(run))) for name, run in itertools.groupby(operators))
    text = " ".join(name if count == 1 else f"{name}*{count}" for name, count in runs)
    return (
        text if len(text) <= OPERATORS_WIDTH else text[:OPERATORS_WIDTH].rsplit(" ", 1)[0] + " ..."
    )
