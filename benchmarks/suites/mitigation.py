"""Mitigation under noise that nobody stated.

The device is the density-matrix line of `tests/support/unstated_noise.py`. It states 0.3% CZ error and 2% readout
error, and has 0.4% depolarising noise on each CZ and one of the following.

| Noise | What is added |
|---|---|
| coherent | 3% over-rotation of each pulse, and a ZZ angle of 0.14 with a Z angle of 0.07 on each CZ |
| damping | 2% amplitude damping of both qubits of each CZ |
| stale readout | 1% and 6% readout errors in place of the stated ones |
| drift | depolarising noise that grows by 6% for each CZ over the run |
| all | the four together, each somewhat weaker |

Rows are standard normal, and each circuit or entry has 8,192 shots. Errors are RMS over Bloch components, or over
kernel entries above the diagonal. At 4 qubits there are 16 rows and three seeds. At 8 qubits there are 4 rows and one
seed, so the share outside two error bars is taken over all five noises. Notes list the noises in the order above.

Mitiq gets the same compiled circuits, as many twirls, and as many shots in all as qkern takes with its references.
Its recipe is the best of 64 for that very noise and data, which a user could not know: readout inversion or none,
Pauli twirling or none, and then nothing, one of seven kinds of ZNE, or one of eight kinds of CDR.
`python -m benchmarks.suites.mitigation` repeats the search. Pooled CDR, with one fit for the whole job, is built here
from Mitiq's parts, and is listed where it beats the recipes that Mitiq offers. The floor is the shot noise of a
perfect device with all those shots. Mitiq 1.1 pins older NumPy and pandas, so give it an environment of its own.
"""

import importlib.util
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from qkern import FidelityKernel, QuantumFeatures
from qkern.feature_maps import ReuploadingMap, ZZMap
from qkern.testing.probe import true_probabilities

# Loaded by its path: with tests/ on sys.path, its folders would pass for the SDKs that they are named after.
_spec = importlib.util.spec_from_file_location("noise", Path(__file__).parents[2] / "tests/support/unstated_noise.py")
_spec.loader.exec_module(_devices := importlib.util.module_from_spec(_spec))
NOISES, UnstatedNoise = _devices.NOISES, _devices.UnstatedNoise

SHOTS, ROWS, SEEDS, MAP = 8192, 16, 3, ZZMap(bandwidth=0.15)
KINDS = {"Kernel": FidelityKernel, "Bloch": QuantumFeatures}
_INVERTED, _TWIRLED = {"readout": True}, {"readout": True, "twirl": True}
_LINEAR_3, _LINEAR_5 = ({"zne": "linear", "scales": (1, top)} for top in (3, 5))
BEST_RECIPES = {
    ("Kernel", "coherent"): [_TWIRLED | _LINEAR_5, {"twirl": True, "cdr": 0.5, "pooled": True}],
    ("Kernel", "damping"): [_INVERTED | _LINEAR_3, _TWIRLED | {"cdr": 0.5, "pooled": True}],
    ("Kernel", "stale readout"): [_INVERTED | _LINEAR_5, _INVERTED | {"cdr": 0.5, "pooled": True}],
    ("Kernel", "drift"): [{"cdr": 0.5}],
    ("Kernel", "all"): [_TWIRLED | {"cdr": 0.5}],
    ("Bloch", "coherent"): [_TWIRLED],
    ("Bloch", "damping"): [_TWIRLED | _LINEAR_5],
    ("Bloch", "stale readout"): [_INVERTED],
    ("Bloch", "drift"): [_INVERTED | _LINEAR_5],
    ("Bloch", "all"): [_TWIRLED | _LINEAR_5],
}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def rows_of(count, width):
    return np.random.default_rng([1, width]).normal(size=(count, width))


class Recorder(UnstatedNoise):
    """Keeps the program and the angles that it is sent."""

    def __init__(self, width):
        super().__init__(width)
        self.sent = []

    def sample(self, program, angles, shots, seed):
        self.program = program
        self.sent.append(angles)
        return super().sample(program, angles, shots, seed)


@cache
def planned_shots(kind, feature_map, count, width):
    return KINDS[kind](feature_map, backend=UnstatedNoise(width), shots=SHOTS).plan(rows_of(count, width)).shots


def device(noise, shots, width=4):
    return UnstatedNoise(width, drift_shots=shots, **NOISES[noise])


def scored(kind, values):
    """All Bloch components, or the kernel's entries above the diagonal."""
    return values[np.triu_indices(len(values), 1)] if kind == "Kernel" else values


def exact(kind, feature_map, count, width):
    return scored(kind, KINDS[kind](feature_map).estimate(rows_of(count, width)).values)


@cache
def measure(kind, noise, feature_map, count, width, seeds):
    """The errors of the values, those of the same counts unmitigated, and the error bars."""
    X, truth, runs = rows_of(count, width), exact(kind, feature_map, count, width), []
    for seed in range(seeds):
        backend = device(noise, planned_shots(kind, feature_map, count, width), width)
        found = KINDS[kind](feature_map, backend=backend, shots=SHOTS, random_state=seed).estimate(X)
        runs.append([scored(kind, found.values) - truth, scored(kind, found.raw) - truth, scored(kind, found.errors)])
    return np.swapaxes(runs, 0, 1).reshape(3, -1)


