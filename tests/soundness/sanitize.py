"""The C of random programs under AddressSanitizer and UBSan, each buffer allocated on its own.

python -m tests.soundness.sanitize --count 600
python -m tests.soundness.sanitize --count 300 --open --crowd
python -m tests.soundness.sanitize --first 1234 --count 1 --targets avx2
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from tensoregg.codegen import generate, memory
from tensoregg.codegen.memory import Place, Region
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir.dims import substitute
from tensoregg.ir.interpreter import value_of
from tensoregg.machine.layout import STATUS_WORDS
from tensoregg.machine.target import Target
from tensoregg.runtime.sizing import Sizing
from tensoregg.runtime.toolchain import BASE_FLAGS, Toolchain
from tests.soundness.open_programs import batches
from tests.soundness.oracle import Oracle
from tests.soundness.programs import together

NAMES = ("avx512", "avx2", "neon", "portable")
TARGETS = [name for name in NAMES if Target.named(name).runs_here]
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
# Without OpenMP, one thread runs every part of each kernel.
THREADS = 3
# A crowd has more real threads than there are cores, and their scratch shares one allocation.
CROWD = (os.cpu_count() or 1) + 3

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    // For each call: threads, buffers (the last is the arena), segments, and which holds the sizes.
    for (int64_t call[4]; fread(call, sizeof call, 1, stdin);) {
        const int64_t count = call[1];
        void *buffers[count];
        int64_t bytes[count], size[3];  // bytes, alignment, and whether the contents follow
        for (int i = 0; i < count; i++) {
            if (!fread(size, sizeof size, 1, stdin)) abort();
            if (posix_memalign(&buffers[i], size[1], bytes[i] = size[0])) abort();
            if (size[2] && size[0] && !fread(buffers[i], size[0], 1, stdin)) abort();
        }
        for (int64_t *segment = buffers[call[3]]; *segment < call[2]; ++*segment)
            tensoregg_run(buffers, NULL, buffers[count - 1], call[0]);
        for (int i = 0; i < count; i++) fwrite(buffers[i], 1, bytes[i], stdout), free(buffers[i]);
    }
}
"""


@cache
def has_sanitizers():
    with tempfile.TemporaryDirectory() as folder:
        return not _run("int main(void) {}", (), b"", Path(folder)).returncode


def fault(program, *, crowd=False, sabotage=lambda text: text, **options):
    """What the sanitizers say of the program's C, or how its results are wrong, or None."""
    options = Options.of(threads=CROWD if crowd else THREADS, **options)
    graph = pipeline.optimize(program.graph, options).graph
    generated, buffers = _generate_apart(graph, options, crowd)
    feeds = [_feed(graph, generated, buffers, call) for call in program.calls]
    with tempfile.TemporaryDirectory() as folder:
        source = sabotage(generated.source.text) + MAIN
        flags = (*generated.flags, *["-fopenmp"] * crowd)
        done = _run(source, flags, b"".join(feed for feed, _ in feeds), Path(folder))
    if done.returncode:
        return done.stderr.decode()[:1500]
    end, first_output = 0, len(_status(generated.layout)) + len(graph.inputs)
    for call, (_, lengths) in zip(program.calls, feeds, strict=True):
        oracle = Oracle(call.graph.outputs, call.inputs, options.precision)
        *starts, end = np.cumsum([end, *lengths])[first_output:]
        for term, start in zip(call.graph.outputs, starts, strict=False):
            result = np.frombuffer(done.stdout, term.dtype, term.size, start).reshape(term.shape)
            if complaint := oracle.complaint(term, result):
                return f"{complaint}{call.where}"
    return None


