"""What a user is told about a generated kernel."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensoregg.ir import ops
from tensoregg.ir.dims import greatest
from tensoregg.ir.ops.tuples import Tuple

if TYPE_CHECKING:  # a program from the cache has its `KernelInfo` without loading the scheduler
    from tensoregg.codegen.schedule.kernels import Kernel

# These say little about a kernel, and there are many of them.
_UNLISTED = (ops.Scalar, ops.Reshape, ops.Broadcast, Tuple)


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


def kernel_info(kernel: "Kernel", name: str, width: int) -> KernelInfo:
    result = str(kernel.nests[-1].terms[-1].type)
    return KernelInfo(
        name, kind_of(kernel), _operators(kernel), result, width, greatest(kernel.part.extent)
    )


def kind_of(kernel: "Kernel") -> str:
    return "+".join(nest.kind for nest in kernel.nests)


def describe(kernel: "Kernel") -> str:
    return f"{kernel.nests[-1].terms[-1].type} from {', '.join(_operators(kernel))}"


def _operators(kernel: "Kernel") -> tuple[str, ...]:
    terms = dict.fromkeys(term for nest in kernel.nests for term in nest.terms)
    return tuple(t.op.label for t in terms if not isinstance(t.op, _UNLISTED)) or ("copy",)