def listed(figures, form=".3f"):
    return ", ".join(format(figure, form) for figure in figures)


def accuracy_rows(kind, name, feature_map, count, width, seeds):
    errors, raw, bars = np.stack([measure(kind, noise, feature_map, count, width, seeds) for noise in NOISES], axis=1)
    job, each = f"{kind}, {name}, {width} qubits", list(map(rms, errors))
    note = f"{listed(each)}; twirled but unmitigated {listed(map(rms, raw))}"
    yield Row(f"{job}: largest error", max(each), unit="", at_most=0.022, note=note)
    outside = 100 * np.mean(abs(errors) > 2 * bars, axis=1)
    share = outside.max() if seeds > 1 else outside.mean()
    yield Row(f"{job}: outside two error bars", share, unit="%", at_most=15, note=listed(outside, ".0f"))
    each = list(map(rms, bars))
    yield Row(f"{job}: largest RMS of the bars", max(each), unit="", at_most=0.04, note=listed(each))


def added_shots_row(kind):
    X, client = rows_of(80, 4), KINDS[kind](MAP, backend=UnstatedNoise(4), shots=SHOTS)
    calls = [(X[:40],), (X[40:], X[:40]) if kind == "Kernel" else (X[40:],)]
    default = sum(client.plan(*call).shots for call in calls)
    client.set_params(twirl=False, mitigation=None)
    added = 100 * (default / sum(client.plan(*call).shots for call in calls) - 1)
    return Row(f"{kind}: shots that mitigation adds to 40 + 40 rows", added, unit="%", at_most=25)


@cache
def mitiq_job(kind):
    """The circuits that qkern sends with no mitigation, and all the shots that it takes with it."""
    from benchmarks.mitiq_peer import MitiqJob

    recorder, outcomes = Recorder(4), np.arange(16)[:, None]
    KINDS[kind](MAP, backend=recorder, shots=SHOTS, twirl=False, mitigation=None).estimate(rows_of(ROWS, 4))
    observables = 1.0 * (outcomes == 0) if kind == "Kernel" else 1.0 - 2 * (outcomes >> np.arange(4) & 1)
    (template, measured), angles = recorder.program, np.vstack(recorder.sent)
    off_diagonal = true_probabilities(template.circuit, measured, angles)[:, 0] < 1 - 1e-9
    job = MitiqJob(template, measured, angles[off_diagonal], observables, planned_shots(kind, MAP, ROWS, 4))
    np.testing.assert_allclose(np.sort(job.truth, axis=None), np.sort(exact(kind, MAP, ROWS, 4), axis=None), atol=1e-9)
    return job


def mitiq_error(kind, recipe, backend):
    return rms([mitiq_job(kind).errors(recipe, backend, seed) for seed in range(SEEDS)])


def mitiq_rows(kind, noise):
    job, ours = f"{kind} error, {noise}", rms(measure(kind, noise, MAP, ROWS, 4, SEEDS)[0])
    if importlib.util.find_spec("mitiq") is None:
        yield Row(job, ours, unit="", note="not compared, as Mitiq is not installed")
        return
    from benchmarks.mitiq_peer import Recipe

    peer = mitiq_job(kind)
    backend, variances = device(noise, peer.shots), (peer.truth - peer.observables.min()) * (1 - peer.truth)
    floor = np.sqrt(variances.mean() * len(peer.truth) / peer.shots)
    for recipe in (Recipe(**fields) for fields in BEST_RECIPES[kind, noise]):
        note = f"{recipe}; raw {mitiq_error(kind, Recipe(), backend):.3f}, floor {floor:.4f}"
        name, must = ("Mitiq's parts", None) if recipe.pooled else ("Mitiq", 2)
        yield Row(job, ours, name, mitiq_error(kind, recipe, backend), "", must=must, note=note)


def rows():
    for kind in KINDS:
        yield from accuracy_rows(kind, "ZZ map", MAP, ROWS, 4, SEEDS)
        yield from accuracy_rows(kind, "re-uploading map", ReuploadingMap(bandwidth=0.5), ROWS, 4, SEEDS)
        yield from accuracy_rows(kind, "ZZ map", ZZMap(bandwidth=0.1), 4, 8, 1)
        yield added_shots_row(kind)
    for kind, noise in BEST_RECIPES:
        yield from mitiq_rows(kind, noise)


def search():
    """Print Mitiq's best recipes for each noise, with one fit for each value and with one for the whole job."""
    from benchmarks.mitiq_peer import recipes

    for kind, noise in product(KINDS, NOISES):
        backend = device(noise, mitiq_job(kind).shots)
        errors = {recipe: mitiq_error(kind, recipe, backend) for recipe in recipes()}
        for pooled in False, True:
            best = min((recipe for recipe in errors if recipe.pooled == pooled), key=errors.get)
            print(f"{kind}, {noise}: {errors[best]:.4f} {best!r}", flush=True)


if __name__ == "__main__":
    search()
