"""The measurements of the study. Closed forms appear only in the columns that they are compared with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from qkern.algorithms import grover_search, interval_state
from qkern.algorithms.bits import index_width
from qkern.backend import get_backend
from qkern.datasets.search import make_discrete_logs, make_indicators, make_pattern_images, make_pattern_texts
from qkern.feature_maps import GroverMap, PatternMap
from qkern.ir import Circuit, lower
from qkern.ir.arrays import Complexes, Floats
from qkern.kernels import FidelityKernel, IntervalKernel
from qkern.learn.indicator_learner import APPROACHES, IndicatorLearner
from qkern.learn.search import DiscreteLog, GroverSearch, PatternSearch
from qkern.learn.svc import QSVC
from qkern.progress import report_progress

GOAL = 0.99
_PENALTY = 100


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


def kernel(scale: Scale) -> tuple[Floats, pd.DataFrame]:
    """The circuit's matrix for all N functions, and one row of it beside the closed forms."""
    size, interval = scale.small, scale.small // 8
    matrix = FidelityKernel(GroverMap(interval))(np.eye(size))
    distance = np.arange(-size // 2, size // 2)
    overlap = IntervalKernel(interval, size, squared=False)([0], distance % size)[0]
    columns = {"distance": distance, "circuit": matrix[0, distance].round(12), "overlap squared": overlap**2}
    return matrix, pd.DataFrame({**columns, "overlap (Equation 14)": overlap})


def accuracy_by_training_size(scale: Scale) -> pd.DataFrame:
    """Test accuracy through the circuit kernel, exact and with the most shots."""
    return _accuracies(scale, [(rows, shots) for shots in (None, scale.shots[-1]) for rows in scale.training_sizes])


def accuracy_by_shots(scale: Scale) -> pd.DataFrame:
    """Test accuracy through the circuit kernel at the largest training size."""
    return _accuracies(scale, [(scale.training_sizes[-1], shots) for shots in scale.shots])


def margin(scale: Scale) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each feature state's overlap with the half-space state, by interval, and the gap between the classes."""
    size = scale.small
    halfspace = _states(GroverMap(size // 2), np.eye(size)[:1])[0]
    intervals = [1 << k for k in range(index_width(size) - 1)]
    overlaps = pd.DataFrame({m: abs(_states(GroverMap(m), np.eye(size)) @ halfspace.conj()) ** 2 for m in intervals})
    gap = overlaps[: size // 2].max() - overlaps[size // 2 :].min()
    between = ((overlaps > 1e-9) & (overlaps < gap - 1e-9)).mean()
    columns = {"margin": gap, "2M/N": 2 * np.array(intervals) / size, "share within the margin": between}
    return overlaps, pd.DataFrame(columns).rename_axis("M").reset_index()


def classical_bound(scale: Scale) -> pd.DataFrame:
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
    return pd.DataFrame(rows, columns=["learner", "queries", "accuracy", "1/2 + X/N", "bound (Equation 31)"])


def queries(scale: Scale) -> pd.DataFrame:
    """What each learner of Figure 1b spends on one new function, as N grows and the training size stays.

    All functions differ, so that no learner saves work by having seen one before.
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
    return pd.DataFrame(rows, columns=["learner", "N", "queries", "shots", "support vectors", "accuracy"])


def exponents(counted: pd.DataFrame) -> pd.DataFrame:
    """The slope of log(queries) in log(N), for a kernel after dividing by its number of support vectors."""
    rows = []
    for approach in APPROACHES:
        own = counted[counted["learner"] == approach]
        each = own["queries"] / (own["support vectors"] if approach.endswith("kernel") else 1)
        slope = np.polyfit(np.log(own["N"]), np.log(each), 1)[0]
        rows.append((approach, slope, 1.0 if approach.startswith("classical") else 0.5))
    return pd.DataFrame(rows, columns=["learner", "fitted exponent", "theory"])


def several_marked(scale: Scale) -> pd.DataFrame:
    """Appendix E: the map's circuit on functions that mark several evenly spread elements, against their shift.

    The intended state is the sum of the marked elements' intervals, with clean ancillas.
    """
    size, interval, width = scale.small, scale.small // 8, index_width(scale.small)
    single = _states(GroverMap(interval), np.eye(size))
    rows = []
    for count in 1, 2, 4:
        tables = np.array([(np.arange(size) - shift) % (size // count) == 0 for shift in range(interval + 1)])
        searches = [grover_search(table, num_marked=count) for table in tables]
        states = np.array([_state(interval_state(search, [width], [interval], [size])) for search in searches])
        intended = tables @ abs(single) / np.sqrt(count)
        for shift, state in enumerate(states):
            overlaps = abs(np.vdot(states[0], state)) ** 2, (intended[0] @ intended[shift]) ** 2
            fidelity = abs(intended[shift] @ state) ** 2
            rows.append((count, shift, *overlaps, np.linalg.norm(state[:size]) ** 2, fidelity))
    return pd.DataFrame(rows, columns=["marked", "shift", "circuit", "intended", "ancillas clean", "fidelity"])


def failure_summary(failure: pd.DataFrame) -> pd.DataFrame:
    """For each number of marked elements, how far the circuit is from the intended state and kernel."""
    errors = failure.assign(error=abs(failure["circuit"] - failure["intended"]).round(12)).groupby("marked")
    columns = {
        "chance of clean ancillas": errors["ancillas clean"].mean(),
        "fidelity with the intended state": errors["fidelity"].mean(),
        "largest kernel error": errors["error"].max(),
    }
    return pd.DataFrame(columns).reset_index()


def applications(scale: Scale) -> pd.DataFrame:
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

    dna, picture = f"DNA, N = {length}", f"images, {side} x {side}"
    jobs = [
        (dna, "quantum kernel", texts, direct(PatternMap(motif, side))),
        (dna, "quantum preprocessing", texts, after(PatternSearch(motif), side, length)),
        (picture, "quantum kernel", images, direct(PatternMap(glyph, side // 2, wrap=True))),
        (picture, "quantum preprocessing", images, after(PatternSearch(glyph, wrap=True), side // 2, side)),
        (
            f"discrete logarithm, p = {scale.prime}",
            "quantum preprocessing",
            logs,
            after(DiscreteLog(scale.prime), scale.prime // 4, scale.prime - 1),
        ),
    ]
    rows = [
        (problem, learner, training, model.fit(X[:training], y[:training]).score(X[training:], y[training:]))
        for problem, learner, (X, y), model in jobs
    ]
    return pd.DataFrame(rows, columns=["problem", "learner", "training size", "accuracy"])


def _accuracies(scale: Scale, settings: list[tuple[int, int | None]]) -> pd.DataFrame:
    """Each draw has its own rule, functions and shots. The test functions are the same for all settings."""
    scores = np.empty((len(settings), scale.draws))
    for draw in range(scale.draws):
        start, tests = draw * scale.size // (2 * scale.draws), scale.test_size
        X, y = make_indicators(
            tests + scale.training_sizes[-1], scale.size, start=start, sparse=True, random_state=draw
        )
        for setting, (rows, shots) in enumerate(settings):
            model = QSVC(FidelityKernel(GroverMap(scale.size // 8), shots=shots, random_state=draw), C=_PENALTY)
            model.fit(X[tests : tests + rows], y[tests : tests + rows])
            scores[setting, draw] = model.score(X[:tests], y[:tests])
        report_progress("training on the circuit kernel", draw + 1, scale.draws)
    columns = {
        "training size": [rows for rows, _ in settings],
        "shots": [str(shots or "exact") for _, shots in settings],
        "mean": scores.mean(axis=1),
        "lowest": scores.min(axis=1),
        "highest": scores.max(axis=1),
        f"share of draws at {GOAL}": (scores >= GOAL).mean(axis=1),
    }
    return pd.DataFrame(columns)


def _states(feature_map: GroverMap, X: Any) -> Complexes:
    simulator: Any = get_backend("local")
    return np.asarray(simulator.states(*feature_map.angles(feature_map.encode(X))))


def _state(circuit: Circuit) -> Complexes:
    simulator: Any = get_backend("local:sparse")
    return np.asarray(simulator.states(lower(circuit)[0], np.empty((1, 0)))[0])
