"""The Grover-kernel paper (Muser, Zapusek, Belis and Reiter), rerun with circuits on the local simulator."""

from pathlib import Path

import pandas as pd

from qkern.studies.grover import experiments, figures


def run(output: Path, *, quick: bool) -> dict[str, pd.DataFrame]:
    """Draw the figures into ``output`` and return the tables. ``quick`` uses small sizes and few draws."""
    scale = experiments.QUICK if quick else experiments.FULL
    matrix, profile = experiments.kernel(scale)
    by_training_size, by_shots = experiments.accuracy_by_training_size(scale), experiments.accuracy_by_shots(scale)
    overlaps, margins = experiments.margin(scale)
    guesses = experiments.classical_bound(scale)
    queries = experiments.queries(scale)
    exponents = experiments.exponents(queries)
    failure = experiments.several_marked(scale)
    drawn = {
        "kernel": figures.kernel(matrix, profile),
        "accuracy": figures.accuracy(by_training_size, by_shots, scale),
        "margin": figures.margin(overlaps, margins),
        "classical-bound": figures.classical_bound(guesses, scale),
        "queries": figures.queries(queries, exponents),
        "several-marked": figures.several_marked(failure),
    }
    for name, figure in drawn.items():
        figure.savefig(output / f"{name}.png", dpi=130)
    return {
        "Kernel against distance": profile[profile["distance"].between(0, scale.small // 8)],
        "Accuracy against training size": by_training_size,
        "Accuracy against shots": by_shots,
        "Margin": margins,
        "Classical bound": guesses,
        "Queries to classify one function": queries,
        "Query exponents": exponents,
        "Several marked elements": experiments.failure_summary(failure),
        "Texts, images and discrete logarithms": experiments.applications(scale),
    }
