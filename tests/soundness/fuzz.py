"""Random programs through the optimizer and the C compiler, against the interpreter.

python -m tests.soundness.fuzz --count 5000
python -m tests.soundness.fuzz --count 600 --open
python -m tests.soundness.fuzz --count 20000 --harsh --only compiled
python -m tests.soundness.fuzz --first 1234 --count 1 --only written --show
"""

import argparse
import faulthandler
import os
import sys
import tempfile
import time
import traceback

from tensoregg.driver import calibration, pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import postorder
from tensoregg.ir.binding import check
from tensoregg.ir.graph import specialized
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.printer import listing
from tensoregg.machine.machine import Speeds
from tests.egraph.support import equal_terms
from tests.soundness import open_programs
from tests.soundness.harsh_programs import PRECISIONS, harsh_program
from tests.soundness.oracle import Oracle
from tests.soundness.programs import together
from tests.soundness.sharing import sharing_kernels

# The time that a search may take of this process. Only the command checks it, and no test.
BASE_SECONDS, SECONDS_PER_TERM = 5.0, 0.03


def optimized_faults(program, **options):
    """Where the optimized term, or any node of any e-class, differs from the program."""
    options = Options.of(**options)
    result = pipeline.optimize(program.graph, options)
    classes = [nodes for nodes in equal_terms(result) if len(nodes) > 1]
    pairs = [(nodes[0][0], *other) for nodes in classes for other in nodes[1:]]
    roots = zip(program.graph.roots, result.graph.roots, strict=True)
    pairs += [(before, after, "extraction") for before, after in roots]
    terms, others, rules = zip(*pairs, strict=True) if pairs else ((), (), ())
    for call in program.calls:
        check(result.graph, call.sizes)
        statics = specialized(terms, call.sizes)
        oracle = Oracle(statics, call.inputs, options.precision)
        values = evaluate(specialized(others, call.sizes), call.inputs)
        for term, static, rule, value in zip(terms, statics, rules, values, strict=True):
            # A sum of one -0.0 may be either zero, and the sum may be on either side of the pair.
            if complaint := oracle.complaint(static, value, zero_signs=False):
                yield term, f"by {rule}: {complaint}{call.where}"


def compiled_faults(program, **options):
    """Where the generated C differs from the interpreter."""
    options = Options.of(**options)
    compiled = pipeline.build(program.graph, options)
    for call in program.calls:
        results, statics = compiled.call(*call.arguments), call.graph.outputs
        oracle = Oracle(statics, call.inputs, options.precision)
        for term, static, result in zip(program.graph.outputs, statics, results, strict=True):
            if complaint := oracle.complaint(static, result):
                yield term, complaint + call.where


def written_faults(program, **options):
    return compiled_faults(program, rules=[], **options)


COMPARISONS = {
    "optimized": optimized_faults,
    "written": written_faults,
    "compiled": compiled_faults,
}


def batches(seeds, kind):
    """The programs that can run together, by their seeds, each batch with its precision."""
    if kind != "harsh":
        return open_programs.batches(seeds, kind == "open")
    return [(p, {seed: harsh_program(seed, p) for seed in seeds}) for p in PRECISIONS]


def failures(comparison, seeds, *, kind="plain", **options):
    """A report for each of the programs `seeds` that fails. They are tried together first."""
    for precision, chosen in batches(seeds, kind):
        settings = {"precision": precision, **options}
        yield from _bisect(COMPARISONS[comparison], chosen, settings)


def _bisect(faults, programs, options):
    found = _found(faults, together(programs.values()), options) if programs else {}
    if not found:
        return []
    fault = next(iter(found.items()))
    if len(programs) == 1:
        ((seed, program),) = programs.items()
        program, message = _smallest(faults, program, fault, options)
        return [f"program {seed}, {options}: {message}\n{listing(program.graph)}"]
    items, reports = list(programs.items()), []
    if all(any(term in p.graph.outputs for _, p in items) for term in found):
        suspects = [[item] for item in items if found.keys() & item[1].graph.outputs]
    else:
        suspects = items[: len(items) // 2], items[len(items) // 2 :]
    for suspect in suspects:
        reports += _bisect(faults, dict(suspect), options)
    return reports or [f"programs {list(programs)} together, {options}: {fault[1]}"]


def _found(faults, program, options):
    """A complaint for each term that is wrong, or else an exception's, under None."""
    try:
        return dict(faults(program, **options))
    except Exception:
        return {None: traceback.format_exc(-3)}


def _smallest(faults, program, fault, options):
    """The first term of the program that fails as its only output."""
    roots = program.graph.outputs if fault[0] is None else [fault[0]]
    for term in postorder(roots):
        if term.args and not term.is_constant:
            part = program.only(term)
            if found := _found(faults, part, options):
                return part, next(iter(found.values()))
    return program, fault[1]


def _in_time(optimize):
    """`optimize`, failing if it takes longer than a program of its size may."""

    def timed(graph, options):
        started = time.process_time()
        result = optimize(graph, options)
        seconds = time.process_time() - started
        if seconds > BASE_SECONDS + SECONDS_PER_TERM * len(graph.terms):
            raise TimeoutError(f"{len(graph.terms)} terms took {seconds:.1f} s to optimize")
        return result

    return timed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--batch", type=int, default=30, help="programs compiled together")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--target")
    parser.add_argument("--threads", type=int)
    kinds = parser.add_mutually_exclusive_group()
    for kind, text in {"open": "with symbolic sizes", "harsh": "at each precision"}.items():
        kinds.add_argument(f"--{kind}", action="store_const", const=kind, dest="kind", help=text)
    parser.add_argument("--show", action="store_true", help="print each program")
    arguments = parser.parse_args()
    options = {"target": arguments.target, "threads": arguments.threads}
    pipeline.optimize = _in_time(pipeline.optimize)
    calibration._speeds = lambda *_: Speeds()  # or else a seed's code would vary with the load
    faulthandler.enable()
    failed, end = 0, arguments.first + arguments.count
    for start in range(arguments.first, end, arguments.batch):
        seeds = range(start, min(start + arguments.batch, end))
        print(f"programs {seeds[0]} to {seeds[-1]}", file=sys.stderr, flush=True)
        for _, programs in batches(seeds, arguments.kind) if arguments.show else ():
            print(*(listing(program.graph) for program in programs.values()), sep="\n")
        with tempfile.TemporaryDirectory() as os.environ["TENSOREGG_CACHE"], sharing_kernels():
            for comparison in arguments.only:
                for report in failures(comparison, seeds, kind=arguments.kind, **options):
                    failed += 1
                    print(f"FAIL {comparison}, {report}\n", flush=True)
    print(f"{failed} failures in {arguments.count} programs")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
