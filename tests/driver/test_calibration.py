import os

import pytest

from tensoregg.driver import calibration
from tensoregg.driver.calibration import REFERENCE, speeds_from
from tensoregg.driver.calibration import _speeds as measured_speeds
from tensoregg.driver.options import Options
from tensoregg.machine.machine import Speeds
from tensoregg.machine.target import Target

HALVED = REFERENCE | {"fma": REFERENCE["fma"] / 2, "L3": REFERENCE["L3"] / 2.2}


@pytest.fixture
def measuring(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSOREGG_CACHE", os.fspath(tmp_path))
    monkeypatch.setattr(calibration, "_speeds", measured_speeds.__wrapped__)


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.parametrize("noise", [0.85, 1.1])
def test_noise_changes_no_speed(name, noise):
    assert speeds_from(REFERENCE | {name: REFERENCE[name] * noise}) == Speeds()


def test_a_slower_clock_changes_only_the_cycle():
    speeds = speeds_from({name: rate / 2 for name, rate in REFERENCE.items()})
    assert speeds == Speeds(cycle_seconds=speeds.cycle_seconds)
    assert speeds.cycle_seconds == pytest.approx(2 * Speeds().cycle_seconds)


def test_the_host_is_measured_once_and_its_speeds_reach_the_machine(measuring, monkeypatch):
    answers = iter([HALVED, REFERENCE])
    monkeypatch.setattr(calibration, "readings", lambda _: next(answers))
    for _ in range(2):
        speeds = Options.of().machine.speeds
        assert (speeds.fmas_per_cycle, speeds.bytes_per_cycle) == (1, (60, 12.75, 6.6))


def test_without_a_compiler_the_speeds_are_the_usual_ones(measuring, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert Options.of().machine.speeds == Speeds()


def test_every_probe_runs_here():
    rates = calibration.readings(Target.named("portable"))
    assert {*REFERENCE} - {"memory"} <= rates.keys() <= REFERENCE.keys()
    assert all(0 < rate < 1e14 for rate in rates.values())
