import os
from unittest import mock

import pytest

from tensoregg.driver import calibration
from tensoregg.machine.machine import Speeds


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, and an earlier run's libraries out of the tests."""
    os.environ["TENSOREGG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def usual_speeds():
    """What the optimizer chooses in a test must not depend on the host's measured speeds."""
    with mock.patch.object(calibration, "_speeds", lambda *_: Speeds()):
        yield
