"""Placements from Qiskit's transpiler, to compete with qkern's own."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from qiskit.circuit import ParameterVector
from qiskit.transpiler import InstructionProperties, TranspilerError, generate_preset_pass_manager
from qiskit.transpiler import Target as QiskitTarget

from qkern.backend import Limits, Placed, Target
from qkern.ir import Circuit, lower
from qkern_ibm.calibration import Calibration
from qkern_ibm.from_qiskit import Reader
from qkern_ibm.native import STANDARD_GATES
from qkern_ibm.to_qiskit import write_circuit

_SEEDS = 5
_GATE_BUDGET = 5_000
"""How many gates the transpiler is given, summed over seeds."""


@lru_cache(maxsize=16)  # each clone of a kernel opens a real device afresh
def transpiled(circuit: Circuit, measured: tuple[int, ...], calibration: Calibration) -> tuple[Placed, ...]:
    """What optimisation level 3 makes of a circuit with each of a few seeds; nothing if it does not fit."""
    return tuple(dict.fromkeys(_placements(circuit, measured, calibration.target(Limits()))))


def _placements(circuit: Circuit, measured: tuple[int, ...], target: Target) -> Iterator[Placed]:
    seeds = min(_SEEDS, _GATE_BUDGET // max(1, circuit.gate_counts().total()))
    if not target.edges or not seeds:
        return
    template, table = lower(circuit)
    slots = ParameterVector("a", len(table))
    source = write_circuit(template.circuit, slots, (), measured)
    device, angles = _qiskit_target(target), dict(zip(slots, table.angles, strict=True))
    for seed in range(seeds):
        try:
            result = generate_preset_pass_manager(3, target=device, seed_transpiler=seed).run(source)
        except TranspilerError:
            return
        reader = Reader(angles)
        yield Placed(reader.read(result), tuple(reader.measured[bit] for bit in result.clbits))


def _qiskit_target(target: Target) -> Any:
    """The working part of the device. Qiskit's own target keeps edges with an error of 1, and routes over them."""
    live = sorted({qubit for edge in target.edges or () for qubit in edge})
    qubits = {(qubit,): target.qubit_calibration[qubit] for qubit in live}
    device = QiskitTarget(num_qubits=target.num_qubits)
    for name in sorted(target.gates or ()):
        places: dict[Any, Any] = dict(target.edge_calibration) if STANDARD_GATES[name].num_qubits == 2 else qubits
        pulses = name != "rz"
        figures = {at: InstructionProperties(pulses * c.gate_time, pulses * c.gate_error) for at, c in places.items()}
        device.add_instruction(STANDARD_GATES[name], figures)
    readout = {at: InstructionProperties(error=sum(known.readout) / 2) for at, known in qubits.items()}
    device.add_instruction(STANDARD_GATES["measure"], readout)
    return device
