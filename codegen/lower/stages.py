"""Lowers the stages of a graph to nests, and gives every stored term a buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

from tensoregg.codegen.loops import affine
from tensoregg.codegen.loops.affine import Index, Var, loops_over
from tensoregg.codegen.loops.statements import Store
from tensoregg.codegen.loops.values import (
    Buffer,
    Load,
    Lookup,
    Register,
    Substitution,
    Value,
    apply,
    conjunction,
    is_positive,
    load,
    looked_up,
)
from tensoregg.codegen.lower import nests
from tensoregg.codegen.lower.calls import callee
from tensoregg.codegen.lower.elements import Elements, Indices
from tensoregg.codegen.lower.factors import factorize
from tensoregg.codegen.lower.forms import Form, generalized
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.lower.tables import ties
from tensoregg.errors import UnsupportedError
from tensoregg.ir import Fn, Graph, Term, ops, scalar
from tensoregg.ir.dims import Dim
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.fusion import Stage, partition, role_of, storage_of
from tensoregg.ir.ops.contractions import LowerMatMul
from tensoregg.ir.ops.foreign import OPERATIONS_PER_STEP, Foreign
from tensoregg.ir.ops.tuples import SortPairs, Tuple
from tensoregg.ir.precision import Precision
from tensoregg.ir.roundings import fusible_products
from tensoregg.ir.traits import Role
from tensoregg.machine.machine import Machine

Terms = tuple[Term, ...]
Buffers = Sequence[Buffer]
_Sorts = ops.Sort | SortPairs | ops.Partition


@dataclass(frozen=True)
class Lowered:
    nests: Mapping[Nest, Form]
    """In an order that they can run in."""
    arguments: Sequence[Buffer]
    """The caller's arrays: the inputs, the outputs, and the sizes that data decides."""
    constants: dict[Buffer, Term]
    kept: Sequence[Buffer] = ()
    """Other buffers that are read after these nests."""


def lower(graph: Graph, machine: Machine, precision: Precision) -> Lowered:
    lowering = Lowering(graph, machine, precision)
    for stage in partition(graph):
        lowering.nests += lowering.nests_of(stage)
    for output in (*graph.outputs, *(term for _, term in graph.sizes)):
        lowering.add_output(output)
    formed = generalized(lowering.nests, lowering.constants)
    return Lowered(formed, lowering.arguments, lowering.constants)


