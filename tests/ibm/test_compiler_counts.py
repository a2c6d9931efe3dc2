"""What the compiler makes of kernel entries on IBM's calibration snapshots, read back by Qiskit from ``to_qasm``."""

import re
from functools import cache

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import ParameterVector, library
from qiskit.quantum_info import Statevector, random_unitary
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_ibm_runtime import fake_provider

from qkern import FidelityKernel, get_backend
from qkern.compile import compile_overlap, estimated_error, two_qubit_depth
from qkern.feature_maps import (
    AmplitudeMap,
    ChebyshevMap,
    CovariantMap,
    GroverMap,
    HamiltonianMap,
    IQPMap,
    PauliMap,
    ReuploadingMap,
    ZZMap,
    from_qiskit,
)
from qkern.ir import Circuit, Feature, lower
from qkern_qiskit.to_qiskit import dump_qiskit

FAKES = {"essex": "FakeEssexV2", "melbourne": "FakeMelbourneV2", "fez": "FakeFez", "brisbane": "FakeBrisbane"}


@cache
def fake(device):
    return getattr(fake_provider, FAKES[device])()


@cache
def backend(device):
    return get_backend(f"ibm:{device}")


def samples(width):
    x = np.random.default_rng(width).uniform(0, 2, width)
    return x, x + 0.03


def two_qubit_gates(feature_map, device, x, y):
    """Count them in the OpenQASM text, after checking each against Qiskit's own description of the device."""
    text = FidelityKernel(feature_map, backend=backend(device)).to_qasm(x, y)
    found = re.findall(r"^(\w+) \$(\d+), \$(\d+);$", text, re.MULTILINE)
    assert all(fake(device).target[name][int(a), int(b)].error < 1 for name, a, b in found)
    if len(live := sorted(set(map(int, re.findall(r"\$(\d+)", text))))) <= 10:
        small = re.sub(r"\$(\d+)", lambda match: f"${live.index(int(match[1]))}", text)
        circuit = qasm3.loads(small)
        measured = [circuit.find_bit(op.qubits[0]).index for op in circuit.data if op.name == "measure"]
        state = Statevector(circuit.remove_final_measurements(inplace=False))
        assert state.probabilities(measured)[0] == pytest.approx(FidelityKernel(feature_map)([x], [y]).item())
    return len(found)


def overlap(template):
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    return Circuit(template.num_qubits).then(template.circuit, second.inverse())


def qiskit_gates(circuit, device):
    return level_three(dump_qiskit(overlap(lower(circuit)[0])), device)


def level_three(source, device):
    source.measure_all()
    managers = (generate_preset_pass_manager(3, fake(device), seed_transpiler=seed) for seed in range(5))
    return min(manager.run(source).num_nonlocal_gates() for manager in managers)


@pytest.mark.parametrize(
    ("device", "width"), [("essex", 4), ("melbourne", 3), ("melbourne", 15), ("brisbane", 6), ("fez", 10), ("fez", 80)]
)
def test_linear_entanglement(device, width):
    assert two_qubit_gates(ZZMap(), device, *samples(width)) == 3 * (width - 1)


# The bounds from 10 qubits up are half of the count of pytket, which needs fewer than Qiskit.
@pytest.mark.parametrize(
    ("device", "width", "most"),
    [("essex", 4, 37), ("melbourne", 3, 18), ("brisbane", 6, 93), ("melbourne", 10, 193), ("fez", 10, 270)],
)
def test_full_entanglement(device, width, most):
    assert two_qubit_gates(ZZMap(entanglement="full"), device, *samples(width)) <= most <= 3 * width**2 - 2 * width - 3


@pytest.mark.parametrize(
    ("device", "feature_map", "width"),
    [
        ("essex", ZZMap(), 5),
        ("essex", ZZMap(entanglement="full"), 5),
        ("melbourne", ZZMap(entanglement="circular"), 7),
        ("melbourne", PauliMap(["Z", "ZZ", "ZZZ"]), 5),
    ],
)
def test_other_maps_take_a_third_fewer_than_qiskit(device, feature_map, width):
    ours = two_qubit_gates(feature_map, device, *samples(width))
    assert 1.5 * ours <= qiskit_gates(feature_map.circuit(width), device)


def test_a_grover_map_makes_every_query_and_takes_a_third_fewer_than_qiskit():
    ours = two_qubit_gates(GroverMap(2), "melbourne", *np.eye(8)[1:3])
    assert 1.5 * ours <= qiskit_gates(GroverMap(2).build(8), "melbourne")


