"""Random programs with loops, branches and overlapping updates: their C against the interpreter.

python -m tests.soundness.looping --count 2000
python -m tests.soundness.looping --first 1234 --count 1 --show

Their numbers are integers, so that results must be equal. Batches take turns at being optimized,
at having open sizes, and at being shared among threads however small they are.
"""

import argparse
import random
import sys
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import numpy as np

from tensoregg.codegen.control import serial
from tensoregg.codegen.lower import forms
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Fn, build, scalar
from tensoregg.ir.dims import Symbol, greatest, minimum, substitute
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.printer import listing
from tensoregg.ir.scopes import Scope
from tensoregg.ir.spans import Span
from tensoregg.machine.machine import Speeds
from tensoregg.machine.target import Target

SIDE = Symbol("side", 3, 40, hint=9)
MAX_DEPTH = 3


class Writer:
    """Its variables are square matrices, vectors and scalars. Old values stay within reach."""

    def __init__(self, seed, side):
        self.random = random.Random(seed)
        self.n = side or self.random.choice([3, 5, 8, 11, 19])
        shapes = [(self.n, self.n)] * 2 + [(self.n,)] * 2 + [()] * 2
        self.inputs = [build.placeholder(f"x{seed}_{i}", "i8", s) for i, s in enumerate(shapes)]

    def chance(self, probability):
        return self.random.random() < probability

    def position(self, indices):
        """A size in [0, n)."""
        i = self.random.choice([0, 1, 2, *indices, *indices])
        return self.random.choice([i, i, self.n - 1 - i])

    def count(self, indices):
        return self.random.choice([1, self.n, self.n - 1, self.n - 2, self.position(indices)])

    def span(self, count, indices):
        room = self.n - count
        start = self.random.choice([0, room, minimum(self.position(indices), room)])
        return Span(count, start + count - 1, -1) if self.chance(0.15) else Span(count, start)

    def view(self, shape, values, indices):
        x = self.random.choice([x for x in values if x.ndim >= len(shape) - self.chance(0.2)])
        kept = list(shape[max(len(shape) - x.ndim, 0) :])
        counts = [1] * (x.ndim - len(kept)) + kept
        x = x.mT if x.ndim == 2 and self.chance(0.3) else x
        return x.select([self.span(n, indices) for n in counts]).reshape(kept).broadcast_to(shape)

    def value(self, shape, values, indices, depth=2):
        def part(shape=shape):
            return self.value(shape, values, indices, depth - 1)

        match self.random.randrange(12 if depth else 1):
            case 1 | 2 | 3:
                return part() + part()
            case 4:
                return part() * 3 - scalar(self.position(indices), "i8")
            case 5:
                return part() ^ part(())
            case 6 if len(shape) < 2:
                return part((self.count(indices), *shape)).sum(0)
            case 7 if len(shape) == 2:
                k = self.count(indices)
                return part((shape[0], k)) @ part((k, shape[1]))
            case 8:
                return build.gather(part((self.n,)), self.places(part()))
        return self.view(shape, values, indices)

    def places(self, x):
        return x % scalar(2 * self.n, "i8") - scalar(self.n, "i8")

    def block(self, scope, variables, old, indices, depth):
        variables, old = list(variables), list(old)
        for _ in range(self.random.randint(1, 4)):
            before, k = list(variables), self.random.randrange(len(variables))
            x, values = variables[k], [*variables, *variables, *old]
            match self.random.randrange(13 if depth < MAX_DEPTH else 9):
                case 0:
                    variables[k] = x + self.value(x.shape, values, indices)
                case 1:
                    variables[k], variables[k ^ 1] = variables[k ^ 1], x
                case 2 if x.ndim:
                    rows = (self.count(indices),)
                    at = self.places(self.value(rows, values, indices, 0))
                    updates = self.value(rows + x.shape[1:], values, indices)
                    variables[k] = build.scatter(x, at, updates, self.random.choice([None, Fn.ADD]))
                case 3:
                    read = self.value((), values, indices, 1) % scalar(self.n, "i8")
                    indices = [*indices, scope.size(read, high=self.n - 1)]
                case 9 | 10 | 11:
                    variables = self.loop(scope, variables, old, indices, depth + 1)
                case 12:
                    sides = [scope.branch(), scope.branch()]
                    results = [self.block(s, variables, old, indices, depth + 1) for s in sides]
                    results[1] = results[1] if self.chance(0.5) else variables
                    known = values if self.chance(0.7) else []
                    condition = self.condition(values, indices, 2)
                    variables = scope.choose(
                        condition, *zip(sides, results, strict=True), known=known
                    )
                case _:
                    spans = [self.span(self.count(indices), indices) for _ in x.shape]
                    patch = self.value(tuple(span.count for span in spans), values, indices)
                    patch += x.select(spans) if self.chance(0.5) else 0
                    variables[k] = build.update(x, spans, patch)
            old += [self.random.choice(before)] * self.chance(0.2)
        return variables

    def condition(self, values, indices, odds):
        return (self.value((), values, indices, 1) >> 2) % odds > 0

    def loop(self, scope, variables, old, indices, depth):
        count = minimum(self.count(indices), self.random.choice([2, 3, 4]))
        first = self.condition(variables, indices, 5) if self.chance(0.3) else None
        loop = scope.loop(count, condition=first)
        indices = [*indices, loop.index] if greatest(count) > 0 else indices
        after = self.block(loop, map(loop.carry, variables), old, indices, depth)
        going = True if first is None else self.condition(after, indices, 5)
        return loop.close(after, condition=going, known=[*variables, *old] * self.chance(0.7))


