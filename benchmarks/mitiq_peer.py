"""Mitiq's techniques on the test device, applied to the very circuits that qkern compiled.

Mitiq's functions twirl and fold a circuit, choose the training circuits, invert the readout and extrapolate. They are
applied once to the parametric circuit, so that the device can run all rows in a batch. These choices favour Mitiq:

- Pauli frames are merged into the neighbouring one-qubit gates.
- The readout inverse is applied without resampling the shots.
- Noisier scales get fewer shots, and under CDR the circuit of interest gets half.
- All circuits of one value run at one time of the drift.
- Values are clipped to their possible range.
"""

import random
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import cirq
import numpy as np
import sympy
from mitiq.cdr import generate_training_circuits
from mitiq.pt import generate_pauli_twirl_variants
from mitiq.rem import generate_tensored_inverse_confusion_matrix
from mitiq.zne import ExpFactory, LinearFactory, RichardsonFactory
from mitiq.zne.scaling import fold_all

from qkern.ir import Circuit, Feature, Template, gate
from qkern.testing.probe import true_probabilities

TWIRLS, TRAINING, READOUT_SHARE = 32, 8, 0.02
FIXED_GATES = {"sx": cirq.X**0.5, "x": cirq.X, "cz": cirq.CZ}


@dataclass(frozen=True)
class Recipe:
    """``zne`` names an extrapolator. ``cdr`` is the share of non-Clifford gates that training circuits keep, and with
    several ``scales`` it is the variable-noise kind. ``pooled`` makes one CDR fit for the whole job."""

    readout: bool = False
    twirl: bool = False
    scales: tuple[int, ...] = (1,)
    zne: str = ""
    cdr: float = 0
    pooled: bool = False

    def __str__(self):
        at = f" at scales {', '.join(map(str, self.scales))}" * (len(self.scales) > 1)
        parts = ["readout inversion"] * self.readout + ["twirling"] * self.twirl
        parts += [f"{self.zne} ZNE{at}"] * bool(self.zne)
        parts += [f"{'pooled ' * self.pooled}CDR ({self.cdr:.0%} non-Clifford){at}"] * bool(self.cdr)
        return " + ".join(parts) or "raw counts"


def recipes():
    """All that the search tries."""
    methods = [{}] + [{"zne": name, "scales": (1, top)} for name in ("linear", "exponential") for top in (3, 5)]
    methods += [{"zne": name, "scales": (1, 3, 5)} for name in ("linear", "Richardson", "exponential")]
    methods += [
        {"cdr": kept, "scales": scales, "pooled": pooled}
        for kept, scales, pooled in product((0.1, 0.5), [(1,), (1, 3)], (False, True))
    ]
    return [Recipe(readout, twirl, **method) for readout, twirl, method in product(*[(False, True)] * 2, methods)]


