"""The MPS engine's CUDA kernel, in Numba's CUDA simulator, which must be chosen before Numba is imported."""

import os
import subprocess
import sys

import numpy as np
import pytest

from qkern import get_backend
from qkern.backend import BackendError
from qkern.feature_maps import ZZMap
from qkern_local import gpu
from support.circuits import reference_overlaps

SCRIPT = """
import sys, numpy as np, qkern
from qkern.feature_maps import PauliMap, ZZMap
from qkern.testing import simulate
engine = qkern.get_backend("local:mps", device="gpu")
for feature_map, rows in (ZZMap(), 18), (PauliMap(["Y", "XZ"], reps=1, entanglement="circular"), 3):
    template, angles = feature_map.angles(np.random.default_rng(0).normal(scale=0.2, size=(rows, 4)))
    states = np.array([simulate(template.circuit.bind(row.tolist())) for row in angles])
    expected, square = abs(states @ states.conj().T) ** 2, engine.overlaps(template, angles)
    assert (square == square.T).all()
    np.testing.assert_allclose(square, expected, atol=1e-13)
    np.testing.assert_allclose(engine.overlaps(template, angles[1:3], angles), expected[1:3], atol=1e-13)
assert "qkern_local.mps.lanes" not in sys.modules
"""


def test_the_kernel_equals_the_reference():
    subprocess.run([sys.executable, "-c", SCRIPT], env={**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}, check=True)


def test_large_bonds_stay_on_the_cpu():
    template, angles = ZZMap(reps=5).angles(np.random.default_rng(0).normal(scale=0.1, size=(3, 8)))
    found = get_backend("local:mps", device="gpu").overlaps(template, angles)
    np.testing.assert_allclose(found, reference_overlaps(template, angles), atol=1e-12)


def test_a_missing_device_names_the_extras(monkeypatch):
    monkeypatch.setattr("numba.cuda.is_available", lambda: False)
    with pytest.raises(BackendError, match=r"qkern\[gpu\].*qkern\[gpu-cuda13\]"):
        gpu.open_cuda()
