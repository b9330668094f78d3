"""The order in which the stages of a graph with checks, sizes or updates in place may run."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tensoregg.ir.agenda import Item, agenda, sizes_needed, tests_of_sizes
from tensoregg.ir.captures import may_fail
from tensoregg.ir.control import While
from tensoregg.ir.fusion import Stage, role_of, storage_of
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.overwriting import InPlace, overwritten, successions
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Role

Task = Stage | Item | tuple[Stage, ...]
"""A tuple holds loops of which none needs another."""

# So many stages at most wait for readers at once, so that ordering takes linear time.
MAX_DEFERRED = 32


def ordered(graph: Graph, stages: Sequence[Stage], *, gathers: bool) -> Iterator[Task]:
    """The stages and the agenda, each after what it needs.

    A stage waits for the sizes that it uses, and for the checks of what it requires of them. One
    that overwrites an array also waits for the array's other readers, as long as any can run.
    If it `gathers`, a loop that cannot fail waits too, for others that could run beside it.
    """
    items = agenda(graph)
    tasks: list[Task] = [*stages, *items]
    ranks = _ranks(graph, stages, items) + [-1] * len(items)
    needs = _needs(graph, stages, items)
    waiting, followers = list(map(len, needs)), defaultdict(list)
    for task, needed in enumerate(needs):
        for earlier in needed:
            followers[earlier].append(task)
    heirs = dict(successions(graph))
    victims = [_victims(stage, heirs) for stage in stages] + [[]] * len(items)
    readers = Counter(term for stage in stages for term in stage.reads)

    def is_early(task: int) -> bool:
        return any(readers[x] > (x in stages[task].reads) for x in victims[task])

    loops = {i for i, stage in enumerate(stages) if gathers and _is_sure_loop(stage.result)}
    loops = loops if len(loops) > 1 else set()
    ready = sorted((ranks[task], task) for task in range(len(tasks)) if not waiting[task])
    while ready:
        early: list[tuple[int, int]] = []
        while (
            ready and len(early) < MAX_DEFERRED and (ready[0][1] in loops or is_early(ready[0][1]))
        ):
            early.append(heapq.heappop(ready))
        if ready and len(early) < MAX_DEFERRED:
            chosen = [heapq.heappop(ready)[1]]
        else:
            # Those that wait for no reader go first.
            first, *others = sorted((task for _, task in early), key=is_early)
            chosen = [first, *(task for task in others if {first, task} <= loops)]
        yield tuple(stages[task] for task in chosen) if chosen[1:] else tasks[chosen[0]]
        early = [entry for entry in early if entry[1] not in chosen]
        for task in chosen:
            readers.subtract(stages[task].reads.keys() if task < len(stages) else ())
            for follower in followers[task]:
                waiting[follower] -= 1
                early += [] if waiting[follower] else [(ranks[follower], follower)]
        for entry in early:
            heapq.heappush(ready, entry)


def _ranks(graph: Graph, stages: Sequence[Stage], items: Sequence[Item]) -> list[int]:
    """Of the stages that can run, the lowest goes first: depth first, with two exceptions.

    An update in place ends a run of nests. So an argument is updated before the chain that reads
    it is begun, as a cache of values is before the scores. And products of one first factor go
    together, since no barrier need part them.
    """
    aliased = {graph.outputs[output] for output, _ in graph.aliases}
    updates = (x.result for x in stages if x.result in aliased and isinstance(x.result.op, InPlace))
    roots = [*(item.term for item in items), *updates, *graph.outputs]
    rank = {term: i for i, term in enumerate(postorder(roots))}

    def family(stage: Stage) -> Term | tuple[Term]:
        anchor = stage.anchor
        return (anchor.args[0],) if anchor and role_of(anchor) is Role.TILED else stage.result

    earliest: dict[Term | tuple[Term], int] = {}
    for stage in sorted(stages, key=lambda stage: rank[stage.result]):
        earliest.setdefault(family(stage), rank[stage.result])
    return [earliest[family(stage)] for stage in stages]


def _is_sure_loop(term: Term) -> bool:
    return isinstance(term.op, While) and not may_fail(term)


def _needs(graph: Graph, stages: Sequence[Stage], items: Sequence[Item]) -> list[set[int]]:
    """For each stage and then each item, the positions of those that must come before it."""
    maker = {result: i for i, stage in enumerate(stages) for result in stage.result.results}
    level, are_safe = sizes_needed(graph), set(postorder(tests_of_sizes(graph)))
    # For each number of known sizes, the item that reads the last, and the tests that follow it.
    opening: list[list[int]] = [[]]
    for i, (term, symbol) in enumerate(items, len(stages)):
        if symbol is not None:
            opening.append([i])
        elif term in are_safe and i == (opening[-1] or [len(stages) - 1])[-1] + 1:
            opening[-1].append(i)
    needs = []
    for stage in stages:
        known = level[stage.result]
        gates = opening[known][: bool(known)] if stage.result in are_safe else opening[known][-1:]
        needs.append({*gates, *(maker[term] for term in stage.reads if term in maker)})
    for i, (term, _) in enumerate(items, len(stages)):
        stored = [maker[whole]] if (whole := storage_of(term, set())) in maker else []
        needs.append({*stored, *range(max(i - 1, len(stages)), i)})
    return needs


def _victims(stage: Stage, heirs: Mapping[Term, Term]) -> list[Term]:
    """The arrays whose memory a stage would take over."""
    inherited = (heirs[result] for result in stage.result.results if result in heirs)
    return [*overwritten(stage.result), *inherited]
