"""`load`: a saved program, built for the machine that it now finds itself on."""

import os

from tensoregg.expression import ExpressionProgram
from tensoregg.function import FunctionProgram
from tensoregg.model import ModelProgram
from tensoregg.options import Options
from tensoregg.program import Program
from tensoregg.saving import container
from tensoregg.saving.archive import Reader
from tensoregg.saving.fields import reading

_KINDS: dict[str, type[Program]] = {
    "function": FunctionProgram,
    "model": ModelProgram,
    "expression": ExpressionProgram,
}


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, target: str | None = None
) -> Program:
    """The program that `Program.save` wrote. Its C is generated and compiled for this machine."""
    options, file = Options.of(threads=threads, target=target), container.as_path(path, "path")
    contents = container.read(file)
    with reading(str(file)):
        reader = Reader(contents, str(file), options, {})
        kind = _KINDS[reader.source["kind"]]
    return kind._restored(reader)
