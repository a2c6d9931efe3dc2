"""Compiled gates as circuits that a provider's ``BackendV2`` accepts, whatever its gate set.

The compiler writes Z rotations, X pulses and the device's entangler. Pulses with a phase (``r``, and IonQ's native
gates) are written here. Qiskit translates whatever else the device lacks, and runs the provider's transpiler stages.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import RGate, RXXGate, RZGate, RZZGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator
from qiskit.transpiler import PassManager, generate_preset_pass_manager
from qiskit.transpiler.passes import Optimize1qGatesDecomposition

from qkern.backend import PermanentError
from qkern.ir.arrays import Floats
from qkern.ir.gates import NOT_GATES
from qkern_qiskit.calibration import Calibration
from qkern_qiskit.device_gates import NativeGate
from qkern_qiskit.identity import is_qiskits_own
from qkern_qiskit.native import native_circuit

_PULSE_ANGLES = {"sx": math.pi / 2, "x": math.pi}


def _phased_rxx(first: float, second: float, angle: float) -> Any:
    frame = Operator(RZGate(first)).expand(RZGate(second))
    return frame @ Operator(RXXGate(angle)) @ frame.adjoint()


_ION_GATES: dict[str, tuple[int, Callable[..., Any]]] = {
    "gpi": (1, lambda phase: RGate(math.pi, phase)),
    "gpi2": (1, lambda phase: RGate(math.pi / 2, phase)),
    "zz": (1, RZZGate),
    "ms": (3, _phased_rxx),
}
"""How many angles each of IonQ's gates has, and its meaning in radians. The gates themselves take turns."""


class GateSet:
    """Writes circuits for one back end."""

    def __init__(self, backend: Any, calibration: Calibration) -> None:
        self._backend, self._calibration = backend, calibration
        self._has_stages = any(hasattr(backend, f"get_{stage}_stage_plugin") for stage in ("translation", "scheduling"))
        used = ("gpi", "gpi2") * (calibration.pulse == "gpi2") + (calibration.entangler,)
        self._ion_gates = {name: _ion_gate(backend.target, name) for name in _ION_GATES if name in used}
        takes_phases = calibration.pulse in ("r", "gpi2") and calibration.entangler in (None, "cz", "rzz", "zz", "ms")
        self._has_virtual_z = takes_phases and "rz" not in calibration.gates

    @property
    def dynamic_operations(self) -> set[str]:
        """Which of ``measure``, ``reset`` and ``if`` may be sent before a circuit's end. The compiler defers the rest.

        A target lists ``measure`` either way, so only ``if_else`` shows that the device can go on after one.
        """
        gates = self._calibration.gates.keys()
        if "if_else" not in gates and not is_qiskits_own(self._backend):
            return set()
        # A Z rotation that is only a phase of later pulses cannot depend on a bit.
        has_conditions = "if_else" in gates and not (self._has_virtual_z or self._ion_gates)
        return {"measure"} | (gates & {"reset"}) | ({"if"} if has_conditions else set())

    def circuit(self, gates: Iterable[NativeGate], row: Floats, num_qubits: int, measured: Sequence[int]) -> Any:
        """The gates with one row of angles. A rotation by zero is left out."""
        bound = (g._replace(angles=tuple(float(a(row)) if callable(a) else a for a in g.angles)) for g in gates)
        native = list(self._with_phases(gate for gate in bound if gate.angles != (0.0,) or gate.name in NOT_GATES))
        circuit = native_circuit(native, num_qubits, measured, self._calibration.timing.dt).circuit
        for position, instruction in enumerate(circuit.data if self._ion_gates else ()):
            if make := self._ion_gates.get(instruction.name):
                circuit.data[position] = instruction.replace(operation=make(instruction.params))
        if not self._has_stages and all(g.name in NOT_GATES or self._calibration.supports(*g[:2]) for g in native):
            return circuit
        try:
            return self._translator.run(circuit)
        except QiskitError as error:
            names = ", ".join(sorted(self._calibration.gates))
            raise PermanentError(f"Qiskit cannot write the circuit in the gates {names}: {error.message}") from None

    def check(self, circuit: Any) -> None:
        """Refuse a circuit with angles that the device does not take, as when it has a rotation at one angle only."""
        supported = self._backend.target.instruction_supported
        for step in circuit.data:
            if step.is_standard_gate() and supported(step.name) and not supported(step.name, parameters=step.params):
                raise PermanentError(f"the device's {step.name} gate takes only some angles, which qkern cannot use")

    def _with_phases(self, gates: Iterable[NativeGate]) -> Iterator[NativeGate]:
        """Where the device has no Z rotation, each one shifts the phase of its qubit's later pulses instead."""
        pulse, entangler = self._calibration.pulse, self._calibration.entangler
        phases: defaultdict[int, float] = defaultdict(float)
        for gate in gates:
            name, qubits, angles = gate
            if name == "rz" and self._has_virtual_z:
                phases[qubits[0]] -= angles[0]
            elif name in ("rx", "sx", "x") and pulse in ("r", "gpi2"):
                angle = math.remainder(_PULSE_ANGLES.get(name) or angles[0], math.tau)
                phase = (phases[qubits[0]] + math.pi * (angle < 0)) % math.tau
                if pulse == "r":
                    yield NativeGate("r", qubits, (abs(angle), phase))
                else:
                    yield NativeGate("gpi2" if name == "sx" else "gpi", qubits, (phase / math.tau,))
            elif name == "rzz" and entangler == "zz":
                yield NativeGate("zz", qubits, (angles[0] / math.tau,))
            elif name == "rxx" and entangler == "ms":
                yield NativeGate("ms", qubits, (*(phases[q] / math.tau % 1 for q in qubits), angles[0] / math.tau))
            else:
                yield gate

    @cached_property
    def _translator(self) -> Any:
        """Qiskit's transpiler, allowed to move no qubit and to cancel no entangling gate."""
        manager = generate_preset_pass_manager(0, self._backend, layout_method="trivial", routing_method="none")
        if not self._has_stages:
            merging = PassManager([Optimize1qGatesDecomposition(target=self._backend.target)])
            manager.pre_translation = manager.optimization = merging
        return manager


def _ion_gate(target: Any, name: str) -> Callable[[Sequence[float]], Any]:
    """What makes the provider's own object for one of IonQ's gates. A different gate of that name is refused."""
    if name not in target.operation_names:
        raise PermanentError(f"the device has IonQ's gpi2 gate, but not {name}")
    gate, (count, meaning) = target.operation_from_name(name), _ION_GATES[name]
    holder = QuantumCircuit(gate.num_qubits).compose(gate)

    def make(turns: Sequence[float]) -> Any:
        return holder.assign_parameters(dict(zip(gate.params, turns, strict=True))).data[0].operation

    turns, agrees = (0.07, 0.31, 0.17)[:count], holder.num_parameters == count
    with suppress(QiskitError):  # a gate that has no matrix is known by its name alone
        agrees = agrees and Operator(make(turns)).equiv(Operator(meaning(*(math.tau * turn for turn in turns))))
    if not agrees:
        raise PermanentError(f"the device's {name} gate is not IonQ's gate of that name, whose angles are in turns")
    return make
