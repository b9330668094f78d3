"""Random programs with open sizes, each with arguments for several values of them."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np

from tensoregg.ir import Graph, ops, postorder
from tensoregg.ir.build import gather, nonzero, placeholder, size
from tensoregg.ir.dims import Symbol, Undecided, substitute, symbols_in
from tensoregg.ir.dtypes import BOOL, FLOAT32, INT64
from tensoregg.ir.graph import specialized
from tensoregg.ir.types import TensorType
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.operators import Operators, Wanted
from tensoregg.rules.checker.search import OPEN_EXTENTS, SYMBOLS, Search
from tensoregg.rules.checker.values import array
from tests.soundness.programs import (
    MAX_ELEMENTS,
    PLANTED,
    Grower,
    Program,
    Unfit,
    precision_of,
    random_program,
)

N, M, K = (symbol.dim for symbol in SYMBOLS)
EXTENTS = (
    (N, M, K),
    (1, 2, N, K),
    (N, 3, 4, 16),
    (N, M, 1, 5, 33),
    (N, K, 2 * M, K + 1, 8),
    (M, K, 2, 64),
)
# Values of n, m and k. The programs of a block of seeds take all those of one row.
SIZES = (
    ((0, 3, 1), (1, 1, 1), (2, 0, 5), (7, 7, 7), (17, 5, 33)),
    ((1, 2, 3), (4, 4, 4), (3, 1, 16), (35, 9, 2)),
    ((3, 3, 3), (4, 6, 5), (16, 32, 8), (13, 67, 19), (130, 3, 7)),
)
BLOCK = 30
# Few and many, as the optimizer and the schedules are told to expect.
HINTS = ((4, 5, 6), (1, 1, 1), (64, 130, 48), (1000, 16, 300))


def batches(seeds, is_open):
    """The programs that can run together, by their seeds, each batch with its precision."""
    found = defaultdict(dict)
    for seed in seeds:
        program = open_program(seed) if is_open else random_program(seed)
        found[precision_of(seed), is_open and seed // BLOCK][seed] = program
    return [(precision, programs) for (precision, _), programs in found.items()]


def open_program(seed):
    """The program numbered `seed`, for `precision_of(seed)`."""
    rows, hints = (table[seed // BLOCK % len(table)] for table in (SIZES, HINTS))
    grower = OpenGrower(seed, [dict(zip(SYMBOLS, row, strict=True)) for row in rows])
    outputs = grower.grown()
    values = {placeholder("sizes", BOOL, (0, N, M, K)): [np.empty((0, *row), BOOL) for row in rows]}
    written = Graph((), tuple(outputs), tuple(grower.decided))
    values |= {x: grower.values[x] for x in written.terms if isinstance(x.op, ops.Input)}
    hinted = {s: replace(s, hint=hint).dim for s, hint in zip(SYMBOLS, hints, strict=True)}
    graph = replace(written, inputs=tuple(values)).specialized(hinted)
    values = dict(zip(graph.inputs, values.values(), strict=True))
    return Program(graph.outputs, values, graph.inputs[0], graph.sizes)


@cache
def _matches(rule, seed):
    search = Search(rule, seed, OPEN_EXTENTS)
    trials = zip(range(6), search.rewrites(150), strict=False)
    return [search.match(Choices(None, trial.script)) for _, trial in trials]


class OpenGrower(Grower):
    """Admits a term if a static grower does at each of the sizes. A value is one for each."""

    def __init__(self, seed, calls):
        super().__init__(seed)
        self.operators = Operators(self.choices, self.rng.choice(EXTENTS))
        self.calls = [(sizes, Grower(seed)) for sizes in calls]
        self.decided = []

    def grow(self):
        try:
            super().grow()
        except Undecided:
            return

    def _operator(self, kind):
        if kind is ops.Conv and (not self.made or self.rng.random() < 0.4):
            shape = (self.rng.choice((1, N)), *self.rng.choice([(M, K, 8), (8, M, K), (9, 9, 9)]))
            self.made.append(self._input(Wanted(TensorType(FLOAT32, shape))))
        if kind in (ops.Cast, ops.Position) and self.rng.random() < 0.4:
            count = self.rng.choice((N, M + K, K // 2))
            mask = self._input(Wanted(self.operators.tensor_type((1, 2)).with_dtype(BOOL)))
            return nonzero(mask, count) + size(count)
        if kind in (ops.Gather, ops.Slice, ops.Reshape) and self.made and self.rng.random() < 0.4:
            return self._selection(self.rng.choice(self.made))
        return super()._operator(kind)

    def _selection(self, x):
        """The parts of x along an axis that a mask keeps: data decides how many there are."""
        if not x.ndim:
            raise Unfit
        axis = self.rng.randrange(x.ndim)
        wanted = Wanted(TensorType(BOOL, (x.shape[axis],)))
        lines = x.moveaxis(axis, -1).reshape((-1, x.shape[axis]))
        is_exact = self.precision == "exact" and x.dtype != BOOL
        mask = lines.max(0) > 1 if is_exact else self._operand(wanted)
        total = mask.astype(INT64).sum()
        for term in postorder([total], self.values.__contains__):
            self._admit(term)
        count = Symbol(f"c{self.seed}_{len(self.decided)}", 0, x.shape[axis] + 1, hint=9)
        self.decided.append((count, total))
        for (sizes, _), value in zip(self.calls, self.values[total], strict=True):
            sizes[count] = int(value)
        return gather(x, nonzero(mask, count.dim), axis)

    def _match(self):
        matches = _matches(self.rng.choice(PLANTED), self.seed // 1000)
        return self.rng.choice(matches) if matches else None

    def _elements(self, tensor):
        return max(substitute(tensor.size, sizes) for sizes, _ in self.calls)

    def _input(self, wanted):
        if self._elements(wanted.type) > MAX_ELEMENTS or {*symbols_in(wanted.type.shape)} - {
            *SYMBOLS
        }:
            raise Unfit
        term = placeholder(f"x{self.seed}_{len(self.values)}", wanted.type.dtype, wanted.type.shape)
        data = self._data(wanted)
        for sizes, judge in self.calls:
            (static,) = specialized([term], sizes)
            judge.values[static] = array(wanted.specialized(sizes), data, self.data_rng)
        self._record(term)
        return term

    def _admit(self, term):
        for sizes, judge in self.calls:
            (static,) = specialized([term], sizes)
            if static not in judge.values:
                judge._admit(static)
        self._record(term)

    def _record(self, term):
        statics = ((specialized([term], sizes)[0], judge) for sizes, judge in self.calls)
        self.values[term] = [judge.values[static] for static, judge in statics]
