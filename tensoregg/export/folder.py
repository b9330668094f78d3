"""The files of an export. A user's names reach them only as sanitised identifiers and strings."""

import re
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from tensoregg.codegen.generate import Generated, generate
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.driver.progress import progress
from tensoregg.errors import ArgumentError
from tensoregg.export.interface import Interface
from tensoregg.export.text import failure_reports, quoted
from tensoregg.ir import Graph, TensorType, ops
from tensoregg.ir.dtypes import is_signed, storage
from tensoregg.machine.layout import ENTRY_POINT, STATUS_WORDS
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import BASE_FLAGS
from tensoregg.runtime.weights import offsets, write_weights
from tensoregg.support import cold

_ELEMENTS = {"float32": "float", "float64": "double"}
_LONGEST_IDENTIFIER = 48
# What `__builtin_cpu_supports` knows in every compiler that builds the kernels.
_TESTABLE = re.compile(r"-m(avx2|fma|bmi2|avx512\w+)")
_CROSS_COMPILERS = {"x86": "x86_64-linux-gnu-gcc", "arm": "aarch64-linux-gnu-gcc"}
_MACHINES = {"x86": "x86_64 amd64", "arm": "aarch64 arm64"}


class _Template(Template):
    delimiter = "@"  # make has its own uses for "$"


@dataclass(frozen=True)
class _Parameter:
    identifier: str
    name: str
    type: TensorType
    is_input: bool

    @property
    def element(self) -> str:
        return _element(self.type)

    @property
    def is_by_value(self) -> bool:
        return self.is_input and not self.type.shape

    @property
    def declaration(self) -> str:
        if self.is_by_value:
            return f"{self.element} {self.identifier}"
        return f"{'const ' if self.is_input else ''}{self.element} *{self.identifier}"


def export(interface: Interface, folder: Path, name: str, options: Options) -> None:
    """Each file appears only once all of them have been written."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w{0,47}", name, re.ASCII):
        raise ArgumentError(f"name must be a C identifier that starts with a letter, not {name!r}")
    compiled = interface.compiled
    with progress(len(compiled.graph.terms)) as announce:
        is_settled = compiled.is_saved or options.machine == compiled.options.machine
        found = compiled.found if is_settled else pipeline.search(compiled.graph, options, announce)
        announce("generating C")
        graph = interface.graph(found.graph())
        generated = generate(graph, options.target, options.threads, options.precision)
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
    layout, parameters = generated.layout, _parameters(interface, graph)
    hidden = layout.outputs[len(interface.outputs) :]
    pointers = [f"(void *){'&' if p.is_by_value else ''}{p.identifier}" for p in parameters]
    variables = [f"{_element(x)} check{i};" for i, x in enumerate(hidden)]
    checks = [*_checks(name, interface, hidden, layout.index_extents)]
    if layout.failures is not None:
        variables.append(
            f"union {{ int64_t integer; double real; }} status[{STATUS_WORDS}] = {{0}};"
        )
        pointers, checks = ["status", *pointers], [*failure_reports(name, layout.failures), *checks]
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
        "shapes": "\n".join(f"//   {p.identifier}: {p.type}, {quoted(p.name)}" for p in parameters),
        "parameters": "".join(f",\n    {p.declaration}" for p in parameters),
        "locals": "".join(f"    {line}\n" for line in variables),
        "pointers": ", ".join([*pointers, *(f"&check{i}" for i in range(len(hidden))), "NULL"]),
        "checks": "".join(f"    {line}\n" for line in checks),
        "files": "".join(
            f"    {{{quoted(p.identifier)}, {p.type.nbytes}, {int(p.is_input)}}},\n"
            for p in parameters
        ),
        "usage": "".join(f" {p.identifier}" for p in parameters),
        "from_files": "".join(
            f", {f'*({p.element} *)' if p.is_by_value else ''}data[{i}]"
            for i, p in enumerate(parameters)
        ),
        "cpu_test": _cpu_test(target),
        "flags": " ".join([*BASE_FLAGS, *generated.flags]),
        "openmp": "-fopenmp" if layout.threads > 1 else "",
        "cross_compiler": _cross_compiler(target),
    }


def _parameters(interface: Interface, graph: Graph) -> list[_Parameter]:
    named = [(x.op.name, x.type, True) for x in graph.inputs if isinstance(x.op, ops.Input)]
    named += [
        (n, y.type, False) for (n, _), y in zip(interface.outputs, graph.outputs, strict=False)
    ]
    parameters: dict[str, _Parameter] = {}
    for name, tensor_type, is_input in named:
        words = ["in" if is_input else "out", *re.findall(r"[A-Za-z0-9]+", name)]
        identifier = "_".join(words)[:_LONGEST_IDENTIFIER]
        while identifier in parameters:
            identifier += f"_{len(parameters)}"
        parameters[identifier] = _Parameter(identifier, name, tensor_type, is_input)
    return list(parameters.values())


def _checks(
    name: str, interface: Interface, hidden: Sequence[TensorType], extents: Sequence[int]
) -> Iterator[str]:
    """A check that fails may have led to a bad index, so it is reported first."""
    for i, (_, complaint) in enumerate(interface.checks):
        yield f"if (!check{i}) return failed(self, {quoted(complaint)});"
    first = len(interface.checks)
    for i, extreme in enumerate(hidden[first:]):
        index, extent = f"check{first + i}", extents[i // 2]
        is_negative = f"{index} < 0" if is_signed(extreme.dtype) else "0"
        outside = f"is_outside(self, {is_negative}, (uint64_t){index}, {extent})"
        yield f"if ({outside}) return {name.upper()}_OUT_OF_RANGE;"


def _element(tensor_type: TensorType) -> str:
    name = storage(tensor_type.dtype).name
    return _ELEMENTS.get(name, f"{name}_t")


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
