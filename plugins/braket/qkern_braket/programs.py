"""A template as one OpenQASM program whose inputs take a value per circuit."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
from braket import circuits
from braket.circuits.serialization import IRType
from braket.circuits.translations import BRAKET_GATES
from braket.ir import openqasm

from qkern.backend import Limits, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.ir.library import BRAKET_NAMES
from qkern_braket.native import NativeGates, Pulse, qubits_in_use

_MAX_ACTION_BYTES = 5_000_000
# Angles are cut to 12 decimals, never rounded up out of a gate's range. The sizes are upper bounds on the JSON.
_STEPS_PER_RADIAN = 1e12
_BYTES_PER_VALUE, _BYTES_PER_INPUT, _BYTES_PER_OPERAND, _BYTES_PER_GATE = 19, 40, 26, 16


class TaskTemplate:
    """The program of a task: native gates on physical qubits in a verbatim box or, with none, the template's own."""

    def __init__(self, template: Template, measured: tuple[int, ...], native: NativeGates | None) -> None:
        self.measured = measured
        self._template, self._native = template, native
        self._pulses = partial(native.pulses if native else _plain_pulses, template, measured)
        self._zero_pulses = self._pulses(np.zeros((1, template.num_slots)))  # only the angles differ between rows

    def within(self, limits: Limits) -> Limits:
        """The device's limits for tasks of this template, given Braket's limit on bytes and the gates as sent."""
        pulses = self._zero_pulses
        inputs = sum(np.ndim(argument) for pulse in pulses for argument in pulse.arguments)
        operands = sum(len(pulse.qubits) + len(pulse.arguments) for pulse in pulses) + self._template.num_qubits
        text = 1000 + _BYTES_PER_GATE * len(pulses) + _BYTES_PER_OPERAND * operands + _BYTES_PER_INPUT * inputs
        rows = (_MAX_ACTION_BYTES - text) // (_BYTES_PER_VALUE * inputs) if inputs else _MAX_ACTION_BYTES // text
        return replace(
            limits,
            circuits_per_job=max(1, min(limits.circuits_per_job, rows)),
            # The planner counts the template's gates, of which some take no pulse and others several.
            gate_shots_per_job=min(
                Limits.gate_shots_per_job,
                limits.gate_shots_per_job // len(pulses) * max(1, self._template.circuit.gate_counts().total()),
            ),
        )

    def distinct_gates(self) -> Any:
        """A circuit with each kind and place of gate once. Braket's emulator takes time quadratic in the gates."""
        distinct = {(pulse.name, pulse.qubits): pulse for pulse in self._zero_pulses}
        return self._circuit(distinct.values())

    def action(self, angles: Floats) -> str:
        """The JSON of a task with one circuit per row: a program set, or for one row a plain program.

        Every process writes the same text, as Braket refuses a repeated client token that comes with another body.
        """
        columns = [a for pulse in self._pulses(np.asfortranarray(angles)) for a in pulse.arguments if np.ndim(a)]
        values = np.trunc(np.reshape(columns, (-1, len(angles))) * _STEPS_PER_RADIAN) / _STEPS_PER_RADIAN
        inputs = (values[:, 0] if len(angles) == 1 else values).tolist()
        action = self._program | {"inputs": {f"x_{number}": column for number, column in enumerate(inputs)}}
        if len(angles) > 1:
            programs = [action] * (1 if inputs else len(angles))
            action = openqasm.ProgramSet.construct().dict() | {"programs": programs}
        if len(text := json.dumps(action, separators=(",", ":"))) > _MAX_ACTION_BYTES:
            raise TooLargeError(
                f"the task takes {len(text):,} bytes, and Braket accepts {_MAX_ACTION_BYTES:,}; "
                "use a shorter circuit, or pack=False"
            )
        return text

    @cached_property
    def _program(self) -> dict[str, Any]:
        source = self._circuit(self._zero_pulses).to_ir(IRType.OPENQASM).source
        # The SDK declares the inputs in the order of a set, which differs between processes.
        numbers = count()
        source = re.sub(r"(?m)^input float x_\d+;$", lambda _: f"input float x_{next(numbers)};", source)
        return dict(openqasm.Program(source=source).dict())

    def _circuit(self, pulses: Iterable[Pulse]) -> Any:
        gates, numbers = circuits.Circuit(), count()
        used = qubits_in_use(self._zero_pulses)
        for name, qubits, arguments, uses_qubits in pulses:
            values = [circuits.FreeParameter(f"x_{next(numbers)}") if np.ndim(a) else float(a) for a in arguments]
            if uses_qubits:
                gates.add_instruction(circuits.Instruction(BRAKET_GATES[name](*values), qubits))
            elif held := [qubit for qubit in qubits if qubit in used]:
                gates.barrier(held)
        circuit = circuits.Circuit().add_verbatim_box(gates) if self._native else gates
        # Some devices must measure every qubit in use, and some report them in ascending order whatever was asked.
        return circuit.measure(sorted(used))


def _plain_pulses(template: Template, measured: tuple[int, ...], angles: Floats) -> list[Pulse]:
    pulses = []
    for gate in template.gates():
        arguments = () if gate.angle is None else (gate.value(angles.T),)
        pulses.append(Pulse(BRAKET_NAMES.get(gate.label, gate.label), gate.qubits, arguments, gate.uses_qubits))
    # Idle qubits would vanish, and managed simulators want no gaps between labels.
    idle = set(range(template.num_qubits)) - qubits_in_use(pulses)
    return pulses + [Pulse("rz", (qubit,), (0.0,)) for qubit in sorted(idle)]