class Lowering:
    def __init__(self, graph: Graph, machine: Machine, precision: Precision) -> None:
        self.machine = machine
        self.folded = folded_terms(graph)
        self.fusible = set() if precision == "exact" else fusible_products(graph)
        self.ties = ties(graph, self.folded, machine)
        self.buffers: dict[Term, Buffer] = {}
        self.packed: dict[Term, Buffer] = {}
        self.nests: list[Nest] = []
        self.constants: dict[Buffer, Term] = {}
        self.arguments = [self.buffer(term) for term in graph.inputs]

    def buffer(self, term: Term) -> Buffer:
        if term not in self.buffers:
            self.buffers[term] = Buffer(term.dtype, term.size)
            if term in self.folded:
                self.constants[self.buffers[term]] = term
        return self.buffers[term]

    def add_output(self, output: Term) -> None:
        """Has a stage write straight into the caller's array, or else adds a copy."""
        stored = storage_of(output, self.folded)
        buffer = self.buffer(stored)
        if buffer in self.arguments or stored in self.folded:
            elements, buffer = Elements({stored: buffer}, ()), Buffer(output.dtype, output.size)
            if output.size != 0:
                self.nests.append(_map((output,), {buffer: stored}, elements))
        self.arguments.append(buffer)

    def nests_of(self, stage: Stage) -> list[Nest]:
        tied = {self.buffer(term): self.ties[term] for term in stage.reads if term in self.ties}

        def from_panels(read: Load) -> Value:
            tie = tied.get(read.buffer)
            return tie.read(self._folded_panels(tie.panels.term), read) if tie else read

        found = self._nests_of(stage)
        return [x.substituted(Substitution(on_load=from_panels)) for x in found] if tied else found

    def _folded_panels(self, panels: Term) -> Buffer:
        buffer = self.packed.setdefault(panels, Buffer(panels.dtype, panels.size))
        self.constants[buffer] = panels
        return buffer

    def _nests_of(self, stage: Stage) -> list[Nest]:
        elements, terms = self._elements(stage), tuple(stage.computed)
        results = [*map(self.buffer, stage.result.results)]
        if (anchor := stage.anchor) is None:
            return [_map(terms, {results[0]: stage.result}, elements)]
        if role_of(anchor) is Role.TILED:
            return self._contraction(stage, anchor, elements)
        if role_of(anchor) is Role.REDUCTION:
            return [_reduction(stage, anchor, results[0], elements)]
        return own_loops(anchor.op, terms, results, elements)

    def patch(self, stage: Stage) -> list[Nest]:
        """What an update in place stores, into a buffer that already holds its operand."""
        term, result, elements = stage.result, self.buffer(stage.result), self._elements(stage)
        if (patch := term.args[-1]).size == 0:
            return []
        if isinstance(op := term.op, ops.Scatter):
            return [_scattering(op, tuple(stage.computed), result, elements)]
        assert isinstance(op, ops.Update)
        axes, indices = loops_over(patch.shape)
        at = [i * step + start for i, step, start in zip(indices, op.steps, op.starts, strict=True)]
        store = Store(result, affine.flatten(at, term.shape), elements.at(patch, indices))
        return [Nest(terms=tuple(stage.computed), axes=axes, stores=(store,))]

    def check(self, stage: Stage) -> tuple[Nest, tuple[Buffer, ...]]:
        """The nest that stores a check's condition and the values it shows; and their places."""
        holds, *values = stage.result.args
        shown = {Buffer(value.dtype, 1): value for value in values}
        stored = {self.buffer(stage.result): holds} | shown
        return _map(tuple(stage.computed), stored, self._elements(stage)), tuple(shown)

    def _elements(self, stage: Stage) -> Elements:
        return Elements({term: self.buffer(term) for term in stage.reads}, self.fusible)

    def _contraction(self, stage: Stage, anchor: Term, elements: Elements) -> list[Nest]:
        """The contraction, after the nest that packs its second operand if it needs one."""
        factors = factorize(anchor, elements, self.constants, self.machine)
        if factors is None:
            nest = _reduction(stage, anchor, self.buffer(stage.result), elements)
            rows, columns = anchor.shape[-2:]
            if isinstance(columns, Dim) and (rows == 1 or isinstance(rows, Dim)):
                return [nest]  # in the order that blocks of rows need
            # Dot products, columns outermost, so that each is fetched once for all the rows.
            return [replace(nest, axes=(*nest.axes[-1:], *nest.axes[:-1]))]
        before: list[Nest] = []
        for panels in (panels.term for panels in factors.panels):
            if factors.is_folded:
                self._folded_panels(panels)
            elif panels not in self.packed:
                self.packed[panels] = buffer = Buffer(panels.dtype, panels.size)
                before.append(_map((panels,), {buffer: panels}, elements))
        homes = {panels.stand_in: self.packed[panels.term] for panels in factors.panels}
        housed = Substitution(
            on_load=lambda x: x.moved(homes.get(x.buffer, x.buffer), x.index, x.conditions)
        )
        total = Register.fresh(anchor.dtype)
        store = _epilogue(stage, factors.indices, total, self.buffer(stage.result), elements)
        tiled = nests.Contraction(
            terms=tuple(stage.computed),
            axes=factors.axes,
            inner=factors.inner,
            operands=tuple(map(housed, (factors.first, factors.second, *factors.others))),
            stores=(store,),
            lane=factors.axes[-1],
            width=factors.tile.width,
            fn=Fn.ADD,
            total=total,
            vectors=factors.tile.vectors,
            packed=bool(factors.panels),
            registers=factors.tile.registers,
            bytewise=factors.bytewise,
            row=factors.indices[-2] if isinstance(anchor.op, LowerMatMul) else None,
        )
        return [*before, tiled]


