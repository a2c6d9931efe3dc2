"""The Grover-kernel paper (Muser, Zapusek, Belis and Reiter), rerun with circuits on the local simulator.

Each experiment draws its figure and returns its tables. Closed forms appear only in the columns that the results are
compared with.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

from qkern.algorithms import grover_search, interval_state
from qkern.algorithms.bits import index_width
from qkern.backend import get_backend
from qkern.datasets.search import make_discrete_logs, make_indicators, make_pattern_images, make_pattern_texts
from qkern.feature_maps import GroverMap, PatternMap
from qkern.ir import lower
from qkern.kernels import FidelityKernel, IntervalKernel
from qkern.learn.indicator_learner import APPROACHES, IndicatorLearner
from qkern.learn.search import DiscreteLog, GroverSearch, PatternSearch
from qkern.learn.svc import QSVC
from qkern.progress import report_progress

Tables = dict[str, pd.DataFrame]

_GOAL, _PENALTY = 0.99, 100


@dataclass(frozen=True)
class Scale:
    """The sizes of a run. The interval is an eighth of N unless it is what varies."""

    size: int
    small: int
    """N where whole state vectors are compared."""
    training_sizes: tuple[int, ...]
    test_size: int
    shots: tuple[int, ...]
    draws: int
    widths: range
    """The values of log2(N) over which queries are counted."""
    prime: int


FULL = Scale(1024, 64, (10, 30, 100, 300), 500, (1, 4, 16, 64, 256, 1024), 6, range(4, 15), 251)
QUICK = Scale(32, 16, (12, 40), 20, (4, 256), 1, range(4, 8), 11)


def run(output: Path, *, quick: bool) -> Tables:
    """Draw the figures into ``output`` and return the tables. ``quick`` uses small sizes and few draws."""
    scale, tables = QUICK if quick else FULL, Tables()
    for experiment in kernel, accuracy, margin, classical_bound, queries, several_marked:
        tables |= experiment(scale, figure := Figure(figsize=(10.5, 4.4), layout="constrained"))
        figure.savefig(output / f"{experiment.__name__.replace('_', '-')}.png", dpi=130)
    return tables | applications(scale)


def kernel(scale: Scale, figure: Figure) -> Tables:
    """The circuit's matrix for all N functions, and one row of it beside the closed forms."""
    size, interval = scale.small, scale.small // 8
    matrix = FidelityKernel(GroverMap(interval))(np.eye(size))
    distance = np.arange(-size // 2, size // 2)
    overlap = IntervalKernel(interval, size, squared=False)([0], distance % size)[0]
    columns = {"distance": distance, "circuit": matrix[0, distance].round(12), "overlap squared": overlap**2}
    profile = pd.DataFrame({**columns, "overlap (Equation 14)": overlap})

    figure.suptitle(f"The Grover kernel from circuits, N = {size}, M = {interval}")
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(matrix), label="K")
    left.set(xlabel="marked element j", ylabel="marked element i")
    profile.plot("distance", style=["k.", "-", "--"], xlabel="cyclic distance i - j", ylabel="K", ax=right)
    return {"Kernel against distance": profile[profile["distance"].between(0, interval)]}


def accuracy(scale: Scale, figure: Figure) -> Tables:
    """Test accuracy through the circuit kernel: by training size, exact and with the most shots; and by shots."""
    sizes = scale.training_sizes
    by_size = _accuracies(scale, [(rows, shots) for shots in (None, scale.shots[-1]) for rows in sizes])
    by_shots = _accuracies(scale, [(sizes[-1], shots) for shots in scale.shots])

    figure.suptitle(f"Test accuracy, N = {scale.size}, M = {scale.size // 8}: mean and range of {scale.draws} draw(s)")
    left, right = figure.subplots(1, 2)
    curves = [(left, sizes, "training functions", f"shots: {shots}", rows) for shots, rows in by_size.groupby("shots")]
    for axes, x, name, label, rows in [*curves, (right, scale.shots, "shots", f"{sizes[-1]} functions", by_shots)]:
        axes.semilogx(x, rows["mean"], "o-", label=label)
        axes.fill_between(x, rows["lowest"], rows["highest"], alpha=0.2)
        axes.axhline(_GOAL, color="grey", linestyle=":")
        axes.set(xlabel=name, ylabel=f"accuracy (dotted: {_GOAL})", xticks=x, xticklabels=x)
        axes.minorticks_off()
        axes.legend()
    return {"Accuracy against training size": by_size, "Accuracy against shots": by_shots}


