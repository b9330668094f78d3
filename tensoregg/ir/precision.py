"""How far a program's floating-point results may move for the sake of speed."""

from typing import Literal

Precision = Literal["exact", "default", "fast"]
