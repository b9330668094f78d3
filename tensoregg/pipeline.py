"""From a graph to a loaded program: optimize, generate, compile and load, through the cache."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from tensoregg import egraph, rules
from tensoregg.codegen.generate import Generated, generate
from tensoregg.codegen.report import KernelInfo
from tensoregg.egraph import Explanation, Optimized
from tensoregg.errors import UnsupportedError
from tensoregg.ir import Graph, ops
from tensoregg.ir.layout import Layout
from tensoregg.options import Options
from tensoregg.progress import progress
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.executable import Executable
from tensoregg.runtime.toolchain import Toolchain
from tensoregg.runtime.weights import read_weights, write_weights

_LIBRARY, _SOURCE, _WEIGHTS, _RECORD = "program.so", "program.c", "weights.bin", "program.json"


class Compiled:
    """A graph, compiled and loaded. `call` takes the inputs' arrays and returns the outputs'."""

    def __init__(self, graph: Graph, options: Options, folder: Path) -> None:
        self.graph, self.options = graph, options
        record = json.loads((folder / _RECORD).read_text())
        layout = Layout.from_json(record["layout"])
        self.weights = read_weights(folder / _WEIGHTS, layout.weight_bytes, record["weights"])
        inputs = {x.op.name: x.type for x in graph.inputs if isinstance(x.op, ops.Input)}
        executable = Executable(folder / _LIBRARY, layout, inputs, self.weights)
        self.call: Callable[..., list[np.ndarray]] = executable.__call__
        self.c_source = (folder / _SOURCE).read_text()
        self.kernels = tuple(
            KernelInfo(**fields | {"operators": tuple(fields["operators"])})
            for fields in record["kernels"]
        )

    @property
    def best(self) -> Graph:
        """The optimized graph, from which the code was generated."""
        return self._optimized.graph

    def explain(self, rule: rules.Rule | str | None = None) -> Explanation:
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


def build(graph: Graph, options: Options) -> Compiled:
    target = options.target
    if not target.runs_here:
        raise UnsupportedError(f"this CPU cannot run target {target.name!r}. Leave `target` out.")
    toolchain, disk = Toolchain.find(), Cache.default()
    settings = (_own_digest(), toolchain.identity, target.name, target.flags, options.machine)
    with progress(len(graph.terms)) as announce:

        def searched() -> Graph:
            announce("optimizing")
            return optimize(graph, options).graph

        # A user's rules and cost model may do anything, so only what they lead to can be cached.
        is_builtin = options.cost_model is None and all(r in rules.DEFAULT for r in options.rules)
        best = None if is_builtin else searched()
        search = ([rule.name for rule in options.rules], options.limits) if is_builtin else None

        def produce(folder: Path) -> None:
            optimized = best or searched()
            announce("generating C")
            generated = generate(optimized, target, options.threads, options.precision)
            _write(generated, toolchain, folder, announce)

        key = repr(((best or graph).digest, search, options.precision, settings))
        return Compiled(graph, options, disk.entry(key, produce))


def _write(
    generated: Generated, toolchain: Toolchain, folder: Path, announce: Callable[[str], None]
) -> None:
    announce("packing weights")
    write_weights(generated.weights, folder / _WEIGHTS)
    announce(f"compiling {len(set(generated.source.names))} kernels")
    is_parallel = generated.layout.threads > 1
    toolchain.build(generated.source.units, generated.flags, folder / _LIBRARY, openmp=is_parallel)
    (folder / _SOURCE).write_text(generated.source.text)
    record = {
        "layout": generated.layout.to_json(),
        "weights": Graph((), tuple(generated.weights.values())).digest,
        "kernels": [asdict(kernel) for kernel in generated.kernels],
    }
    (folder / _RECORD).write_text(json.dumps(record))


@cache
def _own_digest() -> str:
    """A hash of tensoregg's source, so that the cache gives no other version's programs."""
    digest, package = hashlib.sha256(), Path(__file__).parent
    for folder in sorted(path for path in package.iterdir() if path.is_dir()):
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.h")]):
            digest.update(path.read_bytes())
    digest.update(Path(__file__).read_bytes())
    return digest.hexdigest()