def copying(target: Buffer, source: Buffer) -> Nest:
    axes, (index,) = loops_over([target.size])
    store = Store(target, index, load(source, index))
    return Nest(terms=(scalar(0, target.dtype, [target.size]),), axes=axes, stores=(store,))


def _map(terms: Terms, stored: Mapping[Buffer, Term], elements: Elements) -> Nest:
    """The nest that fills each buffer with its term. The terms have one shape."""
    (shape,) = {term.shape for term in stored.values()}
    axes, indices = loops_over(shape)
    offset = affine.flatten(indices, shape)
    stores = (Store(buffer, offset, elements.at(term, indices)) for buffer, term in stored.items())
    return Nest(terms=terms, axes=axes, stores=tuple(stores))


def _reduction(stage: Stage, anchor: Term, result: Buffer, elements: Elements) -> Nest:
    (axes, indices), (inner, steps) = loops_over(anchor.shape), loops_over(anchor.traits.summed)
    total = Register.fresh(anchor.dtype)
    return nests.Reduction(
        terms=tuple(stage.computed),
        axes=axes,
        inner=inner,
        operands=elements.reduced(anchor, indices, steps),
        stores=(_epilogue(stage, indices, total, result, elements),),
        fn=anchor.op.fn if isinstance(anchor.op, ops.Reduce) else Fn.ADD,
        total=total,
    )


def _epilogue(
    stage: Stage, indices: Indices, total: Value, result: Buffer, elements: Elements
) -> Store:
    """The store of the stage's result, from the element of its anchor at `indices`."""
    assert stage.anchor is not None
    places = {stage.anchor: indices}
    elements.assume(stage.anchor, indices, total)
    for term in stage.epilogue:
        at = next(places[arg] for arg in term.args if arg in places)
        value = elements.at(term.args[0], at) if term.traits.keeps_rows else elements.at(term, at)
        match term.op:
            case ops.Reshape():
                at = affine.reshape(at, term.args[0].shape, term.shape)
            case ops.Transpose(permutation):
                at = tuple(at[axis] for axis in permutation)
        places[term] = at
        elements.assume(term, at, value)
    at = places[stage.result]
    return Store(result, affine.flatten(at, stage.result.shape), elements.at(stage.result, at))


