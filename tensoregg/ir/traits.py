"""What an operator says of itself, so that fusion, folding and pricing need not know its name."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from tensoregg.ir.dims import hint
from tensoregg.ir.types import Shape, TensorType


class Role(Enum):
    """The part that an operator plays in a kernel."""

    LEAF = auto()
    """Read from memory."""
    VIEW = auto()
    """Index arithmetic on one operand."""
    MAP = auto()
    """An expression in a few elements of its operands, which any kernel can inline."""
    TILED = auto()
    """A contraction in register tiles. It takes an epilogue.

    Its operands are pairs: one that is read by rows where it lies, and one that may be packed."""
    REDUCTION = auto()
    """A loop over the reduced axes for each result. It takes an epilogue."""
    OPAQUE = auto()
    """Loops of its own, and no epilogue."""


class Access(Enum):
    """Which elements of an operand are read. `ANY` is true of every operator."""

    SAME = auto()
    """The one at the result's own position."""
    IN_ORDER = auto()
    """Each once, rearranged so that the innermost axis stays innermost."""
    ROWS = auto()
    """Rows, at addresses that a microkernel can work out."""
    PIECE = auto()
    """Those that make a piece of the result, whose place follows from the operands' shapes."""
    MIXED = auto()
    """All along a short axis, in another expression for each position of the result on it."""
    POSITIONS = auto()
    """Those that say where another operand is read."""
    ANY = auto()


class Folding(Enum):
    """Whether a term of constants is held as data."""

    ALWAYS = auto()
    NEVER = auto()
    """It only repeats elements, which code does for less than it costs to load them."""
    WITH_OPERAND = auto()
    UNLESS_LARGE = auto()


class Read(NamedTuple):
    """What one element of the result asks of one operand."""

    access: Access
    evaluations: float
    copies: int
    """How many times the operand's expression is written out."""


def once_each(result: TensorType, *operands: TensorType, access: Access) -> tuple[Read, ...]:
    """The reads of an operator that takes in each element of its operands once."""
    return tuple(Read(access, share(x, result), 1) for x in operands)


def share(operand: TensorType, result: TensorType) -> float:
    """The elements of `operand` for each of `result`, at the hints."""
    return max(hint(operand.size), 0) / max(hint(result.size), 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """Of an operator on operands of given types. None has a default: a wrong guess is silent."""

    role: Role
    work: int
    """Roughly, the vector instructions that it adds to an expression that inlines it."""
    operations: float
    """The arithmetic of an element: a multiply-add is two, and any function of elements one."""
    reads: tuple[Read, ...]
    """For each operand."""
    summed: Shape
    """The extents that each element of a reduction or contraction runs over."""
    choices: int
    """How deep the selections in its expression nest."""
    folding: Folding

    @classmethod
    def of_copy(cls, role: Role, *reads: Read, choices: int, folding: Folding) -> "Traits":
        """For an operator that does no arithmetic. As a map, it costs a selection."""
        return cls(
            role=role,
            work=int(role is Role.MAP),
            operations=0,
            reads=reads,
            summed=(),
            choices=choices,
            folding=folding,
        )

    @classmethod
    def of_formula(cls, role: Role, *reads: Read, work: int, operations: float) -> "Traits":
        """For an operator that computes, but is no reduction and has no selections."""
        return cls(
            role=role,
            work=work,
            operations=operations,
            reads=reads,
            summed=(),
            choices=0,
            folding=Folding.UNLESS_LARGE,
        )

    @property
    def is_elementwise(self) -> bool:
        return bool(self.reads) and all(read.access is Access.SAME for read in self.reads)

    @property
    def keeps_rows(self) -> bool:
        return bool(self.reads) and self.reads[0].access is Access.IN_ORDER

    @property
    def is_addressable(self) -> bool:
        """Whether it is a view that a microkernel can follow into memory."""
        return bool(self.reads) and self.reads[0].access in (Access.IN_ORDER, Access.ROWS)
