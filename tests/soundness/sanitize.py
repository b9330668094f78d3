"""The C of random programs under AddressSanitizer and UBSan, each buffer allocated on its own.

python -m tests.soundness.sanitize --count 600
python -m tests.soundness.sanitize --first 1234 --count 1 --targets avx2
"""

import argparse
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
from tensoregg.ir.interpreter import value_of
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import BASE_FLAGS, Toolchain
from tests.soundness.oracle import Oracle
from tests.soundness.programs import precision_of, random_program, together

NAMES = ("avx512", "avx2", "neon", "portable")
TARGETS = [name for name in NAMES if Target.named(name).runs_here]
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
# Without OpenMP, one thread runs every part of each kernel.
THREADS = 3

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    int64_t count, size[3];  // a buffer's bytes, its alignment, and whether its contents follow
    if (!fread(&count, sizeof count, 1, stdin)) abort();
    void *buffers[count + 1];
    int64_t bytes[count + 1];
    for (int i = 0; i < count; i++) {
        if (!fread(size, sizeof size, 1, stdin)) abort();
        if (posix_memalign(&buffers[i], size[1], bytes[i] = size[0])) abort();
        if (size[2] && size[0] && !fread(buffers[i], size[0], 1, stdin)) abort();
    }
    tensoregg_run(buffers, NULL, NULL, 1);
    for (int i = 0; i < count; i++) fwrite(buffers[i], 1, bytes[i], stdout), free(buffers[i]);
}
"""


@cache
def has_sanitizers():
    with tempfile.TemporaryDirectory() as folder:
        return not _run("int main(void) {}", (), b"", Path(folder)).returncode


def fault(program, *, sabotage=lambda text: text, **options):
    """What the sanitizers say of the program's C, or how its results are wrong, or None."""
    options = Options.of(threads=THREADS, **options)
    graph = pipeline.optimize(program.graph, options).graph
    generated, buffers = _generate_apart(graph, options)
    (call,) = program.calls
    contents = dict(enumerate(call.arguments))
    contents |= {position: value_of(term) for position, term in generated.weights.items()}
    feed = [np.int64(len(buffers)).tobytes()]
    for i, buffer in enumerate(buffers):
        is_callers = i < len(graph.inputs) + len(generated.layout.outputs)
        feed += [
            np.int64(
                [buffer.nbytes, 8 if is_callers else memory.ALIGNMENT, i in contents]
            ).tobytes()
        ]
        feed += [contents[i].tobytes()] if i in contents else []
    with tempfile.TemporaryDirectory() as folder:
        source = sabotage(generated.source.text) + MAIN
        done = _run(source, generated.flags, b"".join(feed), Path(folder))
    if done.returncode:
        return done.stderr.decode()[:1500]
    oracle = Oracle(program.graph.outputs, call.inputs, options.precision)
    starts = np.cumsum([0, *(buffer.nbytes for buffer in buffers)])[len(graph.inputs) :]
    for term, start in zip(program.graph.outputs, starts, strict=False):
        result = np.frombuffer(done.stdout, term.dtype, term.size, start).reshape(term.shape)
        if complaint := oracle.complaint(term, result):
            return complaint
    return None


def _generate_apart(graph, options):
    """Code in which every buffer is an argument, so that an overrun does not land in another."""
    numbers = {}

    def plan_apart(kernels, arguments, constants, segments):
        places = memory.plan_memory(kernels, arguments, constants).places
        wholes = dict.fromkeys([*arguments, *(buffer.whole for buffer in places)])
        numbers.update((buffer, i) for i, buffer in enumerate(wholes))
        apart = {b: Place(Region.ARGUMENTS, numbers[b.whole], x.skipped) for b, x in places.items()}
        return replace(memory.plan_memory([], [], []), places=apart)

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


def failures(seeds, **options):
    """A report for each of the programs `seeds` that fails. They are tried together first."""
    pending = [[seed for seed in seeds if precision_of(seed) == p] for p in ("exact", "default")]
    while pending:
        if chosen := pending.pop():
            program = together([random_program(seed) for seed in chosen])
            if complaint := fault(program, precision=precision_of(chosen[0]), **options):
                half = len(chosen) // 2
                pending += [chosen[:half], chosen[half:]] if half else []
                yield f"programs {chosen}, {options}: {complaint}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--batch", type=int, default=20, help="programs compiled together")
    parser.add_argument("--targets", nargs="+", default=TARGETS, help="taken in turn")
    arguments = parser.parse_args()
    failed, end = 0, arguments.first + arguments.count
    for turn, start in enumerate(range(arguments.first, end, arguments.batch)):
        seeds = range(start, min(start + arguments.batch, end))
        options = {"target": arguments.targets[turn % len(arguments.targets)]}
        options |= {"rules": []} if turn // len(arguments.targets) % 2 else {}
        print(f"programs {seeds[0]} to {seeds[-1]}, {options}", file=sys.stderr, flush=True)
        for report in failures(seeds, **options):
            failed += 1
            print(f"FAIL {report}\n", flush=True)
    print(f"{failed} failures in {arguments.count} programs")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
