"""The emulator against Aer, which is given the same gates, Qiskit's own schedule and its own noise model."""

import numpy as np
import pytest
from qiskit import ClassicalRegister, transpile
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import fake_provider

from qkern import Circuit, get_backend
from qkern.backend import Counts, export
from qkern.compile import compile_circuit
from qkern.feature_maps import ZZMap
from qkern.ir import gate
from qkern_local.emulator.density import DensityEngine
from qkern_local.emulator.trajectories import TrajectoryEngine
from support.emulation import assert_sampled_from, largest_group, sample


def compiled(backend, width):
    """A ZZ map of one row, measured in the X basis."""
    circuit = ZZMap(bandwidth=0.3).circuit(width).bind(np.random.default_rng(0).uniform(-1, 1, width).tolist())
    turned = Circuit(width, [*circuit.gates(), *(gate("h", qubit) for qubit in range(width))])
    return compile_circuit(turned, tuple(range(width)), backend)[0]


def on_aer(placed, snapshot, *, idle_decay=True, **options):
    """The circuit with its waits as delays, which Aer's model relaxes, and a simulator without readout errors."""
    circuit = export(Circuit(snapshot.num_qubits, list(placed.circuit.gates())), "qiskit")
    if idle_decay:
        layout = list(range(snapshot.num_qubits))
        circuit = transpile(circuit, snapshot, optimization_level=0, initial_layout=layout, scheduling_method="alap")
    used = {qubit for g in placed.circuit.gates() for qubit in g.qubits}
    circuit.data = [entry for entry in circuit.data if circuit.find_bit(entry.qubits[0]).index in used]
    return circuit, AerSimulator(noise_model=NoiseModel.from_backend(snapshot, readout_error=False), **options)


@pytest.mark.parametrize(
    ("device", "snapshot", "idle_decay"),
    [
        ("melbourne", "FakeMelbourneV2", True),
        ("melbourne", "FakeMelbourneV2", False),
        pytest.param("fake_sherbrooke", "FakeSherbrooke", True, marks=pytest.mark.slow),
        pytest.param("fake_fez", "FakeFez", True, marks=pytest.mark.slow),
    ],
)
def test_both_engines_agree_with_aers_density_matrix(device, snapshot, idle_decay):
    backend = get_backend(f"emulator:ibm:{device}", readout_error=0, idle_decay=idle_decay)
    placed = compiled(backend, 6)
    circuit, simulator = on_aer(
        placed, getattr(fake_provider, snapshot)(), idle_decay=idle_decay, method="density_matrix"
    )
    circuit.save_probabilities(list(placed.measured))
    expected = simulator.run(circuit, shots=1).result().data()["probabilities"]
    group, angles = largest_group(backend, placed.circuit, [[0.0]], placed.measured)
    assert DensityEngine(group).probabilities(angles)[0] == pytest.approx(expected, abs=2e-5)
    bits = TrajectoryEngine(group, backend.noise).sample(angles, 300_000, np.random.default_rng(0))[0]
    assert_sampled_from(bits, np.ones(len(bits)), expected)


@pytest.mark.slow
def test_parities_of_14_qubits_agree_with_aers_trajectories():
    backend, shots = get_backend("emulator:ibm:melbourne", readout_error=0), 2000
    placed = compiled(backend, 14)
    circuit, simulator = on_aer(placed, fake_provider.FakeMelbourneV2(), method="matrix_product_state")
    circuit.add_register(ClassicalRegister(14))
    circuit.measure(placed.measured, range(14))
    tallies = simulator.run(circuit, shots=shots, seed_simulator=0).result().get_counts()
    theirs = Counts.from_dicts([{outcome[::-1]: tally for outcome, tally in tallies.items()}], 14)
    ours = sample(backend, placed.circuit, [[0.0]], 100_000, placed.measured)
    for first in range(12):
        columns = ours.bits[:, first : first + 3]
        chances = np.bincount(columns @ [1, 2, 4], ours.tally, 8) / 100_000
        assert_sampled_from(theirs.bits[:, first : first + 3], theirs.tally, chances)
