from dataclasses import replace

import pytest

from tensoregg.ir import Term, build, ops
from tensoregg.machine.machine import Speeds
from tensoregg.machine.target import Target
from tests.codegen.support import check, given, weights


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    """With so slow a barrier, whatever can run in blocks does."""
    small = replace(Target.host(), l1_bytes=1 << 10, l2_bytes=16 << 10, l3_bytes=32 << 10)
    monkeypatch.setattr(Target, "host", staticmethod(lambda: small))
    speeds, machine = Speeds(barrier=10**6), Target.machine
    monkeypatch.setattr(Target, "machine", lambda *given: replace(machine(*given), speeds=speeds))


def conv(x, side, outputs, groups=1, **settings):
    edge = (side // 2 * settings.get("dilations", (1,))[0],) * 2
    w = weights(side, side, x.shape[-1] // groups, outputs)
    settings |= {"low": edge, "high": edge, "groups": groups, "channels_last": True}
    return build.maximum(build.conv(x, w, **settings), 0)


@pytest.mark.parametrize(
    ("threads", "settings"), [(1, {"dilations": (2, 2)}), (2, {"strides": (2, 2)}), (3, {})]
)
def test_expand_depthwise_and_project_are_one_kernel(threads, settings):
    wide = conv(given("x", 2, 46, 12, 4), 1, 32)
    y = conv(conv(wide, 3, 32, groups=32, **settings), 1, 8)
    assert len(check(y, threads=threads).kernels) == 1


def test_a_convolution_runs_with_its_pooling():
    y = build.pad(conv(given("x", 1, 64, 16, 3), 1, 32), (0, 1, 1, 0), (0, 1, 1, 0), -1)
    pooled = Term(ops.Windows((1, 2), (3, 3), (2, 2), (1, 1)), y).max((4, 5))
    assert len(check(pooled).kernels) == 1


def test_a_halo_is_not_recomputed_into_a_result_that_others_read():
    wide = conv(given("x", 1, 48, 12, 4), 1, 32)
    assert len(check(wide, conv(wide, 3, 32, groups=32)).kernels) == 2


def test_halos_add_up_along_a_chain():
    first = conv(given("x", 1, 120, 8, 4), 1, 32)
    second = conv(conv(first, 3, 32, groups=32), 1, 32)
    assert len(check(conv(second, 3, 32, groups=32) + first, threads=3).kernels) == 1
