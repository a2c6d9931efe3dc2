"""Coupling graphs, made-up devices, and a way to simulate what is compiled for them."""

from itertools import pairwise

import numpy as np

from qkern.backend import Backend, EdgeCalibration, QubitCalibration, Target
from qkern.ir import Circuit
from qkern.numerics import probabilities
from qkern.testing import simulate

TEE = [(0, 1), (1, 2), (1, 3), (3, 4)]


def line(size):
    return list(pairwise(range(size)))


def ladder(rungs):
    return [(q, q + 2) for q in range(2 * rungs - 2)] + [(q, q + 1) for q in range(0, 2 * rungs, 2)]


def grid(side):
    across = [(q, q + 1) for q in range(side * side) if (q + 1) % side]
    return across + [(q, q + side) for q in range(side * side - side)]


def heavy_hex(rows=8, columns=16):
    """By default, the 156 qubits of a Heron."""
    edges, bridge = [], rows * columns
    for row in range(rows):
        edges += pairwise(range(row * columns, (row + 1) * columns))
        for column in range(1 if row % 2 else 3, columns if row < rows - 1 else 0, 4):
            edges += [(row * columns + column, bridge), (bridge, (row + 1) * columns + column)]
            bridge += 1
    return edges


def device(edges, gates="rz sx x cx", *, seed=None, directed=False, **fields):
    """A back end that only has a target. A ``seed`` gives it a random calibration."""
    if edges is not None:
        edges = frozenset(edges) if directed else frozenset(edges) | {(b, a) for a, b in edges}
        fields.setdefault("num_qubits", 1 + max(map(max, edges), default=0))
    if seed is not None:
        rng = np.random.default_rng(seed)
        readouts = rng.uniform(0.005, 0.05, fields["num_qubits"])
        fields["qubit_calibration"] = {q: QubitCalibration((r, r), r / 50) for q, r in enumerate(readouts.tolist())}
        fields["edge_calibration"] = {edge: EdgeCalibration(rng.uniform(0.003, 0.02)) for edge in sorted(edges or ())}
        fields["noisy"] = True
    backend = Backend()
    backend.target = Target(gates=gates and frozenset(gates.split()), edges=edges, **fields)
    return backend


def used_qubits(placed):
    return {qubit for gate in placed.circuit.gates() for qubit in gate.qubits}.union(placed.measured)


def outcomes(placed, inputs):
    """The distribution of the measured bits, simulated on the qubits that are used."""
    names = {qubit: number for number, qubit in enumerate(sorted(used_qubits(placed)))}
    small = Circuit(len(names), [gate.on(names) for gate in placed.circuit.bind(list(inputs)).gates()])
    return probabilities(simulate(small)[None], tuple(names[qubit] for qubit in placed.measured))[0]
