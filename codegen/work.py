"""The least that each kernel has to do: its arithmetic, and the bytes that it moves."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tensoregg.codegen.control.tree import Program, Serial, units_in, with_runs
from tensoregg.codegen.loops.values import Buffer, Load
from tensoregg.codegen.schedule.kernels import Kernel
from tensoregg.ir import Term
from tensoregg.ir.dims import Sizes
from tensoregg.ir.encodings import byte_kinds
from tensoregg.ir.fusion import Stage, partition, role_of
from tensoregg.ir.hinted import Hinted
from tensoregg.ir.traits import Role


@dataclass(frozen=True)
class Work:
    stages: tuple[tuple[Stage, float], ...]
    """The stages that end in this kernel, and how often each runs. Packing and copying are none."""
    operations: Mapping[str, float]
    """By the multiply-add unit that bounds them: "float32", "float64" or "int8"."""
    weight_bytes: int
    data_bytes: int
    """Of arguments and of other kernels' results. What stays in a block's scratch is left out."""
    passed: tuple[int, ...]
    """The bytes of each load and store that do stay there."""


def work_of_each(program: Program, constants: Collection[Buffer], sizes: Sizes) -> list[Work]:
    """The work of one call of each unit, at these sizes."""
    hinted = Hinted(sizes)
    waiting: dict[Term, list[Stage]] = defaultdict(list)
    for stage in (stage for graph in program.graphs for stage in partition(hinted.graph(graph))):
        waiting[stage.result].append(stage)
    works = []
    for unit in units_in(program.block):
        stages: list[tuple[Stage, float]] = []
        touched, passed = Counter[Buffer](), list[int]()
        for kernel, times in with_runs(unit.body if isinstance(unit, Serial) else [unit]):
            if isinstance(kernel, Kernel):
                ending = (waiting[hinted.term(nest.terms[-1])] for nest in kernel.nests)
                stages += ((same.pop(), times) for same in ending if same)
                passed += map(hinted.extent, passed_in_blocks(kernel))
                reached = _bytes_touched(kernel, hinted.extent)
                touched.update({buffer: int(n * times) for buffer, n in reached.items()})
        weights = sum(nbytes for buffer, nbytes in touched.items() if buffer in constants)
        data = touched.total() - weights
        works.append(Work(tuple(stages), _operations(stages), weights, data, tuple(passed)))
    return works


def passed_in_blocks(kernel: Kernel) -> list[int]:
    """The size of each result that the kernel never holds whole, for each nest that moves it."""
    moved = (buffer for nest in kernel.nests for buffer in (*nest.reads, *nest.results))
    return [buffer.nbytes for buffer in moved if buffer.whole not in kernel.buffers]


def _operations(stages: Sequence[tuple[Stage, float]]) -> dict[str, float]:
    operations: dict[str, float] = {}
    for stage, runs in stages:
        for term, evaluations in stage.computed.items():
            if count := runs * term.traits.operations * min(evaluations, term.size):
                operations[_unit(term)] = operations.get(_unit(term), 0.0) + count
    return operations


def _unit(term: Term) -> str:
    if term.args[-1].dtype.itemsize == 1 or (role_of(term) is Role.TILED and byte_kinds(term)):
        return "int8"
    return "float64" if term.args[-1].dtype.itemsize == 8 else "float32"


def _bytes_touched(kernel: Kernel, typical: Callable[[int], int]) -> dict[Buffer, int]:
    """Each element counts once. A slice or a gather reaches no more than its loops have steps."""
    reached: Counter[Buffer] = Counter()
    for nest in kernel.nests:
        steps = math.prod(typical(var.extent) for var in (*nest.axes, *nest.inner))
        for access in nest.accesses:
            distinct = math.prod(typical(var.extent) for var in access.index.variables)
            is_whole = nest.kind == "contraction" or nest.has_lookups
            span = access.span if isinstance(access, Load) else 1
            reached[access.buffer.whole] += span * (steps if is_whole else distinct)
    return {
        buffer: min(typical(buffer.size), reached[buffer]) * buffer.dtype.itemsize
        for buffer in kernel.buffers
    }
