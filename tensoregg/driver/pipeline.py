"""From a graph to a loaded program: optimize, generate, compile and load, through the cache."""

import hashlib
import json
import secrets
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from tensoregg import egraph, rules
from tensoregg.codegen.report import KernelInfo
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
from tensoregg.runtime.toolchain import Toolchain
from tensoregg.runtime.weights import read_weights, write_weights
from tensoregg.support import cold

_SOURCE, _WEIGHTS, _RECORD = "program.c", "weights.bin", "program.json"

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
        if options.target.runs_here:
            layout = Layout.from_json(record["layout"])
            self._weights = read_weights(folder / _WEIGHTS, layout.weight_bytes, record["weights"])
            inputs = {x.op.name: x.type for x in graph.inputs if isinstance(x.op, ops.Input)}
            self.call = Executable(
                folder / record["library"], layout, inputs, self._weights
            ).__call__

    @property
    def weights(self) -> np.ndarray:
        """The packed constants that the code reads."""
        target = self.options.target
        return self._weights if target.runs_here else _refuse_call(target.name)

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


def optimize(graph: Graph, options: Options) -> Optimized:
    return egraph.optimize(
        graph,
        rules=options.rules,
        precision=options.precision,
        machine=options.machine,
        cost_model=options.cost_model,
        limits=options.limits,
    )


def search(graph: Graph, options: Options, announce: Announce) -> Found:
    def found() -> Found:
        announce("optimizing")
        return Found.of(optimize(graph, options))

    # A user's rules and cost model may do anything, so only what they lead to can be cached.
    if options.cost_model is not None or any(r not in rules.DEFAULT for r in options.rules):
        return found()
    settings = [rule.name for rule in options.rules], options.limits, options.precision
    key = repr(("search", own_digest(), graph.digest, settings, options.machine))
    return Found.read(graph, Cache.default().entry(key, lambda to: found().write(graph, to)))


def build(graph: Graph, options: Options, saved: Found | None = None) -> Compiled:
    """With `saved`, there is no search: it builds for this machine what one found on any."""
    target = options.target
    toolchain = Toolchain.find() if target.runs_here else None
    settings = toolchain and toolchain.identity, target.name, target.flags, options.precision
    with progress(len(graph.terms)) as announce:
        found = saved or search(graph, options, announce)
        key = repr(("code", own_digest(), found.digest, settings, options.machine))
        folder = Cache.default().entry(key, partial(_write, found, options, toolchain, announce))
    cold.release()
    compiled = Compiled(graph, options, found, folder, is_saved=saved is not None)
    if toolchain and compiled.weights.nbytes >= cold.MIN_BYTES:
        trim_heap()
    return compiled


def _write(
    found: Found, options: Options, toolchain: Toolchain | None, announce: Announce, folder: Path
) -> None:
    """With no toolchain, only what there is to read."""
    from tensoregg.codegen.generate import generate  # slow to import, and a cache hit needs none

    announce("generating C")
    generated = generate(found.graph(), options.target, options.threads, options.precision)
    # The loader goes by names, and would mistake this for a damaged library that it replaces.
    library = f"program-{secrets.token_hex(4)}.so"
    if toolchain:
        announce("packing weights")
        write_weights(generated.weights, folder / _WEIGHTS)
        announce(f"compiling {len(set(generated.source.names))} kernels")
        openmp = generated.layout.threads > 1
        toolchain.build(generated.source.units, generated.flags, folder / library, openmp=openmp)
    (folder / _SOURCE).write_text(generated.source.text)
    record = {
        "library": library,
        "layout": generated.layout.to_json(),
        "weights": Graph((), tuple(generated.weights.values())).digest,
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
    for folder in sorted(path for path in package.iterdir() if path.is_dir()):
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.h")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()
