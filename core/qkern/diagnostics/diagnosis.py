"""Running every check on a kernel and a data set."""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from qkern.diagnostics import candidates, comparison, measures
from qkern.diagnostics.candidates import Family
from qkern.diagnostics.findings import AS_GIVEN, GUESS, QUANTUM, Findings, Score, SweepPoint
from qkern.diagnostics.problem import FOLDS, Problem, checked_problem
from qkern.diagnostics.wrap import wrap_around
from qkern.ir.arrays import Floats
from qkern.kernels.alignment import centered_alignment
from qkern.kernels.base import Kernel
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.base import take
from qkern.plots.layout import device_layout
from qkern.progress import report_progress


@dataclass(frozen=True, eq=False)
class Exhibits:
    """What the page draws from: the rows, the kernel on its own back end, and its fitted exact twin with its matrix."""

    problem: Problem
    on_device: QuantumKernel | None
    exact: Kernel
    gram: Floats
    tuned: Kernel


@dataclass(frozen=True, repr=False)
class Diagnosis(Findings):
    """The result of ``diagnose``. Its attributes are the keys of ``to_dict()``, and printing it gives the verdict."""

    exhibits: Exhibits = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The findings as JSON data."""
        found = Findings(**{name: value for name, value in vars(self).items() if name != "exhibits"})
        return {"outcome": self.outcome, "verdict": self.verdict, **asdict(found)}

    def to_html(self) -> str:
        """One page with its plots inside it, which makes no request and runs no script."""
        from qkern.diagnostics.page import render

        return render(self)

    def __repr__(self) -> str:
        return self.verdict


def diagnose(
    kernel: Kernel | None,
    X: Any,
    y: Any,
    *,
    title: str = "Kernel diagnosis",
    task: str = "auto",
    max_rows: int = 400,
    random_state: Any = 0,
) -> Diagnosis:
    """Find out whether a kernel beats equally tuned classical ones on a data set, and what holds it back.

    Everything runs on the exact local simulator, so no shot is spent, whatever the kernel's back end.

    Args:
        kernel: Any qkern kernel, which is left as it is; ``None`` for the estimators' default.
        title: The heading of the page.
        task: ``"classification"``, ``"regression"``, or ``"auto"`` to tell by the number of distinct targets.
        max_rows: With more rows, a stratified sample of about this many is used.
        random_state: Fixes that sample and the folds.

    >>> from qkern import FidelityKernel
    >>> from qkern.datasets import make_ad_hoc
    >>> from qkern.feature_maps import ZZMap
    >>> diagnose(FidelityKernel(ZZMap()), *make_ad_hoc(80, random_state=0)).outcome
    'helps'
    """
    problem = checked_problem(kernel, X, y, task, max_rows, random_state)
    samples = problem.samples
    as_run = candidates.as_run(kernel, samples)
    parts, twin = candidates.quantum_parts(as_run), candidates.exact_twin(as_run)
    exact = candidates.fit_on(twin, samples, problem.y)
    on_device = parts[0] if isinstance(exact, QuantumKernel) else None
    survival = _survival(on_device, samples)

    quantum = candidates.quantum_family(exact, samples)
    gram = quantum.grams[_position(quantum, 1)]
    classical = list(candidates.classical_families(problem))
    tables = _quantum_tables(problem, quantum, twin)
    for done, family in enumerate(classical):
        report_progress("classical kernels", done, len(classical))
        tables[family] = comparison.score_table(problem, family)
    report_progress("classical kernels", len(classical), len(classical))
    scores = _scores(problem, tables)

    alignment = partial(centered_alignment, y=problem.y, task=problem.task)
    differences = [measures.geometric_difference(other, gram) for family in classical for other in family.grams]
    factor = scores[QUANTUM].best["factor"]
    tuned, tuned_gram = candidates.rescaled(exact, factor, samples), quantum.grams[_position(quantum, factor)]
    return Diagnosis(
        title=str(title),
        kernel=_described(as_run, on_device),
        qubits=None if on_device is None else on_device._lower(take(samples, slice(1)))[0].num_qubits,
        task=problem.task,
        metric=problem.metric,
        rows=len(gram),
        total_rows=problem.total_rows,
        concentration=_concentration(exact, on_device, samples, gram, survival),
        tuned_concentration=_concentration(tuned, on_device, samples, tuned_gram, survival),
        spectrum=measures.spectrum(gram),
        alignment={QUANTUM: alignment(gram)} | {family.name: max(map(alignment, family.grams)) for family in classical},
        geometric_difference=min(differences, default=None),
        wrap_around=wrap_around(exact, samples, problem.names) if exact.numeric else None,
        sweep=_sweep(problem, quantum, tables[quantum]),
        comparison=scores,
        notes=_notes(problem, twin, parts, survival),
        exhibits=Exhibits(problem, on_device, exact, gram, tuned),
    )


def _position(quantum: Family, factor: float) -> int:
    return [setting["factor"] for setting in quantum.settings].index(factor)


def _quantum_tables(problem: Problem, quantum: Family, unfitted: Kernel) -> dict[Family, Floats]:
    """The score tables over all bandwidths, and at the one given."""
    given = _position(quantum, 1)
    if candidates.reads_labels(unfitted):
        by_fold = [_retrained(problem, unfitted, fold) for fold in range(FOLDS)]
        table, as_given = (np.stack(columns, axis=2) for columns in zip(*by_fold, strict=True))
    else:
        table = comparison.score_table(problem, quantum)
        as_given = table[[given]]
    if len(quantum.grams) == 1:
        return {quantum: table}
    return {quantum: table, Family(AS_GIVEN, [quantum.settings[given]], [quantum.grams[given]]): as_given}


def _retrained(problem: Problem, unfitted: Kernel, fold: int) -> tuple[Floats, Floats]:
    """One outer fold of both tables, from a kernel that was fitted without that fold's labels."""
    train = np.flatnonzero(problem.folds != fold)
    fitted = candidates.fit_on(unfitted, take(problem.samples, train), problem.y[train])
    family = candidates.quantum_family(fitted, problem.samples)
    column = comparison.score_table(problem, family, [fold])[:, :, fold]
    return column, column[[_position(family, 1)]]


