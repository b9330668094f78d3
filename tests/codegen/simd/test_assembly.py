"""What the C compiler makes of the vocabulary, where scalar code would be right but slow."""

import itertools
import re
import subprocess

import numpy as np
import pytest

from tensoregg.codegen.simd import Simd
from tensoregg.ir.dtypes import DTYPES, FLOAT32
from tensoregg.ir.elementwise import Fn
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import BASE_FLAGS, Toolchain

INTEGERS = [dtype for dtype in DTYPES if dtype.kind in "iu"]

pytestmark = pytest.mark.skipif(Target.host().architecture != "x86", reason="reads x86 assembly")


def function(simd, name, result, operand, lanes, expression):
    kind = simd.type(operand, lanes)
    return f"{simd.type(result, lanes)} {name}({kind} a, {kind} b) {{ return {expression}; }}"


def assembly(simd, functions):
    command = [*Toolchain.find().command, *BASE_FLAGS, *simd.target.flags, "-S", "-xc", "-", "-o-"]
    source = simd.definitions() + "\n".join(functions)
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_integer_casts_products_and_shifts_never_take_a_vector_apart(name):
    simd, functions = Simd(Target.named(name)), []
    for source, to in itertools.permutations(INTEGERS, 2):
        lanes = simd.target.vector_bytes // max(source.itemsize, to.itemsize)
        cast = simd.cast(source, to, lanes, "a")
        functions.append(function(simd, f"{source}_{to}", to, source, lanes, cast))
    for fn, dtype in itertools.product((Fn.MUL, Fn.SHL, Fn.SHR, Fn.MAX), INTEGERS):
        lanes = simd.target.vector_bytes // dtype.itemsize
        result = simd.apply(fn, dtype, lanes, ["a", "b"])
        functions.append(function(simd, f"{fn.name}_{dtype}", dtype, dtype, lanes, result))
    assert not re.findall(r"\b(?:vpextr|vpinsr|imul|sar|sal|sh[lr])\w*", assembly(simd, functions))


@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_relu_is_one_maximum(name):
    simd, zero = Simd(Target.named(name)), np.float32(0)
    relu = simd.apply(Fn.MAX, FLOAT32, 8, ["a", simd.literal(zero, 8)], [None, zero])
    text = assembly(simd, [function(simd, "relu", FLOAT32, FLOAT32, 8, relu)])
    assert re.findall(r"\bv(?:max|cmp|blend)\w*", text) == ["vmaxps"]
