"""What a user is told about a generated kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KernelInfo:
    name: str
    """The function in `c_source`. Identical kernels share one."""
    kind: str
    """Its stages, such as "map", "reduction" or "contraction", joined by "+"."""
    operators: tuple[str, ...]
    """The operators that were fused into it, in order."""
    result: str
    """The type of what it stores."""
    width: int
    """The fewest lanes in any of its inner loops: 1 means that one of them is scalar."""
    threads: int

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.kind} -> {self.result}, {self.width} lanes, "
            f"{self.threads} thread(s): {' '.join(self.operators)}"
        )
