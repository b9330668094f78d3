"""Single NumPy calls, each over a range of shapes and dtypes. No rewrite can spare their work."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]

# Integers for `bincount` lie below this.
BINS = 1000


@dataclass(frozen=True)
class Case:
    family: str
    expression: str
    """In `x` and, if there are two shapes, `y`."""
    dtype: str
    shapes: tuple[Shape, ...]
    is_open: bool = False
    """Whether it is compiled for any sizes."""

    def __str__(self) -> str:
        shapes = ", ".join("x".join(map(str, shape)) for shape in self.shapes)
        return f"{self.expression}: {self.dtype} {shapes}{', open' * self.is_open}"

    @property
    def function(self) -> Callable:
        return eval(f"lambda {', '.join('xy'[: len(self.shapes)])}: {self.expression}", {"np": np})

    @property
    def open_shapes(self) -> dict[str, tuple[str, ...]] | None:
        """The first axis of `y` is the last of `x`."""
        if not self.is_open:
            return None
        x = tuple(f"n{i}" for i in range(len(self.shapes[0])))
        return {"x": x, "y": (x[-1], "columns")} if self.shapes[1:] else {"x": x}

    def comparable(self, result: np.ndarray, x: np.ndarray) -> np.ndarray:
        """What is left of a result without the order that NumPy does not promise."""
        if self.expression.startswith(("np.argsort", "np.argpartition")):
            result = np.take_along_axis(x, result, -1)
        if self.family != "partition":
            return result
        sides = np.split(result, [x.shape[-1] // 3, x.shape[-1] // 3 + 1], -1)
        return np.concatenate([np.sort(side) for side in sides], -1)

    def arguments(self) -> list[np.ndarray]:
        rng, dtype = np.random.default_rng(0), np.dtype(self.dtype)
        if dtype.kind == "f":
            return [rng.standard_normal(shape).astype(dtype) for shape in self.shapes]
        limits = np.iinfo(dtype)
        low, high = (0, BINS - 1) if self.family == "bincount" else (limits.min, limits.max)
        return [rng.integers(low, high, shape, dtype, endpoint=True) for shape in self.shapes]


def _each(family: str, expressions: str, dtypes: str, *shapes: str) -> list[Case]:
    """Every combination. Expressions are parted by `;`. A shape that ends in `?` is open."""

    def parsed(text: str) -> tuple[Shape, ...]:
        return tuple(tuple(map(int, one.split("x"))) for one in text.rstrip("?").split())

    return [
        Case(family, expression.strip(), dtype, parsed(text), text.endswith("?"))
        for expression in expressions.split(";")
        for dtype in dtypes.split()
        for text in shapes
    ]


_FLOATS = "float32 float64"
_WORDS = f"{_FLOATS} int32 int64"
_ROWS = "1000000", "10000", "1000x1000", "10000x100", "100000x10"
_STENCIL = "x[1:-1, 1:-1] + 0.2 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])"

CASES = [
    *_each("vector", "x @ y", _FLOATS, "256 256x256", "1024 1024x1024", "4000 4000x4000"),
    *_each("vector", "x @ y", "float32", "100000 100000x50", "50 50x100000", "2000 2000x2000?"),
    *_each("vector", "x @ y", _FLOATS, "1024x1024 1024", "4000x4000 4000"),
    *_each("few rows", "x @ y", _FLOATS, "4x2048 2048x2048", "16x2048 2048x2048"),
    *_each("few rows", "x @ y", "float32", "8x768 768x3072", "32x4096 4096x4096"),
    *_each("few rows", "x @ y", "float32", "64x1000 1000x1000", "128x2048 2048x2048"),
    *_each("few rows", "x @ y.T", "float32", *(f"{n}x2048 2048x2048" for n in (4, 16, 64))),
    *_each("matmul", "x @ y", _FLOATS, *(f"{n}x{n} {n}x{n}" for n in (128, 500, 1024, 2048))),
    *_each("matmul", "x @ y", _FLOATS, "1000x1000 1000x1000?"),
    *_each("matmul", "x.T @ y; x @ y.T", "float64", "1024x1024 1024x1024"),
    *_each("gram", "x.T @ x", _FLOATS, "100000x16", "20000x100", "4096x512", "1500x1500"),
    *_each("gram", "x @ x.T", _FLOATS, "1000x300", "256x8192"),
    *_each("transpose", "x.T.copy()", f"{_FLOATS} uint8", "500x300", "2048x2048", "3000x1000"),
    *_each("stencil", _STENCIL, _FLOATS, "1000x1000", "1000x1000?"),
    *_each("argmax", "x.argmax(-1)", f"{_FLOATS} int32 int8", *_ROWS),
    *_each("argmax", "x.argmin(0); x.argmin(1)", "float32 int64", "1000x1000", "1000x1000?"),
    *_each("sort", "np.sort(x)", f"{_WORDS} int16 uint8", *_ROWS),
    *_each("sort", "np.sort(x, 0); np.sort(x)", "float32", "1000x1000?"),
    *_each("argsort", "np.argsort(x)", "float32 float64 int64", *_ROWS),
    *_each("median", "np.median(x, -1)", f"{_FLOATS} int32", *_ROWS),
    *_each("median", "np.median(x, 0); np.quantile(x, [0.1, 0.9])", "float64", "1000x1000?"),
    *_each("partition", "np.partition(x, x.shape[-1] // 3)", _FLOATS, *_ROWS),
    *_each("partition", "np.argpartition(x, x.shape[-1] // 3)", _FLOATS, *_ROWS),
    *_each("bincount", "np.bincount(x)", "int64 int32", "10000", "1000000", "1000000?"),
    *_each("bincount", "np.bincount(x, x * 0.5, 1000)", "int64", "1000000"),
    *_each("scan", "np.cumsum(x, -1)", f"{_FLOATS} int64", *_ROWS),
    *_each("scan", "np.cumsum(x, 0); np.maximum.accumulate(x, 1)", "float32", "1000x1000"),
    *_each("short axis", "x * y; x @ y", _FLOATS, "300000x3 3"),
    *_each("short axis", "np.cross(x, y); (x * y).sum(1)", _FLOATS, "300000x3 300000x3"),
    *_each("short axis", "x @ y", _FLOATS, "300000x3 3x3", "300000x2 2x2"),
    *_each("short axis", "x.sum(0); x.max(1); x - x.mean(0)", _FLOATS, "300000x3", "100000x10"),
    *_each("short axis", "x / np.linalg.norm(x, axis=1)[:, None]", _FLOATS, "300000x3"),
]
