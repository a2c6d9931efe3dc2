"""The data sets that DATA may name instead of a file."""

from typing import Any

BUILT_IN = ("breast-cancer", "iris", "wine", "digits", "diabetes", "moons", "circles", "ad-hoc", "ising")


def load_built_in(name: str) -> tuple[list[str], Any, Any]:
    """The names of the features, the features and the target."""
    from sklearn import datasets

    import qkern.datasets

    if load := getattr(datasets, f"load_{name.replace('-', '_')}", None):
        data = load()
        labels = data.target_names[data.target] if "target_names" in data else data.target
        return list(map(str, data.feature_names)), data.data, labels
    make = getattr(datasets, f"make_{name}", None) or getattr(qkern.datasets, f"make_{name.replace('-', '_')}")
    noise = {"moons": {"noise": 0.2}, "circles": {"noise": 0.1, "factor": 0.5}}.get(name, {})
    X, y = make(300 if noise else 200, random_state=0, **noise)
    return [f"x{index}" for index in range(X.shape[1])], X, y
