"""`load`: a saved program, built for the machine that it now finds itself on."""

import os

from tensoregg.driver.options import Options
from tensoregg.format import container
from tensoregg.format.fields import reading
from tensoregg.programs.expression import ExpressionProgram
from tensoregg.programs.function import FunctionProgram
from tensoregg.programs.model import ModelProgram
from tensoregg.programs.program import Program
from tensoregg.programs.saving.archive import Reader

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
