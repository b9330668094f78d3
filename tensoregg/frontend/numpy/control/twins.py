"""Which arrays may be one array, after `y = x if c else z` or a loop that rebinds a variable.

Such a variable gets a buffer of its own, which is the *twin* of each that it may be. A flag says,
when the program runs, whether they are one. A write to a buffer leaves its twins in debt, and one
that is read afterwards takes the written elements if the flag holds.
"""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

from tensoregg.frontend.numpy.control.jumps import FALSE, TRUE
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.journal import Journal
from tensoregg.ir import Term

Arrays: TypeAlias = Mapping[Hashable, Any]
Pair: TypeAlias = tuple[Hashable, Hashable]
"""The key of an array, and the key of an earlier one or an older buffer."""
Flags: TypeAlias = dict[Pair, Term | None]
"""None where two may share only some of their elements, which no flag can say."""

# A buffer keeps flags for no more twins than this, so that their number grows as the program does.
_MAX_FLAGS = 16


def flags_of(arrays: Arrays, journal: Journal) -> Flags:
    """For each array, those before it and the buffers older than `journal` that it may be."""
    found: Flags = {}
    earlier: dict[Hashable, Traced] = {}
    for key, array in arrays.items():
        if isinstance(array, Traced):
            kin = {array.buffer.base: TRUE, **array.buffer.base.twins}
            kin = kin if is_whole(array) else dict.fromkeys(kin)
            found |= {(key, x): flag for x, flag in kin.items() if journal.predates(x)}
            for other, x in earlier.items():
                if x.buffer.base in kin:
                    found[key, other] = kin[x.buffer] if is_whole(x) else None
            earlier[key] = array
    return found


def joined(*sides: Flags) -> dict[Pair, list[Term]]:
    """The flag of each pair on each side. None of them, if a side has none."""
    pairs = dict.fromkeys(pair for side in sides for pair in side)
    flags = {pair: [side.get(pair, FALSE) for side in sides] for pair in pairs}
    return {pair: [] if None in xs else list(filter(None, xs)) for pair, xs in flags.items()}


def link(arrays: Arrays, flags: Flags) -> None:
    for (key, other), flag in flags.items():
        if flag is not FALSE:
            a, b = arrays[key].buffer, other if isinstance(other, Buffer) else arrays[other].buffer
            a.pair_with(b, flag if len(a.twins) < _MAX_FLAGS else None)
            if not current().sizes.bodies:
                current().twinned |= dict.fromkeys([a, b])


def is_whole(array: Traced) -> bool:
    return array.buffer.base is array.buffer and array.layout == array.buffer.layout