class MitiqJob:
    """Rows of a compiled template, each read as ``probabilities @ observables``, with ``shots`` for all together."""

    def __init__(self, template, measured, angles, observables, shots):
        self.width, self.measured, self.observables, self.shots = template.num_qubits, measured, observables, shots
        qubits, turns, operations = cirq.LineQubit.range(self.width), [], []
        for each in template.gates():
            if each.name == "rz":
                operations.append(cirq.rz(sympy.Symbol(str(len(turns)))).on(qubits[each.qubits[0]]))
                turns.append(np.broadcast_to(each.value(angles.T), len(angles)))
            else:
                operations.append(FIXED_GATES[each.label].on(*(qubits[q] for q in each.qubits)))
        self.circuit, self.angles = cirq.Circuit(operations), np.column_stack(turns)
        self._rows, self._ideal, self._twirled, self._chances = map(
            cache, (self._rows, self._ideal, self._twirled, self._chances)
        )
        self.truth = self._ideal(0)[:, 0]

    def errors(self, recipe, device, seed=0):
        rng, shots = np.random.default_rng(seed), self.shots * (1 - READOUT_SHARE * recipe.readout)
        observables = self.observables
        if recipe.readout:
            observables = self._inverse_readout(device, int(self.shots * READOUT_SHARE / 2), rng).T @ observables

        def measure(kept, share):
            """``[row, circuit, observable, scale]``"""
            chances = np.stack([self._chances(device, kept, scale, recipe.twirl) for scale in recipe.scales], axis=2)
            weights = 1 / np.array(recipe.scales)
            each = (share * shots / chances[:, :, 0, 0].size * weights / weights.sum()).astype(int)
            return (rng.multinomial(each, chances) / each[:, None] @ observables).swapaxes(2, 3)

        own = 0.8 if recipe.pooled else 0.5 if recipe.cdr else 1
        noisy = measure(0, own)[:, 0]
        if recipe.cdr:
            values = _regressed(noisy, measure(recipe.cdr, 1 - own), self._ideal(recipe.cdr), recipe.pooled)
        elif recipe.zne:
            values = _extrapolated(noisy, recipe, self.observables.mean())
        else:
            values = noisy[..., 0]
        return np.clip(values, self.observables.min(), 1) - self.truth

    def _rows(self, kept):
        """``[row, circuit, angle]``: the job's own angles, or those of its training circuits."""
        if not kept:
            return self.angles[:, None]
        # Mitiq picks and rounds the rotations whatever surrounds them, so each is given a qubit of its own.
        state, rows = np.random.RandomState(0), np.zeros((len(self.angles), TRAINING, self.angles.shape[1]))
        for row, angles in zip(rows, self.angles % (2 * np.pi), strict=True):
            moment = cirq.Moment(cirq.rz(angle).on(cirq.LineQubit(k)) for k, angle in enumerate(angles))
            circuits = generate_training_circuits(cirq.Circuit(moment), TRAINING, kept, random_state=state)
            for turns, circuit in zip(row, circuits, strict=True):
                for operation in circuit.all_operations():
                    turns[operation.qubits[0].x] = np.pi * operation.gate.exponent
        return rows

    def _ideal(self, kept):
        rows, circuit = self._rows(kept), _native(_listed(self.circuit), self.width).circuit
        chances = true_probabilities(circuit, self.measured, rows.reshape(-1, rows.shape[2]))
        return chances.reshape(*rows.shape[:2], -1) @ self.observables

    def _folded(self, scale):
        return fold_all(self.circuit, scale, exclude=frozenset({"single"}))

    def _twirled(self, scale):
        random.seed(scale)
        return [_listed(variant) for variant in generate_pauli_twirl_variants(self._folded(scale), TWIRLS)]

    def _chances(self, device, kept, scale, twirl):
        """``[row, circuit, outcome]``, averaged over twirls. A row's training circuits share out the twirls."""
        rows, gates = self._rows(kept), _listed(self._folded(scale))
        count, circuits, _ = rows.shape
        if twirl:
            template, order = _euler_template(gates, self.width)
            variants = enumerate(self._twirled(scale))
            rows = np.stack([_euler_angles(variant, rows[:, k % circuits], order) for k, variant in variants], axis=1)
        else:
            template = _native(gates, self.width)
        times = np.repeat((np.arange(count) + 0.5) / count * device.drift_shots, rows.shape[1])
        chances = _run(device, template, self.measured, rows.reshape(len(times), -1), times)
        return chances.reshape(count, -1, circuits, chances.shape[1]).mean(axis=1)

    def _inverse_readout(self, device, shots, rng):
        """From circuits that prepare all zeros and all ones."""
        bits, ones = np.arange(len(self.observables))[:, None] >> np.arange(len(self.measured))[::-1] & 1, []
        for gates in [], [gate("x", qubit) for qubit in self.measured]:
            chances = _run(
                device, Template(Circuit(self.width, gates), 0), self.measured, np.zeros((1, 0)), np.zeros(1)
            )
            ones.append(rng.multinomial(shots, chances[0]) @ bits / shots)
        matrices = [np.array([1 - chance, chance]) for chance in np.transpose(ones)]
        return generate_tensored_inverse_confusion_matrix(len(matrices), matrices)


