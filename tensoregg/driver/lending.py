"""Lends the language of rules the stages that it may not import."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.egraph.cost import Prices
from tensoregg.frontend.numpy.terms import call_on_terms
from tensoregg.ir import Graph
from tensoregg.rules.dsl.stages import STAGES


def lend_stages() -> None:
    STAGES.numpy, STAGES.compiled, STAGES.seconds = call_on_terms, _compiled, _seconds


def _compiled(graph: Graph) -> Callable[..., Sequence[np.ndarray]]:
    return pipeline.build(graph, Options.of(threads=1, rules=())).call


def _seconds(graph: Graph, rules: Iterable[Any] | None) -> float:
    if rules is None:
        return Prices(None, graph, Options.of(threads=1, rules=()).machine).program(graph)
    return pipeline.optimize(
        graph, Options.of(threads=1, rules=rules, precision="fast")
    ).report.cost_after
