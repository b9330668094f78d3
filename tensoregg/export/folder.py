"""The files of an export. A user's names reach them only as sanitised identifiers and strings."""

import re
import tempfile
import textwrap
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template

from tensoregg.codegen.generate import Generated, generate
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.driver.progress import progress
from tensoregg.errors import ArgumentError
from tensoregg.export.calls import Calls
from tensoregg.export.interface import Interface
from tensoregg.export.parameters import arrays_of
from tensoregg.export.text import quoted
from tensoregg.ir import Graph
from tensoregg.machine.layout import ENTRY_POINT
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import BASE_FLAGS
from tensoregg.runtime.weights import offsets, write_weights
from tensoregg.support import cold

# What `__builtin_cpu_supports` knows in every compiler that builds the kernels.
_TESTABLE = re.compile(r"-m(avx2|fma|bmi2|avx512\w+)")
_CROSS_COMPILERS = {"x86": "x86_64-linux-gnu-gcc", "arm": "aarch64-linux-gnu-gcc"}
_MACHINES = {"x86": "x86_64 amd64", "arm": "aarch64 arm64"}


class _Template(Template):
    delimiter = "@"  # make has its own uses for "$"


def export(interface: Interface, folder: Path, name: str, options: Options) -> None:
    """Each file appears only once all of them have been written."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,47}", name, re.ASCII):
        raise ArgumentError(f"name must be a C identifier that starts with a letter, not {name!r}")
    compiled = interface.compiled
    with progress(len(compiled.graph.terms)) as announce:
        is_settled = compiled.is_saved or options.machine == compiled.options.machine
        found = (
            compiled.plain.found
            if is_settled
            else pipeline.search(compiled.graph, options, announce)
        )
        announce("generating C")
        graph = interface.graph(found.graph())
        generated = generate(graph, options.cpu, options.threads, options.precision)
        announce("packing weights")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tensoregg-", dir=folder) as staging:
            _write(
                Path(staging),
                name,
                _fields(name, interface, graph, generated, options.target),
                generated,
            )
            for file in Path(staging).iterdir():
                file.replace(folder / file.name)
    cold.release()


def _write(folder: Path, name: str, fields: dict[str, object], generated: Generated) -> None:
    for template in files(__package__).iterdir():
        if template.name.endswith(".in"):
            text = _Template(template.read_text(encoding="utf-8")).substitute(fields)
            file = template.name.removesuffix(".in").replace("NAME", name)
            (folder / file).write_text(text, encoding="utf-8")
    weights = folder / f"{name}.weights"
    write_weights(list(generated.weights.values()), weights)
    with weights.open("ab") as end:
        end.write(str(fields["stamp"]).encode())


def _fields(
    name: str, interface: Interface, graph: Graph, generated: Generated, target: Target
) -> dict[str, object]:
    layout, arrays = generated.layout, arrays_of(interface, graph)
    calls = Calls(name, interface, arrays, layout)
    parameters = [*(f"int64_t {n}" for n in calls.sizes.values()), *(x.declaration for x in arrays)]
    words = [*calls.sizes.values(), *(x.identifier for x in arrays)]
    notes = [f"{n}: {quoted(f'{s} in [{s.low}, {s.high}]')}" for s, n in calls.sizes.items()]
    given = (c for c, _ in layout.requirements if not layout.segment_knowing([c.difference]))
    notes += [f"the sizes must meet {quoted(str(condition))}" for condition in given]
    notes += [f"{x.identifier}: {quoted(str(x.type))[1:-1]}, {quoted(x.name)}" for x in arrays]
    weights = tuple(generated.weights.values())
    starts = offsets(term.type.nbytes for term in weights)
    return {
        "name": name,
        "NAME": name.upper(),
        "kernels": generated.source.text,
        "entry_point": ENTRY_POINT.replace("tensoregg_run", f"{name}_kernels"),
        "target": "+".join([target.name, *sorted(target.features)]),
        "threads": layout.threads,
        "weight_bytes": starts[-1],
        "weight_offsets": textwrap.fill(", ".join(map(str, starts)), 96, subsequent_indent="    "),
        "arena_bytes": layout.arena_bytes,
        "stamp": Graph((), weights).digest[:32],
        "segments": max(len(layout.segments), 1),
        "results": max(sum(x.is_lent for x in arrays), 1),
        "shapes": "\n".join(f"//   {note}" for note in notes),
        "parameters": "".join(f",\n    {parameter}" for parameter in parameters),
        "run": _indented(calls.run()),
        "main": _indented(calls.main()),
        "count": len(words),
        "usage": "".join(f" {word}" for word in words),
        "cpu_test": _cpu_test(target),
        "flags": " ".join([*BASE_FLAGS, *generated.flags]),
        "openmp": "-fopenmp" if layout.threads > 1 else "",
        "libraries": "-llapack -lblas -lm" if "FORTRAN(" in generated.source.definitions else "-lm",
        "cross_compiler": _cross_compiler(target),
    }


def _indented(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def _cpu_test(target: Target) -> str:
    features = [match[1] for match in map(_TESTABLE.fullmatch, target.flags) if match]
    tests = [f'__builtin_cpu_supports("{feature}")' for feature in features]
    tests += [extension.macro for extension in target.in_use if extension.macro]
    return " &&\n           ".join(tests) or "1"


def _cross_compiler(target: Target) -> str:
    """The lines that choose one if the machine is of another kind, and the user has not chosen."""
    if not (kind := target.architecture):
        return ""
    return (
        f"ifeq ($(origin CC)$(filter {_MACHINES[kind]},$(shell uname -m)),default)\n"
        f"CC = {_CROSS_COMPILERS[kind]}\nendif\n"
    )
