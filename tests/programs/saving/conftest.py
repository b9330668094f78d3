from types import SimpleNamespace

import numpy as np
import pytest

from tensoregg.driver import pipeline
from tensoregg.driver.found import Found
from tensoregg.ir.binding import bind
from tensoregg.ir.interpreter import interpret


@pytest.fixture
def interpreted(monkeypatch):
    """Programs run through the interpreter, as written. Yields the graphs that were searched."""
    searched = []

    def build(graph, options, saved=None):
        searched.extend([] if saved else [graph])
        found = saved or Found(lambda: graph, graph.digest, "", (1.0, 1.0), {})

        def call(*arrays):
            assert [x.dtype for x in arrays] == [x.dtype for x in graph.inputs]
            bind(graph, [x.shape for x in arrays])
            return [np.array(y) for y in interpret(found.graph(), arrays)]

        def call_in_place(*arrays):
            results = call(*arrays)
            for output, argument in graph.aliases:
                arrays[argument][...] = results[output]
                results[output] = arrays[argument]
            return results

        calls = {"call": call, "call_in_place": call_in_place}
        compiled = SimpleNamespace(
            graph=graph, options=options, found=found, best=found.graph(), **calls
        )
        compiled.plain = compiled
        return compiled

    monkeypatch.setattr(pipeline, "build", build)
    return searched
