"""How large a model may be. Past these it is refused at once, where it would hang or swap."""

from dataclasses import dataclass

from tensoregg.errors import UnsupportedError

# Opset 7 brought NumPy's broadcasting. A later version of an operator may mean something new.
FIRST_OPSET, LAST_OPSET = 7, 29


@dataclass(frozen=True)
class Limit:
    most: int
    remedy: str

    def check(self, count: int, what: str) -> None:
        if count > self.most:
            raise UnsupportedError(
                f"{count:,} {what} are more than the limit of {self.most:,}. {self.remedy}"
            )


# Far more than any one tensor of a model that a CPU can run.
TENSOR_BYTES = Limit(2**36, "Check the shapes, or use a smaller batch.")

# NumPy broadcasts arrays of no more axes.
RANK = Limit(32, "Merge some of the axes.")

# This bounds the steps of loops that have to be unrolled, multiplied where they nest.
STEPS = Limit(4096, "Compile fewer steps, and call the program in a loop.")

# Each level of the deepest tree is a step for all the trees. A tree that loops has no last level.
TREE_DEPTH = Limit(512, "Train shallower trees, or check that no branch leads back up.")

# Functions that call each other twice expand exponentially.
NODES = Limit(1_000_000, "Compile the model in parts.")

# Functions and subgraphs are imported recursively, at a few Python frames a level.
NESTING = Limit(64, "Inline some of the functions.")

# The elements of an array that is computed at import: a shape, or a table of positions.
TABLE = Limit(2**24, "Check the shapes, or compute this outside the model.")

# A value that data decides and no symbol can stand for is built in: each other value is a variant.
GUESSES = Limit(64, "Make these values constants of the model.")