def _accuracies(scale: Scale, settings: list[tuple[int, int | None]]) -> pd.DataFrame:
    """Each draw has its own rule, functions and shots. The test functions are the same for all settings."""
    scores = np.empty((len(settings), scale.draws))
    tests, total = scale.test_size, scale.test_size + scale.training_sizes[-1]
    for draw in range(scale.draws):
        start = draw * scale.size // (2 * scale.draws)
        X, y = make_indicators(total, scale.size, start=start, sparse=True, random_state=draw)
        for setting, (rows, shots) in enumerate(settings):
            model = QSVC(FidelityKernel(GroverMap(scale.size // 8), shots=shots, random_state=draw), C=_PENALTY)
            model.fit(X[tests : tests + rows], y[tests : tests + rows])
            scores[setting, draw] = model.score(X[:tests], y[:tests])
        report_progress("training on the circuit kernel", draw + 1, scale.draws)
    table = pd.DataFrame([(n, str(shots or "exact")) for n, shots in settings], columns=["training size", "shots"])
    table = table.assign(mean=scores.mean(axis=1), lowest=scores.min(axis=1), highest=scores.max(axis=1))
    return table.assign(**{f"share of draws at {_GOAL}": (scores >= _GOAL).mean(axis=1)})


def margin(scale: Scale, figure: Figure) -> Tables:
    """Each feature state's overlap with the half-space state, by interval, and the gap between the classes."""
    size = scale.small
    halfspace = _states(GroverMap(size // 2), np.eye(size)[:1])[0]
    intervals = [1 << k for k in range(index_width(size) - 1)]
    overlaps = pd.DataFrame({m: abs(_states(GroverMap(m), np.eye(size)) @ halfspace.conj()) ** 2 for m in intervals})
    gap = overlaps[: size // 2].max() - overlaps[size // 2 :].min()
    between = ((overlaps > 1e-9) & (overlaps < gap - 1e-9)).mean()
    columns = {"margin": gap, "2M/N": 2 * np.array(intervals) / size, "share within the margin": between}
    margins = pd.DataFrame(columns).rename_axis("M")

    figure.suptitle(f"The half-space state separates the classes by 2M/N, N = {size}")
    left, right = figure.subplots(1, 2)
    left.axvspan(-0.5, size / 2 - 0.5, color="0.93")
    widest = overlaps[intervals[-3:]].add_prefix("M = ")
    widest.plot(style=".-", xlabel="marked element (shaded: class +1)", ylabel="squared overlap", ax=left)
    margins.plot(style=["ko", "-", "x"], xlabel="interval M", ax=right)
    return {"Margin": margins.reset_index()}


def classical_bound(scale: Scale, figure: Figure) -> Tables:
    """Appendix C's guesser, who knows the rule and asks about X elements of one class, beside one Grover search."""
    size = scale.size
    X, y = make_indicators(20 * scale.test_size, size, sparse=True, random_state=0)
    rows = []
    for asked in range(0, size // 2 + 1, size // 16):
        accuracy = np.mean(np.where(X[:, :asked].sum(axis=1) > 0, 1, -1) == y)
        rows.append(("classical", asked, accuracy, 0.5 + asked / size, min(1, 0.5 + 1.5 * asked / size)))
    found = GroverSearch(random_state=0).search(X[: scale.test_size])
    accuracy = np.mean(np.where(found.positions[:, 0] < size // 2, 1, -1) == y[: scale.test_size])
    rows.append(("Grover", round(found.queries.mean()), accuracy, np.nan, np.nan))
    table = pd.DataFrame(rows, columns=["learner", "queries", "accuracy", "1/2 + X/N", "bound (Equation 31)"])

    figure.suptitle(f"A classical learner needs about N/2 queries, N = {size}")
    axes = figure.subplots()
    axes.plot(table["queries"].iloc[-1], accuracy, "C3*", markersize=14, label="Grover search")
    classical = table[:-1].rename(columns={"accuracy": "classical guesser"})
    classical.plot("queries", style=["ko", "-", "--"], xlabel="queries X", ylabel="accuracy", ax=axes).legend()
    return {"Classical bound": table}


def queries(scale: Scale, figure: Figure) -> Tables:
    """What each learner of Figure 1b spends on one new function, as N grows and the training size stays.

    All functions differ, so that no learner saves work by having seen one before. An exponent is the slope of
    log(queries) in log(N), for a kernel after dividing by its number of support vectors.
    """
    rows = []
    for width in scale.widths:
        X, y, positions = make_indicators(1000, 1 << width, sparse=True, return_positions=True, random_state=width)
        distinct = np.sort(np.unique(positions, return_index=True)[1])
        train, test = np.split(distinct, [min(40, 3 * len(distinct) // 4)])
        test = test[: max(32, scale.test_size // 8)]
        for approach in APPROACHES:
            learner = IndicatorLearner(approach, 1 << width - 2, shots=scale.shots[-1], random_state=0)
            labels, cost = learner.fit(X[train], y[train]).predict_with_cost(X[test])
            each = cost.queries / len(test), cost.shots / len(test)
            rows.append((approach, 1 << width, *each, len(learner.svc_.support_), np.mean(labels == y[test])))
        report_progress("counting queries", scale.widths.index(width) + 1, len(scale.widths))
    counted = pd.DataFrame(rows, columns=["learner", "N", "queries", "shots", "support vectors", "accuracy"])

    figure.suptitle("Oracle queries to classify one new function")
    axes, fitted = figure.subplots(), []
    for approach, own in counted.groupby("learner", sort=False):
        is_kernel = approach.endswith("kernel")
        slope = np.polyfit(np.log(own["N"]), np.log(own.queries / (own["support vectors"] if is_kernel else 1)), 1)[0]
        fitted.append((approach, slope, 1.0 if approach.startswith("classical") else 0.5))
        label = f"{approach}: exponent {slope:.2f}" + " per support vector" * is_kernel
        own.plot("N", "queries", style="o-", loglog=True, ylabel="queries", label=label, ax=axes)
    axes.set_xscale("log", base=2)
    axes.set_ylim(top=axes.get_ylim()[1] * 300)  # room for the legend
    exponents = pd.DataFrame(fitted, columns=["learner", "fitted exponent", "theory"])
    return {"Queries to classify one function": counted, "Query exponents": exponents}


def several_marked(scale: Scale, figure: Figure) -> Tables:
    """Appendix E: the map's circuit on functions that mark several evenly spread elements, against their shift.

    The intended state is the sum of the marked elements' intervals, with clean ancillas.
    """
    size, interval, width = scale.small, scale.small // 8, index_width(scale.small)
    single = _states(GroverMap(interval), np.eye(size))
    simulator: Any = get_backend("local:sparse")
    rows = []
    for count in 1, 2, 4:
        tables = np.array([(np.arange(size) - shift) % (size // count) == 0 for shift in range(interval + 1)])
        searches = [grover_search(table, num_marked=count) for table in tables]
        templates = [lower(interval_state(search, [width], [interval], [size]))[0] for search in searches]
        states = np.concatenate([simulator.states(template, np.empty((1, 0))) for template in templates])
        intended = tables @ abs(single) / np.sqrt(count)
        for shift, state in enumerate(states):
            overlaps = abs(np.vdot(states[0], state)) ** 2, (intended[0] @ intended[shift]) ** 2
            clean, fidelity = np.linalg.norm(state[:size]) ** 2, abs(intended[shift] @ state) ** 2
            rows.append((count, shift, *overlaps, clean, fidelity))
    means = ["chance of clean ancillas", "fidelity with the intended state"]
    found = pd.DataFrame(rows, columns=["marked", "shift", "circuit", "intended", *means]).set_index("marked")
    summary = found.groupby("marked")[means].mean()
    summary["largest kernel error"] = abs(found["circuit"] - found["intended"]).round(12).groupby("marked").max()

    figure.suptitle("With several marked elements the search cannot be undone")
    left, right = figure.subplots(1, 2)
    summary[means[0]].plot.bar(xlabel="marked elements", ylabel="chance that the ancillas return to 0", rot=0, ax=left)
    for count, own in found.groupby("marked"):
        own.plot("shift", "circuit", style="o-", label=f"circuit, {count} marked", ax=right)
    own.plot("shift", "intended", style="k--", xlabel="shift of all marked elements", ylabel="K", ax=right)
    return {"Several marked elements": summary.reset_index()}


def applications(scale: Scale) -> Tables:
    """Appendix A on DNA and on images, and the discrete-logarithm problem with Shor's circuit as preprocessing."""
    training = scale.training_sizes[-1]
    total, length, side = training + scale.test_size // 4, 3 * scale.small // 2, scale.small // 4
    motif, glyph = "GATC", [[1, 1, 1], [1, 0, 1]]
    texts = make_pattern_texts(total, length, motif, random_state=0)
    images = make_pattern_images(total, (side, side), glyph, wrap=True, random_state=0)
    logs = make_discrete_logs(total, scale.prime, random_state=0)

    def direct(feature_map: PatternMap) -> Any:
        return QSVC(FidelityKernel(feature_map), C=_PENALTY)

    def after(search: Any, interval: int, size: int) -> Any:
        return make_pipeline(search.set_params(random_state=0), QSVC(IntervalKernel(interval, size), C=_PENALTY))

    dna, picture, prime = f"DNA, N = {length}", f"images, {side} x {side}", scale.prime
    logarithm = f"discrete logarithm, p = {prime}"
    jobs = [
        (dna, "quantum kernel", texts, direct(PatternMap(motif, side))),
        (dna, "quantum preprocessing", texts, after(PatternSearch(motif), side, length)),
        (picture, "quantum kernel", images, direct(PatternMap(glyph, side // 2, wrap=True))),
        (picture, "quantum preprocessing", images, after(PatternSearch(glyph, wrap=True), side // 2, side)),
        (logarithm, "quantum preprocessing", logs, after(DiscreteLog(prime), prime // 4, prime - 1)),
    ]
    rows = [
        (problem, learner, training, model.fit(X[:training], y[:training]).score(X[training:], y[training:]))
        for problem, learner, (X, y), model in jobs
    ]
    columns = ["problem", "learner", "training size", "accuracy"]
    return {"Texts, images and discrete logarithms": pd.DataFrame(rows, columns=columns)}


def _states(feature_map: GroverMap, X: Any) -> Any:
    simulator: Any = get_backend("local")
    return simulator.states(*feature_map.angles(feature_map.encode(X)))
