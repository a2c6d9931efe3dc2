"""Aer, ideal or under the user's own noise model, and the choice of a class for the user's own ``BackendV2``."""

import hashlib
import json
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from qiskit.providers import BackendV2
from qiskit.quantum_info import Pauli as QiskitPauli
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qkern.backend import Backend, Counts, Limits, PermanentError, Sampler, Simulator, Target, TooLargeError
from qkern.ir import GATES, Pauli, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.ir.gates import controlled_label
from qkern.numerics import require_memory
from qkern_ibm.calibration import IBMCalibration
from qkern_ibm.noise_model import UserNoise, circuit_as_written
from qkern_ibm.snapshots import Snapshot
from qkern_qiskit.device_gates import OLDER_FORMS, aer_name, respelled, template_gates
from qkern_qiskit.native import SEED_STRIDE, ParameterizedCircuit, seeds
from qkern_qiskit.provider import open_provider

_LABELS = [controlled_label(name, controls) for name in GATES for controls in range(4)]
_HASHED_ELSEWHERE = ("noise_model", "basis_gates", "coupling_map")  # options that the target and the errors describe
_DENSITY_OPERATIONS = {"measure", *AerSimulator(method="density_matrix").configuration().basis_gates}
_PURE_METHODS = ("automatic", "statevector", "matrix_product_state")
# Aer keeps every shot's outcome in memory until the job ends.
_LIMITS = Limits(shots_per_circuit=10_000_000, shots_per_job=10_000_000)
# Below this width, reading whole states out of Aer is quicker than asking it for shots or expectations.
_WHOLE_STATES_BELOW = 10
# Up to this width one density matrix is quicker than a state vector for each of a thousand shots.
_MAX_DENSITY_QUBITS = 11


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
        return Snapshot(IBMCalibration.from_qiskit(backend.target).configured(backend.configuration().to_dict()))
    return open_provider(backend)


class AerSampler(Sampler):
    """Aer's own sampling. Circuits are written in the noise model's basis, and routed if it models a whole device."""

    def __init__(self, simulator: Any) -> None:
        # A copy, so that changing the simulator or its noise model later cannot put other counts under this identity.
        executor = simulator.options.executor
        self.simulator = simulator = deepcopy(simulator, {id(executor): executor})
        configuration, noise = simulator.configuration(), UserNoise(simulator.options.noise_model or NoiseModel())
        self._basis, self._noisy_names = frozenset(configuration.basis_gates), noise.noisy_names
        gates = {label for label in _LABELS if aer_name(label) in self._basis}
        gates.update(["rz", "sx", "x"] if {"u1", "u2", "u3"} <= self._basis else [])
        edges = frozenset(map(tuple, configuration.coupling_map or ())) or noise.device_edges()
        width = 1 + max(map(max, edges)) if edges else max(simulator.num_qubits, noise.num_qubits)
        self.target = Target(width, frozenset(gates), edges or None, limits=_LIMITS)
        if noise.content:
            # An sx that the user wrote must stay free of noise, even where one from the compiler is sent as a noisy u2.
            noiseless = self._basis - noise.noisy_names - {"reset"}
            respelt = [name for name in OLDER_FORMS if not self._supports(name, ())]
            self.target = replace(
                self.target,
                gates=frozenset([*gates, "mark", "measure", "reset", "if", *["delay"] * noise.has_delay_noise]),
                qubit_calibration=noise.readout(width),
                noisy=True,
                noise_by_gate=not noise.device_edges(),
                written_gates=(*sorted(noise.noisy_names), *sorted(noiseless), *(f"!{name}" for name in respelt)),
                fixed_qubits=noise.num_qubits,
            )
        settings = {name: value for name, value in simulator.options.items() if name not in _HASHED_ELSEWHERE}
        content = [settings, sorted(gates), sorted(edges), noise.content]
        self._digest = hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()

    def compile(self, template: Template, measured: tuple[int, ...]) -> ParameterizedCircuit:
        self.target.check(template.circuit)
        gates = (part for gate in template_gates(template) for part in respelled(gate, self._supports))
        return circuit_as_written(gates, sorted(self._noisy_names), template.num_qubits, measured)

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        method = self.simulator.options.method
        active = {qubit for instruction in program.circuit.data for qubit in instruction.qubits}
        fits_density = len(active) <= _MAX_DENSITY_QUBITS and set(program.circuit.count_ops()) <= _DENSITY_OPERATIONS
        if self.target.noisy and method == "automatic" and fits_density and not program.is_dynamic:
            method = "density_matrix"
        self._require_memory(len(active), method)
        # Where each shot is simulated on its own, Aer gives shot s of row r the seed ``seed + SEED_STRIDE * r + s``,
        # so longer rows would share shots. Each such row is then a job with a seed of its own.
        per_shot = self.target.noisy and (method != "density_matrix" or program.is_dynamic)
        batches = angles[:, None] if per_shot and shots > SEED_STRIDE else [angles]
        rows = [
            data.counts
            for batch, own in zip(batches, seeds(seed, len(batches)), strict=True)
            for data in self._run_rows(program, batch, shots=shots, seed_simulator=own, method=method)
        ]
        return _counts(rows, program)

    def has_noise_on(self, instruction: str) -> bool:
        return instruction in self._noisy_names or (instruction == "delay" and "delay" in (self.target.gates or ()))

    def identity(self) -> object:
        # Earlier releases left out some of a model's noise, so their counts must not match.
        return ["ibm:aer", self._digest, *["noise version 3"] * self.target.noisy]

    def _supports(self, name: str, _: tuple[int, ...]) -> bool:
        """A gate goes under an older name, such as ``u2`` for ``sx``, if the model has its error only under that."""
        noisy_as = self._noisy_names & OLDER_FORMS.get(name, {}).keys()
        return name in self._noisy_names or (name in self._basis and not noisy_as)

    def _run_rows(self, program: ParameterizedCircuit, angles: Floats, **options: Any) -> list[Any]:
        """The result data of each row, from one Aer job that binds the angles itself."""
        circuit = program.circuit
        if circuit.num_parameters:
            columns = dict(zip(circuit.parameters, program.values(angles).T.tolist(), strict=True))
            options["parameter_binds"] = [columns]
        result = _result(self.simulator, circuit if circuit.num_parameters else [circuit] * len(angles), **options)
        if not result.success:
            kind = TooLargeError if "Insufficient memory" in result.status else PermanentError
            raise kind(f"Aer could not run the circuit: {result.status[:300]}")
        return [experiment.data for experiment in result.results]

    def _require_memory(self, qubits: int, method: str) -> None:
        """Aer goes by the machine's memory, and knows of no limit on this process."""
        if method in ("automatic", "statevector", "density_matrix"):
            size = 16 << qubits * (2 if method == "density_matrix" else 1)
            require_memory(size, f"Aer's state of {qubits} qubits", "try method='matrix_product_state'")


