from dataclasses import replace

import pytest

from tensoregg.codegen.simd import Simd
from tensoregg.codegen.simd.instructions import INSTRUCTIONS, Instruction
from tensoregg.ir.dtypes import FLOAT32
from tensoregg.ir.elementwise import Fn
from tensoregg.machine.target import Target


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_a_target_is_its_capabilities_and_rows_whatever_its_name(name, monkeypatch):
    def written(target):
        simd = Simd(target)
        lanes = target.vector_bytes // 4
        for fn in (Fn.FLOOR, Fn.LT, Fn.WHERE, Fn.SIN):
            simd.apply(fn, FLOAT32, lanes, ["a", "b", "c"][: fn.arity])
        simd.load(FLOAT32, lanes, "p", "m")
        return simd.definitions()

    target = Target.named(name)
    monkeypatch.setitem(INSTRUCTIONS, f"new {name}", INSTRUCTIONS[name])
    assert written(replace(target, name=f"new {name}")) == written(target)


def test_a_row_overrides_its_architectures(monkeypatch):
    monkeypatch.setitem(INSTRUCTIONS, "rooted", (Instruction("sqrt", "f32", "root{t} %1, %0"),))
    simd = Simd(Target("rooted", 16, 16, architecture="x86"))
    simd.apply(Fn.SQRT, FLOAT32, 4, ["x"])
    assert '"rootps %1, %0"' in simd.definitions()
