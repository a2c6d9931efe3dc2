"""The default estimators on public tables.

`QSVC()` and `QSVR()` get each table as it comes, with only its gaps filled by medians and its categories one-hot
encoded. The peer is an RBF SVM on standardised features and targets, with C and gamma chosen from 20 settings by
cross-validation within each training set. Errors are five-fold on at most 400 rows, in percent: wrong classes, or
1 - R2 for regression. The defaults were chosen on other tables, and then measured on these 20.

The files are not part of this project. Copy them into one folder, and name it in `QKERN_TABLES`. Most are from the UCI
Machine Learning Repository, as kept in the GitHub repository jbrownlee/Datasets. `concrete` and `insurance` are from
stedy/Machine-Learning-with-R-datasets, and `diamonds` and `penguins` from mwaskom/seaborn-data.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from benchmarks.harness import Row
from qkern import QSVC, QSVR

# Each file's target: a column's name, or its position in a file without a header.
CLASSIFICATION = {
    **dict.fromkeys(["adult-test", "banknote_authentication", "breast-cancer", "ecoli", "german", "haberman"], -1),
    **dict.fromkeys(["ionosphere", "new-thyroid", "oil-spill", "phoneme", "pima-indians-diabetes", "sonar"], -1),
    "penguins": "species",
}
REGRESSION = {
    **dict.fromkeys(["abalone", "auto_imports", "housing", "winequality-white"], -1),
    "concrete": "strength",
    "insurance": "charges",
    "diamonds": "price",
}


def read(path, target):
    table = pd.read_csv(path, header=0 if isinstance(target, str) else None, na_values="?", skipinitialspace=True)
    target = target if isinstance(target, str) else table.columns[target]
    table = table.dropna(subset=[target]).sample(frac=1, random_state=0)[:400]
    return table.drop(columns=target).rename(columns=str), table[target].to_numpy()


def error(model, X, y):
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=10, sparse_output=False)
    encoding = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")), remainder=categories
    )
    return 100 - 100 * cross_val_score(make_pipeline(encoding, model), X, y, cv=KFold(5)).mean()


class TunedRBF(GridSearchCV):
    """Takes its grid of gamma relative to the number of features."""

    def fit(self, X, y):
        self.param_grid = {"C": [0.1, 1, 10, 100], "gamma": 4.0 ** np.arange(-3, 2) / X.shape[1]}
        return super().fit(X, y)


def tuned_rbf(regression):
    model = make_pipeline(StandardScaler(), TunedRBF(SVR() if regression else SVC(), {}, cv=KFold(3)))
    return TransformedTargetRegressor(model, transformer=StandardScaler()) if regression else model


def rows():
    if "QKERN_TABLES" not in os.environ:
        return
    for default, tables in (QSVC(), CLASSIFICATION), (QSVR(), REGRESSION):
        errors = []
        for name, target in tables.items():
            data = read(Path(os.environ["QKERN_TABLES"], f"{name}.csv"), target)
            errors.append([error(model, *data) for model in (default, tuned_rbf(tables is REGRESSION))])
            yield Row(f"Error of `{default}`, {name}", errors[-1][0], "tuned RBF SVM", errors[-1][1], "%", must=None)
        ours, theirs = np.mean(errors, axis=0)
        yield Row(f"Error of `{default}`, mean", ours, "tuned RBF SVM", theirs, "%", must=None)
