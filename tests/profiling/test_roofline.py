from dataclasses import replace
from unittest import mock

import pytest

from tensoregg.machine.target import Target
from tensoregg.profiling import Roofline, roofline

ROOF = Roofline(
    "avx2",
    1,
    peaks={"float32": 100.0, "int8": 400.0},
    bandwidths={"L1": 50.0, "L2": 20.0, "memory": 5.0},
    capacities={"L1": 10, "L2": 100},
)


def test_each_kind_of_operation_runs_at_its_own_peak():
    assert ROOF.computing({"float32": 100, "int8": 100}) == 1.25


@pytest.mark.parametrize(
    ("footprint", "seconds"), [(0, 2), (10, 2), (15, 1 + 2.5), (20, 5), (150, 2.5 + 10), (999, 20)]
)
def test_each_cache_serves_less_as_the_footprint_outgrows_it(footprint, seconds):
    assert ROOF.moving(100, footprint) == pytest.approx(seconds)


@pytest.mark.parametrize("name", ["avx2", "portable"])
def test_a_target_is_measured_once_for_each_pace_of_the_machine(name, monkeypatch):
    target = replace(Target.named(name), l3_bytes=1 << 20)
    if not target.runs_here:
        pytest.skip(f"needs {name}")
    monkeypatch.setattr(roofline, "ROUNDS", 1)
    monkeypatch.setattr(roofline, "_pace", lambda *_: 1)
    measured = roofline.roofline(target, 1)
    assert list(measured.peaks) == ["float32", "float64", "int8"]
    assert list(measured.bandwidths) == ["L1", "L2", "L3", "memory"]
    with mock.patch.object(roofline, "measure", return_value=ROOF):
        assert roofline.roofline(target, 1) == measured
        monkeypatch.setattr(roofline, "_pace", lambda *_: 2)
        assert roofline.roofline(target, 1) == ROOF


def test_a_roofline_far_below_its_pace_is_measured_again(monkeypatch):
    calm = replace(ROOF, peaks={"float32": roofline.PACE_STEP**100})
    monkeypatch.setattr(roofline, "_pace", lambda *_: 100)
    monkeypatch.setattr(roofline, "measure", mock.Mock(side_effect=[ROOF, calm]))
    assert roofline.roofline(Target.host(), 1) == roofline.roofline(Target.host(), 1) == calm
