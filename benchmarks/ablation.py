"""Measure what the rules gain over `rules=[]`, and what each family of them contributes.

    python -m benchmarks.ablation all

A family's figure is how many times slower the program runs with every rule but that family's. A
family that is not listed made no difference to the extracted program, so it was not timed.
"Memory" is that of a call, for its arguments, results, weights and arena, over that with no rules.
"""

import sys
from collections.abc import Mapping, Sequence
from functools import partial

import tensoregg
from benchmarks import contestants
from benchmarks.contest import contest, milliseconds, print_header, print_row
from benchmarks.workloads import Workload, argument_parser, chosen
from tensoregg.codegen.generate import generate
from tensoregg.driver.calibration import calibrated
from tensoregg.ir import Graph
from tensoregg.machine.target import Target
from tensoregg.rules import DEFAULT

# The rules that each variant goes without. A family's name would also select its rules' successors.
VARIANTS: dict[str, Sequence[str]] = {"all": (), "none": DEFAULT.families} | {
    family: [rule.name for rule in DEFAULT if rule.family == family] for family in DEFAULT.families
}


def extracted(workload: Workload, threads: int) -> dict[str, Graph]:
    """The program of each variant."""
    return {
        name: workload.given_to(tensoregg.optimize, threads=threads, rules=DEFAULT - without).graph
        for name, without in VARIANTS.items()
    }


def representatives(graphs: Mapping[str, Graph]) -> dict[str, str]:
    """For each variant, the first one that extracts the same program."""
    first: dict[str, str] = {}
    return {name: first.setdefault(graph.digest, name) for name, graph in graphs.items()}


def call_bytes(graph: Graph, threads: int) -> int:
    layout = generate(graph, calibrated(Target.host()), threads, "default").layout
    arrays = sum(x.type.nbytes for x in (*graph.inputs, *graph.outputs))
    return arrays + layout.weight_bytes + layout.arena_bytes


def main(command_line: Sequence[str] | None = None) -> int:
    settings = argument_parser(__doc__).parse_args(command_line)
    print_header("workload", "rules=[]", "all rules", "speed-up", "memory", "without a family")
    for workload in chosen(settings):
        graphs = extracted(workload, settings.threads)
        same_as = representatives(graphs)
        entrants = {
            n: partial(contestants.tensoregg, without=VARIANTS[n]) for n in same_as.values()
        }
        outcomes = contest(workload, entrants, settings)
        for name, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                print(f"{workload.name} failed without {name}: {outcome!r}")
                return 1
        seconds = {name: outcomes[timed].seconds for name, timed in same_as.items()}
        slowdown = {name: time / seconds["all"] for name, time in seconds.items()}
        families = [name for name, timed in same_as.items() if timed != "all" and name != "none"]
        families.sort(key=slowdown.__getitem__, reverse=True)
        ours, plain = (call_bytes(graphs[n], settings.threads) for n in ("all", "none"))
        print_row(
            workload.name,
            milliseconds(seconds["none"]),
            milliseconds(seconds["all"]),
            f"{slowdown['none']:.2f}",
            f"{ours / plain:.2f}",
            ", ".join(f"{name} {slowdown[name]:.2f}" for name in families),
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
