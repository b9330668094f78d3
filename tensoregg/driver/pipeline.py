"""From a graph to a loaded program: optimize, generate, compile and load, through the cache."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tensoregg import egraph, rules
from tensoregg.codegen.report import KernelInfo
from tensoregg.driver.building import build_library, generated_for, weights_of, within_reach
from tensoregg.driver.found import Found
from tensoregg.driver.options import Options
from tensoregg.driver.progress import progress
from tensoregg.egraph import Explanation, Optimized
from tensoregg.errors import UnsupportedError
from tensoregg.ir import Graph, ops
from tensoregg.machine.layout import Layout
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.executable import Executable
from tensoregg.runtime.library import trim_heap
from tensoregg.runtime.toolchain import Toolchain, built
from tensoregg.runtime.weights import Blocks, Weight, load_weights, packing, store_small_weights
from tensoregg.support import cold, collector

if TYPE_CHECKING:
    from tensoregg.codegen.generate import Generated

_SOURCE, _RECORD = "program.c", "program.json"

Announce = Callable[[str], None]


class Compiled:
    """A graph, compiled and loaded. `call` takes the inputs' arrays and returns the outputs'."""

    def __init__(
        self, graph: Graph, options: Options, found: Found, folder: Path, *, is_saved: bool
    ) -> None:
        self.graph, self.options, self.found, self.is_saved = graph, options, found, is_saved
        record = json.loads((folder / _RECORD).read_text())
        self.c_source = (folder / _SOURCE).read_text()
        self.kernels = tuple(
            KernelInfo(**fields | {"operators": tuple(fields["operators"])})
            for fields in record["kernels"]
        )
        self.call: Callable[..., list[np.ndarray]] = partial(_refuse_call, options.target.name)
        self.call_in_place: Callable[..., list[np.ndarray]] = self.call
        """The same, but the graph's `aliases` overwrite their arguments, if those are plain."""
        if options.target.runs_here:
            layout = Layout.from_json(record["layout"])
            weights = [Weight(*row) for row in record["weights"]]
            terms = cache(lambda: weights_of(found.graph(), options))
            self._weights = load_weights(weights, folder, lambda x: terms()[x], own_digest())
            inputs = {x.op.name: x.type for x in graph.inputs if isinstance(x.op, ops.Input)}
            loaded = Executable(folder / record["library"], layout, inputs, self._weights)
            self.call = loaded.function()
            self.call_in_place = loaded.function(in_place=True) if layout.aliases else self.call

    @property
    def weights(self) -> list[np.ndarray]:
        """The packed constants that the code reads."""
        target = self.options.target
        return self._weights if target.runs_here else _refuse_call(target.name)

    @property
    def plain(self) -> "Compiled":
        """The one whose `best` and whose code take the very inputs of `graph`."""
        return self

    @property
    def best(self) -> Graph:
        """The optimized graph, from which the code was generated."""
        return self.found.graph()

    def explain(self, rule: rules.Rule | str | None = None) -> Explanation:
        if self.is_saved:
            return self.found.explain(self.graph, rule)
        return self._optimized.explain(rule)

    @cached_property
    def _optimized(self) -> Optimized:
        """The search is deterministic, so it is not kept, but run again when asked about."""
        return optimize(self.graph, self.options)


@collector.paused()
def optimize(graph: Graph, options: Options) -> Optimized:
    def grouping(finalist: Graph) -> list[int]:
        from tensoregg.codegen import generate  # slow to import, and most searches need none

        return generate.grouping(finalist, options.machine, options.precision)

    return egraph.optimize(
        graph,
        rules=options.rules,
        precision=options.precision,
        machine=options.machine,
        cost_model=options.cost_model,
        limits=options.limits,
        grouping=grouping,
    )


def search(graph: Graph, options: Options, announce: Announce) -> Found:
    def optimized() -> Optimized:
        announce("optimizing")
        return optimize(graph, options)

    def write(folder: Path) -> None:
        result = optimized()
        if result.report.is_cut_short:
            raise _CutShort(Found.of(result))
        Found.of(result).write(graph, folder)

    # A user's rules and cost model may do anything, so only what they lead to can be cached.
    if options.cost_model is not None or any(r not in rules.DEFAULT for r in options.rules):
        return Found.of(optimized())
    settings = [rule.name for rule in options.rules], options.limits, options.precision
    key = repr(("search", own_digest(), graph.digest, settings, options.machine))
    try:
        return Found.read(graph, Cache.default().entry(key, write))
    except _CutShort as search:
        return search.args[0]


class _CutShort(Exception):
    """Carries a search that the clock ended past the cache, since another may get further."""


@collector.paused()
def build(graph: Graph, options: Options, saved: Found | None = None) -> Compiled:
    """With `saved`, there is no search: it builds for this machine what one found on any."""
    options = within_reach(options)
    target = options.target
    settings = target.name, target.flags, options.precision
    with progress(len(graph.terms)) as announce:
        found = saved or search(graph, options, announce)
        key = repr(("code", own_digest(), found.digest, settings, options.machine))
        packed: Blocks = {}  # held until they are loaded
        write = partial(_write, found, options, announce, packed)
        if target.runs_here:
            folder = built(key, write)
        else:
            folder = Cache.default().entry(f"{key} as text", partial(write, None))
    cold.release()
    compiled = Compiled(graph, options, found, folder, is_saved=saved is not None)
    if target.runs_here and sum(block.nbytes for block in compiled.weights) >= cold.MIN_BYTES:
        trim_heap()
    return compiled


def _write(
    found: Found,
    options: Options,
    announce: Announce,
    packed: Blocks,
    toolchain: Toolchain | None,
    folder: Path,
) -> None:
    """With no toolchain, only what there is to read."""
    announce("generating C")
    # The loader goes by names, and would mistake this for a damaged library that it replaces.
    library = f"program-{secrets.token_hex(4)}.so"

    def pack(code: "Generated") -> AbstractContextManager[None]:
        return packing(code.weights.values(), own_digest(), packed)

    if toolchain:
        path = folder / library
        generated = build_library(found.graph(), options, toolchain, path, announce, pack)
        weights = store_small_weights(generated.weights.values(), folder)
    else:
        generated, weights = generated_for(found.graph(), options), []
    (folder / _SOURCE).write_text(generated.source.text)
    record = {
        "library": library,
        "layout": generated.layout.to_json(),
        "weights": weights,
        "kernels": [asdict(kernel) for kernel in generated.kernels],
    }
    (folder / _RECORD).write_text(json.dumps(record))


def _refuse_call(target: str, *_: object) -> NoReturn:
    raise UnsupportedError(
        f"this CPU cannot run target {target!r}. Export or save the program for one that can, "
        "or leave `target` out."
    )


@cache
def own_digest() -> str:
    """A hash of tensoregg's source, so that the cache gives no other version's programs."""
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for folder, inner, names in os.walk(package, followlinks=True):
        inner[:] = sorted({*inner} - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".h"))):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123, twice as fast
                digest.update(file.read())
    return digest.hexdigest()
