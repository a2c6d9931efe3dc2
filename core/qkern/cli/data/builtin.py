"""The data sets that DATA may name instead of a file."""

from collections.abc import Callable
from typing import Any

BUILT_IN = ("breast-cancer", "iris", "wine", "digits", "diabetes", "moons", "circles", "ad-hoc", "ising")


def built_in_columns(name: str) -> dict[str, Any]:
    """The features of a built-in set by name, and then its ``target``."""
    from sklearn import datasets

    import qkern

    made: dict[str, Callable[[], Any]] = {
        "moons": lambda: datasets.make_moons(300, noise=0.2, random_state=0),
        "circles": lambda: datasets.make_circles(300, noise=0.1, factor=0.5, random_state=0),
        "ad-hoc": lambda: qkern.datasets.make_ad_hoc(200, random_state=0),
        "ising": lambda: qkern.datasets.make_ising(200, random_state=0),
    }
    if name in made:
        X, y = made[name]()
        return {**{f"x{index}": column for index, column in enumerate(X.T)}, "target": y}
    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    target = bunch.target_names[bunch.target].astype(str).tolist() if "target_names" in bunch else bunch.target
    return {**dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True)), "target": target}
