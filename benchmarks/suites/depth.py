"""Default mitigation of deep circuits, with nothing simulated.

The device is the four-qubit line of `tests/support/deep_noise.py`. It states 0.3% CZ error and 2% readout error, and
has 0.4% depolarising noise on each CZ, errors that differ from edge to edge, and one of the following.

| Noise | What is added |
|---|---|
| mixed | crosstalk, pulse errors, a ZZ angle, dephasing, leakage, correlated readout, and a jump in one edge's error |
| exchange | an XX + YY angle and a Z angle on each CZ, leakage and correlated readout |
| jump | twice the depolarising noise, and a jump of 2.5% in one edge's error after 40% of the run |

The method was tuned on these noises and on maps that include these. There are eight standard normal rows, and 524,288
shots, so that shots are not the limit. At these depths `"auto"` and `"scalable"` are the same. Notes list the noises in
the order above.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from qkern import FidelityKernel, QuantumFeatures
from qkern.feature_maps import ChebyshevMap, HamiltonianMap, IQPMap, ZZMap

# Loaded by its path: with tests/ on sys.path, its folders would pass for the SDKs that they are named after.
_path = Path(__file__).parents[2] / "tests/support/deep_noise.py"
_spec = importlib.util.spec_from_file_location("support.deep_noise", _path)
_spec.loader.exec_module(_devices := sys.modules.setdefault(_spec.name, importlib.util.module_from_spec(_spec)))

OPTIONS = {"shots": 2**19, "random_state": 0, "mitigation": "scalable"}
JOBS = [
    ("Features, ZZ map", QuantumFeatures, ZZMap(reps=24, bandwidth=0.15)),
    ("Features, IQP map", QuantumFeatures, IQPMap(reps=12, entanglement="linear", bandwidth=0.4)),
    ("Features, Chebyshev map", QuantumFeatures, ChebyshevMap(reps=12, bandwidth=0.1)),
    ("Kernel, Ising map", FidelityKernel, HamiltonianMap(reps=5, n_qubits=4, bandwidth=0.3)),
]


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def measure(kind, feature_map, noise, X, total_shots):
    """The RMS raw error, the share of it that is left, the share of values outside two bars, and bars over errors."""
    device = _devices.DeepNoise(4, _devices.NOISES[noise], int(0.4 * total_shots))
    found, truth = kind(feature_map, backend=device, **OPTIONS).estimate(X), kind(feature_map).estimate(X).values
    errors, raw, bars = (part[found.errors > 0] for part in (found.values - truth, found.raw - truth, found.errors))
    return rms(raw), rms(errors) / rms(raw), 100 * np.mean(abs(errors) > 2 * bars), rms(bars) / rms(errors)


def listed(figures, form):
    return ", ".join(format(figure, form) for figure in figures)


def rows():
    X = np.random.default_rng(1).normal(size=(100, 4))
    for name, kind, feature_map in JOBS:
        plan = kind(feature_map, backend=_devices.DeepNoise(4), **OPTIONS).plan(X[:8])
        found = [measure(kind, feature_map, noise, X[:8], plan.shots) for noise in ("mixed", "exchange", "jump")]
        (raw, left, outside, bars), job = np.transpose(found), f"{name}, depth {plan.depth}"
        note = f"{listed(left, '.2f')} of {listed(raw, '.3f')}"
        yield Row(f"{job}: largest share of the raw error", max(left), unit="", at_most=0.2, note=note)
        yield Row(f"{job}: outside two error bars", max(outside), unit="%", at_most=12, note=listed(outside, ".0f"))
        yield Row(f"{job}: largest ratio of bars to errors", max(bars), unit="", at_most=2, note=listed(bars, ".2f"))
    for count, most in (1, 3.5), (100, 2.5):
        plan = QuantumFeatures(JOBS[0][2], backend=_devices.DeepNoise(4), **OPTIONS).plan(X[:count])
        ratio = plan.shots / (plan.shots - plan.mitigation_shots)
        yield Row(f"Shots over the unmitigated run's, features of {count} x 4", ratio, unit="", at_most=most)
