"""Nested cross-validation of each learner, with intervals that allow for overlapping training sets."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit
from sklearn.linear_model import LogisticRegression

from qkern.diagnostics.candidates import AS_GIVEN, PIPELINE, QUANTUM, UNSCALED, classical_learners, map_families
from qkern.diagnostics.learners import LEAST_PROBABILITY, Learner, Setting
from qkern.diagnostics.objective import Objective
from qkern.diagnostics.problem import Problem, Split
from qkern.diagnostics.subject import reads_labels
from qkern.ir.arrays import Floats, Ints
from qkern.progress import report_progress

_LEAST_UNCERTAIN_ROWS = 3


@dataclass(frozen=True)
class Interval:
    """A score with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    """One learner's nested cross-validation."""

    score: Interval
    lead: Interval | None
    """How far the tuned quantum kernel is ahead of this learner, on the same rows."""
    settings: int
    best: Setting
    """The setting that ordinary cross-validation on all rows picks."""


class Jackknife(NamedTuple):
    """A score on all test rows, and again without each split and without each block of rows."""

    score: float
    without_split: Floats
    without_block: Floats


def compare(problem: Problem, learners: Mapping[str, Learner]) -> tuple[dict[str, Score], Floats]:
    """Each learner's nested score, and the ordinary cross-validation of each setting of the quantum kernel."""
    results = defaultdict[str, list[tuple[Floats, Floats]]](list)
    settings = {name: learner.settings for name, learner in learners.items()}
    for name, learner, positions in _fits(problem, learners):
        results[name] += (nested := _nested_outputs(problem, learner, positions))
        if name == QUANTUM and "bandwidth" in learner.settings[0]:
            given = [setting["factor"] == 1 for setting in learner.settings]
            results[AS_GIVEN] += [(outputs[given], tuning[given]) for outputs, tuning in nested]
            settings[AS_GIVEN] = [setting for setting in settings[QUANTUM] if setting["factor"] == 1]
        done = sum(len(results.get(name, ())) for name in learners)
        report_progress("cross-validation", done, len(learners) * len(problem.splits))
    scores, found, plain = {}, {}, {}
    for name in dict.fromkeys(name for name in (QUANTUM, AS_GIVEN, PIPELINE, *learners) if name in results):
        found[name] = jackknife(problem, [outputs[best(tuning)] for outputs, tuning in results[name]])
        plain[name] = setting_scores(problem.objective, problem.splits, [outputs for outputs, _ in results[name]])
        lead = None if name == QUANTUM else interval(problem, found[QUANTUM], found[name])
        scores[name] = Score(
            interval(problem, found[name]), lead, len(plain[name]), {**settings[name][best(plain[name])]}
        )
    return scores, plain[QUANTUM]


def _fits(problem: Problem, learners: Mapping[str, Learner]) -> Iterator[tuple[str, Learner, Sequence[int]]]:
    """Each learner with the outer splits that it serves. Those that follow a step which may read targets serve one."""
    prepared, remade = problem.subject.preparation is not None, set[str]()
    for position, (train, _) in enumerate(problem.splits if prepared or reads_labels(problem.subject.kernel) else ()):
        samples = problem.samples(train)[0]
        classical = classical_learners(samples, problem.objective, UNSCALED in learners) if prepared else {}
        for name, learner in {**map_families(problem, samples, train)[1], **classical}.items():
            remade.add(name)
            yield name, learner, [position]
        del classical  # so that only one split's matrices are held at a time
    yield from ((name, each, range(len(problem.splits))) for name, each in learners.items() if name not in remade)


def _nested_outputs(problem: Problem, learner: Learner, positions: Sequence[int]) -> list[tuple[Floats, Floats]]:
    """For some outer splits: the learner's outputs on the test rows, and each setting's score on the inner splits."""
    objective, found = problem.objective, []
    calibrating = objective.needs_probabilities and not learner.calibrated
    tuning = calibrating or len(learner.settings) > 1
    nests = [[problem.splits[at], *(problem.inner[at] if tuning else [])] for at in positions]
    # Splits that have the same training rows share one fit.
    tested = defaultdict[tuple[int, ...], list[int]](list)
    for train, test in (split for nest in nests for split in nest):
        tested[tuple(train)].extend(test)
    rows = {train: np.unique(test) for train, test in tested.items()}
    fitted = {train: learner.held_out(objective, np.array(train), test) for train, test in rows.items()}
    for nest in nests:
        outer, *inner = (fitted[tuple(train)][:, np.searchsorted(rows[tuple(train)], test)] for train, test in nest)
        for setting in range(len(outer)) if calibrating else ():
            calibrate(objective, _tested(nest[1:]), [outputs[setting] for outputs in inner], outer[setting])
        found.append((outer, setting_scores(objective, nest[1:], inner) if tuning else np.zeros(1)))
    return found


