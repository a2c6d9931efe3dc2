"""Plans of searches, against what the searches then run."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qkern import QSVC, FidelityKernel, ProjectedKernel, QKernelRidge, QuantumFeatures, TrainedKernel, get_backend
from qkern.feature_maps import AngleMap, ZZMap
from qkern.learn.planning import plan_search
from qkern.runtime import Usage

X = np.random.default_rng(0).normal(size=(12, 2))
y = np.arange(12) % 2
ALPHAS = {"alpha": [0.1, 1]}


def zz(journal, kind=FidelityKernel):
    return kind(ZZMap(), shots=10, journal=journal)


SEARCHES = {
    "one map": lambda path: GridSearchCV(QKernelRidge(zz(path)), ALPHAS, cv=3),
    "no journal": lambda _: GridSearchCV(QKernelRidge(zz(None)), ALPHAS, cv=3),
    "two maps": lambda path: GridSearchCV(QKernelRidge(zz(path)), {"kernel__feature_map__reps": [1, 2]} | ALPHAS),
    "shots": lambda path: GridSearchCV(QKernelRidge(zz(path)), {"kernel__shots": [10, 25]}, cv=2),
    "the default map": lambda path: GridSearchCV(QKernelRidge(FidelityKernel(shots=10, journal=path)), ALPHAS, cv=3),
    "a scaler": lambda path: GridSearchCV(
        make_pipeline(StandardScaler(), QKernelRidge(zz(path))), {"qkernelridge__alpha": [1, 2]}, cv=2
    ),
    "time series": lambda path: GridSearchCV(QKernelRidge(zz(path)), ALPHAS, cv=TimeSeriesSplit(2), refit=False),
    "features": lambda path: GridSearchCV(make_pipeline(zz(path, QuantumFeatures), Ridge()), {"ridge__alpha": [1, 2]}),
    "scaled features": lambda _: GridSearchCV(
        make_pipeline(StandardScaler(), zz(None, QuantumFeatures), Ridge()), {"ridge__alpha": [1, 2]}, cv=2
    ),
    "the default map of a term": lambda path: GridSearchCV(
        QKernelRidge(zz(path) + 2 * FidelityKernel(shots=10)), {"kernel__k2__kernel__feature_map__reps": [1, 2]}, cv=2
    ),
    "a sum": lambda path: RandomizedSearchCV(
        QKernelRidge(zz(path) + zz(path, ProjectedKernel)), ALPHAS, n_iter=2, cv=2, random_state=0
    ),
}


@pytest.fixture
def shots_run(monkeypatch):
    """Every increase of any object's ``usage.shots``."""
    shots = []

    def counting(usage, name, value):
        if name == "shots" and "shots" in vars(usage) and value > usage.shots:
            shots.append(value - usage.shots)
        vars(usage)[name] = value

    monkeypatch.setattr(Usage, "__setattr__", counting)
    return shots


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_runs_its_plan(name, tmp_path, shots_run):
    search = SEARCHES[name](tmp_path / "run.qkj")
    plan = plan_search(search, X, y)
    assert not shots_run
    search.set_params(error_score="raise").fit(X, y)
    assert plan.shots == sum(shots_run) > 0


@pytest.mark.parametrize("name", ["one map", "features"])
def test_each_measuring_call_on_a_noisy_device_has_its_own_references(name, tmp_path, shots_run):
    device = get_backend("emulator", two_qubit_error=0.01, readout_error=0.01)
    search, step = SEARCHES[name](tmp_path / "run.qkj"), "kernel" if name == "one map" else "quantumfeatures"
    search.estimator.get_params()[step].set_params(backend=device, shots=256)
    plan = plan_search(search, X, y)
    search.fit(X, y)
    assert 0.85 * plan.shots < sum(shots_run) <= plan.shots
    assert plan.jobs == len(shots_run)


def test_support_vectors_and_training_are_bounded(shots_run):
    trained = TrainedKernel(FidelityKernel(AngleMap(), shots=10), max_iter=2, validate=False)
    search = GridSearchCV(QSVC(trained), {"C": [1]}, cv=2, error_score="raise")
    plan = plan_search(search, X, y)
    search.fit(X, y)
    assert 0.9 * plan.shots < sum(shots_run) <= plan.shots


def test_what_cannot_be_known_is_refused():
    with pytest.raises(ValueError, match="random_state"):
        plan_search(RandomizedSearchCV(QKernelRidge(), ALPHAS), X, y)
    with pytest.raises(ValueError, match="shot_budget"):
        plan_search(GridSearchCV(QSVC(zz(None)), {"shot_budget": [999]}), X, y)