@pytest.mark.parametrize("device", ["melbourne", "brisbane"])
@pytest.mark.parametrize(
    "feature_map",
    [
        ZZMap(),
        IQPMap(),
        AmplitudeMap(),
        HamiltonianMap(),
        ChebyshevMap(),
        CovariantMap(),
        ReuploadingMap(),
        GroverMap(2),
    ],
    ids=lambda feature_map: type(feature_map).__name__,
)
def test_the_estimated_error_is_no_higher_than_under_qiskit(device, feature_map):
    template, target = lower(feature_map.build(4))[0], backend(device).target
    (theirs,) = backend(device).route(overlap(template), tuple(range(template.num_qubits)))
    (ours,) = compile_overlap(template, backend(device))
    assert estimated_error(ours, target) <= estimated_error(theirs, target) + 1e-12


@pytest.mark.parametrize(("device", "width"), [("fez", 100), ("fez", 135), ("torino", 100)])
def test_chains_that_fill_a_heron_are_shallow(device, width):
    (placed,) = compile_overlap(lower(ZZMap().circuit(width))[0], backend(device))
    backend(device).target.check(placed.circuit)
    assert two_qubit_depth(placed.circuit) <= 13
    assert placed.circuit.count_entangling() <= 4 * (width - 1)


def between_turns(operation, idle=0):
    x = ParameterVector("x", operation.num_qubits)
    circuit = QuantumCircuit(len(x) + idle)
    for qubit, angle in enumerate(x):
        circuit.ry(angle, qubit)
    circuit.append(operation, range(len(x)))
    for qubit, angle in enumerate(x):
        circuit.rx(angle, qubit)
    return circuit


def fixed_blocks():
    circuit = QuantumCircuit(3)
    for seed, qubit in enumerate([0, 0, 1, 1]):
        circuit.unitary(random_unitary(4, seed), [qubit, qubit + 1])
    return circuit


# The last entry says whether the count also holds against bound angles, which let Qiskit multiply out a pair's gates.
IMPORTED = {
    "su2": (lambda: library.efficient_su2(5, reps=2, entanglement="circular"), "essex", True),
    "amplitudes": (lambda: library.real_amplitudes(4, reps=2, entanglement="full"), "brisbane", True),
    "paulis": (lambda: library.pauli_feature_map(3, paulis=["Y", "XY", "ZXZ"]), "melbourne", True),
    "ring": (lambda: library.zz_feature_map(4, entanglement="circular"), "fez", True),
    "pair": (lambda: library.zz_feature_map(2), "essex", True),
    "qft": (lambda: between_turns(library.QFTGate(4)), "melbourne", True),
    "mcx": (lambda: between_turns(library.MCXGate(7), idle=1), "melbourne", True),
    "cz": (lambda: dump_qiskit(ReuploadingMap().circuit(4)), "essex", True),
    "covariant": (lambda: dump_qiskit(CovariantMap().circuit(8)), "fez", True),
    "blocks": (lambda: between_turns(fixed_blocks().to_gate()), "essex", False),
    "deep pair": (lambda: library.efficient_su2(2), "melbourne", False),
}


@pytest.mark.parametrize(("build", "device", "bound_too"), IMPORTED.values(), ids=IMPORTED)
def test_imported_circuits_take_no_more_than_qiskit(build, device, bound_too):
    circuit = build()
    size = circuit.num_parameters
    numbers = np.random.default_rng(0).uniform(0.1, 3, (2, size))
    ours = two_qubit_gates(from_qiskit(circuit), device, numbers[0], numbers[0] + 0.1)
    for x, y in [(ParameterVector("a", size), ParameterVector("b", size)), numbers][: 1 + bound_too]:
        assert ours <= level_three(circuit.assign_parameters(x).compose(circuit.assign_parameters(y).inverse()), device)


@pytest.mark.parametrize("entanglement", ["linear", "full"])
@pytest.mark.parametrize(("device", "least"), [("melbourne", 5), ("fez", 45)])
def test_three_qubit_entries_fill_the_device(device, least, entanglement):
    template = lower(ZZMap(entanglement=entanglement).circuit(3))[0]
    assert len(compile_overlap(template, backend(device), "all")) >= least


def test_a_compiled_entry_runs_on_the_device_as_qiskit_reads_it():
    kernel, (a, b) = FidelityKernel(ZZMap(), backend="ibm:essex"), np.random.default_rng(0).uniform(0, 1, (2, 3))
    circuit = qasm3.loads(kernel.to_qasm(a, b))
    measured = [circuit.find_bit(step.qubits[0]).index for step in circuit.data if step.name == "measure"]
    state = Statevector(circuit.remove_final_measurements(inplace=False))
    assert state.probabilities(measured)[0] == pytest.approx(FidelityKernel(ZZMap())([a], [b]).item(), abs=1e-9)
