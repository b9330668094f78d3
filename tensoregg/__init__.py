"""tensoregg: an e-graph optimizer that compiles tensor programs to C."""

from tensoregg.errors import Error, UnsupportedError

__all__ = ["Error", "UnsupportedError"]
