"""How large a model may be. Past these it is refused at once, where it would hang or swap."""

from tensoregg.errors import UnsupportedError

# Opset 7 brought NumPy's broadcasting. A later version of an operator may mean something new.
FIRST_OPSET, LAST_OPSET = 7, 29

# Far more than any one tensor of a model that a CPU can run.
MAX_TENSOR_BYTES = 2**36

# NumPy broadcasts arrays of no more axes.
MAX_RANK = 32

# Loops and recurrent layers are unrolled. This bounds their steps, multiplied where they nest.
MAX_STEPS = 4096

# Functions that call each other twice expand exponentially.
MAX_NODES = 1_000_000

# Functions and subgraphs are imported recursively, at a few Python frames a level.
MAX_NESTING = 64

# The elements of an array that is computed at import: a shape, or a table of positions.
MAX_TABLE = 2**24

# Each value that is computed from data and decides a shape costs a program of its own.
MAX_PROBES = 16


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnsupportedError(f"{count:,} {what} are more than the limit of {limit:,}")
