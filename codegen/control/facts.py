"""What the condition of a branch says about sizes, and the checks that this settles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensoregg.ir import Fn, Graph, Term, ops
from tensoregg.ir.dims import proved
from tensoregg.ir.dtypes import INT64

# Of a condition that joins more comparisons, the rest say nothing.
MAX_PARTS = 16


def facts_of(condition: Term, *, holds: bool) -> list[int]:
    """Sizes that are not negative where the condition has that value."""
    return [size for size in _parts(condition, holds) if size is not None]


def without_settled_checks(body: Graph, facts: Sequence[int]) -> Graph:
    def is_settled(check: Term) -> bool:
        return isinstance(check.op, ops.Check) and all(
            size is not None and any(proved(size >= fact) for fact in facts)
            for size in _parts(check.args[0], holds=True)
        )

    return replace(body, checks=tuple(term for term in body.checks if not is_settled(term)))


def _parts(condition: Term, holds: bool) -> Iterator[int | None]:
    """It has that value just if none of these is negative. None stands for any other demand."""
    pending = [(condition, holds)]
    for _ in range(MAX_PARTS):
        if not pending:
            return
        term, holds = pending.pop()
        fn, sizes = getattr(term.op, "fn", None), list(map(_size, term.args))
        if isinstance(term.op, ops.Map) and fn in (Fn.NOT, Fn.AND if holds else Fn.OR):
            pending += ((arg, holds != (fn is Fn.NOT)) for arg in term.args)
        elif fn in (Fn.LE, Fn.LT) and sizes[0] is not None and sizes[1] is not None:
            margin = sizes[1] - sizes[0] - (fn is Fn.LT)
            yield margin if holds else -margin - 1
        else:
            yield None
    yield from [None] * bool(pending)


def _size(term: Term) -> int | None:
    if isinstance(term.op, ops.Scalar) and term.dtype == INT64:
        return int(term.op.value)
    return term.op.value if isinstance(term.op, ops.Size) else None