class AerStates(AerSampler, Simulator):
    """Noiseless Aer, which also gives exact states."""

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        # An exact simulator is handed circuits as they are, with no routing.
        self.target = replace(self.target, edges=None)

    def compile(self, template: Template, measured: tuple[int, ...]) -> Any:
        if template.num_qubits >= _WHOLE_STATES_BELOW:
            return super().compile(template, measured)
        self.target.check(template.circuit)
        return template, measured

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        source = Simulator if isinstance(program, tuple) else AerSampler
        return source.sample(self, program, angles, shots, seed)

    def states(self, template: Template, angles: Floats) -> Complexes:
        width = template.num_qubits
        require_memory(len(angles) * 48 << width, f"reading states of {width} qubits from Aer", "try backend='local'")
        found = self._run_rows(_saving(self, template, ()), angles, shots=1)
        return np.array([data.statevector.data for data in found], dtype=np.complex128)

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        if template.num_qubits < _WHOLE_STATES_BELOW or not paulis:
            return super().expectations(template, angles, paulis)
        self._require_memory(template.num_qubits, self.simulator.options.method)
        found = self._run_rows(_saving(self, template, paulis), angles, shots=1)
        return np.array([[getattr(data, f"e{k}") for k in range(len(paulis))] for data in found], dtype=np.float64)


@lru_cache(maxsize=16)
def _saving(backend: AerStates, template: Template, paulis: tuple[Pauli, ...]) -> ParameterizedCircuit:
    """A circuit that saves these expectations or, if there are none, its state."""
    program: ParameterizedCircuit = AerSampler.compile(backend, template, ())
    for k, pauli in enumerate(paulis):
        program.circuit.save_expectation_value(QiskitPauli(pauli.letters[::-1]), list(pauli.qubits), label=f"e{k}")
    if not paulis:
        program.circuit.save_statevector()
    return program


def _result(simulator: Any, circuits: Any, **options: Any) -> Any:
    return simulator.run(circuits, **options).result()


def _counts(rows: list[dict[str, int]], program: ParameterizedCircuit) -> Counts:
    """Aer's counts of each row, whose outcomes are hexadecimal numbers."""
    digits = 2 * -(-program.circuit.num_clbits // 8)
    text = "".join([outcome[2:].zfill(digits) for row in rows for outcome in row])
    octets = np.frombuffer(bytes.fromhex(text), np.uint8).reshape(-1, digits // 2)[:, ::-1]
    return Counts(
        len(rows),
        np.repeat(np.arange(len(rows)), list(map(len, rows))),
        np.unpackbits(octets, axis=1, count=program.num_bits, bitorder="little"),
        np.fromiter(chain.from_iterable(map(dict.values, rows)), np.int64),
    )
