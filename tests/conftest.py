import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, and an earlier run's libraries out of the tests."""
    os.environ["TENSOREGG_CACHE"] = str(tmp_path_factory.mktemp("cache"))
