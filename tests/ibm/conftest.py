import pytest


@pytest.fixture(scope="session")
def ibm_server():
    from support.ibm_service import Server

    with Server() as server:
        yield server
        server.shutdown()


@pytest.fixture
def service(ibm_server, monkeypatch, tmp_path):
    """A fresh loopback service, which is all that the real client can reach. No saved account is read."""
    from qkern_ibm.cloud.device import CloudDevice
    from support.ibm_service import Service, confine_to_loopback

    confine_to_loopback(monkeypatch.setattr)
    for name, value in ibm_server.environment().items():
        monkeypatch.setenv(name, value)
    accounts = str(tmp_path / "accounts.json")
    monkeypatch.setattr("qiskit_ibm_runtime.accounts.management._DEFAULT_ACCOUNT_CONFIG_JSON_FILE", accounts)
    monkeypatch.setattr(CloudDevice, "poll_seconds", 0.0)
    monkeypatch.setattr(CloudDevice, "_least_busy", {})
    ibm_server.service = Service()
    return ibm_server.service
