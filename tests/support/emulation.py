"""Circuits for the emulator's tests, and ways to run them on it directly."""

import numpy as np

from qkern import Circuit, get_backend
from qkern.backend import Backend
from qkern.ir import Feature, gate, lower
from qkern_local.emulator.groups import split_groups
from qkern_local.emulator.model import noisy_operations

_ROTATIONS = {"rx": 1, "ry": 1, "rz": 1, "p": 1, "rzz": 2, "rxx": 2, "cp": 2, "cry": 2}
GATE_WIDTHS = _ROTATIONS | {"h": 1, "sx": 1, "x": 1, "t": 1, "cx": 2, "cz": 2, "ecr": 2, "swap": 2}


def emulator(target, **noise):
    device = Backend()
    device.target = target
    return get_backend("emulator", device=device, **noise)


def random_circuit(width, length, rng):
    """Gates of every kind, whose angles are seven features."""
    return Circuit(
        width,
        [
            gate(
                label,
                *rng.permutation(width)[: GATE_WIDTHS[label]].tolist(),
                angle=Feature(k % 7) if label in _ROTATIONS else None,
            )
            for k, label in enumerate(rng.choice(list(GATE_WIDTHS), length).tolist())
        ],
    )


def sample(backend, circuit, rows, shots, measured=None, seed=0):
    template, table = lower(circuit)
    program = backend.compile(template, measured or tuple(range(circuit.num_qubits)))
    return backend.sample(program, table.evaluate(np.array(rows, dtype=float)), shots, seed)


def largest_group(backend, circuit, rows, measured):
    """The group that an engine would be given, and its angles."""
    template, table = lower(circuit)
    groups = split_groups(noisy_operations(template.circuit, backend.target, backend.noise), measured, backend.target)
    return max(groups, key=lambda group: group.width), table.evaluate(np.array(rows, dtype=float))


def assert_sampled_from(bits, tally, chances):
    """Every outcome's frequency is within five standard errors of its chance. The first bit is the lowest."""
    shots = np.sum(tally)
    found = np.bincount(bits @ (1 << np.arange(bits.shape[1])), tally, len(chances)) / shots
    assert np.max(abs(found - chances) / np.sqrt((chances * (1 - chances) + 3 / shots) / shots)) < 5
