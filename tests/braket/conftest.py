import os
from functools import cache

import pytest
from botocore.loaders import create_loader

from qkern import get_backend
from support.braket_service import BraketService

# Each boto3 session would parse AWS's descriptions of its services again, which takes longer than most tests.
shared_loader = cache(create_loader)


@pytest.fixture(autouse=True)
def service(monkeypatch, tmp_path):
    """Every test here sees dummy keys and a loopback service, whatever the user's environment holds."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AMZN_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("botocore.session.create_loader", shared_loader)
    with BraketService() as running:
        for name, value in running.environment(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def cloud(service):
    """Opens a device of the loopback service."""
    return lambda arn, **options: get_backend(f"braket:{arn}", poll_seconds=0.001, **options)
