"""Lowers a graph with loops, branches, checks or overwritten arguments to a tree of kernels."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tensoregg.codegen.control.facts import facts_of, without_settled_checks
from tensoregg.codegen.control.ordering import ordered
from tensoregg.codegen.control.pace import machine_for, pays_abreast
from tensoregg.codegen.control.serial import with_serial_parts
from tensoregg.codegen.control.tree import (
    Abreast,
    Block,
    Choice,
    Copy,
    Item,
    Let,
    Patch,
    Program,
    Repeat,
    Test,
    kernels_in,
)
from tensoregg.codegen.control.waves import with_waves
from tensoregg.codegen.inplace import coalesced
from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.forms import Form, generalized
from tensoregg.codegen.lower.legalize import legalize_in_place
from tensoregg.codegen.lower.nests import (
    Contraction,
    Nest,
    Reduction,
    Scan,
    Scatter,
    Searching,
    Sorting,
)
from tensoregg.codegen.lower.stages import Lowered, Lowering, copying
from tensoregg.codegen.schedule.kernels import Kernel, Scheduler
from tensoregg.ir import Graph, If, Term, While, ops
from tensoregg.ir.agenda import Item as Agendum
from tensoregg.ir.agenda import guarded, sizes_needed, with_ranges_checked
from tensoregg.ir.control import Control, graphs_in
from tensoregg.ir.dims import MAX_EXTENT, Symbol, symbols_in
from tensoregg.ir.fusion import Stage, partition, storage_of
from tensoregg.ir.overwriting import InPlace
from tensoregg.ir.precision import Precision
from tensoregg.machine.machine import Machine

# The nests that call nothing outside the program, so that any thread can run them.
_SELF_CONTAINED = {Nest, Reduction, Scan, Scatter, Contraction, Searching, Sorting}


def is_structured(graph: Graph) -> bool:
    """Whether it is more than kernels in a row."""
    return bool(graph.aliases) or any(isinstance(t.op, Control | ops.Check) for t in graph.terms)


def structured(graph: Graph, machine: Machine, precision: Precision) -> Program:
    decided = () if _only_steer(graph) else tuple(dict(graph.sizes))
    inputs = [Buffer(x.dtype, x.size) for x in graph.inputs]
    types = tuple(term.type for term in (*graph.outputs, *dict(graph.sizes).values()))
    outputs = [Buffer(x.dtype, x.size) for x in types[: len(graph.outputs) + len(decided)]]
    builder = _Builder(machine, precision, [*inputs, *outputs])
    sizes = dict(zip(decided, outputs[len(graph.outputs) :], strict=True))
    heirs = {output: inputs[x] for output, x in graph.aliases}
    targets = [heirs.get(i, output) for i, output in enumerate(outputs[: len(graph.outputs)])]
    block = builder.block(graph if decided else with_ranges_checked(graph), inputs, targets, sizes)
    fixed = [*inputs, *outputs, *builder.constants]
    block, shared = coalesced(block, fixed, heirs.values(), builder.copier)
    segments = list(_segments(graph.symbols, block)) if decided else [(graph.symbols, block)]
    program = Program(
        segments,
        builder.arguments,
        builder.constants,
        types[: len(outputs)],
        decided,
        shared=shared,
        graphs=builder.graphs,
    )
    return with_serial_parts(with_waves(program, machine))


@dataclass(frozen=True)
class _Surroundings:
    """What the loops and branches around a body say of it."""

    is_repeated: bool = False
    facts: tuple[int, ...] = ()
    """Sizes that are not negative there."""
    unforeseen: tuple[Symbol, ...] = ()
    """The sizes that they read from data."""


class _Builder:
    def __init__(self, machine: Machine, precision: Precision, arguments: Sequence[Buffer]) -> None:
        self.machine, self.precision, self.arguments = machine, precision, arguments
        self.constants: dict[Buffer, Term] = {}
        self.graphs: list[Graph] = []
        self._around, self._scheduler = _Surroundings(), Scheduler()

    def block(
        self,
        written: Graph,
        inputs: Sequence[Buffer],
        targets: Sequence[Buffer],
        decided: dict[Symbol, Buffer] | None = None,
    ) -> Block:
        """Computes a graph's outputs into `targets`. The caller reads the `decided` sizes."""
        graph = legalize_in_place(written)
        self.graphs.append(graph)
        lowering = Lowering(graph, self.machine, self.precision)
        lowering.constants = self.constants
        lowering.buffers |= dict(zip(graph.inputs, inputs, strict=True))
        parts = list(self._parts(graph, lowering, decided or {}))
        sources = [_held(output, lowering) for output in graph.outputs[: len(targets)]]
        kept = [_held(root, lowering) for root in graph.roots]
        kept += (b for part in parts if isinstance(part, Test) for b in part.values)
        return (*self._scheduled(parts, kept), *self._all_at_once(targets, sources))

    def copier(self, copy: Copy) -> list[Kernel]:
        return self._kernels([copying(copy.target, copy.source)], [copy.target], is_repeated=True)

    def _parts(
        self, graph: Graph, lowering: Lowering, decided: dict[Symbol, Buffer]
    ) -> Iterator[Nest | Item]:
        needed, known = sizes_needed(graph), 0
        waiting: list[Let] = []  # the caller is asked for as many sizes at once as it can be
        shown: dict[Term, tuple[Buffer, ...]] = {}
        gathers = self.machine.threads > 1 and not self._around.is_repeated
        for task in ordered(graph, partition(graph), gathers=gathers):
            if isinstance(task, Agendum):
                value = _held(task.term, lowering)
                if task.symbol is None and isinstance(check := task.term.op, ops.Check):
                    yield Test(value, check.failure, shown[task.term])
                elif task.symbol in decided:
                    yield Copy(decided[task.symbol], value)
                    waiting.append(Let(task.symbol, decided[task.symbol]))
                elif task.symbol is not None:
                    yield Let(task.symbol, value)
                continue
            stages = (task,) if isinstance(task, Stage) else task
            # A size may fail the call, so an argument can be overwritten only after it is read.
            overwrites = graph.aliases and any(isinstance(s.result.op, InPlace) for s in stages)
            if overwrites or max(needed[stage.result] for stage in stages) > known:
                yield from waiting
                waiting, known = [], known + len(waiting)
            if not isinstance(task, Stage):
                for first in range(0, len(task), self.machine.threads):
                    some = task[first : first + self.machine.threads]
                    yield from self._loops([stage.result for stage in some], lowering)
                continue
            match task.result.op:
                case Control():
                    yield from self._control(task.result, lowering)
                case InPlace():
                    yield from self._patch(task, lowering)
                case ops.Check():
                    nest, shown[task.result] = lowering.check(task)
                    yield nest
                case _:
                    yield from lowering.nests_of(task)
        yield from waiting

    def _control(self, term: Term, lowering: Lowering) -> Iterator[Item]:
        operands = [_held(arg, lowering) for arg in term.args]
        results = [lowering.buffer(result) for result in term.results]
        if isinstance(op := term.op, If):
            then, otherwise = (
                self._body(body, operands[1:], results, facts_of(term.args[0], holds=holds))
                for body, holds in zip(op.bodies, (True, False), strict=True)
            )
            yield Choice(operands[0], then, otherwise)
            return
        assert isinstance(op, While)
        yield from self._all_at_once(results, operands[: op.carried])
        body = self._body(op.body, [*results, *operands[op.carried :]], results, is_repeated=True)
        yield Repeat(op.index, body, results[0] if op.is_conditional else None, op.runs)

    def _loops(self, terms: Sequence[Term], lowering: Lowering) -> Iterator[Item]:
        """Loops of which none needs another, abreast if that pays."""
        machine, lowered = self.machine, len(self.graphs)
        self.machine = replace(machine, threads=1)
        items = [item for term in terms for item in self._control(term, lowering)]
        self.machine = machine
        loops = [item for item in items if isinstance(item, Repeat)]
        kinds = {type(nest) for kernel in kernels_in(loops) for nest in kernel.nests}
        if kinds <= _SELF_CONTAINED and pays_abreast(loops, machine):
            yield from (item for item in items if not isinstance(item, Repeat))
            yield Abreast(tuple((loop,) for loop in loops))
            return
        del self.graphs[lowered:]
        for term in terms:
            yield from self._control(term, lowering)

    def _body(
        self,
        body: Graph,
        inputs: Sequence[Buffer],
        targets: Sequence[Buffer],
        facts: Sequence[int] = (),
        *,
        is_repeated: bool = False,
    ) -> Block:
        outer = self._around
        self._around = _Surroundings(
            outer.is_repeated or is_repeated,
            (*outer.facts, *facts),
            (*outer.unforeseen, *dict(body.sizes)),
        )
        checked = without_settled_checks(guarded(body), self._around.facts)
        block, self._around = self.block(checked, inputs, targets), outer
        return block

    def _patch(self, stage: Stage, lowering: Lowering) -> Iterator[Item]:
        target, original = lowering.buffer(stage.result), _held(stage.result.args[0], lowering)
        yield from self._copy(target, original)
        for kernel in self._kernels(lowering.patch(stage), [target]):
            yield Patch(kernel, target, original)

    def _all_at_once(self, targets: Sequence[Buffer], sources: Sequence[Buffer]) -> Iterator[Item]:
        """Copies, of which one's target may be another's source."""
        pairs = [(y, x) for y, x in zip(targets, sources, strict=True) if y is not x]
        aside = {x: Buffer(x.dtype, x.size) for _, x in pairs if x in targets}
        for target, source in [*zip(aside.values(), aside, strict=True), *pairs]:
            is_setting_aside = aside.get(source) is target
            yield from self._copy(target, source if is_setting_aside else aside.get(source, source))

    def _copy(self, target: Buffer, source: Buffer) -> list[Item]:
        """Sizes that are only required to be equal cannot stand for each other."""
        if target.size == 0:
            return []
        copy = Copy(target, source)
        return [copy] if target.size == source.size else [*self.copier(copy)]

    def _scheduled(self, parts: Sequence[Nest | Item], kept: Sequence[Buffer]) -> Iterator[Item]:
        """The parts, with kernels for each run of nests."""
        nests = [part for part in parts if isinstance(part, Nest)]
        # All runs at once: where updates part a model's layers, no one run has many versions.
        formed = dict(zip(nests, generalized(nests, self.constants).items(), strict=True))
        nests += (nest for part in parts if isinstance(part, Patch) for nest in part.kernel.nests)
        readers = _readers(nests) + Counter(kept)
        for are_nests, run in itertools.groupby(parts, lambda part: isinstance(part, Nest)):
            some = list(run)
            yield from (part for part in some if not isinstance(part, Nest))
            if are_nests:
                own = [part for part in some if isinstance(part, Nest)]
                inside, results = _readers(own), (b for nest in own for b in nest.results)
                outlasting = [b for b in results if readers[b] > inside[b]]
                yield from self._of_forms(dict(map(formed.__getitem__, own)), outlasting)

    def _kernels(
        self, nests: Sequence[Nest], kept: Sequence[Buffer], *, is_repeated: bool = False
    ) -> list[Kernel]:
        return self._of_forms(generalized(nests, self.constants), kept, is_repeated=is_repeated)

    def _of_forms(
        self, nests: dict[Nest, Form], kept: Sequence[Buffer], *, is_repeated: bool = False
    ) -> list[Kernel]:
        lowered = Lowered(nests, self.arguments, self.constants, kept)
        is_repeated, unforeseen = is_repeated or self._around.is_repeated, self._around.unforeseen
        return self._scheduler.schedule(
            lowered, machine_for([*nests], self.machine, unforeseen, is_repeated=is_repeated)
        )


