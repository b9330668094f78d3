"""From an optimized graph to a library, with whatever C compiler there is: old, or slow."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tensoregg.driver.options import Options
from tensoregg.errors import CompilerError, RuleError
from tensoregg.ir import Graph, Term
from tensoregg.ir.control import graphs_in
from tensoregg.ir.ops.defined import Defined
from tensoregg.machine.target import Extension
from tensoregg.runtime.jobs import Overdue
from tensoregg.runtime.toolchain import Objects, Toolchain, built
from tensoregg.runtime.weights import Weight

if TYPE_CHECKING:
    from tensoregg.codegen.generate import Generated

# With so few registers, tiles are small and little is unrolled.
PLAIN_REGISTERS, PLAIN_FLAGS = 8, ("-O1",)

_ACCEPTED = "accepted"
# Or else an unknown function would fail only when the library is loaded.
_STRICT = ("-Werror=implicit-function-declaration",)


def within_reach(options: Options) -> Options:
    """Without those extensions of the host that the compiler lacks, unless the user named them."""
    target = options.target
    if target.runs_here and options.chosen.get("target") in (None, target.name):
        for extension in target.in_use:
            target = target if _is_known(extension) else target.without(extension)
    return replace(options, target=target)


def _is_known(extension: Extension) -> bool:
    """Whether the compiler takes its flag, and the assembler its instructions."""
    source = f'void probe(void) {{ __asm__("{extension.example}" :); }}\n'

    def produce(toolchain: Toolchain, folder: Path) -> None:
        if toolchain.accepts(source, [extension.compiler_flag]):
            (folder / _ACCEPTED).touch()

    return (built(repr(("probe", extension)), produce) / _ACCEPTED).exists()


def generated_for(graph: Graph, options: Options, begun: Objects | None = None) -> "Generated":
    from tensoregg.codegen.generate import generate  # slow to import, and a cache hit needs none

    head_start = begun.add if begun else None
    return generate(graph, options.cpu, options.threads, options.precision, head_start=head_start)


def build_library(
    graph: Graph,
    options: Options,
    toolchain: Toolchain,
    library: Path,
    announce: Callable[[str], None],
    meanwhile: Callable[["Generated"], AbstractContextManager[object]],
) -> "Generated":
    """Returns the code that it holds, which is plainer if the compiler stalls on the best."""
    from tensoregg.codegen.generate import flags_for

    flags = flags_for(options.target)
    try:
        with toolchain.compiling(flags) as begun:
            best = generated_for(graph, options, begun)
            _check_users_c(graph, toolchain, flags)
            announce(f"compiling {len(set(best.source.names))} kernels")
            with meanwhile(best):
                units, openmp = best.source.units, best.layout.threads > 1
                toolchain.build(units, flags, library, openmp=openmp, begun=begun)
                announce("packing weights")
    except Overdue as error:
        announce("compiling plainer kernels")
        plain = _build_plainly(graph, options, toolchain, library)
        warnings.warn(
            f"{error}, so this program has plainer and slower kernels. If the machine was only "
            "busy, raise TENSOREGG_CC_SECONDS and empty tensoregg's cache.",
            RuntimeWarning,
            stacklevel=2,
        )
        return plain
    return best


def _check_users_c(graph: Graph, toolchain: Toolchain, flags: Sequence[str]) -> None:
    """Each of the user's operators is built alone, so that a fault in it is told as theirs."""
    from tensoregg.codegen.lower.defined import function_of

    functions = {
        function_of(term.op, *(x.type for x in term.args), numbered=True): term
        for inner in graphs_in(graph)
        for term in inner.terms
        if isinstance(term.op, Defined)
    }
    for function, term in functions.items():
        source = "".join(function.definitions) + f"void *probe = {function.name};\n"
        if complaint := toolchain.complaint(source, [*flags, *_STRICT]):
            errors = re.findall(r"^\s*(?:c:(\d+)|.*?):.*?\berror: (.*)", complaint, re.MULTILINE)
            lines = (f"  line {n}: {text}" if n else f"  {text}" for n, text in errors)
            raise RuleError(
                f"the C of the operator {term.op.label} does not compile, for "
                f"{' and '.join(str(x.type) for x in term.args)}:\n"
                + ("\n".join(lines) or complaint)
                + "\nIt is the body of a function, with math.h, stdint.h, stdlib.h and string.h."
            )


def weights_of(graph: Graph, options: Options) -> dict[Weight, Term]:
    """All that a library of `build_library` may read."""
    codes = generated_for(graph, options), generated_for(graph, _plain(options))
    return {Weight.of(term): term for code in codes for term in code.weights.values()}


def _plain(options: Options) -> Options:
    return replace(options, target=replace(options.target, vector_registers=PLAIN_REGISTERS))


def _build_plainly(
    graph: Graph, options: Options, toolchain: Toolchain, library: Path
) -> "Generated":
    """Each kernel is compiled apart, so that the one which stalls can be named."""
    plain = generated_for(graph, _plain(options))
    units, flags = plain.source.apart, (*plain.flags, *PLAIN_FLAGS)
    try:
        toolchain.build(units, flags, library, openmp=plain.layout.threads > 1)
    except Overdue as error:
        kernel = re.search(r"^((?://.*\n)+).*KERNEL (\w+)\(", error.source, re.MULTILINE)
        what = f"the kernel {kernel[2]}:\n{kernel[1]}" if kernel else "the calls of the kernels.\n"
        raise CompilerError(
            f"{error}, even with the plainest schedule for {what}"
            "Set CC to another compiler, or raise TENSOREGG_CC_SECONDS."
        ) from None
    return plain
