"""What the two studies of Cao, Hsueh and Zhang's entangled-maps paper share: its pipeline, and tuning."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from qkern.diagnostics.candidates import FACTORS
from qkern.diagnostics.comparison import tuned
from qkern.diagnostics.learners import Family
from qkern.diagnostics.objective import Objective
from qkern.feature_maps import ZZMap
from qkern.ir.arrays import Floats, Ints
from qkern.kernels import FidelityKernel

PAPER_PIPELINE = "standardise, PCA, min-max"
_TUNING_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of which the first ``size`` are for training, and the rest for testing."""

    X: Floats
    y: Ints
    size: int

    def prepared(self, pipeline: str, width: int = 3) -> "Split":
        """The rows after the comma-separated steps, which are fitted to the training rows."""
        if not pipeline:
            return self
        steps = {"standardise": StandardScaler(), "PCA": PCA(width, random_state=0), "min-max": MinMaxScaler((-1, 1))}
        fitted = make_pipeline(*(steps[name] for name in pipeline.split(", "))).fit(self.X[: self.size])
        return Split(fitted.transform(self.X), self.y, self.size)

    def error(self, gram: Floats, C: float = 1.0) -> float:
        """The test error of an SVM on a matrix of all rows."""
        (train, test), objective = np.split(np.arange(len(self.y)), [self.size]), Objective(self.y, "accuracy", False)
        return 1 - objective.score(test, Family([{}], [gram], [C]).held_out(objective, train, test)[0])

    def tuned(self, family: Family) -> dict[str, float]:
        """The setting that cross-validation within the training rows picks."""
        labels = self.y[: self.size]
        folds = StratifiedKFold(_TUNING_FOLDS, shuffle=True, random_state=0).split(labels, labels)
        return family.settings[tuned(Objective(labels, "accuracy", False), family, list(folds))]


def breast_cancer(train: int, test: int, seed: int) -> Split:
    """A stratified draw from the Wisconsin diagnostic data, as scikit-learn ships it."""
    X, y = load_breast_cancer(return_X_y=True)
    parts = train_test_split(np.arange(len(y)), train_size=train, test_size=test, stratify=y, random_state=seed)
    rows = np.concatenate(parts)
    return Split(X[rows], y[rows], train)


def zz_family(feature_map: ZZMap, X: Floats) -> Family:
    """The exact matrix at each bandwidth from 1/128 up to the paper's 1."""
    parameters = [{"bandwidth": bandwidth} for bandwidth in (FACTORS / FACTORS[-1]).tolist()]
    return Family(parameters, [FidelityKernel(clone(feature_map).set_params(**each))(X) for each in parameters])
