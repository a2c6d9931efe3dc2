"""Running every check on a kernel and a data set."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from qkern.backend.simulator import runs_any_gate
from qkern.diagnostics import candidates, measures
from qkern.diagnostics.candidates import GUESS, QUANTUM
from qkern.diagnostics.comparison import compare
from qkern.diagnostics.findings import Diagnosis, SweepPoint
from qkern.diagnostics.learners import Family, Guess
from qkern.diagnostics.problem import Problem
from qkern.diagnostics.subject import Subject, exact_twin, reads_labels
from qkern.errors import refuses_too_large
from qkern.ir.arrays import Floats
from qkern.kernels.alignment import centered_alignment
from qkern.kernels.base import take
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.kernel_setup import adapted_kernel, quantum_parts

_WIDEST_ESTIMATE = 1000


@refuses_too_large
def diagnose(
    kernel: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    cv: Any = None,
    groups: Any = None,
    baselines: Mapping[str, Any] | None = None,
    measured: Any = None,
    title: str = "Kernel diagnosis",
    task: str = "auto",
    max_rows: int = 400,
    random_state: Any = 0,
) -> Diagnosis:
    """Find out whether a kernel beats tuned classical models on a data set, and what holds it back.

    Everything runs on an exact simulator, so no shot is spent, whatever the kernel's back end.

    Args:
        kernel: Any qkern kernel, or ``None`` for the estimators' default; ``QuantumFeatures``; an estimator or a
            pipeline that holds either; or the measured Gram matrix or features of the rows. It is left as it is.
        X: The samples. Beside measured values they serve the classical models only, and may be ``None``.
        scoring: A scikit-learn scorer or its name. By default R2 or accuracy, or balanced accuracy if one class is
            over three times another or the estimator has ``class_weight="balanced"``.
        cv: The number of folds, five by default; a scikit-learn splitter; or a list of training and test rows.
        groups: Each row's group. With a number of folds, no group is both trained and tested on.
        baselines: Further rivals by name. Each estimator is fitted to ``X`` as it is given here, and is not tuned.
        measured: What a device gave for the rows of ``X``: the values of ``QuantumFeatures``, a kernel's Gram
            matrix, or the ``Estimate`` of either. The verdict is then about these, with the exact ones beside them.
        title: The heading of the page.
        task: ``"classification"``, ``"regression"``, or ``"auto"`` to tell by the number of distinct targets.
        max_rows: With more rows, a sample of about this many is used, in which rare classes are kept whole.
        random_state: Fixes that sample and the folds.

    >>> from qkern import FidelityKernel
    >>> from qkern.datasets import make_ad_hoc
    >>> from qkern.feature_maps import ZZMap
    >>> diagnose(FidelityKernel(ZZMap()), *make_ad_hoc(160, 3, random_state=0)).outcome
    'helps'
    """
    subject = Subject(kernel, X, measured)
    problem = Problem(subject, y, scoring, cv, groups, task, max_rows, random_state)
    samples, names = problem.samples()
    own = candidates.own_models(problem, baselines or {})
    classical = candidates.classical_learners(samples, problem.objective)
    twin, families = candidates.map_families(problem, samples, np.arange(len(problem.y)))
    # Where the verdict is about the kernel itself, and not about measured values: its exact copy, its parts that run
    # circuits, and the kernel on its own back end if it is a single such part.
    exact, parts, on_device = None, [], None
    if subject.measured is None:
        exact, parts = twin, quantum_parts(as_run := adapted_kernel(subject.kernel, samples))
        on_device = parts[0] if isinstance(twin, QuantumKernel) else None
        described = type(as_run).__name__ + (f" with {type(on_device.resolved_map()).__name__}" if on_device else "")
    else:
        values = subject.measured[problem.rows][:, slice(None) if subject.measured_features else problem.rows]
        families[QUANTUM] = candidates.measured_family(values, subject.measured_features)
        described = "Given features" if subject.measured_features else "Given Gram matrix"
    survival = 1.0  # the chance, by the calibration, that a shot on the kernel's back end has no fault
    if on_device and on_device.opened_backend().target.noisy:
        survival = max(1 - on_device.layout(take(samples, slice(1))).regions[0].error, 1e-12)
    scores, setting_scores = compare(problem, {**families, **classical, **own, GUESS: Guess()})

    quantum, best = families[QUANTUM], scores[QUANTUM].best
    gram = quantum.grams[[each["factor"] for each in quantum.parameters].index(1)]
    tuned = candidates.rescaled(exact, best["factor"], samples) if exact else None
    kernels = {name: each.grams for name, each in classical.items() if isinstance(each, Family) and len(each.grams) > 1}
    differences = [measures.ridged_difference(other, gram) for grams in kernels.values() for other in grams]
    alignment = partial(centered_alignment, y=problem.y, task=problem.task)

    def concentration(kernel: Any, matrix: Floats) -> measures.Concentration:
        if on_device is None:
            return measures.concentration(matrix)
        shots = on_device.executor.shots
        return measures.concentration(matrix, shots, measures.shot_variances(kernel, samples, matrix, shots, survival))

    sweep, bandwidth_scores = [], setting_scores.reshape(len(quantum.grams), -1).max(axis=1).tolist()
    for parameters, matrix, score in zip(quantum.parameters, quantum.grams, bandwidth_scores, strict=True):
        if "bandwidth" in parameters:
            entries, bandwidth = measures.concentration(matrix), (parameters["bandwidth"], parameters["factor"])
            sweep.append(SweepPoint(*bandwidth, score, alignment(matrix), entries.mean, entries.spread))
    return Diagnosis(
        title=str(title),
        kernel=described,
        qubits=measures.num_qubits(on_device, samples) if on_device else None,
        task=problem.task,
        metric=problem.objective.name,
        rows=len(gram),
        total_rows=problem.total_rows,
        rarest_class=problem.rarest,
        simulated=exact is not None,
        simulation=measures.simulation(twin, samples) if twin else None,
        full_width_simulation=_at_full_width(problem, samples) if twin else None,
        concentration=concentration(exact, gram),
        tuned_concentration=concentration(tuned, quantum.gram_of(best)),
        spectrum=measures.spectrum(gram),
        alignment={name: max(map(alignment, grams)) for name, grams in {QUANTUM: [gram], **kernels}.items()},
        geometric_difference=min(differences, default=None),
        wrap_around=measures.wrap_around(exact, samples, names) if exact and exact.numeric else None,
        sweep=sweep,
        comparison=scores,
        notes=list(_notes(problem, parts, survival)),
        exhibits=SimpleNamespace(
            problem=problem, gram=gram, samples=samples, names=names, on_device=on_device, exact=exact, tuned=tuned
        ),
    )


def _at_full_width(problem: Problem, samples: Any) -> measures.Simulation | None:
    """The simulation of the same kind of map on as many features as ``X`` has, if the pipeline leaves fewer."""
    width, kernel = getattr(problem.X, "shape", [0])[-1], problem.subject.kernel
    if kernel.numeric and problem.subject.preparation is not None and samples.shape[1] < width <= _WIDEST_ESTIMATE:
        rows = np.random.default_rng(0).uniform(-1, 1, (len(samples), width))
        with suppress(ValueError):  # the map has a fixed width
            return measures.simulation(exact_twin(adapted_kernel(kernel, rows)), rows)
    return None


def _notes(problem: Problem, parts: list[QuantumKernel], survival: float) -> Iterator[str]:
    subject, objective = problem.subject, problem.objective
    if (rows := len(problem.rows)) < problem.total_rows:
        yield f"A random sample of {rows:,} of the {problem.total_rows:,} rows was used; max_rows sets its size."
    if parts:
        backend = parts[0].opened_backend()
        name = backend.name or type(backend).__name__
        unused = "" if runs_any_gate(backend) else f" Nothing was run on {name}."
        yield f"Every matrix, at every bandwidth, comes from an exact simulator.{unused}"
        if survival < 1:
            yield (
                f"By the calibration of {name}, {100 * survival:.3g}% of shots have no fault. The shot noise and the "
                "shots needed allow for that; the scores do not."
            )
        if isinstance(parts[0], FidelityKernel) and parts[0].bit_flips:
            yield "bit_flips has no exact form, so the kernel was diagnosed without it."
    if subject.measured is not None and not subject.measured_features:
        yield "The Gram matrix was given. Any negative eigenvalues were clipped, without the targets."
    if subject.preparation is not None:
        yield "The pipeline's earlier steps were fitted anew for each split, and feed the built-in rivals too."
    if objective.needs_probabilities:
        yield "Probabilities were calibrated on held-out rows within each training set."
    if objective.represented is not None:
        yield "Rare classes were kept whole in the sample, and the scores are weighted to undo that."
    if objective.weights is not None and objective.scoring != "accuracy":
        yield "Rows were weighted by their class in fitting."
    if reads_labels(subject.kernel):
        yield (
            "The kernel is fitted to labels, so it was fitted anew for each split. "
            "Its alignment is on the rows it was fitted to, and so is optimistic."
        )
