"""What keeps a rule sound where sizes are symbolic, even one that was written for integers."""

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

from tensoregg.ir import Term
from tensoregg.ir.dims import implied, open_among, refusing_forms, vanishes_with
from tensoregg.ir.graph import requirements_of
from tensoregg.rules.dsl.guards import GuardFailed, require


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "tensoregg"


@contextmanager
def declining_the_unknown() -> Iterator[None]:
    """A rule that cannot do without a size's value, for whatever reason, leaves the match alone.

    To a user's rule, `n != 1` means that n is never one. So it may not compare the forms of sizes.
    """
    try:
        with refusing_forms(_is_users):
            yield
    except GuardFailed:
        raise
    except Exception as error:
        raise GuardFailed(f"it needs a size that is open: {error.__cause__ or error}") from None


def require_no_more(fresh: Iterable[Term], matched: set[Term]) -> None:
    """The new terms must take all the sizes that the matched ones do."""
    if needed := [condition for term in fresh for condition in requirements_of(term)]:
        extents = (extent >= 0 for term in matched for extent in term.shape)
        known = set(open_among(extents))
        known.update(condition for term in matched for condition in requirements_of(term))
        for condition in needed:
            require(implied(condition, known), f"the replacement would need {condition}")


def require_no_bare_sums(roots: Iterable[Term], matched: Iterable[Term]) -> None:
    """A user's rule that changes rounding may count on there being something to sum."""
    counts = {math.prod(term.traits.summed) for term in matched}
    holds = all(vanishes_with(root.size, count) for root in roots for count in counts)
    require(holds, "a sum may be empty")


def _is_users(frame: FrameType) -> bool:
    # The comparison of two types or operators acts for its caller.
    while frame.f_back and frame.f_code.co_name == "__eq__":
        frame = frame.f_back
    return _is_users_module(frame.f_globals.get("__name__", ""))


@cache
def _is_users_module(module: str) -> bool:
    return not is_ours(module) and module.partition(".")[0] not in sys.stdlib_module_names
