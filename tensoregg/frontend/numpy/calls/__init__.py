"""The calling convention of a traced function: what Python does around the compiled code."""
