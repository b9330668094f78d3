"""What a user is told about a generated kernel."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensoregg.ir import ops
from tensoregg.ir.ops.tuples import Tuple

if TYPE_CHECKING:  # a program from the cache has its `KernelInfo` without loading the scheduler
    from tensoregg.codegen.control.tree import Unit

# These say little about a kernel, and there are many of them.
_UNLISTED = (ops.Scalar, ops.Reshape, ops.Broadcast, Tuple)


@dataclass(frozen=True)
class KernelInfo:
    name: str
    """The function in `c_source`. Identical kernels share one."""
    kind: str
    """Its stages, such as "map", "reduction" or "contraction", joined by "+".

    Small kernels that are written out together are a "loop", or with none a "sequence".
    """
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


def kernel_info(unit: "Unit", name: str, width: int, threads: int) -> KernelInfo:
    return KernelInfo(name, unit.kind, _operators(unit), _result(unit), width, threads)


def describe(unit: "Unit") -> str:
    return f"{_result(unit)} from {', '.join(_operators(unit))}"


def _result(unit: "Unit") -> str:
    return str(unit.kernels[-1].nests[-1].terms[-1].type) if unit.kernels else "nothing"


def _operators(unit: "Unit") -> tuple[str, ...]:
    nests = (nest for kernel in unit.kernels for nest in kernel.nests)
    terms = dict.fromkeys(term for nest in nests for term in nest.terms)
    return tuple(t.op.label for t in terms if not isinstance(t.op, _UNLISTED)) or ("copy",)
