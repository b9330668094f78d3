"""Makes a sum of any length as accurate as a short one, and so as NumPy's pairwise sum.

It is cut into short runs, each summed from zero in the registers that it had. The runs' sums go to
a second register, and what those additions round away goes to a third, as in Kahan's sum.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.statements import Assign, Body, Loop
from tensoregg.codegen.loops.values import Register, Value, apply, literal
from tensoregg.ir import Fn
from tensoregg.ir.dims import greatest
from tensoregg.ir.types import ceil_div

# The additions in a run, which are as many as NumPy makes. A loop of a few more is left whole.
RUN, MAX_UNCUT = 16, 24


def cascaded(body: Body, sums: Sequence[Sequence[Register]]) -> Body:
    """`body`, which adds to registers, in runs. Each sum is spread over some of the registers."""
    carries = [_Carry(parts) for parts in sums]
    cut, _ = _in_runs(body, sums[0][0], lambda: [s for one in carries for s in one.take_run()])
    if cut == body:
        return body
    return (*(s for one in carries for s in one.start()), *cut, *(one.finish() for one in carries))


def in_pairs(values: Sequence[Value], fn: Fn) -> Value:
    """`fn` of all the values, as a balanced tree."""
    if (half := len(values) // 2) == 0:
        return values[0]
    return apply(fn, in_pairs(values[:half], fn), in_pairs(values[half:], fn))


def _in_runs(body: Body, total: Register, carry: Callable[[], list[Assign]]) -> tuple[Body, int]:
    """The body with `carry` after each run, and how many additions it leaves uncarried."""
    statements, additions = list(body), 0
    for i, statement in enumerate(body):
        if not isinstance(statement, Loop):
            additions += isinstance(statement, Assign) and statement.register is total
            continue
        inner, each = _in_runs(statement.body, total, carry)
        var, loop = statement.var, replace(statement, body=inner)
        if each * greatest(var.extent) <= MAX_UNCUT:
            statements[i], additions = loop, additions + each * greatest(var.extent)
        elif (length := RUN // each) <= 1:
            statements[i] = replace(loop, body=(*inner, *carry()))
        else:
            run = Var.fresh(ceil_div(var.extent, length))
            start = run.index * length + var.start
            statements[i] = Loop(run, (replace(loop, window=(start, start + length)), *carry()))
    return tuple(statements), additions


class _Carry:
    """The runs so far of one sum, whose present run is in `parts`."""

    def __init__(self, parts: Sequence[Register]) -> None:
        self.parts, self.zero = parts, literal(0, parts[0].dtype)
        self.total, self.lost = (Register.fresh(parts[0].dtype, parts[0].width) for _ in range(2))

    def start(self) -> Body:
        return Assign(self.total, self.zero), Assign(self.lost, self.zero)

    def take_run(self) -> Iterator[Assign]:
        run, before = self.parts[0], Register.fresh(self.total.dtype, self.total.width)
        if len(self.parts) > 1:
            yield Assign(run, in_pairs(self.parts, Fn.ADD))
        yield Assign(before, self.total)
        yield Assign(self.total, apply(Fn.ADD, before, run))
        rounded_away = apply(Fn.ADD, apply(Fn.SUB, before, self.total), run)
        yield Assign(self.lost, apply(Fn.ADD, self.lost, rounded_away))
        yield from (Assign(part, self.zero) for part in self.parts)

    def finish(self) -> Assign:
        """Beside an infinite total, what was lost is no number, and does not matter."""
        is_finite = apply(Fn.LT, apply(Fn.ABS, self.lost), literal(math.inf, self.lost.dtype))
        rest = apply(Fn.ADD, self.parts[0], apply(Fn.WHERE, is_finite, self.lost, self.zero))
        return Assign(self.parts[0], apply(Fn.ADD, self.total, rest))