def _feed(graph, generated, buffers, call):
    """What `main` reads for one call, and the length of each buffer that it writes back."""
    layout, sizes = generated.layout, call.sizes
    sizing = layout.segments and Sizing(layout, {x.op.name: x.type for x in graph.inputs})
    values, arena_bytes = (), layout.arena_bytes
    for number, segment in enumerate(layout.segments):
        values += tuple(sizes[symbol] for symbol in segment.symbols)
        arena_bytes = max(arena_bytes, sizing.measured(number, values).arena_bytes)
    contents = dict(enumerate([*_status(layout), *call.arguments]))
    arrays = len(contents) + len(layout.outputs)
    contents |= {position: value_of(term) for position, term in generated.weights.items()}
    contents[arrays] = np.int64([0, *values])
    lengths = [substitute(b.nbytes, sizes) if b else contents[arrays].nbytes for b in buffers]
    lengths.append(arena_bytes)
    feed = [np.int64([layout.threads, len(lengths), len(layout.segments) or 1, arrays])]
    for i, length in enumerate(lengths):
        feed.append(np.int64([length, 8 if i <= arrays else memory.ALIGNMENT, i in contents]))
        feed += [contents[i]] if i in contents else []
    return b"".join(part.tobytes() for part in feed), lengths


def _status(layout):
    """The first argument of a program that may stop early. Nothing interrupts this one."""
    return [] if layout.failures is None else [np.zeros(STATUS_WORDS, np.int64)]


def _generate_apart(graph, options, crowd):
    """Code in which every buffer is an argument, so that an overrun does not land in another.

    Among the buffers, None stands for the sizes.
    """
    numbers = {}

    def plan_apart(program, arguments, constants):
        plan = memory.plan_memory(program, arguments, constants)
        moved = {b: x for b, x in plan.places.items() if not (crowd and x.region is Region.SCRATCH)}
        wholes = dict.fromkeys([*arguments, None, *(buffer.whole for buffer in moved)])
        numbers.update((buffer, i) for i, buffer in enumerate(wholes))
        apart = {b: Place(Region.ARGUMENTS, numbers[b.whole], x.skipped) for b, x in moved.items()}
        arenas = tuple(arena._replace(slots=()) for arena in plan.arenas)
        return replace(plan, places=plan.places | apart, shared_bytes=0, arenas=arenas)

    with mock.patch.object(generate, "plan_memory", plan_apart):
        generated = generate.generate(graph, options.target, options.threads, options.precision)
    return generated, list(numbers)


def _run(source, flags, feed, folder):
    (folder / "main.c").write_text(source)
    # -O1 builds twice as fast, and removes fewer of the accesses that are to be checked.
    options = [*BASE_FLAGS, "-O1", *flags, *SANITIZERS, "main.c", "-lm", "-o", "main"]
    build = subprocess.run([*Toolchain.find().command, *options], cwd=folder, capture_output=True)
    if build.returncode:
        return build
    environment = {"ASAN_OPTIONS": "detect_leaks=0:max_malloc_fill_size=1000000000"}
    return subprocess.run([folder / "main"], input=feed, capture_output=True, env=environment)


def failures(seeds, *, is_open=False, **options):
    """A report for each of the programs `seeds` that fails. They are tried together first."""
    pending = batches(seeds, is_open)
    while pending:
        precision, programs = pending.pop()
        if complaint := fault(together(programs.values()), precision=precision, **options):
            items, half = list(programs.items()), len(programs) // 2
            pending += [(precision, dict(part)) for part in (items[:half], items[half:]) if half]
            yield f"programs {list(programs)}, {options}: {complaint}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--batch", type=int, default=20, help="programs compiled together")
    parser.add_argument("--targets", nargs="+", default=TARGETS, help="taken in turn")
    parser.add_argument("--open", action="store_true", help="with symbolic sizes")
    parser.add_argument("--crowd", action="store_true", help="on more threads than cores")
    arguments = parser.parse_args()
    failed, end = 0, arguments.first + arguments.count
    for turn, start in enumerate(range(arguments.first, end, arguments.batch)):
        seeds = range(start, min(start + arguments.batch, end))
        options = {"target": arguments.targets[turn % len(arguments.targets)]}
        options |= {"rules": []} if turn // len(arguments.targets) % 2 else {}
        print(f"programs {seeds[0]} to {seeds[-1]}, {options}", file=sys.stderr, flush=True)
        for report in failures(seeds, is_open=arguments.open, crowd=arguments.crowd, **options):
            failed += 1
            print(f"FAIL {report}\n", flush=True)
    print(f"{failed} failures in {arguments.count} programs")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
