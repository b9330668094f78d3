"""Lowers the operators that a program calls out for. Each is one C function of this form:

void name(void *const *arrays, const int64_t *sizes), of its operands and then its results.
"""

import re
from functools import cache, singledispatch
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np

from tensoregg.codegen.loops.statements import Function
from tensoregg.codegen.lower.defined import function_of, sizes_of
from tensoregg.errors import UnsupportedError
from tensoregg.ir import TensorType
from tensoregg.ir.dtypes import FLOAT64
from tensoregg.ir.ops.defined import Defined
from tensoregg.ir.ops.foreign import Foreign, Lapack, Outside, Solve
from tensoregg.ir.ops.fourier import StockhamPass
from tensoregg.machine.layout import LAPACK_ROUTINES

_OUTSIDE = """\
// The loader sets this to the way back into Python.
__attribute__((weak)) void (*tensoregg_outside)(void *const *arrays, const int64_t *sizes);
"""
# LAPACK's names for complex matrices, where they are not those for real ones.
_FOR_COMPLEX = {"orgqr": "ungqr", "syevd": "heevd"}


class Callee(NamedTuple):
    function: Function
    sizes: tuple[int, ...]


@singledispatch
def callee(op: Foreign, *operands: TensorType) -> Callee:
    raise UnsupportedError(f"{op.label} has no C function. Register one with `calls.callee`.")


@callee.register
def _python(op: Outside, *operands: TensorType) -> Callee:
    return Callee(Function("tensoregg_outside", (_OUTSIDE,)), (len(operands),))


@callee.register
def _defined(op: Defined, *operands: TensorType) -> Callee:
    return Callee(function_of(op, *operands), sizes_of(op, *operands))


@callee.register
def _lapack(op: Lapack, *operands: TensorType) -> Callee:
    return Callee(_wrapper(op.routine, op.is_complex), op.sizes(*operands))


@callee.register
def _solve(op: Solve, *operands: TensorType) -> Callee:
    routine = "solve_transposed" if op.is_transposed else "solve"
    return Callee(_wrapper(routine, op.is_complex), op.sizes(*operands))


@callee.register
def _stockham(op: StockhamPass, *operands: TensorType) -> Callee:
    x = operands[0]
    return Callee(_fourier_pass(x.dtype), (*x.shape[:-1], int(op.inverse)))


@cache
def _fourier_pass(dtype: np.dtype) -> Function:
    text = files(__package__).joinpath("fourier.h").read_text(encoding="utf-8")
    name, element = f"fft_{dtype}", "double" if dtype == FLOAT64 else "float"
    widths = {"itemsize": dtype.itemsize, "bits": 8 * dtype.itemsize}
    return Function(name, (Template(text).substitute(widths, f=name, T=element),))


@cache
def _wrapper(routine: str, is_complex: bool) -> Function:
    """From `lapack.h`, in which a section serves the routines that its title lists, by mode."""
    text = files(__package__).joinpath("lapack.h").read_text(encoding="utf-8")
    common, _, helpers, *rest = re.split(r"^// ---- (.*)\n", text, flags=re.MULTILINE)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    title = next(title for title in sections if routine in title.split())
    letter = "z" if is_complex else "d"
    fields = {
        "name": (name := f"call_{letter}{routine}"),
        "mode": title.split().index(routine),
        "z": f"{letter}_",
        "T": "double _Complex" if is_complex else "double",
        "if_complex": "KEEP" if is_complex else "DROP",
        "if_real": "DROP" if is_complex else "KEEP",
    }
    for stem in (name[1:] for name in LAPACK_ROUTINES if name.startswith("d")):
        full = letter + (_FOR_COMPLEX.get(stem, stem) if is_complex else stem)
        fields[stem] = f"FORTRAN({full}, {LAPACK_ROUTINES.index(full)})"
    own = (Template(part).substitute(fields) for part in (helpers, sections[title]))
    return Function(name, (common, *own))
