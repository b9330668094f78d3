"""Each operator as a NumPy expression in the texts of its operands."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dims import proved
from tensoregg.ir.dtypes import BOOL, FLOAT16, is_float
from tensoregg.ir.ops.foreign import Lapack
from tensoregg.ir.ops.tuples import Result, Tuple

# How tightly Python binds each kind of expression.
COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, UNARY, POWER, ATOM = range(10)

_INFIX = {
    Fn.ADD: ("+", SUM), Fn.SUB: ("-", SUM), Fn.MUL: ("*", PRODUCT), Fn.DIV: ("/", PRODUCT),
    Fn.FLOOR_DIV: ("//", PRODUCT), Fn.MOD: ("%", PRODUCT), Fn.POW: ("**", POWER),
    Fn.EQ: ("==", COMPARISON), Fn.NE: ("!=", COMPARISON), Fn.LT: ("<", COMPARISON),
    Fn.LE: ("<=", COMPARISON), Fn.AND: ("&", AND), Fn.OR: ("|", OR), Fn.XOR: ("^", XOR),
    Fn.SHL: ("<<", SHIFT), Fn.SHR: (">>", SHIFT),
}  # fmt: skip
_REDUCTIONS = {Fn.ADD: "sum", Fn.MUL: "prod", Fn.MAX: "max", Fn.MIN: "min"}
_FACTORIZATIONS = {
    "getrf": "lu_factor({})",
    "potrf": "[np.linalg.cholesky({})]",
    "geqrf": "[np.linalg.qr({}, 'r')]",
    "geqrf_q": "np.linalg.qr({})",
    "geqrf_full": "np.linalg.qr({}, 'complete')",
    "syevd": "[np.linalg.eigvalsh({})]",
    "syevd_v": "np.linalg.eigh({})",
    "gesdd": "[np.linalg.svdvals({})]",
    "gesdd_uv": "np.linalg.svd({}, full_matrices=False)",
    "gesdd_full": "np.linalg.svd({})",
}


class Text(NamedTuple):
    code: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"

    def __str__(self) -> str:
        return self.code


Spelled = Callable[[int], str]
"""Gives the text of a size."""


def dtype_text(dtype: np.dtype) -> str:
    return "bool" if dtype == BOOL else f"np.{dtype}" if hasattr(np, dtype.name) else dtype.name


def number_text(value: np.generic) -> Text:
    """As a Python number, which takes the dtype of an array beside it."""
    if not is_float(value.dtype) or math.isfinite(value):
        code = str(value) if value.dtype.isbuiltin == 1 else repr(float(value))
    else:
        code = "np.nan" if math.isnan(value) else "np.inf" if float(value) > 0 else "-np.inf"
    return Text(code, UNARY if code.startswith("-") else ATOM)


def shape_text(shape: Sequence[int], size: Spelled) -> str:
    return f"({', '.join(map(size, shape))}{',' * (len(shape) == 1)})"


def key_text(region: ops.Slice, outer: Sequence[int], size: Spelled) -> str:
    """A negative stop would count from the end, so a run that may have one is cut by its length."""
    parts, lengths = [], []
    for start, step, count, n in zip(region.starts, region.steps, region.shape, outer, strict=True):
        stop = start + step * (count - 1) + (1 if step > 0 else -1)
        is_to_end = proved(stop == (n if step > 0 else -1))
        is_safe = step == 1 or (proved(count >= 1) and (is_to_end or proved(stop >= 0)))
        first = size(start) * (step < 0 or not proved(start == 0))
        last = size(stop) * (is_safe and not is_to_end)
        parts.append(f"{first}:{last}" + f":{step}" * (step != 1))
        lengths.append(":" + size(count) * (not is_safe))
    return _subscript(parts) + _subscript(lengths) or "[...]"


def _subscript(parts: list[str]) -> str:
    while parts and parts[-1] == ":":
        parts.pop()
    return f"[{', '.join(parts)}]" * bool(parts)


def expression(term: Term, operands: Sequence[Text], size: Spelled) -> Text:
    """Those that NumPy has no expression for call a function of `helpers.py`."""
    x, every = operands[0].within(ATOM) if operands else "", ", ".join(map(str, operands))
    dtype, shape = dtype_text(term.dtype), shape_text(term.shape, size)
    match op := term.op:
        case ops.Map(fn):
            return _map(fn, term, operands)
        case ops.MatMul() | ops.SymmetricMatMul():
            return _infix(operands, "@", PRODUCT)
        case ops.Scalar():
            number = number_text(op.value)
            code = (
                f"np.full({shape}, {number}, {dtype})" if term.ndim else f"{_type(dtype)}({number})"
            )
        case ops.Iota(extent):
            code = f"np.arange({size(extent)})"
        case ops.Size(value):
            code = f"np.int64({size(value)})"
        case ops.Cast():
            code = f"{x}.astype({dtype})"
        case ops.Reshape():
            code = x + _reshaping(term, size)
        case ops.Transpose(order):
            is_matrix = order == (*range(term.ndim - 2), term.ndim - 1, term.ndim - 2)
            code = f"{x}.{'m' * (term.ndim > 2)}T" if is_matrix else f"{x}.transpose({order})"
        case ops.Broadcast():
            code = f"np.broadcast_to({every}, {shape})"
        case ops.Slice():
            code = x + key_text(op, term.args[0].shape, size)
        case ops.Pad() if not term.ndim:
            return operands[0]
        case ops.Pad(low, high):
            widths = ", ".join(shape_text(pair, size) for pair in zip(low, high, strict=True))
            code = f"np.pad({operands[0]}, [{widths}], constant_values={operands[1]})"
        case ops.Concat(axis):
            code = f"np.concatenate([{every}], axis={axis})"
        case ops.Windows(axes, _, strides, dilations):
            code = f"sliding_window_view({every}, {shape_text(op.spans, size)}, {axes})"
            steps = (
                *map(dict(zip(axes, strides, strict=True)).get, range(term.args[0].ndim)),
                *dilations,
            )
            if {*steps} - {None, 1}:
                code += f"[{', '.join(':' if n in (None, 1) else f'::{n}' for n in steps)}]"
        case ops.Reduce(fn, axes):
            code = _reduction(fn, axes, term, operands[0])
        case ops.ArgReduce(fn, axis):
            code = f"{x}.arg{_REDUCTIONS[fn]}(axis={axis})"
        case ops.Scan(fn, axis):
            code = f"np.{fn.ufunc.__name__}.accumulate({every}, axis={axis}, dtype={dtype})"
        case ops.Sort(axis, positions) | ops.Partition(axis, positions):
            code = f"np.{'arg' * positions}sort({every}, axis={axis}, kind='stable')"
        case ops.Position(extent):
            code = f"np.arange({size(extent)})[{every}]"
        case ops.Gather(axis):
            code = f"{x}[{':, ' * axis}{operands[1]}]"
        case ops.Nonzero(count):
            code = f"first_true({every}, {size(count)})"
        case ops.Combine(axis, rows):
            code = f"np.tensordot(np.array({rows}, {dtype}), {every}, (1, {axis}))"
            code = f"np.moveaxis({code}, 0, {axis})"
        case ops.Conv(channels_last=False):
            padding = ", ".join(shape_text(p, size) for p in zip(op.low, op.high, strict=True))
            code = f"conv({every}, {op.strides}, {op.dilations}, [{padding}], {op.groups})"
        case ops.FFT(axis, inverse):
            code = f"fft_of_pairs({every}, {axis}, {inverse})"
        case ops.Solve(is_complex=False):
            code = f"lu_solve({every}, {op.is_transposed})"
        case Lapack(routine, is_complex=False) if routine in _FACTORIZATIONS:
            code = f"(*{_FACTORIZATIONS[routine].format(every)}, np.int64(0))"
        case Tuple():
            code = f"({every},)"
        case Result(index):
            code = f"{x}[{index}]"
        case _:
            raise UnsupportedError(f"{op.label} cannot be written in NumPy")
    return Text(code)


def _type(dtype: str) -> str:
    return "np.bool" if dtype == "bool" else dtype


def _map(fn: Fn, term: Term, operands: Sequence[Text]) -> Text:
    if fn in _INFIX:
        return _infix(operands, *_INFIX[fn])
    if fn in (Fn.NEG, Fn.NOT):
        return Text(("-" if fn is Fn.NEG else "~") + operands[0].within(UNARY), UNARY)
    if fn is Fn.ROUNDED:
        return operands[0]
    code = f"({', '.join(map(str, operands))})"
    if fn is Fn.ERF:
        return Text(f"erf{code}" + ".astype(np.float16)" * (term.dtype == FLOAT16))
    return Text(f"trunc_divide{code}" if fn is Fn.TRUNC_DIV else f"np.{fn.meaning.__name__}{code}")


def _infix(operands: Sequence[Text], sign: str, binding: int) -> Text:
    left, right = operands
    is_chained = binding in (COMPARISON, POWER)
    return Text(f"{left.within(binding + is_chained)} {sign} {right.within(binding + 1)}", binding)


def _reshaping(term: Term, size: Spelled) -> str:
    """By `None` where it only adds axes."""
    old, key = list(term.args[0].shape), []
    for extent in term.shape:
        key.append(":" if old[:1] == [extent] else "None" if extent == 1 else "?")
        del old[: key[-1] == ":"]
    if old or "?" in key:
        return f".reshape({', '.join(map(size, term.shape)) or '()'})"
    return f"[{', '.join(key)}]"


def _reduction(fn: Fn, axes: Sequence[int], term: Term, x: Text) -> str:
    source = term.args[0]
    settings = [f"axis={axes[0] if len(axes) == 1 else tuple(axes)}"] * (len(axes) < source.ndim)
    if fn in (Fn.ADD, Fn.MUL) and not is_float(term.dtype):
        settings.append(f"dtype={dtype_text(term.dtype)}")
    if fn in (Fn.MAX, Fn.MIN) and not (source.type.is_static and source.size):
        settings.append(f"initial={number_text(term.dtype.type(fn.identity(term.dtype)))}")
    of_bools = {Fn.AND: "all", Fn.OR: "any"} if term.dtype == BOOL else {}
    if name := (_REDUCTIONS | of_bools).get(fn):
        return f"{x.within(ATOM)}.{name}({', '.join(settings)})"
    return f"np.{fn.ufunc.__name__}.reduce({x}, axis={tuple(axes)})"
