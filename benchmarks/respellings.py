"""How far the estimated time of a sum of products depends on how it is spelled.

    python -m benchmarks.respellings [--expressions 100] [--spellings 5] [--show]

Each random expression is written in NumPy in several random ways: brackets, transposes, signs,
scalars, means, diagonals, broadcasts and einsums, with its sums multiplied out or not. The best
spelling is the cheapest of those once optimized, and of many more as they are written.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

import tensoregg

EXTENTS = (8, 64, 256, 256, 512)
NEAR, NEEDED = 1.5, 0.95
# The spellings, besides those that are optimized, that are only priced as they are written.
WRITTEN = 30


@dataclass(frozen=True)
class Factor:
    """A matrix, or a vector on a diagonal."""

    name: str
    is_diagonal: bool = False


@dataclass(frozen=True)
class Chain:
    factors: "tuple[Factor | Total, ...]"
    scalar: str | None = None
    is_negative: bool = False


@dataclass(frozen=True)
class Total:
    chains: tuple[Chain, ...]


@dataclass
class Expression:
    """A random matrix, and a use of it."""

    rng: random.Random
    extents: Sequence[int] = EXTENTS
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.use = self.rng.choice(["whole", "vector", "vector", "sum", "dot", "trace", "diagonal"])
        self.rows = self.rng.choice(self.extents)
        is_square = self.use in ("trace", "diagonal")
        self.columns = self.rows if is_square else self.rng.choice(self.extents)
        self.matrix = self._chain(self.rows, self.columns, self.rng.randint(2, 5), nests=True)
        self.other = self._input(*[self.rows] * (self.use == "dot"), self.columns)

    def spelled(self) -> str:
        x, v, pick = self._spelled(self.matrix), self.other, self.rng.choice
        ones = f"np.ones({self.columns}, np.float32)"
        spellings = {
            "whole": [x],
            "vector": [f"{x} @ {v}", f"({x} * {v}).sum(1)", f"{v} @ {x}.T"],
            "sum": [f"{x}.sum(1)", f"{x}.mean(1) * {self.columns}", f"{x} @ {ones}"],
            "dot": [f"({x} * {v}).sum()", f"np.trace({x} @ {v}.T)", f"np.vdot({v}, {x})"],
            "trace": [f"np.trace({x})", f"np.diag({x}).sum()", f"np.einsum('ii', {x})"],
            "diagonal": [f"np.diag({x})", f"np.einsum('ii->i', {x})", f"{x}.T.diagonal()"],
        }
        return f"lambda {', '.join(self.shapes)}: {pick(spellings[self.use])}"

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [np.array(rng.uniform(0.5, 1.5, s), np.float32) for s in self.shapes.values()]

    def _input(self, *shape: int) -> str:
        name = f"x{len(self.shapes)}"
        self.shapes[name] = shape
        return name

    def _chain(self, rows: int, columns: int, length: int, *, nests: bool) -> Chain:
        rng, factors = self.rng, list[Factor | Total]()
        for i in range(length):
            end = columns if i == length - 1 else rng.choice(self.extents)
            if rng.random() < 0.15:
                factors.append(Factor(self._input(rows), is_diagonal=True))
            if nests and rng.random() < 0.25:
                lengths = (rng.randint(1, 2), 2)
                factors.append(
                    Total(tuple(self._chain(rows, end, n, nests=False) for n in lengths))
                )
            else:
                factors.append(Factor(self._input(rows, end)))
            rows = end
        return Chain(
            tuple(factors), self._input() if rng.random() < 0.3 else None, rng.random() < 0.3
        )

    def _spelled(self, chain: Chain) -> str:
        rng, factors = self.rng, chain.factors
        totals = [i for i, factor in enumerate(factors) if isinstance(factor, Total)]
        if totals and rng.random() < 0.4:
            i = rng.choice(totals)
            return self._text(Total(tuple(_spliced(chain, i, part) for part in factors[i].chains)))  # type: ignore[union-attr]
        steps: list[Callable[[str], str]] = [lambda x: f"(-{x})"] * chain.is_negative
        steps += [lambda x: f"({chain.scalar} * {x})"] * (chain.scalar is not None)
        parts: list[Factor | str] = [f if isinstance(f, Factor) else self._text(f) for f in factors]
        while len(parts) > 1 or steps:
            i = rng.randrange(len(parts))
            if steps and (len(parts) == 1 or rng.random() < 0.3):
                parts[i] = steps.pop()(self._text(parts[i]))
            elif i:
                parts[i - 1 : i + 1] = [self._product(parts[i - 1], parts[i])]
        return self._text(parts[0])

    def _text(self, part: Factor | Total | str) -> str:
        if isinstance(part, Total):
            first, second = self.rng.sample(part.chains, 2)
            if self.rng.random() < 0.5:
                return f"({self._spelled(first)} + {self._spelled(second)})"
            negated = Chain(second.factors, second.scalar, not second.is_negative)
            return f"({self._spelled(first)} - {self._spelled(negated)})"
        if isinstance(part, Factor):
            return f"np.diag({part.name})" if part.is_diagonal else part.name
        return part

    def _product(self, left: Factor | str, right: Factor | str) -> str:
        a, b = self._text(left), self._text(right)
        spellings = [f"({a} @ {b})"] * 3 + [f"({b}.T @ {a}.T).T", f"np.einsum('ij,jk', {a}, {b})"]
        spellings += [f"({a}[:, :, None] * {b}).sum(1)"]
        if isinstance(left, Factor) and left.is_diagonal:
            spellings += [f"({left.name}[:, None] * {b})"] * 4
        if isinstance(right, Factor) and right.is_diagonal:
            spellings += [f"({a} * {right.name})"] * 4
        return self.rng.choice(spellings)


def _spliced(chain: Chain, i: int, part: Chain) -> Chain:
    """`chain` with `part` in the place of its factor i."""
    scalars = [name for name in (chain.scalar, part.scalar) if name]
    factors = (*chain.factors[:i], *part.factors, *chain.factors[i + 1 :])
    return Chain(factors, " * ".join(scalars) or None, chain.is_negative != part.is_negative)


def function_of(source: str) -> Callable[..., np.ndarray]:
    return eval(source, {"np": np})


def estimate(source: str, arguments: Sequence[np.ndarray], **options: object) -> float:
    return tensoregg.optimize(
        function_of(source), *arguments, threads=1, **options
    ).report.cost_after  # type: ignore[arg-type]


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--expressions", type=int, default=100)
    parser.add_argument("--spellings", type=int, default=5)
    parser.add_argument("--first", type=int, default=0, help="the first expression's seed")
    parser.add_argument("--show", action="store_true", help="print the spellings that miss")
    settings = parser.parse_args(command_line)
    gaps: dict[str, list[float]] = {"as written": [], "optimized": []}
    for seed in range(settings.first, settings.first + settings.expressions):
        expression = Expression(random.Random(seed))
        sources = [expression.spelled() for _ in range(settings.spellings + WRITTEN)]
        arguments = expression.arguments()
        written = [estimate(source, arguments, rules=[]) for source in sources]
        optimized = [estimate(source, arguments) for source in sources[: settings.spellings]]
        best = min(written + optimized)
        gaps["as written"] += (cost / best for cost in written[: settings.spellings])
        gaps["optimized"] += (cost / best for cost in optimized)
        for source, cost in zip(sources, optimized, strict=False):
            if settings.show and cost > NEAR * best:
                print(f"{seed}: {cost / best:.1f}x {source} {expression.shapes}", flush=True)
    print(f"| Spellings | Within {NEAR} times the best | Geometric mean | Worst |")
    print("| --- | ---: | ---: | ---: |")
    shares = {name: np.mean(np.less_equal(found, NEAR)) for name, found in gaps.items()}
    for name, found in gaps.items():
        mean = statistics.geometric_mean(found)
        print(f"| {len(found)} {name} | {shares[name]:.1%} | {mean:.2f} | {max(found):.1f} |")
    return int(shares["optimized"] < NEEDED)


if __name__ == "__main__":
    sys.exit(main())
