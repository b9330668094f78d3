import pytest

from tensoregg import rules
from tests.codegen import support


@pytest.fixture(params=[[], rules.DEFAULT], ids=["written", "optimized"])
def with_and_without_rules(request, monkeypatch):
    """Runs a test on its graphs as they are written, and again on what a user would get."""
    monkeypatch.setattr(support, "RULES", request.param)
