"""What is compared: the quantum kernel over a range of bandwidths, and its classical rivals with their own grids."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.preprocessing import scale

from qkern.diagnostics.learners import PENALTIES, Estimator, Family, Learner, Trees
from qkern.diagnostics.objective import Objective
from qkern.diagnostics.problem import Problem
from qkern.diagnostics.subject import exact_twin, scalable_map
from qkern.errors import TooLargeError
from qkern.feature_maps.base import FeatureMap
from qkern.ir import GATES, Feature
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.base import Kernel, take
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.precomputed import PrecomputedKernel
from qkern.kernels.repair import repair_gram
from qkern.learn.base import require_simulators
from qkern.learn.kernel_setup import adapted_kernel, quantum_parts

QUANTUM, GUESS = "quantum", "constant guess"
AS_GIVEN, PIPELINE, EXACT = "quantum, bandwidth as given", "quantum, pipeline as given", "quantum, exact"
NOT_RIVALS = (QUANTUM, AS_GIVEN, PIPELINE, EXACT, GUESS)
BOOSTING, UNSCALED, SURROGATE = "gradient boosting", "RBF, unscaled", "Fourier surrogate"
RIVALS = ("RBF", "polynomial", "linear", BOOSTING, UNSCALED, SURROGATE)

FACTORS = 2.0 ** np.arange(-4, 4)
"""Bandwidths, relative to the one at which a typical entry is near ``exp(-2)``."""
_LINEAR_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_UNEVEN_SCALES = 2
_MAX_CLASSICAL_FEATURES = 1 << 16


def own_models(problem: Problem, baselines: Mapping[str, Any]) -> dict[str, Learner]:
    """The user's baselines, and a pipeline of quantum features as it was given."""
    if not isinstance(baselines, Mapping) or not all(hasattr(model, "predict") for model in baselines.values()):
        raise TypeError(f"baselines must be a dict from names to estimators that predict, not {baselines!r}")
    if baselines and problem.X is None:
        raise ValueError("baselines need X to learn from; give diagnose(gram, X, y)")
    if taken := baselines.keys() & {*NOT_RIVALS, *RIVALS}:
        raise ValueError(f"diagnose has a learner of its own called {min(taken)!r}; give the baseline another name")
    models = {**({} if problem.subject.pipeline is None else {PIPELINE: problem.subject.pipeline}), **baselines}
    for model in models.values():
        require_simulators(model)
    return {str(name): Estimator(model, problem.X) for name, model in models.items()}


def classical_learners(samples: Any, objective: Objective, unscaled: bool | None = None) -> dict[str, Learner]:
    """SVMs on standardised features, and boosting; or none, if the samples are not numbers. Images are flattened.

    An RBF SVM also gets the ``unscaled`` features, by default if their scales differ.
    """
    try:
        array = np.asarray(
            samples.toarray() if sparse.issparse(samples) and samples.shape[1] <= _MAX_CLASSICAL_FEATURES else samples
        )
        features = array.astype(np.float64, casting="same_kind").reshape(len(array), -1)
    except (TypeError, ValueError):  # other objects, or rows of different lengths
        return {}
    standardised = scale(features)
    parameters = [{"degree": degree, "gamma": gamma} for degree in (2, 3) for gamma in _gammas(standardised)[::2]]
    products = standardised @ standardised.T
    learners = {
        "RBF": rbf_family(standardised),
        "polynomial": Family(parameters, [polynomial(products, **each) for each in parameters]),
        "linear": Family([{}], [products / (products.diagonal().mean() or 1)], _LINEAR_PENALTIES),
        BOOSTING: Trees(features, objective),
    }
    if unscaled is None:
        # Standardising magnifies weak principal components or pixels, which could put the baselines at a disadvantage.
        spreads = features.std(axis=0)[np.ptp(features, axis=0) > 0]
        unscaled = bool(len(spreads) and spreads.max() > _UNEVEN_SCALES * spreads.min())
    return learners | {UNSCALED: rbf_family(features)} if unscaled else learners


def rbf_family(features: Floats, fitted_on: Floats | None = None) -> Family:
    """``exp(-gamma |x - y|^2)`` at each bandwidth, relative to the spread of ``fitted_on`` or of all rows."""
    distances = squareform(pdist(features, "sqeuclidean"))
    gammas = _gammas(features if fitted_on is None else fitted_on)
    return Family([{"gamma": gamma} for gamma in gammas], [np.exp(-gamma * distances) for gamma in gammas])


def polynomial(products: Floats, degree: float, gamma: float) -> Floats:
    """``(1 + gamma x.y) ** degree``, scaled to a mean diagonal of 1 so that C means the same as for the others."""
    gram = (1 + gamma * products) ** int(degree)
    return np.asarray(gram / gram.diagonal().mean())


def _gammas(features: Floats) -> list[float]:
    return list((FACTORS**2 / (features.var(axis=0).sum() or 1)).tolist())


