"""Seeded random programs of every operator and dtype, with values for their inputs.

A program grows by one operator at a time, or by a whole match of some rule's pattern, on terms that
it already has. It is evaluated as it grows, and a term whose value no precision would promise, such
as the floor of a sum, is left out.
"""

import random
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tensoregg.errors import DTypeError, OutOfRangeError, ShapeError
from tensoregg.ir import Fn, Graph, Term, interpreter, ops, postorder
from tensoregg.ir.binding import bind
from tensoregg.ir.build import iota, placeholder
from tensoregg.ir.dims import Symbol
from tensoregg.ir.dtypes import FLOAT32
from tensoregg.ir.ops.foreign import Solve
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.ir.types import TensorType
from tensoregg.rules import DEFAULT
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.operators import Operators, Wanted, map_operands
from tensoregg.rules.checker.search import EXTENTS as SMALL_EXTENTS
from tensoregg.rules.checker.search import Search
from tensoregg.rules.checker.values import Data, array, random_constant, random_scalar
from tests.soundness.oracle import JUMPS, evaluate, fn_of, is_step, is_sum, may_move, rounds

# From empty and unit axes to primes, and lengths on both sides of a vector and of a register tile.
EXTENTS = (
    (0, 1, 2, 3),
    (1, 2, 3, 5),
    (2, 3, 4, 7),
    (1, 4, 8, 9, 13),
    (2, 3, 15, 16, 17),
    (1, 3, 12, 31, 33),
    (1, 2, 5, 64, 67),
    (1, 7, 48, 130, 257),
    (1, 2, 3, 521, 4099),
)
MAX_ELEMENTS, MAX_PRODUCTS = 150_000, 20_000_000
# Beyond this, the rounding of one element would hide an error in any other.
MAX_MAGNITUDE = 1e5

KINDS = [
    *[ops.Map] * 28,
    *[ops.Reduce, ops.MatMul, ops.Conv] * 2,
    *[ops.Reduce, ops.MatMul, ops.Conv, ops.Transpose, ops.Reshape, ops.Slice] * 3,
    *[ops.Cast, ops.Broadcast, ops.Pad, ops.Concat, ops.Windows, ops.Gather] * 2,
    *[ops.Update, ops.Scatter, ops.Position, ops.ArgReduce, ops.Scan, ops.Sort, ops.Combine],
]
PLANTED = [rule for rule in DEFAULT if rule.numerics != "finite"]


@dataclass(frozen=True)
class Call:
    """A program at fixed sizes, with its arguments."""

    graph: Graph
    arguments: tuple[np.ndarray, ...]
    sizes: dict[Symbol, int]

    @property
    def inputs(self):
        return dict(zip(self.graph.inputs, self.arguments, strict=True))

    @property
    def where(self):
        return "".join(f", {symbol} = {value}" for symbol, value in self.sizes.items())


@dataclass(frozen=True)
class Program:
    outputs: tuple[Term, ...]
    values: dict[Term, list[np.ndarray]]
    """For each input, its argument in each call."""
    binder: Term | None = None
    """If sizes are open: an empty input that has every symbol as an extent."""
    decided: tuple[tuple[Symbol, Term], ...] = ()

    @cached_property
    def graph(self):
        used = {self.binder, *postorder([*self.outputs, *dict(self.decided).values()])}
        return Graph(tuple(x for x in self.values if x in used), self.outputs, self.decided)

    @cached_property
    def calls(self):
        calls = []
        for i in range(len(self.values[self.binder]) if self.binder else 1):
            arguments = tuple(self.values[x][i] for x in self.graph.inputs)
            sizes = bind(self.graph, [x.shape for x in arguments])
            known = dict(zip(self.graph.inputs, arguments, strict=True))
            for symbol, term in self.decided:
                sizes[symbol] = int(interpreter.evaluate([term], known, sizes)[0])
            calls.append(Call(self.graph.specialized(sizes), arguments, sizes))
        return calls

    def only(self, *outputs):
        """The part of the program that computes `outputs`."""
        return replace(self, outputs=outputs)


