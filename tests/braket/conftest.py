import os

import pytest

from qkern import get_backend
from support.braket_service import BraketService


@pytest.fixture(autouse=True)
def service(monkeypatch, tmp_path):
    """Every test here sees dummy keys and a loopback service, whatever the user's environment holds."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AMZN_"))]:
        monkeypatch.delenv(name)
    with BraketService() as running:
        for name, value in running.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def cloud(service):
    """Opens a device of the loopback service."""
    return lambda arn, **options: get_backend(f"braket:{arn}", poll_seconds=0.001, **options)
