"""The C vocabulary for vectors, on every target.

Generated code uses the GCC and Clang vector extensions, and a line of assembly where these cannot
name an instruction. It includes no intrinsics header: parsing one takes longer than compiling a
small program.
"""

from tensoregg.codegen.simd.vocabulary import Simd

__all__ = ["Simd"]
