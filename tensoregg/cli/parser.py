"""The grammar of the command line."""

import argparse
import ast
import re
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, get_args

from tensoregg.errors import ArgumentError
from tensoregg.ir.precision import Precision

_EXAMPLES = """\
examples:
  tensoregg compile model.onnx --shape image=1x3x224x224 -o model.tegg
  tensoregg run model.tegg --input image=cat.npy -o scores.npz
  tensoregg bench layers.py:attention --shape q=128x64 --shape k=128x64 --profile
  tensoregg explain model.onnx --html report.html
  tensoregg check my_rules.py
"""


class ShapeArgument(NamedTuple):
    name: str
    extents: tuple[int, ...]
    dtype: str | None


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="tensoregg",
        description="Optimize a tensor program and compile it to C.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments) in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description)
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return top


def _compile(command: argparse.ArgumentParser) -> None:
    _program(command)
    add = command.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="save the program, as in model.tegg")
    add("--export", type=Path, metavar="FOLDER", help="write C that builds without Python")
    add("--name", default="model", help="of the exported files and functions (default: model)")


def _run(command: argparse.ArgumentParser) -> None:
    _program(command)
    add = command.add_argument
    add("-o", "--output", type=Path, metavar="FILE", help="an .npz, or an .npy for one output")
    add("--random", action="store_true", help="draw the inputs that are not given")
    add("--audit", action="store_true", help="measure the rounding error, and name its cause")


def _bench(command: argparse.ArgumentParser) -> None:
    _program(command)
    add = command.add_argument
    add("--seconds", type=_seconds, default=2.0, help="how long to go on calling (default: 2)")
    add("--profile", action="store_true", help="time each kernel too")


def _explain(command: argparse.ArgumentParser) -> None:
    _program(command)
    add = command.add_mutually_exclusive_group().add_argument
    add("--rule", metavar="NAME", help="say what became of this rule")
    add("--html", type=Path, metavar="FILE", help="write a page, with the kernels' times and C")


def _check(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE.py[:NAME]", help="a file of rules, or one rule or rule set in it")
    add("--matches", type=int, default=200, metavar="N", help="for each rule (default: 200)")
    add("--seed", type=_natural, default=0, metavar="N", help="of the random matches (default: 0)")


def _cache(command: argparse.ArgumentParser) -> None:
    command.add_argument("--clear", action="store_true", help="remove every entry")


_COMMANDS = {
    "compile": ("compile a program, and save or export it", _compile),
    "run": ("run a program on arrays from files", _run),
    "bench": ("time a program", _bench),
    "explain": ("show what the optimizer did", _explain),
    "check": ("look for counterexamples to rewrite rules", _check),
    "cache": ("show or clear the cache of compiled programs", _cache),
}


def _program(command: argparse.ArgumentParser) -> None:
    """The arguments that name a program, its inputs and how it is compiled."""
    command.add_argument("program", help="model.onnx, file.py:function or a saved program")
    inputs, options = map(command.add_argument_group, ("inputs", "compilation"))

    def repeated(group: Any, flags: str, metavar: str, help: str, type: Any = str) -> None:
        group.add_argument(
            *flags.split(), type=type, action="append", default=[], metavar=metavar, help=help
        )

    shape = "an input's shape, as in x=8x64 or ids=8:int64, or a named dimension, as in batch=8"
    repeated(inputs, "--shape", "NAME=AxB[:DTYPE]", shape, _shape)
    repeated(inputs, "--open", "NAME=AXES", "a function's axes of any size, as in x=0,2", _axes)
    repeated(inputs, "-i --input", "[NAME=]FILE", "an .npy of one input, or an .npz of several")
    repeated(inputs, "--set", "NAME=VALUE", "an argument that is no array, as in axis=1", _setting)
    add = options.add_argument
    add("--threads", type=int, metavar="N", help="default: every core")
    add("--target", help="avx512, avx2, neon or portable (default: this CPU)")
    add(
        "--precision",
        choices=get_args(Precision),
        help="which rewrites may change rounding",
    )
    add("--tune", action="store_true", help="time several candidates, and keep the fastest")
    repeated(options, "--rules", "FILE.py[:NAME]", "add the rules in this file")
    repeated(options, "--without", "NAME", "leave out a rule or a family; '*' leaves out all")


def _shape(text: str) -> ShapeArgument:
    # A model's names may hold any character, so the last = is the one that counts.
    if not (match := re.fullmatch(r"(.+)=((?:[0-9]+[x,])*[0-9]+)?(?::(\w+))?", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form image=1x3x224x224")
    name, extents, dtype = match.groups()
    return ShapeArgument(name, tuple(map(int, re.findall("[0-9]+", extents or ""))), dtype)


def _axes(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(.+)=((?:[0-9]+,)*[0-9]+)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form image=0,2,3")
    return match[1], tuple(map(int, match[2].split(",")))


def _setting(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form axis=1")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, TypeError, SyntaxError):
        return name, value


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 0.5")
    return float(text)


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version  # slow to import

        print(f"tensoregg {version('tensoregg')}")
        parser.exit()
