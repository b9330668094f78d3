"""The truth of a traced value, and what it says about sizes."""

from collections.abc import Iterator
from typing import Any

from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.control.jumps import FALSE, TRUE
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.number import Number, compute
from tensoregg.ir import Fn, Term, build, dims, ops
from tensoregg.ir.dims import Condition
from tensoregg.ir.dtypes import BOOL, INT64

_RELATIONS = {
    Fn.LT: lambda a, b: a < b,
    Fn.LE: lambda a, b: a <= b,
    Fn.EQ: dims.equal,
    Fn.NE: dims.differ,
}


def truth_of(value: Any, *, may_wait: bool = True) -> Term | bool:
    """A bool if Python can have it, under a guard if need be, and else a bool scalar.

    In a loop's test, what is no data may wait for the program too, and need no guard.
    """
    if not isinstance(value, Traced | Number) or value.is_known:
        return bool(value)
    waits = may_wait and flow().is_testing
    if isinstance(value, Number):
        outcome = compute(bool, value) if waits else bool(value)
        return outcome.term(BOOL) if isinstance(outcome, Number) else outcome
    if any(extent != 1 for extent in value.extents):
        return bool(value)
    flag = value.term.reshape(())
    if (size := value.as_size) is not None:
        flag = build.truth(dims.differ(size, 0))
    if (comparison := _comparison(flag)) is not None and (
        known := _settled(comparison)
    ) is not None:
        return known
    return flag.astype(BOOL) if waits or current().is_data(flag) else bool(value)


def decided(flag: Term) -> bool | None:
    """The flag's value in this call, to which later calls are held. None if it is data."""
    if flag in (TRUE, FALSE):
        return flag is TRUE
    value = current().specialise(flag)
    return None if value is None else bool(value)


def facts_of(flag: Term, holds: bool) -> Iterator[Condition]:
    """The comparisons of sizes that follow from the flag's value."""
    pending = [(flag, holds)]
    while pending:
        flag, holds = pending.pop()
        if flag.op == ops.Map(Fn.NOT):
            pending.append((flag.args[0], not holds))
        elif flag.op == ops.Map(Fn.AND if holds else Fn.OR) and flag.dtype == BOOL:
            pending += ((operand, holds) for operand in flag.args)
        elif isinstance(fact := _comparison(flag), Condition):
            fact = fact if holds else fact.opposite
            yield fact
            for sign in (1, -1) if fact.relation == "!=" else ():
                if dims.proved(sign * fact.difference >= 0):
                    yield Condition(sign * fact.difference - 1, ">=")


def _comparison(flag: Term) -> Condition | bool | None:
    if not isinstance(flag.op, ops.Map) or flag.op.fn not in _RELATIONS:
        return None
    sizes = [x.op.value for x in flag.args if isinstance(x.op, ops.Size | ops.Scalar)]
    if len(sizes) < len(flag.args) or flag.args[0].dtype != INT64:
        return None
    return _RELATIONS[flag.op.fn](*map(dims.extent, sizes))


def _settled(comparison: Condition | bool) -> bool | None:
    if not isinstance(comparison, Condition):
        return comparison
    facts = current().sizes.facts
    if dims.implied(comparison, facts) or dims.implied(comparison.opposite, facts):
        return dims.implied(comparison, facts)
    return None
