"""`tune=True`: choose among a few programs by the clock, where the cost model would estimate.

Each candidate is the options, varied: without some rules, or for a machine of other sizes, from
which other tiles and blocks follow. So the winner is an ordinary program, built the ordinary way.
"""

import json
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensoregg.driver import pipeline
from tensoregg.driver.appending import Appending, extensions
from tensoregg.driver.building import generated_for
from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Announce, Compiled
from tensoregg.driver.progress import progress
from tensoregg.errors import OutOfRangeError, ShapeError, UnsupportedError
from tensoregg.frontend.samples import sample_inputs
from tensoregg.ir import Graph
from tensoregg.ir.dims import hint
from tensoregg.rules import RuleSet
from tensoregg.runtime.toolchain import Toolchain, built

# Of the searches without some rules, the few that are estimated fastest are timed. The cost model
# is seldom so wrong that one estimated at several times the best could win.
MAX_SEARCHES, MAX_EXTRACTIONS, MAX_ESTIMATED_SLOWDOWN = 8, 4, 2.0
# Factors for a size of the target. They give shorter and longer blocks, smaller register tiles,
# and an extraction that counts on more of its weights staying in cache.
RESIZINGS = (("l2_bytes", 1 / 2), ("l2_bytes", 2), ("vector_registers", 3 / 4), ("l3_bytes", 4))
# Two programs take short turns, so that a slow spell of the machine falls on both.
ROUNDS, TURN_SECONDS = 21, 0.01
# A challenger must be this much faster in the median, and win more rounds than luck would give it.
MARGIN, MIN_WINS = 0.98, 15

Variation = Callable[[Options], Options]


def build(graph: Graph, options: Options) -> Compiled:
    """`pipeline.build`, of the fastest candidate if the options ask for tuning."""
    options = tuned(graph, options)
    if options.append_in_place and extensions(graph):
        return Appending(graph, options, pipeline.build)
    return pipeline.build(graph, options)


def tuned(graph: Graph, options: Options) -> Options:
    """The options that give the fastest program. They are remembered for this machine."""
    if not options.tune:
        return options
    options = replace(options, tune=False)
    with progress(len(graph.terms)) as announce:

        def produce(_: Toolchain, folder: Path) -> None:
            choice = _described(_fastest(graph, options, announce))
            (folder / "choice.json").write_text(json.dumps(choice))

        programs = graph.digest, pipeline.search(graph, options, announce).digest
        machine = platform.node(), options.machine, options.target.flags
        settings = _described(options), options.precision, options.limits
        key = repr(("tune", pipeline.own_digest(), programs, machine, settings))
        choice = json.loads((built(key, produce) / "choice.json").read_text())
    target = replace(options.target, **choice["target"])
    rules = RuleSet(rule for rule in options.rules if rule.name in choice["rules"])
    return replace(options, rules=rules, threads=choice["threads"], target=target)


def _described(options: Options) -> dict[str, Any]:
    """All that a variation can change."""
    return {
        "rules": [rule.name for rule in options.rules],
        "threads": options.threads,
        "target": {name: getattr(options.target, name) for name, _ in RESIZINGS},
    }


def _fastest(graph: Graph, options: Options, announce: Announce) -> Options:
    """Each variation of the best so far challenges it, so gains add up and two are ever loaded."""
    arrays, champion = _inputs(graph), pipeline.build(graph, options)
    variations = [*_extractions(graph, options, announce), *_resizings()]
    seen = {champion.c_source}
    for number, vary in enumerate(variations, start=1):
        announce(f"tuning: candidate {number} of {len(variations)}")
        varied = vary(champion.options)
        best = pipeline.search(graph, varied, announce).graph()
        source = generated_for(best, varied).source.text
        if source not in seen:
            seen.add(source)
            challenger = pipeline.build(graph, varied)
            announce(f"tuning: timing candidate {number} of {len(variations)}")
            champion = challenger if _beats(challenger, champion, arrays) else champion
    return champion.options


def _extractions(graph: Graph, options: Options, announce: Announce) -> list[Variation]:
    """The next best programs: each goes without a rule or a family that the best one chose."""
    first = pipeline.search(graph, options, announce)
    by_name = {rule.name: rule for rule in options.rules}
    optional = [by_name[name] for name in first.rules if by_name[name].phase != "simplify"]
    lowerings = [(rule.name,) for rule in optional if rule.phase == "lower"]
    families = [
        tuple(r.name for r in options.rules if r.family == rule.family and r.phase != "simplify")
        for rule in optional
    ]
    others: dict[str, tuple[float, Variation]] = {}
    for names in list(dict.fromkeys(lowerings + families))[:MAX_SEARCHES]:
        found = pipeline.search(graph, _without(names, options), announce)
        if found.digest == first.digest:  # other rules lead there too
            names += tuple(name for name in found.rules if name not in first.rules)
            found = pipeline.search(graph, _without(names, options), announce)
        if found.digest != first.digest and found.digest not in others:
            others[found.digest] = found.seconds[-1], partial(_without, names)
    bound = MAX_ESTIMATED_SLOWDOWN * first.seconds[-1]
    ranked = sorted(others.values(), key=lambda pair: pair[0])[:MAX_EXTRACTIONS]
    return [vary for cost, vary in ranked if cost <= bound]


def _without(names: Sequence[str], options: Options) -> Options:
    return replace(options, rules=RuleSet(r for r in options.rules if r.name not in names))


def _resizings() -> Iterator[Variation]:
    def resized(name: str, factor: float, options: Options) -> Options:
        size: dict[str, Any] = {name: int(getattr(options.target, name) * factor)}
        return replace(options, target=replace(options.target, **size))

    yield from (partial(resized, name, factor) for name, factor in RESIZINGS)
    yield lambda options: replace(options, threads=max(1, options.threads // 2))


def _inputs(graph: Graph) -> list[np.ndarray]:
    try:
        return sample_inputs(graph)
    except UnsupportedError:  # a call with indices out of range does all its work, and then raises
        return [np.zeros(tuple(map(hint, x.shape)), x.dtype) for x in graph.inputs]


def _beats(challenger: Compiled, champion: Compiled, arrays: Sequence[np.ndarray]) -> bool:
    ratios = [_turn(challenger, arrays) / _turn(champion, arrays) for _ in range(ROUNDS)]
    return sum(ratio < 1 for ratio in ratios) >= MIN_WINS and bool(np.median(ratios) < MARGIN)


def _turn(program: Compiled, arrays: Sequence[np.ndarray]) -> float:
    """The median seconds of a call. The first only brings the weights back into the caches."""
    marks: list[float] = []
    while len(marks) < 2 or marks[-1] - marks[0] < TURN_SECONDS:
        with suppress(OutOfRangeError, ShapeError):
            program.call(*arrays)
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))
