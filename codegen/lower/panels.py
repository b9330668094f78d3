"""The layout in which a microkernel reads its second operand: panel by panel, in one stream.

Packing is a term like any other, so weights are packed at compile time by constant folding, and
other operands by a map that inlines their producers.
"""

from dataclasses import dataclass
from functools import cached_property

from tensoregg.codegen.loops.affine import Index, flatten
from tensoregg.codegen.loops.values import Buffer, Load, WordLoad
from tensoregg.ir import Term, build


@dataclass(frozen=True)
class Panels:
    """[*batch, depth, columns] as [*batch, panels, depth / span, width, span], zero-padded."""

    matrices: Term
    width: int
    span: int = 1
    """The elements of the depth that one lane reads at once."""

    @cached_property
    def term(self) -> Term:
        *batch, depth, columns = self.matrices.shape
        count, none = (columns + self.width - 1) // self.width, [0] * (len(batch) + 1)
        padded = build.pad(self.matrices, [*none, 0], [*none, count * self.width - columns])
        split = padded.reshape((*batch, depth // self.span, self.span, count, self.width))
        return split.transpose((*range(len(batch)), -2, -4, -1, -3))

    @cached_property
    def stand_in(self) -> Buffer:
        """What `read` loads from, until the term has a buffer."""
        return Buffer(self.term.dtype, self.term.size)

    def read(self, batch: tuple[Index, ...], step: Index, column: Index) -> Load:
        """`step` counts spans."""
        at = (*batch, column // self.width, step, column % self.width, Index.of(0))
        kind = Load if self.span == 1 else WordLoad
        return kind(self.stand_in, flatten(at, self.term.shape), ())
