"""Measure what `tune=True` gains, and how long it takes.

    python -m benchmarks.tuning all

The winner is timed afresh, in a process of its own and on the workload's inputs, so a lucky turn
while tuning does not count. Where tuning keeps the usual program, the speed-up shows the noise.
"""

import sys
from collections.abc import Sequence
from functools import partial

from benchmarks import contestants
from benchmarks.contest import contest, milliseconds, print_header, print_row
from benchmarks.workloads import argument_parser, chosen

ENTRANTS = {"usual": contestants.tensoregg, "tuned": partial(contestants.tensoregg, tune=True)}


def main(command_line: Sequence[str] | None = None) -> int:
    settings = argument_parser(__doc__).parse_args(command_line)
    print_header("workload", *ENTRANTS, "speed-up", "tuning")
    for workload in chosen(settings):
        usual, tuned = contest(workload, ENTRANTS, settings).values()
        if isinstance(usual, Exception) or isinstance(tuned, Exception):
            print(f"{workload.name} failed: {usual!r}, {tuned!r}")
            return 1
        times = milliseconds(usual.seconds), milliseconds(tuned.seconds)
        gain = usual.seconds / tuned.seconds
        print_row(workload.name, *times, f"{gain:.2f}", f"{tuned.first_seconds:.0f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())
