"""Aer, ideal or under the user's own noise model, and the user's own ``BackendV2``."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.providers import BackendV2
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator

from qkern.backend import Backend, Counts, Limits, QubitCalibration, Sampler, Simulator, Target
from qkern.ir import GATES, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.ir.gates import controlled_label
from qkern_ibm.aer_runs import MAX_DENSITY_QUBITS, run_rows, sample_rows, seeds
from qkern_ibm.calibrated import Calibrated
from qkern_ibm.calibration import EXECUTIONS_PER_JOB, Calibration
from qkern_ibm.native import Program, aer_name, native_gates, native_program
from qkern_ibm.snapshots import Snapshot

_LABELS = [controlled_label(name, controls) for name in GATES for controls in range(4)]
_COVERED = ("noise_model", "basis_gates", "coupling_map")  # options that the target and the errors describe
_PURE_METHODS = ("automatic", "statevector", "matrix_product_state")
# Aer keeps every shot's outcome in memory until the job ends.
_LIMITS = Limits(shots_per_circuit=EXECUTIONS_PER_JOB, shots_per_job=EXECUTIONS_PER_JOB)


def open_aer(*, backend: Any = None, **options: Any) -> Backend:
    """Aer with its own ``options``, or else the ``BackendV2`` object ``backend``."""
    if backend is not None:
        if options:
            raise TypeError(f"set {', '.join(options)} on the backend object itself")
        return _open_object(backend)
    if ours := options.keys() & {"shots", "seed_simulator"}:
        raise TypeError(f"{min(ours)} is not an option here; give the kernel shots= and random_state=")
    if unknown := options.keys() - set(AerSimulator().options) - {"basis_gates", "coupling_map"}:
        raise TypeError(f"Aer has no option {min(unknown)!r}")
    return _open_object(AerSimulator(**{"max_parallel_experiments": 0} | options))


def _open_object(backend: Any) -> Backend:
    if not isinstance(backend, BackendV2):
        raise TypeError(f"backend must be a Qiskit BackendV2, not a {type(backend).__name__}")
    if isinstance(backend, AerSimulator):
        noise = backend.options.noise_model
        pure = backend.options.method in _PURE_METHODS and (noise is None or noise.is_ideal())
        return AerStates(backend) if pure else AerSampler(backend)
    from qiskit_ibm_runtime import IBMBackend
    from qiskit_ibm_runtime.fake_provider.fake_backend import FakeBackendV2

    if isinstance(backend, IBMBackend):
        raise TypeError(f"this object holds your credentials and cannot be journalled; use 'ibm:{backend.name}'")
    if isinstance(backend, FakeBackendV2):
        return Snapshot(Calibration.from_qiskit(backend.target))
    return ObjectSampler(backend)


class AerSampler(Sampler):
    """Aer's own sampling. A noise model decides the gates and edges, so that no gate escapes its noise."""

    def __init__(self, simulator: Any) -> None:
        self.simulator = simulator
        configuration, model = simulator.configuration(), simulator.options.noise_model
        errors = model.to_dict(serializable=True)["errors"] if model else []
        self._basis = frozenset(configuration.basis_gates)
        legacy = ["rz", "sx", "x"] if {"u1", "u2", "u3"} <= self._basis else []
        gates = frozenset([label for label in _LABELS if aer_name(label) in self._basis] + legacy)
        edges = frozenset(map(tuple, configuration.coupling_map or ())) or _noisy_edges(errors)
        width = 1 + max(map(max, edges)) if edges else simulator.num_qubits
        self.target = Target(width, gates, edges or None, _readout(errors, width), noisy=bool(errors), limits=_LIMITS)
        settings = {name: value for name, value in simulator.options.items() if name not in _COVERED}
        # Each error has a random id, and their order differs between processes.
        content = [settings, sorted(gates), sorted(edges), sorted(repr(error | {"id": None}) for error in errors)]
        self._digest = hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()

    def compile(self, template: Template, measured: tuple[int, ...]) -> Program:
        self.target.check(template.circuit)
        gates = native_gates(template, lambda name, _: name in self._basis)
        return native_program(gates, template.num_qubits, measured)

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        method = self.simulator.options.method
        active = {qubit for instruction in program.circuit.data for qubit in instruction.qubits}
        if self.target.noisy and method == "automatic" and len(active) <= MAX_DENSITY_QUBITS:
            method = "density_matrix"
        per_shot = self.target.noisy and method != "density_matrix"
        return sample_rows(self.simulator, program, angles, shots, seed, per_shot=per_shot, method=method)

    def identity(self) -> object:
        # The repr of a noise model names its gates but not its errors.
        return ["ibm:aer", self._digest]


class AerStates(AerSampler, Simulator):
    """Noiseless Aer, which also gives exact states."""

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        # An exact simulator is handed circuits as they are, with no routing.
        self.target = replace(self.target, edges=None)

    def states(self, template: Template, angles: Floats) -> Complexes:
        found = run_rows(self.simulator, _saving_state(self, template), angles, shots=1)
        return np.array([data.statevector.data for data in found], dtype=np.complex128)


@lru_cache(maxsize=16)
def _saving_state(backend: AerStates, template: Template) -> Program:
    program = backend.compile(template, ())
    program.circuit.save_statevector()
    return program


class ObjectSampler(Calibrated, Sampler):
    """Any other ``BackendV2``, through its ``run``. Unless it is one of Qiskit's simulators, it counts as paid."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.calibration = Calibration.from_qiskit(backend.target)
        limits = replace(_LIMITS, circuits_per_job=backend.max_circuits or _LIMITS.circuits_per_job)
        target = self.calibration.target(limits, paid=not isinstance(backend, GenericBackendV2 | BasicSimulator))
        self.target = replace(target, seconds_per_shot=None)

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        circuits = [program.circuit.assign_parameters(row) for row in program.values(angles)]
        if "seed_simulator" in self.backend.options:
            jobs = (
                self.backend.run(circuit, shots=shots, seed_simulator=own % 2**31)
                for circuit, own in zip(circuits, seeds(seed, len(circuits)), strict=True)
            )
            rows = [job.result().get_counts() for job in jobs]
        else:
            result = self.backend.run(circuits, shots=shots).result()
            rows = [result.get_counts(index) for index in range(len(circuits))]
        return Counts.from_dicts([{key[::-1]: n for key, n in row.items()} for row in rows], program.circuit.num_clbits)

    def identity(self) -> object:
        # Paid results outlive a recalibration.
        return ["ibm object", self.backend.name, None if self.target.paid else self.calibration.digest]


def _noisy_edges(errors: Iterable[Any]) -> frozenset[tuple[int, int]]:
    """The pairs that a noise model names. A gate on any other pair would be free of noise."""
    pairs = [error for error in errors if error["type"] == "qerror" and {"cx", "cz", "ecr"} & set(error["operations"])]
    if not all("gate_qubits" in error for error in pairs):
        return frozenset()
    return frozenset(tuple(qubits) for error in pairs for qubits in error["gate_qubits"])


def _readout(errors: Iterable[Any], width: int) -> dict[int, QubitCalibration]:
    found = {}
    for error in sorted((e for e in errors if e["type"] == "roerror"), key=lambda e: "gate_qubits" in e):
        if len(chances := error["probabilities"]) == 2:
            for (qubit,) in error.get("gate_qubits") or zip(range(width)):
                found[qubit] = QubitCalibration((chances[0][1], chances[1][0]))
    return found
