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
    assert kernel.plan(np.eye(4)).two_qubit_gates <= 16
    np.testing.assert_allclose(kernel(np.eye(4)), closed_form(range(4), range(4), 4, 2), atol=0.08)


@pytest.mark.parametrize("device", ["ibm:essex", "ibm:melbourne"])
@pytest.mark.parametrize("size", [4, 8])
def test_preprocessing_under_device_noise(device, size):
    found = GroverSearch(backend=device, random_state=0).fit_transform(np.eye(size + 1, size))
    assert found.ravel().tolist() == [*range(size), -1]