@singledispatch
def own_loops(op: ops.Op, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    """The nests that fill `results` with the last of `terms`. Each opaque operator has its own."""
    raise UnsupportedError(
        f"{op.label} has no lowering. Register one for {type(op).__name__} with `stages.own_loops`."
    )


@own_loops.register
def _side_by_side(_: Tuple, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    return [_map(terms, dict(zip(results, terms[-1].args, strict=True)), elements)]


@own_loops.register
def _checked(_: ops.Position, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    return [_map(terms, {results[0]: terms[-1]}, elements)]


@own_loops.register
def _scan(op: ops.Scan, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    total = Register.fresh(terms[-1].dtype)
    loops = _along(op.axis, terms, {results[0]: total}, elements)
    return [nests.Scan(**loops, fn=op.fn, total=total)]


@own_loops.register
def _sort(op: _Sorts, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    x = terms[-1].args[0]
    key, position = Register.fresh(x.dtype), Register.fresh(INT64)
    found = [key, position] if isinstance(op, SortPairs) else [position if op.positions else key]
    before, loops = _along_rows(terms, dict(zip(results, found, strict=True)), elements)
    wanted = op.spans if isinstance(op, ops.Partition) else ((0, x.shape[-1]),)
    return [*before, nests.Sorting(**loops, key=key, position=position, wanted=wanted)]


@own_loops.register
def _search(op: ops.ArgReduce, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    before, loops = _along_rows(terms, {}, elements)
    axes, position = loops["axes"], Register.fresh(INT64)
    row = affine.flatten([var.index for var in axes], [var.extent for var in axes])
    loops["stores"] = (Store(results[0], row, position),)
    return [*before, nests.Searching(**loops, position=position, fn=op.fn)]


def _along_rows(
    terms: Terms, found: dict[Buffer, Register], elements: Elements
) -> tuple[list[Nest], Any]:
    """`_along` the last axis, after the map that stores the operand unless it lies in rows."""
    x = terms[-1].args[0]
    loops = _along(x.ndim - 1, terms, found, elements)
    (read,) = loops["operands"]
    is_plain = isinstance(read, Load) and not read.conditions and not any(looked_up(read.index))
    if is_plain and all(read.index.stride(var) == 1 for var in loops["inner"]):
        return [], loops
    buffer = Buffer(x.dtype, x.size)
    copy = _map(terms[:-1] or (x,), {buffer: x}, elements)
    return [copy], _along(x.ndim - 1, terms[-1:], found, Elements({x: buffer}, ()))


def _along(axis: int, terms: Terms, found: dict[Buffer, Register], elements: Elements) -> Any:
    """The fields of a nest that runs along `axis` of an operand, and stores what it `found`."""
    x = terms[-1].args[0]
    variables, indices = loops_over(x.shape)
    inner, offset = tuple(indices[axis].variables), affine.flatten(indices, x.shape)
    return {
        "terms": terms,
        "axes": tuple(var for var in variables if var not in inner),
        "inner": inner,
        "operands": (elements.at(x, indices),),
        "stores": tuple(Store(buffer, offset, value) for buffer, value in found.items()),
    }


@own_loops.register
def _scatter(op: ops.Scatter, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    """A copy of the operand, and then the updates, row by row."""
    (x, _, updates), (result,) = terms[-1].args, results
    copy = _map(terms[:-1] or (x,), {result: x}, elements)
    return [copy] if updates.size == 0 else [copy, _scattering(op, terms[-1:], result, elements)]


def _scattering(op: ops.Scatter, terms: Terms, result: Buffer, elements: Elements) -> Nest:
    x, positions, updates = terms[-1].args
    (axes, indices), (inner, steps) = loops_over(x.shape[1:]), loops_over(positions.shape)
    row = Lookup(elements.at(positions, steps), x.shape[0]).index
    offset, value = affine.flatten((row, *indices), x.shape), elements.at(updates, steps + indices)
    has_rows = conjunction([is_positive(x.shape[0])]) or ()
    if op.fn is not None:
        value = apply(op.fn, load(result, offset, has_rows), value)
    stores = (Store(result, offset, value, has_rows),)
    return nests.Scatter(terms=terms, axes=axes, inner=inner, stores=stores)


@own_loops.register
def _nonzero(_: ops.Nonzero, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    """A search of the mask, after a map that stores it if it is not stored."""
    mask = terms[-1].args[0]
    buffer, before = _stored(mask, terms[:-1], elements)
    at, found = Var.fresh(mask.size), Store(results[0], Index.of(0), Register.fresh(INT64))
    operands = (load(buffer, at.index),)
    search = nests.Finding(
        terms=terms[-1:], axes=(), inner=(at,), operands=operands, stores=(found,)
    )
    return [*before, search]


@own_loops.register
def _called(op: Foreign, terms: Terms, results: Buffers, elements: Elements) -> list[Nest]:
    operands = terms[-1].args
    stored, types = {x: _stored(x, (x,), elements) for x in operands}, [x.type for x in operands]
    function, sizes = callee(op, *types)
    call = nests.Calling(
        terms=terms[-1:],
        axes=(),
        inner=(Var.fresh(op.operations(*types) // OPERATIONS_PER_STEP + 2),),
        stores=tuple(Store(y, Index.of(0), Register.fresh(y.dtype)) for y in results),
        function=function,
        arguments=tuple(stored[x][0] for x in operands),
        sizes=sizes,
    )
    return [*(nest for _, before in stored.values() for nest in before), call]


def _stored(x: Term, terms: Terms, elements: Elements) -> tuple[Buffer, list[Nest]]:
    """The buffer that holds `x`, and if none does yet, the map that fills a new one."""
    x = storage_of(x, set(elements.buffers))
    if x in elements.buffers:
        return elements.buffers[x], []
    buffer = Buffer(x.dtype, x.size)
    return buffer, [_map(terms, {buffer: x}, elements)] if x.size != 0 else []
