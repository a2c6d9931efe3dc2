"""A density-matrix device whose noise is not what its calibration says. It shares no code with qkern's emulator or
mitigation, and uses only the plugin contract."""

from itertools import pairwise

import numpy as np
from scipy.linalg import expm

from qkern.backend import Counts, EdgeCalibration, QubitCalibration, Sampler, Target

I2, X, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.diag([1, -1])
CZ = np.diag([1, 1, 1, -1])

NOISES = {
    "coherent": {"over_rotation": 0.03, "zz": 0.14},
    "damping": {"damping": 0.02},
    "stale readout": {"readout": (0.01, 0.06)},
    "drift": {"drift": 0.06},
    "all": {"over_rotation": 0.02, "zz": 0.1, "damping": 0.008, "readout": (0.01, 0.05), "drift": 0.025},
}


class UnstatedNoise(Sampler):
    """A line of qubits. Depolarising noise on CZ grows by ``drift`` over the first ``drift_shots`` shots."""

    def __init__(
        self, width, over_rotation=0.0, zz=0.0, damping=0.0, readout=(0.02, 0.02), drift=0.0, drift_shots=10**6
    ):
        edges = [edge for pair in pairwise(range(width)) for edge in (pair, pair[::-1])]
        self.target = Target(
            width,
            frozenset({"rz", "sx", "x", "cz"}),
            frozenset(edges),
            dict.fromkeys(range(width), QubitCalibration((0.02, 0.02), 1e-4)),
            dict.fromkeys(edges, EdgeCalibration(0.003)),
            noisy=True,
        )
        self.pulses = {
            name: expm(-0.5j * turn * (1 + over_rotation) * X) for name, turn in [("sx", np.pi / 2), ("x", np.pi)]
        }
        self.cz = expm(-0.5j * zz * (np.kron(Z, Z) + 0.5 * np.kron(Z, I2))) @ CZ
        self.damping, self.readout, self.drift, self.drift_shots, self.clock = damping, readout, drift, drift_shots, 0

    def sample(self, program, angles, shots, seed):
        times = self.clock + shots * np.arange(len(angles))
        self.clock += shots * len(angles)
        step = max(1, 2**17 // 4**self.target.num_qubits)
        chances = [
            self.chances(*program, angles[k : k + step], times[k : k + step]) for k in range(0, len(angles), step)
        ]
        return Counts.draw(np.concatenate(chances), shots, np.random.default_rng(seed))

    def chances(self, template, measured, angles, times):
        """``rho`` has an axis for the rows, and then one of four elements, 2 * ket + bit of the bra, for each qubit."""
        width, rows = self.target.num_qubits, len(angles)
        rho = np.zeros((rows, *[4] * width), dtype=np.complex64)
        rho[(slice(None), *[0] * width)] = 1
        depolarising = (0.004 + self.drift * np.minimum(times / self.drift_shots, 1))[:, None, None]
        mixed, decay = np.outer(*[np.kron(I2.ravel(), I2.ravel())] * 2) / 4, self.damping
        relax = channel(np.diag([1, np.sqrt(1 - decay)])) + channel(np.array([[0, np.sqrt(decay)], [0, 0]]))
        cz = channel(self.cz).reshape([2] * 8).transpose(0, 2, 1, 3, 4, 6, 5, 7).reshape(16, 16)
        noisy_cz = np.kron(relax, relax) @ ((1 - depolarising) * cz + depolarising * mixed)
        pending = [np.tile(I2.astype(complex), (rows, 1, 1)) for _ in range(width)]

        def act(matrices, qubits):
            axes, last = [1 + q for q in qubits], range(1, 1 + len(qubits))
            moved = np.moveaxis(rho, axes, last)
            result = matrices.astype(np.complex64) @ moved.reshape(rows, matrices.shape[-1], -1)
            return np.moveaxis(result.reshape(moved.shape), last, axes)

        for gate in template.gates():
            first = gate.qubits[0]
            if gate.name == "rz":
                pending[first][:, 1] *= np.exp(1j * np.reshape(gate.value(angles.T), (-1, 1)))
            elif len(gate.qubits) == 1:
                pending[first] = self.pulses[gate.name] @ pending[first]
            else:
                before = np.einsum("rab,rcd->racbd", *(channel(pending[q]) for q in gate.qubits)).reshape(rows, 16, 16)
                rho = act(noisy_cz @ before, gate.qubits)
                for qubit in gate.qubits:
                    pending[qubit][:] = I2
        false_one, false_zero = self.readout
        read = np.array([[1 - false_one, 0, 0, false_zero], [false_one, 0, 0, 1 - false_zero]])
        for qubit in range(width):
            rho = np.einsum("rab,rb...->r...a", read @ channel(pending[qubit]), rho)
        table = np.einsum(rho.real, range(width + 1), [0, *(1 + q for q in reversed(measured))])
        return table.reshape(rows, -1)


def channel(operator):
    size = operator.shape[-1]
    return np.einsum("...ab,...cd->...acbd", operator, operator.conj()).reshape(*operator.shape[:-2], size**2, size**2)