def calibrate(objective: Objective, rows: Ints, known: list[Floats], asked: Floats) -> None:
    """Turn decision values into log-probabilities in place, by logistic regression on the ``known`` ones."""
    decisions, classes, weights = np.concatenate(known)[:, 1:], range(len(objective.classes)), objective.represented
    spread = decisions.std() or 1
    # One row of each class, with no evidence for any, keeps every probability above zero.
    evidence = np.vstack([decisions / spread, np.zeros((len(classes), len(classes)))])
    weights = np.append(np.ones(len(rows)) if weights is None else weights[rows] / weights.mean(), [0.1] * len(classes))
    # Larger weights weaken the penalty. The parameter for that differs between scikit-learn versions.
    model = LogisticRegression(max_iter=1000).fit(evidence, np.append(objective.targets[rows], classes), 10 * weights)
    logs = np.log(model.predict_proba(np.concatenate([*known, asked])[:, 1:] / spread).clip(LEAST_PROBABILITY))
    for outputs, own in zip([*known, asked], np.split(logs, np.cumsum(list(map(len, known)))), strict=True):
        outputs[:, 1:] = own


def tuned(objective: Objective, learner: Learner, splits: Sequence[Split]) -> int:
    """Which of the learner's settings ordinary cross-validation on these splits picks."""
    return best(setting_scores(objective, splits, [learner.held_out(objective, *split) for split in splits]))


def setting_scores(objective: Objective, splits: Sequence[Split], outputs: list[Floats]) -> Floats:
    """The score of each setting on the test rows of all ``splits`` together, from the outputs for each split."""
    return np.array([objective.score(_tested(splits), pooled) for pooled in np.concatenate(outputs, axis=1)])


def best(scores: Floats) -> int:
    """The position of the highest score. Ties go to the first setting, which is the smoother one."""
    return int(np.nan_to_num(scores, nan=-np.inf).round(9).argmax())


def _tested(splits: Sequence[Split]) -> Ints:
    return np.concatenate([test for _, test in splits])


def jackknife(problem: Problem, outputs: list[Floats]) -> Jackknife:
    """The jackknife of one learner's outputs on each split."""
    objective, rows, pooled = problem.objective, _tested(problem.splits), np.concatenate(outputs)
    if not np.isfinite(score := objective.score(rows, pooled)):
        raise ValueError(f"the {objective.name} is undefined on the test rows of cv, as with only one class")

    def without_each(parts: Ints) -> Floats:
        remainders = [parts != part for part in np.unique(parts)] if np.ptp(parts) else []
        return np.array([objective.score(rows[kept], pooled[kept]) for kept in remainders])

    splits = np.repeat(np.arange(len(outputs)), [len(output) for output in outputs])
    return Jackknife(score, without_each(splits), without_each(problem.blocks[rows]))


def interval(problem: Problem, found: Jackknife, rival: Jackknife | None = None) -> Interval:
    """The 95% interval of a score, or of its lead over a ``rival`` on the same rows.

    Training sets overlap, so the variance between ``k`` splits is scaled by ``1/k + test/train`` rather than ``1/k``
    (Nadeau and Bengio, Machine Learning 52, 239). A few splits may agree by luck, so the interval is never narrower
    than the scatter between blocks of rows implies, nor, in classification, than the share of three rows.
    """
    found = found if rival is None else Jackknife._make(map(operator.sub, found, rival))
    tested = _tested(problem.splits)
    trained, distinct = np.mean([len(train) for train, _ in problem.splits]), len(np.unique(tested))
    # With a rare class, the effective sample size is set by that class.
    counted = distinct if problem.rarest is None else len(problem.objective.classes) * problem.rarest
    widths = [0 if problem.task == "regression" else _LEAST_UNCERTAIN_ROWS / counted]
    for scores, rows in (found.without_split, len(tested)), (found.without_block, distinct):
        if (parts := np.isfinite(scores).sum()) > 1:
            widths.append(stdtrit(parts - 1, 0.975) * np.sqrt((parts - 1) * np.nanvar(scores) * (1 + rows / trained)))
    if len(widths) == 1:
        raise ValueError("the test rows of cv all belong to one group, so their score has no error bar")
    score, width = float(found.score), float(max(widths))
    low, high = score - width, score + width
    if rival or not isinstance(problem.objective.scoring, str):
        return Interval(score, low, high)
    return Interval(score, max(low, 0.0) if "accuracy" in problem.objective.scoring else low, min(high, 1.0))
