"""The figures of the study."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from qkern.ir.arrays import Floats
from qkern.studies.grover.experiments import GOAL, Scale


def kernel(matrix: Floats, profile: pd.DataFrame) -> Figure:
    """The matrix, and its dependence on distance."""
    figure, (left, right) = _panels(2, f"The Grover kernel from circuits, N = {len(matrix)}, M = {len(matrix) // 8}")
    figure.colorbar(left.imshow(matrix), label="K")
    left.set(xlabel="marked element j", ylabel="marked element i")
    for column, style in ("overlap (Equation 14)", "--"), ("overlap squared", "-"), ("circuit", "k."):
        right.plot(profile["distance"], profile[column], style, label=column)
    _label(right, "cyclic distance i - j", "K")
    return figure


def accuracy(by_training_size: pd.DataFrame, by_shots: pd.DataFrame, scale: Scale) -> Figure:
    """Mean accuracy, with a band from the lowest to the highest draw."""
    title = f"Test accuracy, N = {scale.size}, M = {scale.size // 8}: mean and range of {scale.draws} draw(s)"
    figure, (left, right) = _panels(2, title)
    curves = [
        (left, rows["training size"], rows, "exact" if shots == "exact" else f"{shots} shots")
        for shots, rows in by_training_size.groupby("shots", sort=False)
    ]
    curves.append((right, by_shots["shots"].astype(int), by_shots, f"{scale.training_sizes[-1]} training functions"))
    for axes, x, rows, label in curves:
        axes.semilogx(x, rows["mean"], "o-" if label == "exact" else "x--", label=label)
        axes.fill_between(x, rows["lowest"], rows["highest"], alpha=0.2)
        axes.set_xticks(x, x)
        axes.minorticks_off()
    for axes, name in (left, "training functions"), (right, "shots per entry"):
        axes.axhline(GOAL, color="grey", linestyle=":", label=str(GOAL))
        _label(axes, name, "accuracy")
    return figure


def margin(overlaps: pd.DataFrame, margins: pd.DataFrame) -> Figure:
    """The overlap with the half-space state, and its step between the classes."""
    figure, (left, right) = _panels(2, f"The half-space state separates the classes by 2M/N, N = {len(overlaps)}")
    left.axvspan(-0.5, len(overlaps) / 2 - 0.5, color="0.93", label="class +1")
    for interval in overlaps.columns[-3:]:
        left.plot(overlaps[interval], ".-", label=f"M = {interval}")
    _label(left, "marked element", "squared overlap with the half-space state")
    right.plot(margins["M"], margins["2M/N"], label="2M/N")
    right.plot(margins["M"], margins["margin"], "ko", label="margin from circuits")
    right.plot(margins["M"], margins["share within the margin"], "x", label="share of functions within it")
    _label(right, "interval M", "margin")
    return figure


def classical_bound(guesses: pd.DataFrame, scale: Scale) -> Figure:
    """Accuracy against queries for a learner that already knows the rule."""
    figure, (axes,) = _panels(1, f"A classical learner needs about N/2 queries, N = {scale.size}")
    classical, quantum = (guesses[guesses["learner"] == name] for name in ("classical", "Grover"))
    for column, style in ("bound (Equation 31)", "--"), ("1/2 + X/N", "-"):
        axes.plot(classical["queries"], classical[column], style, label=column)
    axes.plot(classical["queries"], classical["accuracy"], "ko", label="classical guesser")
    axes.plot(quantum["queries"], quantum["accuracy"], "*", markersize=14, label="Grover search")
    _label(axes, "queries X", "accuracy")
    return figure


def queries(counted: pd.DataFrame, exponents: pd.DataFrame) -> Figure:
    """Figure 1b as measured."""
    figure, (axes,) = _panels(1, "Oracle queries to classify one new function")
    for learner, exponent in zip(exponents["learner"], exponents["fitted exponent"], strict=True):
        rows = counted[counted["learner"] == learner]
        label = f"{learner}: exponent {exponent:.2f}" + " per support vector" * learner.endswith("kernel")
        axes.loglog(rows["N"], rows["queries"], "o-", label=label)
    axes.set_xscale("log", base=2)
    axes.set_ylim(top=axes.get_ylim()[1] * 300)
    _label(axes, "N", "queries")
    return figure


def several_marked(failure: pd.DataFrame) -> Figure:
    """Appendix E's failure."""
    figure, (left, right) = _panels(2, "With several marked elements the search cannot be undone")
    clean = failure.groupby("marked")["ancillas clean"].mean()
    left.bar_label(left.bar(clean.index.astype(str), clean), fmt="%.2f")
    left.set(xlabel="marked elements", ylabel="chance that the ancillas return to 0")
    for count, rows in failure.groupby("marked"):
        right.plot(rows["shift"], rows["circuit"], "o-", label=f"circuit, {count} marked")
    right.plot(rows["shift"], rows["intended"], "k--", label="intended")
    _label(right, "shift of all marked elements", "K")
    return figure


def _panels(count: int, title: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(2.5 + 4 * count, 4.4), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _label(axes: Any, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.legend(fontsize="small")