def _run(device, template, measured, angles, times):
    parts = [slice(start, start + 512) for start in range(0, len(angles), 512)]
    chances = np.concatenate([device.chances(template, measured, angles[part], times[part]) for part in parts])
    chances = np.maximum(chances, 0, dtype=float)
    return chances / chances.sum(axis=1, keepdims=True)


def _regressed(noisy, training, ideal, pooled):
    """The least-squares line with an intercept that ``execute_with_cdr`` fits, for each row and observable."""
    own, inputs = (np.concatenate([x, np.ones_like(x[..., :1])], axis=-1) for x in (noisy, training))
    if pooled:
        inputs, ideal = inputs.reshape(1, -1, *inputs.shape[2:]), ideal.reshape(1, -1, ideal.shape[2])
    fits = np.linalg.pinv(inputs.swapaxes(1, 2)) @ ideal.swapaxes(1, 2)[..., None]
    return (own * fits[..., 0]).sum(axis=-1)


def _extrapolated(noisy, recipe, fully_mixed):
    extrapolate = {
        "linear": LinearFactory.extrapolate,
        "Richardson": RichardsonFactory.extrapolate,
        "exponential": partial(ExpFactory.extrapolate, asymptote=fully_mixed),
    }[recipe.zne]
    with warnings.catch_warnings(action="ignore"):
        return np.apply_along_axis(lambda values: extrapolate(recipe.scales, list(values)), -1, noisy)


def _listed(circuit):
    """Each operation's gate, or for a rotation the column of its angle, with its qubits."""
    return [
        (int(*cirq.parameter_names(op)) if cirq.is_parameterized(op) else op.gate, [qubit.x for qubit in op.qubits])
        for op in circuit.all_operations()
    ]


def _native(gates, width):
    names = {fixed: name for name, fixed in FIXED_GATES.items()}
    native = [gate("rz", *on, angle=Feature(g)) if isinstance(g, int) else gate(names[g], *on) for g, on in gates]
    return Template(Circuit(width, native), sum(isinstance(g, int) for g, _ in gates))


def _euler_template(gates, width):
    """The circuit with RZ SX RZ SX RZ for each run of one-qubit gates, and the qubit and number of each run."""
    native, order, seen = [], [], [0] * width
    for qubits in [*(on for _, on in gates if len(on) == 2), None]:
        for qubit in qubits or range(width):
            first, second, third = (gate("rz", qubit, angle=Feature(3 * len(order) + k)) for k in range(3))
            native += [first, gate("sx", qubit), second, gate("sx", qubit), third]
            order.append((qubit, seen[qubit]))
            seen[qubit] += 1
        native += [gate("cz", *qubits)] if qubits else []
    return Template(Circuit(width, native), 3 * len(order)), order


def _euler_angles(gates, rows, order):
    identity = np.tile(np.eye(2, dtype=complex), (len(rows), 1, 1))
    runs = defaultdict(lambda: [identity])
    for each, qubits in gates:
        if len(qubits) == 2:
            for qubit in qubits:
                runs[qubit].append(identity)
        elif isinstance(each, int):
            runs[qubits[0]][-1] = np.exp(1j * np.outer(rows[:, each], [0, 1]))[..., None] * runs[qubits[0]][-1]
        else:
            runs[qubits[0]][-1] = _unitary(each) @ runs[qubits[0]][-1]
    u = np.stack([runs[qubit][number] for qubit, number in order], axis=1)
    u /= np.sqrt(np.linalg.det(u))[..., None, None]
    plus, minus = np.angle(u[..., 1, 1]), np.angle(u[..., 1, 0])
    polar = 2 * np.arctan2(abs(u[..., 1, 0]), abs(u[..., 1, 1]))
    return np.stack([plus - minus, polar + np.pi, plus + minus + np.pi], axis=-1).reshape(len(rows), -1)


_unitary = cache(cirq.unitary)
