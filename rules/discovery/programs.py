"""Small NumPy programs, enumerated from the smallest and grouped by their values."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tensoregg.errors import Error
from tensoregg.ir import Graph, Term
from tensoregg.ir.build import placeholder
from tensoregg.rules.dsl import arrays
from tensoregg.rules.dsl.stages import STAGES

FUNCTIONS = (
    *("{} + {}", "{} - {}", "{} * {}", "{} @ {}", "np.maximum({}, {})", "np.outer({}, {})"),
    *("-{}", "np.abs({})", "np.exp({})", "{}.T", "{}[::-1]", "{}[0]", "{}[-1]"),
    *("np.diag({})", "np.trace({})", "np.tril({})", "np.sort({})", "{}.cumsum(0)"),
    *("{}.sum(0)", "{}.sum()", "{}.mean(0)", "{}.max(0)", "{}.min(0)", "{}.max()"),
)
RANKS = {"a": 2, "b": 2, "v": 1}
# The extent of every axis where values are compared, and where programs are priced.
SMALL, LARGE = 6, 256
DIGITS = 9
# One draw groups programs. These many more tell an identity from a coincidence.
DRAWS = 8

_NAME = re.compile(rf"\b[{''.join(RANKS)}]\b")


class Program(NamedTuple):
    source: str
    size: int
    seconds: float
    """The sum of its calls' estimated times."""
    value: np.ndarray
    is_infix: bool = False

    @property
    def names(self) -> list[str]:
        return sorted(set(_NAME.findall(self.source)))

    @property
    def has_first_names(self) -> bool:
        """True of just one among the programs that differ only in which matrix is which."""
        return next((x for x in _NAME.findall(self.source) if RANKS[x] == 2), "a") == "a"


def groups(functions: Sequence[str], size: int, goes_on: Callable[[], bool]) -> list[list[Program]]:
    """Programs of up to `size` calls. Only the cheapest of a group is an operand of others."""
    leaves = [Program(name, 0, 0, value) for name, value in _draw(0).items()]
    found = {_fingerprint(leaf.value): [leaf] for leaf in leaves}
    levels = [leaves]
    for _ in range(size):
        known = len(found)
        for program in _calls(functions, levels, goes_on):
            found.setdefault(_fingerprint(program.value), []).append(program)
        fresh = [min(group, key=lambda x: x.seconds) for group in [*found.values()][known:]]
        levels.append([x for x in fresh if x.value.size == 1 or np.ptp(x.value) > 0])
    return list(found.values())


def are_equal(one: Program, other: Program) -> bool:
    draws = map(_draw, range(1, 1 + DRAWS))
    return all(np.allclose(_function(one.source)(**x), _function(other.source)(**x)) for x in draws)


def graph_of(source: str, ranks: dict[str, int] = RANKS) -> Graph:
    inputs = {name: placeholder(name, np.float32, (LARGE,) * rank) for name, rank in ranks.items()}
    result = arrays.call(_function(source, tuple(ranks)), as_numpy=True, **inputs)
    if not isinstance(result, Term):
        raise TypeError(f"{source} gives no tensor")
    return Graph(tuple(inputs.values()), (result,))


def _calls(
    functions: Sequence[str], levels: Sequence[Sequence[Program]], goes_on: Callable[[], bool]
) -> Iterator[Program]:
    """Every call whose operands have one call fewer in all than the next level."""
    for text in functions:
        names = tuple(f"x{i}" for i in range(text.count("{}")))
        call, is_infix = text.format(*names), text.startswith(("{} ", "-", "~"))
        function, places = _function(call, names), re.findall(r"([(,] ?)?\{\}([),])?", text)
        sizes = product(range(len(levels)), repeat=len(names))
        for split in (split for split in sizes if sum(split) == len(levels) - 1):
            for operands in product(*(levels[i] for i in split)):
                if not goes_on():
                    return
                seconds = _seconds(call, tuple(x.value.ndim for x in operands))
                if seconds is None:
                    continue
                try:
                    with np.errstate(all="ignore"):
                        value = np.asarray(function(*(x.value for x in operands)), float)
                except np.linalg.LinAlgError:
                    continue
                if {*value.shape} <= {SMALL} and value.ndim <= 2 and np.isfinite(value).all():
                    parts = (
                        f"({x.source})" if x.is_infix and not all(place) else x.source
                        for x, place in zip(operands, places, strict=True)
                    )
                    own = 0 if np.may_share_memory(value, operands[0].value) else seconds
                    total = own + sum(x.seconds for x in operands)
                    yield Program(text.format(*parts), len(levels), total, value, is_infix)


@cache
def _seconds(call: str, ranks: tuple[int, ...]) -> float | None:
    """None if it does not take operands of these ranks."""
    named = {f"x{i}": rank for i, rank in enumerate(ranks)}
    try:
        with np.errstate(all="ignore"):
            _function(call, tuple(named))(*(np.resize(_WEIGHTS, (SMALL,) * n) for n in ranks))
        graph = graph_of(call, named)
    except (Error, ValueError, TypeError, IndexError):
        return None
    return STAGES.seconds(graph, None)


def _function(source: str, names: tuple[str, ...] = tuple(RANKS)) -> Callable[..., Any]:
    return eval(f"lambda {', '.join(names)}: {source}", {"np": np})


def _draw(seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal((SMALL,) * rank) for name, rank in RANKS.items()}


def _fingerprint(value: np.ndarray) -> tuple[int, str]:
    return value.ndim, f"{value.ravel() @ _WEIGHTS[: value.size] + np.pi:.{DIGITS}e}"


_WEIGHTS = np.random.default_rng(DRAWS + 1).uniform(1, 2, SMALL * SMALL)
