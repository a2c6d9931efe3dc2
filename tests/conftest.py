import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_journal(tmp_path, monkeypatch):
    """Keeps the default journal out of the user's data folder."""
    path = tmp_path / "default-journal.qkj"
    monkeypatch.setenv("QKERN_JOURNAL", str(path))
    return path