def together(programs):
    """One program that computes all of `programs`, so that they share a run of the C compiler."""
    first, *_ = programs = list(programs)
    values = {term: value for program in programs for term, value in program.values.items()}
    outputs = tuple(term for program in programs for term in program.outputs)
    return Program(outputs, values, first.binder, sum((p.decided for p in programs), ()))


def precision_of(seed):
    return "exact" if seed % 3 == 0 else "default"


def random_program(seed):
    """The program numbered `seed`, for `precision_of(seed)`."""
    grower = Grower(seed)
    outputs = grower.grown()
    inputs = {t: [grower.values[t]] for t in postorder(outputs) if isinstance(t.op, ops.Input)}
    return Program(tuple(outputs), inputs)


@cache
def _matches(rule, seed):
    return list(zip(range(6), Search(rule, seed, SMALL_EXTENTS).rewrites(300), strict=False))


class Unfit(Exception):
    """The term that was drawn cannot join the program."""


class Grower:
    def __init__(self, seed):
        self.seed, self.precision = seed, precision_of(seed)
        self.rng, self.data_rng = random.Random(seed), np.random.default_rng(seed)
        self.choices = Choices(self.rng)
        self.operators = Operators(self.choices, self.rng.choice(EXTENTS))
        # Planted matches are small, so half the programs have none, and grow large.
        self.planting = self.rng.choice((0, 0.3))
        specials = [Data.NANS, Data.INFINITIES] if self.precision == "exact" else [Data.NANS]
        self.special = self.rng.choice([Data.ORDINARY] * 4 + specials)
        self.values, self.made, self.moving, self.any_zero = {}, [], set(), set()

    def grown(self):
        """The outputs of a whole program."""
        length = self.rng.randint(3, 16)
        for _ in range(20 * length):
            if len(self.made) < length:
                self.grow()
        used = {arg for term in postorder(self.made) for arg in term.args}
        return [term for term in self.made if term not in used or self.rng.random() < 0.1]

    def grow(self):
        try:
            planting = self.rng.random() < self.planting
            terms = self._planted() if planting else [self._operator(self.rng.choice(KINDS))]
            for term in postorder(terms, self.values.__contains__):
                if term not in self.values:
                    self._admit(term)
        except (Unfit, ShapeError, DTypeError, OutOfRangeError):
            return
        self.made += [term for term in terms if term not in self.made and not term.is_constant]

    def _operator(self, kind):
        rng, operators = self.rng, self.operators
        if self.made and rng.random() < 0.92:
            x = rng.choice(self.made[-2:] if rng.random() < 0.7 else self.made)
        elif kind is ops.Conv:
            shape = (rng.choice((1, 1, 2)), *(rng.choice((3, 8, 9, 14, 16, 35)) for _ in range(3)))
            x = self._input(Wanted(TensorType(FLOAT32, shape)))
        else:
            x = self._input(Wanted(operators.tensor_type((0, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5))))
        if kind is ops.Map:
            fn = operators.fn(x.dtype)
            wanted = map_operands(fn, x.type)
            place = rng.choice([i for i, w in enumerate(wanted) if w.type == x.type])
            operands = (x if i == place else self._operand(w) for i, w in enumerate(wanted))
            return Term(ops.Map(fn), *operands)
        op = operators.operator(kind, x.type)
        if kind is ops.Position:
            x = self._input(Wanted(x.type.with_dtype(np.dtype("int32")), op.extent))
        others = operators.other_operands(op, x.type, rng.randint(0, 3))
        return Term(op, x, *map(self._operand, others))

    def _planted(self):
        """A match of some rule, with this program's terms for its inputs wherever they fit."""
        if (trial := self._match()) is None:
            raise Unfit
        operands = {term: self._operand(wanted) for term, wanted in trial.inputs.items()}
        return Graph((), trial.before).rewritten(lambda term: operands.get(term, term)).outputs

    def _match(self):
        matches = _matches(self.rng.choice(PLANTED), self.seed // 1000)
        return self.rng.choice(matches)[1] if matches else None

    def _elements(self, tensor):
        return tensor.size

    def _operand(self, wanted):
        tensor, roll = wanted.type, self.rng.random()
        if self._elements(tensor) > MAX_ELEMENTS:
            raise Unfit
        fitting = [term for term in self.values if term.type == tensor]
        if wanted.indexes is None:
            if fitting and roll < 0.35:
                return self.rng.choice(fitting)
            if roll < 0.45:
                return random_scalar(tensor, self.choices)
            if roll < 0.48 and tensor.ndim:
                return iota(tensor.shape[-1]).astype(tensor.dtype).broadcast_to(tensor.shape)
            if roll < 0.6:
                shape = tuple(self.rng.choice((1, n)) for n in tensor.shape)
                return self._input(Wanted(tensor.with_shape(shape))).broadcast_to(tensor.shape)
        return random_constant(wanted, self.choices) if roll > 0.75 else self._input(wanted)

    def _input(self, wanted):
        if wanted.type.size > MAX_ELEMENTS:
            raise Unfit
        name = f"x{self.seed}_{len(self.values)}"
        term = placeholder(name, wanted.type.dtype, wanted.type.shape)
        self.values[term] = array(wanted, self._data(wanted), self.data_rng)
        return term

    def _data(self, wanted):
        floats = [Data.ORDINARY, Data.ORDINARY, Data.WHOLE, self.special]
        return self.rng.choice(floats if wanted.type.dtype.kind == "f" else list(Data))

    def _admit(self, term):
        if isinstance(term.type, TupleType) or isinstance(term.op, Solve):
            raise Unfit  # a rule's loop or factorization, whose error the oracle cannot bound
        if term.size > MAX_ELEMENTS or self._products(term) > MAX_PRODUCTS:
            raise Unfit
        moved, zeros = (marked.intersection(term.args) for marked in (self.moving, self.any_zero))
        sees_zero_sign = fn_of(term) in (*JUMPS, Fn.DIV, Fn.POW) and any(
            (self.values[x] == 0).any() for x in zeros
        )
        if (is_step(term) and moved) or sees_zero_sign:
            raise Unfit
        if fn_of(term) in JUMPS and any(map(rounds, postorder(term.args))):
            raise Unfit
        value = evaluate(term, self.values)
        moves = moved or self._may_move(term)
        if (moves or (rounds(term) and self.precision != "exact")) and not self._tame(term, value):
            raise Unfit
        self.values[term] = value
        if moves:
            self.moving.add(term)
        if term.dtype.kind == "f" and (moves or zeros or fn_of(term) in (Fn.MAX, Fn.MIN)):
            self.any_zero.add(term)

    def _may_move(self, term):
        return may_move(term, self.precision)

    def _tame(self, term, value):
        """Whether the term is far from overflow, and from the infinities that rules may trade."""
        for x in [value, *(self.values[arg] for arg in term.args if arg.dtype.kind == "f")]:
            largest = abs(x).max(where=np.isfinite(x), initial=0)
            if largest > min(MAX_MAGNITUDE, float(np.finfo(x.dtype).max) / 64):
                return False
            if self.precision != "exact" and np.isinf(x).any():
                return False
        if is_sum(term) and fn_of(term) is Fn.MUL:
            factors = self.values[term.args[-1]]
            return factors.size <= 16 * max(value.size, 1) and not np.isinf(factors).any()
        return True

    @staticmethod
    def _products(term):
        return (
            term.size * term.args[1].size ** 0.5
            if isinstance(term.op, ops.MatMul | ops.Conv)
            else 0
        )