def _scores(problem: Problem, tables: dict[Family, Floats]) -> dict[str, Score]:
    rows, tuning = {}, {}
    for family, table in tables.items():
        plain = comparison.plain_scores(problem, table)
        setting, penalty = divmod(int(plain.round(9).argmax()), len(family.penalties))
        rows[family.name] = comparison.nested_scores(problem, table)
        tuning[family.name] = plain.size, family.settings[setting] | {"C": family.penalties[penalty]}
    rows[GUESS], tuning[GUESS] = comparison.guess_scores(problem), (1, {})
    return {
        name: Score(
            comparison.interval(problem, scores),
            None if name == QUANTUM else comparison.interval(problem, rows[QUANTUM] - scores, difference=True),
            *tuning[name],
        )
        for name, scores in rows.items()
    }


def _sweep(problem: Problem, quantum: Family, table: Floats) -> list[SweepPoint]:
    if len(quantum.grams) == 1:
        return []
    points, scores = [], comparison.plain_scores(problem, table).max(axis=1).tolist()
    for setting, gram, score in zip(quantum.settings, quantum.grams, scores, strict=True):
        entries, alignment = measures.concentration(gram), centered_alignment(gram, problem.y, task=problem.task)
        points.append(SweepPoint(**setting, score=score, alignment=alignment, mean=entries.mean, spread=entries.spread))
    return points


def _survival(kernel: QuantumKernel | None, samples: Any) -> float:
    """The chance, by the calibration, that a shot on the kernel's back end has no fault."""
    if kernel is None or not kernel.opened_backend().target.noisy:
        return 1.0
    return max(1 - device_layout(kernel, take(samples, slice(1))).regions[0].error, 1e-12)


def _concentration(
    exact: Kernel, on_device: QuantumKernel | None, samples: Any, gram: Floats, survival: float
) -> measures.Concentration:
    if on_device is None:
        return measures.concentration(gram)
    shots = on_device._shots()
    return measures.concentration(gram, shots, measures.shot_variances(exact, samples, gram, shots, survival))


def _described(kernel: Kernel, on_device: QuantumKernel | None) -> str:
    if on_device is None:
        return type(kernel).__name__
    return f"{type(kernel).__name__} with {type(on_device.resolved_map()).__name__}"


def _notes(problem: Problem, twin: Kernel, parts: list[QuantumKernel], survival: float) -> list[str]:
    notes = []
    if (rows := len(problem.folds)) < problem.total_rows:
        notes.append(
            f"A random sample of {rows:,} of the {problem.total_rows:,} rows was used; max_rows sets its size."
        )
    if parts:
        backend = parts[0].opened_backend()
        name = backend.name or type(backend).__name__
        unused = "" if name.startswith("local") else f" Nothing was run on {name}."
        notes.append(f"Every matrix, at every bandwidth, comes from the exact local simulator.{unused}")
        if survival < 1:
            notes.append(
                f"By the calibration of {name}, {100 * survival:.3g}% of shots have no fault. The shot noise and the "
                "shots needed allow for that; the scores do not."
            )
        if getattr(parts[0], "bit_flips", 0):
            notes.append("bit_flips has no exact form, so the kernel was diagnosed without it.")
    if problem.metric == "balanced accuracy":
        notes.append("The classes differ much in size, so each counts equally in fitting and in scoring.")
    if candidates.reads_labels(twin):
        notes.append(
            "The kernel is fitted to labels, so it was fitted anew without each outer fold for the scores. "
            "Its alignment is on the rows it was fitted to, and flatters."
        )
    return notes
