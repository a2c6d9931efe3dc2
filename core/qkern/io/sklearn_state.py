"""The scikit-learn estimators that a saved model may hold, and what is saved of them.

Their private attributes differ between versions, so a file holds only the public ones. Where an estimator needs
private ones too, they are rebuilt by fitting it to a small table that is made from the public ones.
"""

import inspect
from typing import Any

import numpy as np
import pandas as pd

CLASSES = {
    "compose": ("ColumnTransformer",),
    "decomposition": ("PCA", "TruncatedSVD"),
    "feature_selection": ("SelectKBest", "VarianceThreshold"),
    "gaussian_process.kernels": (
        *("ConstantKernel", "DotProduct", "ExpSineSquared", "Matern", "RBF", "RationalQuadratic", "WhiteKernel"),
        *("Exponentiation", "Product", "Sum"),
    ),
    "impute": ("KNNImputer", "MissingIndicator", "SimpleImputer"),
    "linear_model": ("LinearRegression", "LogisticRegression", "Ridge"),
    "pipeline": ("Pipeline",),
    "preprocessing": (
        *("MaxAbsScaler", "MinMaxScaler", "Normalizer", "QuantileTransformer", "RobustScaler", "StandardScaler"),
        *("FunctionTransformer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"),
    ),
    "svm": ("LinearSVC", "LinearSVR"),
}
UNSAVED_PARAMETERS = ("memory", "n_jobs")


def public_state(estimator: Any, params: dict[str, Any], fitted: dict[str, Any]) -> tuple[dict[str, Any], ...]:
    """The parameters and the fitted attributes to save."""
    kind = type(estimator)
    # scikit-learn adds and retires parameters, so only those that the user chose are kept.
    defaults = inspect.signature(kind).parameters
    chosen = {key for key, value in params.items() if repr(value) != repr(defaults[key].default)}
    params = {key: value for key, value in params.items() if key in chosen and key not in UNSAVED_PARAMETERS}
    if "transformers_" in fitted:
        # A column selector is code, so the columns that it chose take its place.
        pairs = zip(params["transformers"], fitted["transformers_"], strict=False)
        params["transformers"] = [(name, part, columns) for (name, part, _), (_, _, columns) in pairs]
    if hasattr(estimator, "infrequent_categories_"):
        fitted["infrequent_categories_"] = estimator.infrequent_categories_
    if kind.__name__ == "KNNImputer" and fitted:
        fitted["rows_"] = estimator._fit_X
    restore_private_state(kind(**params), dict(fitted))  # fails now if loading would
    return params, fitted


def restore_private_state(estimator: Any, fitted: dict[str, Any]) -> None:
    """Prepare an unfitted estimator to be given the public attributes ``fitted``, and remove those that it rebuilds."""
    changes: dict[str, Any] = {}  # the parameters that differ while it is fitted to the table
    match type(estimator).__name__ if "n_features_in_" in fitted else "":
        case "OneHotEncoder" | "OrdinalEncoder" | "TargetEncoder":
            table, changes = _frequent_categories(fitted), {"categories": fitted["categories_"]}
            if "infrequent_categories_" in fitted:
                changes |= {"min_frequency": 1, "max_categories": None}
            if hasattr(estimator, "target_type"):
                changes["target_type"] = "continuous"
        case "SimpleImputer":
            # A row of the fill values, and one that is missing in each column for which the imputer adds an indicator.
            table = np.stack([fitted["statistics_"]] * 2)
            if (indicator := fitted.pop("indicator_", None)) is not None and len(indicator.features_):
                table[1, indicator.features_] = estimator.missing_values
        case "KNNImputer":
            fitted.pop("indicator_", None)
            table = fitted.pop("rows_")
        case "MissingIndicator":
            table, changes = np.zeros((1, fitted["n_features_in_"])), {"missing_values": np.nan}
        case "ColumnTransformer":
            table = pd.DataFrame(np.zeros((1, fitted["n_features_in_"])), columns=fitted.get("feature_names_in_"))
            parts = [(name, "passthrough", columns) for name, _, columns in estimator.transformers]
            remainder = "drop" if estimator.remainder == "drop" else "passthrough"
            changes = {"transformers": parts, "remainder": remainder, "verbose_feature_names_out": True}
        case _:
            return
    original = {name: getattr(estimator, name) for name in changes}
    vars(estimator).update(changes)
    estimator.fit(table, np.zeros(len(table)))
    vars(estimator).update(original)


def _frequent_categories(fitted: dict[str, Any]) -> Any:
    """A table with each frequent category of an encoder, and no infrequent one."""
    categories = fitted["categories_"]
    rare = [() if values is None else values for values in fitted.get("infrequent_categories_", [()] * len(categories))]
    frequent = [known[~pd.Index(known).isin(left_out)] for known, left_out in zip(categories, rare, strict=True)]
    if not all(map(len, frequent)):
        raise ValueError("every category of a column is infrequent")
    rows = max(map(len, frequent))
    return pd.DataFrame({i: pd.Series(np.resize(kept, rows), dtype=kept.dtype) for i, kept in enumerate(frequent)})
