import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from qkern import QSVC, FidelityKernel, get_backend
from qkern.feature_maps import ZZMap

X, y = load_wine(return_X_y=True)
X = PCA(4).fit_transform(scale(X)) / 2
MAP = ZZMap(bandwidth=0.15)


def test_half_the_budget_does_as_well_as_uniform_shots():
    train, labels, exact = X[::2], y[::2] == 1, FidelityKernel(MAP)
    budget = 1000 * len(train) * (len(train) - 1) // 2

    def decisions(kernel, **options):
        model = QSVC(kernel, C=10, **options).fit(train, labels)
        assert model.kernel_.usage.shots <= options.get("shot_budget", budget)
        return exact(X[1::2], model.support_vectors_) @ model.dual_coef_[0] + model.intercept_

    truth, kernels = decisions(exact), [FidelityKernel(MAP, shots=1000, random_state=seed) for seed in range(12)]
    uniform = np.mean([(decisions(kernel) - truth) ** 2 for kernel in kernels])
    adaptive = np.mean([(decisions(kernel, shot_budget=budget // 2) - truth) ** 2 for kernel in kernels])
    assert adaptive < uniform


def test_the_budget_covers_noise_checks_and_a_second_fit_reuses_it(tmp_path):
    backend = get_backend("emulator", two_qubit_error=0.01, readout_error=0.02)
    kernel = FidelityKernel(MAP, backend=backend, journal=tmp_path / "run.qkj", random_state=0)
    first, second = (QSVC(kernel, shot_budget=300_000).fit(X[::6, :2], y[::6]) for _ in range(2))
    assert 270_000 < first.kernel_.usage.shots <= 300_000 - second.kernel_.usage.shots
    assert first.gram_ == pytest.approx(FidelityKernel(MAP)(X[::6, :2]), abs=0.25)


@pytest.mark.parametrize(("shots", "message"), [(None, "exact"), (100, "too small")])
def test_an_unusable_budget_is_refused(shots, message):
    with pytest.raises(ValueError, match=message):
        QSVC(FidelityKernel(MAP, shots=shots), shot_budget=100).fit(X, y)
