"""Time tensoregg beside whichever of its peers are installed, and check everyone's results.

    python -m benchmarks.peers all
    python -m benchmarks.peers all --publish docs/performance.md
    python -m benchmarks.peers resnet18 gravity --threads 1
    python -m benchmarks.peers model.onnx --shape image=1,3,224,224

Models run in ONNX Runtime and OpenVINO, and programs in NumPy, JAX and torch.compile. The ratio is
the fastest peer's time over tensoregg's. Run nothing else meanwhile.
"""

import importlib.util
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import contestants
from benchmarks.contest import Timing, contest, header, milliseconds, row
from benchmarks.publish import publish
from benchmarks.workloads import argument_parser, chosen

PEERS = [*contestants.MODEL_PEERS, *contestants.PROGRAM_PEERS]


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--peer", action="append", choices=PEERS, help="only this one; repeatable")
    parser.add_argument("--publish", type=Path, help="write the table and a chart into this page")
    settings = parser.parse_args(command_line)
    installed = [name for name in settings.peer or PEERS if importlib.util.find_spec(name)]
    ratios, failures, columns, lines = {}, [], [], []

    def say(text: str) -> None:
        lines.append(f"{text}\n")
        print(text, flush=True)

    say(f"{settings.threads} thread(s). Peers: {', '.join(installed) or 'none'}.")
    for workload in chosen(settings):
        peers = contestants.MODEL_PEERS if workload.is_model else contestants.PROGRAM_PEERS
        entrants = {"tensoregg": contestants.tensoregg}
        entrants |= {name: peer for name, peer in peers.items() if name in installed}
        if columns != list(entrants):
            columns = list(entrants)
            say("\n" + header("workload", *columns, "ratio", "first result"))
        outcomes = contest(workload, entrants, settings)
        failures += [(workload.name, *x) for x in outcomes.items() if isinstance(x[1], Exception)]
        times = {name: x.seconds for name, x in outcomes.items() if isinstance(x, Timing)}
        cells = [milliseconds(times[name]) if name in times else "failed" for name in columns]
        ratio = first = ""
        if ours := times.pop("tensoregg", None):
            first = f"{outcomes['tensoregg'].first_seconds:.1f} s"
            if times:
                ratios[workload.name] = min(times.values()) / ours
                ratio = f"{ratios[workload.name]:.2f}"
        say(row(workload.name, *cells, ratio, first))
    if ratios:
        say(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios.values()):.2f}")
    for workload_name, name, error in failures:
        say(f"{name} failed on {workload_name}: {error!r:.300}")
    if settings.publish and ratios:
        publish(settings.publish, "".join(lines), ratios, installed)
    return any(name == "tensoregg" for _, name, _ in failures)


if __name__ == "__main__":
    sys.exit(main())
