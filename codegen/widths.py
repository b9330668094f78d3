"""How well a scheduled kernel is vectorised."""

from tensoregg.codegen.loops.affine import Index
from tensoregg.codegen.loops.statements import (
    Assign,
    Loop,
    Store,
    flattened,
    values_in,
)
from tensoregg.codegen.loops.values import Load
from tensoregg.codegen.schedule.kernels import Routine
from tensoregg.codegen.simd.memory import MAX_SHUFFLED_STRIDE


def inner_width(routine: Routine) -> int:
    """The fewest lanes in any innermost loop. Lanes that move one by one count as one."""
    loops = [s for s in flattened(routine.body) if isinstance(s, Loop)]
    innermost = [s.body for s in loops if not any(isinstance(i, Loop) for i in flattened(s.body))]
    widths = []
    for body in innermost or [routine.body]:
        statements = list(flattened(body))
        widths += [s.register.width for s in statements if isinstance(s, Assign)]
        widths += [_moved_together(s.index) for s in statements if isinstance(s, Store)]
        loads = (v for v in values_in(body) if isinstance(v, Load) and v.index.lane)
        widths += [_moved_together(read.index) for read in loads]
    return min(widths, default=1)


def _moved_together(index: Index) -> int:
    lane = index.lane
    stride = lane and index.step(lane)
    return lane.width if lane and stride and abs(stride) <= MAX_SHUFFLED_STRIDE else 1
