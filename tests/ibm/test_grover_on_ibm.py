import numpy as np
import pytest

from qkern import FidelityKernel, GroverSearch
from qkern.feature_maps import GroverMap
from support.intervals import check_smallest_kernels, check_smallest_searches, closed_form


def test_kernels_on_aer():
    check_smallest_kernels("ibm:aer")


def test_searches_on_aer():
    check_smallest_searches("ibm:aer")


def test_four_elements_keep_their_signal_on_melbourne():
    kernel = FidelityKernel(GroverMap(interval=2), backend="ibm:melbourne", shots=4096, random_state=0)
    assert 8 < kernel.plan(np.eye(4)).two_qubit_gates <= 24
    np.testing.assert_allclose(kernel(np.eye(4)), closed_form(range(4), range(4), 4, 2), atol=0.12)


@pytest.mark.parametrize("device", ["ibm:essex", "ibm:melbourne"])
@pytest.mark.parametrize("size", [4, 8])
def test_preprocessing_under_device_noise(device, size):
    search, X = GroverSearch(backend=device, random_state=0), np.eye(size + 1, size)
    assert search.plan(X[:1]).two_qubit_gates >= {4: 2, 8: 24}[size]
    result = search.search(X)
    assert result.positions.ravel().tolist() == [*range(size), -1]
    assert result.success_per_shot[:size].mean() > 2.5 * result.guessing[0] == 2.5 / size
