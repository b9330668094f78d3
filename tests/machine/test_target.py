import subprocess
import sys

import pytest

from tensoregg.errors import ArgumentError
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import Toolchain


def test_the_host_runs_here_and_has_caches_that_grow():
    host = Target.host()
    machine = host.machine(threads=3)
    assert host.runs_here
    assert Target.named(host.name) == host
    assert (machine.threads, machine.vector_bytes) == (3, host.vector_bytes)
    assert 0 < machine.l1_bytes <= machine.l2_bytes <= machine.l3_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="Apple's clang refuses -march=native")
def test_what_runs_here_is_what_the_compiler_detects():
    command = [*Toolchain.find().command, "-march=native", "-dM", "-E", "-xc", "/dev/null"]
    macros = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    signs = {"avx512": "__AVX512BW__", "avx2": "__AVX2__", "neon": "__aarch64__"}
    for name, macro in signs.items():
        assert Target.named(name).runs_here == (macro in macros)
    assert Target.named("avx512+vnni").runs_here == ("__AVX512VNNI__" in macros)
    assert Target.named("portable").runs_here


@pytest.mark.parametrize("name", ["sse", "", None, ["avx2"]])
def test_a_bad_name_lists_the_good_ones(name):
    with pytest.raises(ArgumentError, match="'avx512', 'avx2', 'neon', 'portable'"):
        Target.named(name)
