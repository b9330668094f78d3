"""Time single NumPy calls beside their compiled programs.

    python -m benchmarks.primitives                  every case, which takes some minutes
    python -m benchmarks.primitives sort gram        those whose family or description matches
    python -m benchmarks.primitives --target avx2    with NumPy and its BLAS held to AVX2 too

The ratio is NumPy's time over ours. The two have a process each and take turns, as in a contest.
"""

import argparse
import os
import re
import statistics
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import numpy as np

import tensoregg
from benchmarks import contest
from benchmarks.primitive_cases import CASES, Case
from benchmarks.workloads import cores

_HELD_TO_AVX2 = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
TOLERANCE = 1e-4


def ratio(case: Case, processes: Sequence[contest.Process], settings: argparse.Namespace) -> float:
    """Prints the row of one case. `processes` are NumPy's and ours."""
    want, got = (
        process.ask(_start, case, is_ours, settings) for is_ours, process in enumerate(processes)
    )
    contest.check([got], [want], TOLERANCE)
    turns = [[one.ask(contest.take_turn) for one in processes] for _ in range(settings.rounds)]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    times = map(contest.milliseconds, (theirs, ours))
    contest.print_row(str(case).ljust(64), *times, f"{theirs / ours:.2f}")
    return theirs / ours


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="regular expressions")
    parser.add_argument("--threads", type=int, default=len(cores()))
    parser.add_argument("--target", help="such as avx2")
    parser.add_argument("--rounds", type=int, default=3)
    settings = parser.parse_args(command_line)
    wanted = re.compile("|".join(settings.patterns))
    if not (cases := [case for case in CASES if wanted.search(f"{case.family} {case}")]):
        parser.error("no case matches")
    contest.limit_blas(settings.threads)
    os.environ.update(_HELD_TO_AVX2 if settings.target == "avx2" else {})
    contest.print_header("call".ljust(64), "NumPy", "tensoregg", "ratio")
    with closing(contest.Process()) as theirs, closing(contest.Process()) as ours:
        ratios = [ratio(case, (theirs, ours), settings) for case in cases]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    return 0


def _start(case: Case, is_ours: bool, settings: argparse.Namespace) -> np.ndarray:
    function, arguments = case.function, case.arguments()
    if is_ours:
        options = {"threads": settings.threads, "target": settings.target}
        function = tensoregg.compile(function, *arguments, shapes=case.open_shapes, **options)
    contest.enter(partial(function, *arguments))
    return case.comparable(np.asarray(function(*arguments)), arguments[0])


if __name__ == "__main__":
    sys.exit(main())
