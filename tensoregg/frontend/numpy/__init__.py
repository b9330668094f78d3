"""The NumPy front end: a Python function is run on stand-ins, and leaves a graph behind.

    values/      the stand-ins: arrays as views of buffers, Python numbers, masked selections
    functions/   what each NumPy function means in terms, one file a topic
    masked/      the same for `x[mask]`, for as long as its elements need not move
    capture/     the copy of the function and of all that it can reach, and the way back out
    calls/       the steps that Python takes around the compiled graph, live or from a file
    frames.py    what the traced code is about to do with an answer: print it, or catch an error
    sizes.py     the symbols of a trace, and the guards on them
    trace.py     one run of the function, from its arguments to a graph and the steps that call it

The names below let a function of terms, such as a layer of `tensoregg.nn`, take part in a trace.
"""

from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.operands import is_traced

__all__ = ["Traced", "as_term", "is_traced"]