def program(seeds, is_open):
    root, inputs, outputs, aliases = Scope(), [], [], {}
    for seed in seeds:
        writer = Writer(seed, SIDE.dim if is_open else None)
        results = writer.block(root, writer.inputs, [], [], 0)
        results = writer.loop(root, results, [], [], 1) if writer.chance(0.8) else results
        for x, result in zip(writer.inputs, results, strict=True):
            aliases |= {len(outputs): len(inputs)} if writer.chance(0.5) else {}
            inputs, outputs = [*inputs, x], [*outputs, result]
    return root.graph(inputs, outputs, aliases)


def complaint(seeds, turn, show=False):
    is_optimized, is_open, is_crowded, is_called = (turn >> bit & 1 for bit in range(4))
    graph = program(seeds, is_open)
    options = Options.of(threads=3, **({} if is_optimized else {"rules": []}))
    with ExitStack() as patches:
        # The cache knows nothing of these, and the speeds are part of its key.
        speeds, machine = Speeds(call=70 + turn % 16), Target.machine
        speeds = replace(speeds, team=0, least_part=1, barrier=1) if is_crowded else speeds
        for owner, name, value in [
            (Target, "machine", lambda *given: replace(machine(*given), speeds=speeds)),
            *[(serial, "MAX_STATEMENTS", 6), (forms, "MAX_VERSIONS", 1)] * is_called,
        ]:
            patches.enter_context(mock.patch.object(owner, name, value))
        compiled = pipeline.build(graph, options)
    if show:
        print(listing(compiled.best), compiled.c_source[compiled.c_source.index("\nKERNEL") :])
    for side in (3, 17) if is_open else (3,):
        numbers = np.random.default_rng(side)
        shapes = ([substitute(n, {SIDE: side}) for n in x.shape] for x in graph.inputs)
        arguments = [np.array(numbers.integers(-99, 99, shape)) for shape in shapes]
        expected, given = interpret(graph, arguments), [x.copy() for x in arguments]
        results = compiled.call_in_place(*given)
        for i, (got, want) in enumerate(zip(results, expected, strict=True)):
            if not np.array_equal(got, want):
                return f"output {i} is wrong"
        written = {x: results[y] for y, x in graph.aliases}
        for i, (before, after) in enumerate(zip(arguments, given, strict=True)):
            if not (after is written[i] if i in written else np.array_equal(before, after)):
                return f"argument {i} is wrong"
    return None


def failures(seeds, batch, show=False):
    for start in range(0, len(seeds), batch):
        chosen = seeds[start : start + batch]
        try:
            found = complaint(chosen, chosen[0] // batch, show)
        except Exception as error:
            if show:
                raise
            found = f"{type(error).__name__}: {str(error)[:300]}"
        if found:
            yield f"--first {chosen[0]} --count {len(chosen)}: {found}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--batch", type=int, default=1, help="programs compiled together")
    parser.add_argument("--show", action="store_true", help="print the terms and the C")
    options, failed = parser.parse_args(), 0
    seeds = range(options.first, options.first + options.count)
    for report in failures(seeds, options.batch, options.show):
        failed += 1
        print("FAIL", report, flush=True)
    print(f"{failed} failures in {options.count} programs")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
