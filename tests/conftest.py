import random
from importlib.util import find_spec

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


@pytest.fixture(autouse=True)
def fixed_memory_limit(monkeypatch):
    """Holds the default memory limit at 1 GiB, so that what is refused does not depend on the machine."""
    if find_spec("qkern"):  # the installation tests run without it
        monkeypatch.setattr("qkern.numerics.memory.free_share", lambda: 1 << 30)


@pytest.fixture(autouse=True)
def seeded_entropy(request, monkeypatch):
    """Makes what would be random follow from the test's name, so that a test passes every time or never.

    Successive draws within a test still differ, so a test of seeds cannot pass through this alone.
    """
    if not find_spec("numpy"):  # the installation tests run without it
        return
    import numpy as np

    stream = random.Random(request.node.nodeid)
    random.seed(stream.getrandbits(32))
    np.random.seed(stream.getrandbits(32))
    monkeypatch.setattr("numpy.random.bit_generator.randbits", stream.getrandbits)
    monkeypatch.setattr("secrets.randbits", stream.getrandbits)
    monkeypatch.setattr("secrets.token_bytes", lambda size=None: stream.randbytes(size or 32))
    if find_spec("qiskit_aer"):
        from qiskit_aer import AerSimulator

        def run(simulator, *arguments, unseeded=AerSimulator.run, **options):
            if simulator.options.seed_simulator is None:
                options.setdefault("seed_simulator", stream.getrandbits(31))
            return unseeded(simulator, *arguments, **options)

        monkeypatch.setattr(AerSimulator, "run", run)


@pytest.fixture
def cupy(monkeypatch):
    """Lets ``device="gpu"`` run: on CuPy where it is installed, and elsewhere on a stand-in."""
    from qkern_local import gpu
    from support import cupy_stand_in

    if not find_spec("cupy"):
        cupy_stand_in.install(monkeypatch)
    yield
    gpu.namespace.cache_clear()