def _held(term: Term, lowering: Lowering) -> Buffer:
    return lowering.buffer(storage_of(term, lowering.folded))


def _readers(nests: Iterable[Nest]) -> Counter[Buffer]:
    return Counter(buffer.whole for nest in nests for buffer in nest.reads)


def _only_steer(graph: Graph) -> bool:
    """Whether the sizes that data decides are counts and positions, which need no memory."""
    decided = set(dict(graph.sizes))
    if any(symbol.parts != (0, MAX_EXTENT) for symbol in decided):
        return False
    used = [condition.difference for condition in graph.requirements]
    for term in (term for inner in graphs_in(graph) for term in inner.terms):
        used += term.shape
    # A symbol's memory is planned from its range.
    pending = set(symbols_in(used))
    while pending and pending.isdisjoint(decided):
        pending = set(symbols_in(end for symbol in pending for end in symbol.parts))
    return not pending


def _segments(
    given: tuple[Symbol, ...], block: Block
) -> Iterator[tuple[tuple[Symbol, ...], Block]]:
    """The block, cut where it reads sizes."""
    symbols, items = given, list[Item]()
    for are_sizes, run in itertools.groupby(block, lambda item: isinstance(item, Let)):
        if are_sizes:
            yield symbols, tuple(items)
            symbols, items = tuple(item.symbol for item in run if isinstance(item, Let)), []
        else:
            items += run
    yield symbols, tuple(items)
