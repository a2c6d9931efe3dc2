"""A complete qkern plugin: five qubits on a line with three native gates. Install it, then use backend="tiny"."""

import numpy as np

from qkern.backend import Counts, Limits, Plugin, Sampler, Target, hookimpl

QUBITS = 5
BASIS = np.arange(2**QUBITS)


class TinyDevice(Sampler):
    # qkern rewrites and routes every circuit to fit this, and splits work to these limits.
    target = Target(
        num_qubits=QUBITS,
        gates=frozenset({"rx", "rz", "cz"}),
        edges=frozenset((q, q + 1) for q in range(QUBITS - 1)),
        limits=Limits(circuits_per_job=100, shots_per_circuit=8192),
    )

    def compile(self, template, measured):
        """Called once per template. A real plugin builds its SDK's parameterised circuit here."""
        outcomes = sum((BASIS >> qubit & 1) << bit for bit, qubit in enumerate(measured))
        return list(template.gates()), np.eye(2 ** len(measured))[outcomes]

    def sample(self, program, angles, shots, seed):
        """Runs one circuit per row of angles. A real plugin calls its SDK here."""
        gates, to_outcomes = program
        states = np.zeros((len(angles), 2**QUBITS), dtype=complex)
        states[:, 0] = 1
        for gate in gates:
            mask = sum(1 << qubit for qubit in gate.qubits)
            if gate.label == "cz":
                states[:, BASIS & mask == mask] *= -1
                continue
            half = np.reshape(gate.value(angles.T), (-1, 1)) / 2
            turned = states[:, BASIS ^ mask] if gate.label == "rx" else states * np.where(BASIS & mask, -1, 1)
            states = np.cos(half) * states - 1j * np.sin(half) * turned
        return Counts.draw(abs(states) ** 2 @ to_outcomes, shots, np.random.default_rng(seed))


@hookimpl
def qkern_plugins():
    yield Plugin("tiny", lambda device: TinyDevice(), "An example device")
