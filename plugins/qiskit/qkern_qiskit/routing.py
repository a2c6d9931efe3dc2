"""Qiskit's transpiler, to compete with qkern's compiler."""

from functools import lru_cache
from typing import Any

from qiskit.exceptions import QiskitError
from qiskit.transpiler import InstructionProperties, generate_preset_pass_manager
from qiskit.transpiler import Target as QiskitTarget
from qiskit.transpiler.passes import VF2Layout

from qkern.backend import Placed, Target
from qkern.ir import Circuit, lower
from qkern.ir.gates import NOT_GATES
from qkern_qiskit.calibration import Calibration
from qkern_qiskit.from_qiskit import free_parameters, load_qiskit
from qkern_qiskit.native import STANDARD_GATES
from qkern_qiskit.to_qiskit import dump_qiskit

_SEEDS = 5
_MOST_GATES = 200_000
"""The most gates to transpile, summed over the seeds. A gate on ``n`` qubits counts as ``n**2`` gates."""
_LAYOUT_STEPS = 200_000
"""Bounds Qiskit's search for a layout without swaps, which otherwise takes 20 s to give up on a very long chain."""


@lru_cache(maxsize=16)  # each clone of a kernel opens a real device afresh
def transpiled(circuit: Circuit, measured: tuple[int, ...], calibration: Calibration) -> tuple[Placed, ...]:
    """The fewest two-qubit gates that optimisation level 3 reaches with a few seeds; none if Qiskit fails."""
    size = sum(len(gate.qubits) ** 2 for gate in circuit.gates())
    if not (managers := _pass_managers(calibration)[: _MOST_GATES // max(1, size)]):
        return ()
    template, table = lower(circuit)
    try:
        source = dump_qiskit(Circuit(circuit.num_qubits, template.circuit.with_measurements(measured)))
        best = min((manager.run(source) for manager in managers), key=lambda result: result.num_nonlocal_gates())
    except QiskitError:
        return ()
    read = load_qiskit(best)
    routed = read.circuit.bind([table.angles[slot.index] for slot in free_parameters(best)])
    return (Placed(routed, tuple(qubit for qubit in read.measured if qubit is not None)),)


def _pass_managers(calibration: Calibration) -> list[Any]:
    target = calibration.target()
    if not target.edges:
        return []
    device = _qiskit_target(target)
    managers = [generate_preset_pass_manager(3, target=device, seed_transpiler=seed) for seed in range(_SEEDS)]
    for manager in managers:
        for step in manager.layout.to_flow_controller().tasks:
            for task in getattr(step, "tasks", ()):
                if isinstance(task, VF2Layout):
                    task.call_limit = _LAYOUT_STEPS
    return managers


def _qiskit_target(target: Target) -> Any:
    """The working part of the device. Qiskit's own target keeps edges with an error of 1, and routes over them."""
    live = sorted({qubit for edge in target.edges or () for qubit in edge})
    qubits = {(qubit,): target.qubit_calibration[qubit] for qubit in live}
    device = QiskitTarget(num_qubits=target.num_qubits)
    for name in sorted((target.gates or frozenset()) - NOT_GATES):
        places: dict[Any, Any] = dict(target.edge_calibration) if STANDARD_GATES[name].num_qubits == 2 else qubits
        pulses = name != "rz"
        figures = {at: InstructionProperties(pulses * c.gate_time, pulses * c.gate_error) for at, c in places.items()}
        device.add_instruction(STANDARD_GATES[name], figures)
    readout = {at: InstructionProperties(error=sum(known.readout) / 2) for at, known in qubits.items()}
    device.add_instruction(STANDARD_GATES["measure"], readout)
    return device