def map_families(problem: Problem, samples: Any, known: Ints) -> tuple[Kernel | None, dict[str, Family]]:
    """The exact copy of the kernel, fitted to the ``known`` rows, and the families of it and of its surrogate.

    A ``TrainedKernel`` gives what it trained. Beside measured values, the exact kernel is tuned just as they are.
    """
    subject, families = problem.subject, {}
    if isinstance(subject.kernel, PrecomputedKernel):
        return None, {}
    twin: Any = exact_twin(adapted_kernel(subject.kernel, samples) if subject.measured is None else subject.kernel)
    if not subject.measured_features:
        twin = twin.fit(take(samples, known), problem.y[known]).map_terms(lambda term: term)
    parameters = _bandwidths(twin, samples)
    if subject.measured is None:
        grams = [rescaled(twin, each["factor"], samples)(samples) for each in parameters]
        families[QUANTUM] = _family(parameters, grams)
    else:
        with suppress(TooLargeError):  # the verdict says that the map cannot be simulated
            if subject.measured_features:
                features = QuantumFeatures(twin.feature_map, twin.observables, backend=twin.backend).fit(samples)
                if (given := subject.measured.shape[1]) != (wanted := len(features.feature_names_out_)):
                    raise ValueError(f"measured has {given} columns, but there are {wanted} observables")
            values = np.asarray(features.transform(samples) if subject.measured_features else twin(samples))
            families[EXACT] = measured_family(values, subject.measured_features)
    if twin.numeric and (maps := [part.resolved_map() for part in quantum_parts(twin)]):
        waves = (
            np.hstack([fourier_features(_scaled(m, each["factor"]), samples) for m in maps]) for each in parameters
        )
        families[SURROGATE] = _family(parameters, [rows @ rows.T / len(maps) for rows in waves])
    return twin, families


def measured_family(values: Floats, are_features: bool) -> Family:
    """Gaussian kernels on quantum features, or a Gram matrix after its repair."""
    if not are_features:
        return _family([{"factor": 1.0}], [repair_gram(values).gram])
    gaussians = rbf_family(values)
    parameters = zip(gaussians.parameters, FACTORS.tolist(), strict=True)
    return Family([each | {"factor": factor} for each, factor in parameters], gaussians.grams)


def _family(parameters: list[dict[str, float]], grams: list[Floats]) -> Family:
    """A kernel with no bandwidth to tune gets more values of C, so that it has as many settings as the others."""
    many = [float(f"{C:.2g}") for C in np.geomspace(0.1, PENALTIES[-1], len(FACTORS) * len(PENALTIES))]
    return Family(parameters, grams, PENALTIES if len(grams) > 1 else many)


def fourier_features(feature_map: FeatureMap, samples: Any, frequencies: int = 512) -> Floats:
    """Random Fourier features with the map's own frequencies, for which no circuit is simulated (arXiv 2210.13200).

    A model on the map is a sum of waves in the angles of its gates. To a wave's frequency, each gate adds the
    difference of two eigenvalues of its generator. Drawing those at random is the paper's tree sampling.
    """
    template, angles = feature_map.angles(feature_map.encode(samples))
    slots = defaultdict(list)
    for gate in template.gates():
        if gate.name in GATES and isinstance(gate.angle, Feature):
            slots[gate.name, bool(gate.controls)].append(gate.angle.index)
    rng, drawn = np.random.default_rng(0), np.zeros((angles.shape[1], frequencies))
    for (name, controlled), used in slots.items():
        levels = GATES[name].spectrum.phases
        first, second = rng.choice(np.append(levels, np.zeros(controlled * len(levels))), (2, len(used), frequencies))
        np.add.at(drawn, used, first - second)
    phases = angles @ drawn
    return np.asarray(np.hstack([np.cos(phases), np.sin(phases)]) / np.sqrt(frequencies))


def rescaled(kernel: Any, factor: float, samples: Any) -> Any:
    """A fitted kernel at ``factor`` times its bandwidth."""
    if factor == 1:
        return kernel
    scaled = copy(kernel)
    scaled.feature_map = _scaled(kernel.resolved_map(), factor)
    return scaled.fit(samples)


def _scaled(feature_map: FeatureMap, factor: float) -> FeatureMap:
    scaled = copy(feature_map)
    scaled.bandwidth = np.multiply(feature_map.bandwidth, factor).tolist()
    return scaled


def _bandwidths(kernel: Kernel, samples: Any) -> list[dict[str, float]]:
    """Multiples of the map's bandwidth, 1 among them, around that at which the half angles' variances add up to 1."""
    if (feature_map := scalable_map(kernel)) is None:
        return [{"factor": 1.0}]
    features = feature_map.encode(samples)
    template = feature_map.angles(features)[0]
    uses = Counter(gate.angle.index for gate in template.gates() if isinstance(gate.angle, Feature))
    reach = (features * feature_map.bandwidth).std(axis=0).max() or 1.0
    # Factors rise from far below in steps of sqrt(2). If the angles saturate, half their largest variance is the goal.
    trials, spreads = 2.0 ** (np.arange(-28, 9) / 2 - np.round(np.log2(reach))), []
    with suppress(ValueError):  # the angles are defined on a range only, as with arccos
        for factor in trials:
            variances = feature_map.angles(features * factor)[1].var(axis=0)
            spreads.append(sum(variances[slot] * times for slot, times in uses.items()) / 4)
    centre = trials[np.argmax(np.array(spreads) >= min(0.7, max(spreads) / 2))] if spreads else 1 / FACTORS[-1]
    if 0 < len(spreads) < len(trials):
        centre = min(centre, trials[len(spreads) - 1] / FACTORS[-1])
    factors = centre * FACTORS
    factors[np.abs(np.log(factors)).argmin()] = 1
    given = float(np.mean(feature_map.bandwidth))
    return [{"bandwidth": given * factor, "factor": factor} for factor in factors.tolist()]
