"""Random nests of loops with linear subscripts: each that is solved, against its interpretation.

python -m tests.soundness.unlooping --count 20000
python -m tests.soundness.unlooping --first 1234 --count 1 --show

Their numbers are integers, so that results must be equal. Every third nest has an open size.
"""

import argparse
import random
import sys
from collections import Counter

import numpy as np

from tensoregg.ir import Fn, Graph, build, scalar
from tensoregg.ir.control import While
from tensoregg.ir.dims import Symbol, proved, substitute
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.printer import listing
from tensoregg.ir.scopes import Scope
from tensoregg.ir.spans import Span
from tensoregg.ir.term import apply
from tensoregg.rules.dsl.definition import Declined
from tensoregg.rules.dsl.guards import ignoring_profit
from tensoregg.rules.loops import steps_ahead, steps_as_axis

SIDE = Symbol("side", 0, 40, hint=9)


class Writer:
    """Three square matrices that it writes, and two that it only reads."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.n = SIDE.dim + self.pick([0, 2]) if seed % 3 == 0 else self.pick([4, 6, 7])
        self.is_tame = seed % 4 != 0  # most wild nests are rightly declined
        self.room = 2 * self.n + 2
        self.inputs = [build.placeholder(name, "i8", (self.room,) * 2) for name in "xyzab"]

    def count(self, indices):
        i = self.pick(indices)
        return self.pick([1, 1, 1, 1, 2, 3, self.n, self.n, i, i + 1, self.n - i, self.n - 1 - i])

    def span(self, count, indices):
        i, j = self.pick(indices), self.pick(indices)
        starts = [0, 1, i, i, i, i + 1, 2 * i, self.n - i, i + j, self.n - count, self.n]
        spans = (Span(count, start, step) for start in starts for step in (1, 1, 1, 1, 2, -1))
        inside = [s for s in spans if proved(s.least >= 0) and proved(s.greatest < self.room)]
        return self.pick(inside or [Span(count)])

    def spans(self, shape, indices):
        """In a tame nest, no index moves two axes."""
        own = self.random.sample([indices[:1], indices[1:] or [0]], 2)
        return list(map(self.span, shape, own if self.is_tame else [indices] * 2))

    def value(self, shape, arrays, indices, depth):
        def part(shape=shape):
            return self.value(shape, arrays, indices, depth - 1)

        rows, columns = shape
        match self.random.randrange(12 if depth else 1):
            case 1 | 2:
                return apply(self.pick([Fn.ADD, Fn.MUL, Fn.SUB]), part(), part())
            case 3:
                return part((1, columns)) * scalar(self.pick(indices) + 2, "i8") + part((rows, 1))
            case 4:
                summed = part((rows, self.count(indices)))
                return part() + summed.reduce(self.pick([Fn.ADD, Fn.MAX]), 1, keepdims=True)
            case 5:
                k = self.count(indices)
                return part((rows, k)) @ part((k, columns))
            case 6:
                return part((columns, rows)).mT
            case 7:
                return part() + build.iota(columns)
            case 8:
                whole = part((rows + 1, 2 * columns))
                return whole.select([Span(rows, self.pick([0, 1])), Span(columns, 0, 2)])
            case 9:
                return build.scan(Fn.ADD, part(), self.pick([0, 1]))
        x = self.pick([*arrays, *self.inputs[3:] * (12 if self.is_tame else 3)])
        return x.select(self.spans(shape, indices))

    def statement(self, arrays, indices):
        x = arrays[k := self.pick([0, 0, 1, 2])]
        spans = self.spans([self.count(indices), self.count(indices)], indices)
        if self.is_tame:
            for axis, i in zip(self.random.sample([0, 1], 2), indices, strict=False):
                places = [p for p in (i, i, i + 1, 2 * i, self.n - i) if proved(p >= 0)]
                spans[axis] = Span(1, self.pick([1, *(p for p in places if proved(p < self.room))]))
        patch = self.value(tuple(span.count for span in spans), arrays, indices, self.pick([1, 2]))
        if self.pick([False, True]):
            source = x.select(spans)
            if self.pick([False, False, True]):
                spans[0] = Span(spans[0].count, spans[0].start + 1, spans[0].step)
            patch = apply(self.pick([Fn.ADD, Fn.ADD, Fn.SUB, Fn.MAX]), source, patch)
            patch = self.pick([patch, patch, patch - 3, patch + 5])
        return [*arrays[:k], build.update(x, spans, patch), *arrays[k + 1 :]]

    def loop(self, scope, arrays, indices):
        counts = [self.n, self.n, self.n - 1, 2, *indices, *(self.n - i for i in indices)]
        loop = scope.loop(self.pick(counts))
        arrays, indices = list(map(loop.carry, arrays)), [*indices, loop.index]
        for _ in range(self.pick([1, 1, 1, 2, 3])):
            if len(indices) < 3 and self.random.random() < 0.25:
                arrays = self.loop(loop, arrays, indices)
            else:
                arrays = self.statement(arrays, indices)
        return loop.close(arrays)


def rewritten(results, rule):
    pairs = ((y, rule.rewrite(rule.queries()[0], [y])) for y in results)
    return [(y, new[0]) for y, new in pairs if not isinstance(new, Declined)]


def verdict(seed, show=False):
    writer = Writer(seed)
    try:
        results = writer.loop(Scope(), writer.inputs[:3], [])
    except ValueError:
        return "ill formed"
    results = [y for y in results if y.args and isinstance(y.args[0].op, While)]
    with ignoring_profit():
        pairs = rewritten(results, steps_as_axis)
    pairs += rewritten(results, steps_ahead)
    if not pairs:
        return "declined"
    graphs = [Graph(tuple(writer.inputs), outputs) for outputs in zip(*pairs, strict=True)]
    if show:
        print(*map(listing, graphs), sep="\n\n")
    for side in (0, 1, 2, 5) if seed % 3 == 0 else (0,):
        # The size is bound here, since no input's extent is the symbol itself.
        shape = (substitute(writer.room, {SIDE: side}),) * 2
        arguments = list(np.random.default_rng(seed).integers(-9, 9, (5, *shape)))
        want, got = (interpret(graph.specialized({SIDE: side}), arguments) for graph in graphs)
        if not all(map(np.array_equal, got, want)):
            return "wrong"
    return "solved"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first nest's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--show", action="store_true", help="print the terms")
    options, verdicts = parser.parse_args(), Counter()
    for seed in range(options.first, options.first + options.count):
        try:
            found = verdict(seed, options.show)
        except Exception as error:
            if options.show:
                raise
            found = "wrong"
            print(f"{type(error).__name__}: {str(error)[:200]}")
        verdicts[found] += 1
        if found == "wrong":
            print(f"FAIL --first {seed} --count 1", flush=True)
    print(dict(verdicts))
    return bool(verdicts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
