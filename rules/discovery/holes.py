"""Equal programs that the rules fail to join, written out as rules that pass the checker."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensoregg import rules as language
from tensoregg.errors import ArgumentError, RuleError
from tensoregg.rules.checker.verdict import check
from tensoregg.rules.discovery import programs
from tensoregg.rules.discovery.programs import FUNCTIONS, RANKS, Program
from tensoregg.rules.dsl import Rule, RuleSet
from tensoregg.rules.dsl.stages import STAGES

# A gain below this is within the cost model's error.
WORTH = 1.5
CHECKED_MATCHES = 20
# Enumeration may take this share of the time.
ENUMERATING = 0.4

# From the most that a rule can promise to the least.
_PROMISES: tuple[dict[str, Any], ...] = (
    {"numerics": "exact"},
    {"numerics": "rounding", "trades_infinities": True},
    {"numerics": "rounding", "trades_infinities": True, "skips_zeros": True},
    {"numerics": "finite"},
)
_AXES = {"a": "mn", "b": "pq", "v": "k"}
_SOURCE = '''\
@rule(
    {promise},
    numpy=True,
    examples=[Example("{axes}", lambda {names}: {dear})],
)
def {name}({parameters}):
    """{dear} = {cheap}"""

    def cheaper():
        require({ranks}, "the ranks differ")
        require({dtypes}, "it is not in one float dtype")
        require({extents})
        return {cheap}

    return {dear}, cheaper
'''


@dataclass(frozen=True)
class Hole:
    """`dear` equals `cheap`, and the optimizer leaves it slower."""

    dear: str
    cheap: str
    seconds: tuple[float, float]
    """The estimated time of each, once optimized."""
    source: str
    rule: Rule

    def __str__(self) -> str:
        dear, cheap = (f"{1e6 * x:.3g} us" for x in self.seconds)
        return f"# Estimated at {dear}, where {cheap} would do.\n{self.source}"


class Holes(tuple[Hole, ...]):
    """The dearest first. As text, they are rules to paste, after a note of what was searched."""

    summary = ""

    def __repr__(self) -> str:
        return "\n\n".join([f"# {self.summary}", *map(str, self)])


def discover(
    *,
    size: int = 2,
    functions: Iterable[str] = FUNCTIONS,
    rules: Iterable[Rule | RuleSet] = language.DEFAULT,
    seconds: float = 60,
) -> Holes:
    """Find identities that would make programs faster, and that `rules` miss.

    Args:
        size: the most calls in a program. Each one more takes some fifty times as long.
        functions: the calls, as NumPy source with `{}` for each operand. They are run as Python.
        seconds: when to stop, with the smallest programs looked at first.
    """
    texts = _checked(functions, size, seconds)
    started, known = time.monotonic(), RuleSet(rules)

    def within(share: float) -> bool:
        return time.monotonic() - started < share * seconds

    groups = programs.groups(texts, size, lambda: within(ENUMERATING))
    is_whole, pairs = within(ENUMERATING), _pairs(groups)
    holes: list[Hole] = []
    tried = unsound = 0
    for dear, cheap in pairs:
        if not within(1):
            break
        tried += 1
        if programs.are_equal(dear, cheap) and (gap := _gap(dear, cheap, known)):
            if written := _as_rule(f"discovered_{len(holes) + 1}", dear, cheap):
                holes.append(Hole(dear.source, cheap.source, gap, *written))
                known += holes[-1].rule  # so that no larger instance of it is reported
            else:
                unsound += 1
    found = Holes(sorted(holes, key=lambda hole: hole.seconds[1] - hole.seconds[0]))
    found.summary = (
        f"{sum(map(len, groups))} programs{'' if is_whole else ' (time ran out before the rest)'}, "
        f"of which {len(pairs)} have a cheaper equal. Tried {tried}: the rules miss "
        f"{len(holes) + unsound}, and the checker passed {len(holes)} of those."
    )
    return found


def _checked(functions: Iterable[str], size: int, seconds: float) -> list[str]:
    if (
        not (isinstance(size, int) and size > 0 and isinstance(seconds, int | float))
        or seconds <= 0
    ):
        raise ArgumentError(f"discover needs a size and seconds above 0, not {size!r}, {seconds!r}")
    texts = [functions] if isinstance(functions, str) else list(functions)
    for text in texts:
        try:
            call = text.format(*"x" * text.count("{}"))
            names = {*compile(call, "functions", "eval").co_names}
        except (AttributeError, IndexError, KeyError, SyntaxError, ValueError):
            names = set()
        if "x" not in names:
            raise ArgumentError(f'discover takes calls such as "np.diag({{}})", not {text!r}')
    return texts


def _pairs(groups: Sequence[Sequence[Program]]) -> list[tuple[Program, Program]]:
    """Each program with its cheapest equal, the smallest first, and then the dearest."""
    pairs: list[tuple[Program, Program]] = []
    for group in groups:
        cheap = min(group, key=lambda x: (x.seconds, x.size))
        pairs += (
            (dear, cheap)
            for dear in group
            if dear.seconds > WORTH * cheap.seconds
            and {*cheap.names} <= {*dear.names}
            and dear.has_first_names
        )
    return sorted(pairs, key=lambda pair: (pair[0].size, pair[1].seconds - pair[0].seconds))


def _gap(dear: Program, cheap: Program, rules: RuleSet) -> tuple[float, float] | None:
    """What each takes once it is optimized, if that is worth a rule."""
    slow, goal = (
        STAGES.seconds(programs.graph_of(dear.source), rules),
        programs.graph_of(cheap.source),
    )
    fast = STAGES.seconds(goal, None)
    if slow <= WORTH * fast:
        return None
    return slow, STAGES.seconds(goal, rules)


def _as_rule(name: str, dear: Program, cheap: Program) -> tuple[str, Rule] | None:
    """With the fewest guards, and then the strongest numerics, that the checker passes."""
    for guards in _guards(dear.names):
        fields = {"name": name, "dear": dear.source, "cheap": cheap.source} | guards
        scope: dict[str, Any] = vars(language) | {"np": np, "__name__": "discovered"}
        for promise in _PROMISES:
            with suppress(RuleError):
                if name not in scope:  # finding a pattern's forms takes as long as checking it
                    exec(_source(promise, fields), scope)
                check(rule := replace(scope[name], **promise), matches=CHECKED_MATCHES)
                return _source(promise, fields), rule
    return None


def _source(promise: dict[str, Any], fields: dict[str, str]) -> str:
    settings = ",\n    ".join(f"{key}={value!r}" for key, value in promise.items())
    return _SOURCE.format(promise=settings.replace("'", '"'), **fields)


def _guards(names: Sequence[str]) -> Iterator[dict[str, str]]:
    shapes = " + ".join(f"{name}.shape" for name in names)
    common = {
        "parameters": ", ".join(f"{name}: Tensor" for name in names),
        "names": ", ".join(names),
        "axes": " ".join(_AXES[name] for name in names),
        "ranks": " and ".join(f"{name}.ndim == {RANKS[name]}" for name in names),
        "dtypes": " == ".join(f"{name}.dtype" for name in names) + ' in ("float32", "float64")',
    }
    yield common | {"extents": f'min({shapes}) > 1, "an axis is short"'}
    yield common | {"extents": f'min({shapes}) == max({shapes}) > 1, "the extents differ"'}
