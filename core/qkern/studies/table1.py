"""Table 1 of Cao, Hsueh and Zhang, "Quantum estimation of classically intractable kernels", over several seeds."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from qkern.datasets import make_ad_hoc, make_ising
from qkern.diagnostics.candidates import polynomial, rbf_family
from qkern.diagnostics.learners import Family
from qkern.feature_maps import ZZMap
from qkern.ir.arrays import Floats
from qkern.numerics.threads import map_tasks, threads_for
from qkern.progress import report_progress
from qkern.studies.entangled import PAPER_PIPELINE, Split, breast_cancer, zz_family

_COLUMNS = ["data", "preprocessing", "kernel", "paper"]
_ROWS = [
    # The paper's table gives the ad hoc sets three features and its text two, so both are run.
    ("ad hoc 3", "", "RBF", (0.125 + 0.05 + 0.075) / 3),
    ("ad hoc 3", "", "ZZ linear", 0.0),
    ("ad hoc 2", "", "RBF", (0.125 + 0.05 + 0.075) / 3),
    ("ad hoc 2", "", "ZZ linear", 0.0),
    ("breast cancer", PAPER_PIPELINE, "ZZ linear", 0.15),
    ("Ising", "", "polynomial 2", 0.050),
    ("Ising", "PCA, standardise", "polynomial 2", 0.064),
    ("Ising", PAPER_PIPELINE, "ZZ linear", 0.114),
    ("Ising", PAPER_PIPELINE, "ZZ full", 0.143),
    ("Ising", "PCA, min-max", "ZZ linear", 0.054),
]


def run(output: Path, *, quick: bool) -> dict[str, pd.DataFrame]:
    """Draw the figure into ``output`` and return the table. ``quick`` has two seeds and at most 110 rows a set."""
    seeds, size = (2, 110) if quick else (20, 440)
    results = []
    for seed in range(seeds):
        report_progress("seeds", seed, seeds)
        splits = {
            **{f"ad hoc {n}": Split(*make_ad_hoc(size + 40, n, random_state=seed), size) for n in (2, 3)},
            "breast cancer": breast_cancer(min(size, 200), 40, seed),
            "Ising": Split(*make_ising(2 * size, random_state=seed), size),
        }
        jobs = [(splits[data].prepared(preprocessing), kernel) for data, preprocessing, kernel, _ in _ROWS]
        results.append(map_tasks(_errors, [_kernels(*job) for job in jobs], threads_for(1)))
    report_progress("seeds", seeds, seeds)
    table = pd.DataFrame(_ROWS, columns=_COLUMNS)
    for columns, errors in zip([["error", "sd"], ["tuned", "tuned sd"]], np.transpose(results), strict=True):
        table[columns] = np.column_stack([errors.mean(axis=1), errors.std(axis=1, ddof=1)])

    figure = Figure(figsize=(9, 6), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(table))
    axes.barh(places - 0.19, table["error"], 0.36, xerr=table["sd"], ecolor="0.4", label="as in the paper")
    axes.barh(places + 0.19, table["tuned"], 0.36, xerr=table["tuned sd"], ecolor="0.4", label="tuned")
    axes.plot(table["paper"], places - 0.19, "kD", clip_on=False, zorder=3, label="the paper's figure")
    axes.set_yticks(places, [f"{data}, {kernel}\n{preprocessing}".strip() for data, preprocessing, kernel, _ in _ROWS])
    axes.set(xlabel=f"test error: mean and standard deviation over {seeds} seeds", xlim=(0, None), title="Table 1")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(output / "table1.png", dpi=130)
    return {f"Test error over {seeds} seeds{', at reduced sizes' * quick}": table.round(4)}


def _kernels(split: Split, kernel: str) -> tuple[Split, Floats, Family]:
    """The matrix as the paper describes it, with scikit-learn's defaults where it is silent, and those to tune over."""
    if kernel.startswith("ZZ"):
        family = zz_family(ZZMap(entanglement=kernel.split()[1]), split.X)
        return split, family.grams[-1], family
    training = split.X[: split.size]
    family, gamma = rbf_family(split.X, training), 1 / (training.shape[1] * training.var())
    if kernel == "RBF":
        return split, family.grams[0] ** (gamma / family.parameters[0]["gamma"]), family
    products = split.X @ split.X.T
    grams = [polynomial(products, 2, setting["gamma"]) for setting in family.parameters]
    return split, (gamma * products) ** 2, Family(family.parameters, grams)


def _errors(job: tuple[Split, Floats, Family]) -> tuple[float, float]:
    split, plain, family = job
    setting = split.tuned(family)
    return split.error(plain), split.error(family.gram_of(setting), setting["C"])
