"""A template as one OpenQASM program whose inputs take a value per circuit."""

from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from braket import circuits
from braket.circuits.serialization import IRType
from braket.circuits.translations import BRAKET_GATES
from braket.ir import openqasm

from qkern.backend import TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern_braket.names import NAMES
from qkern_braket.native import Dialect, Pulse

_MAX_ACTION_BYTES = 5_000_000


class Program:
    """With a dialect, native gates on physical qubits in a verbatim box; without one, the template's own gates."""

    def __init__(self, template: Template, measured: tuple[int, ...], dialect: Dialect | None) -> None:
        self.measured = measured
        self._pulses = partial(dialect.pulses if dialect else _plain_pulses, template, measured)
        instructions, numbers = [], count()
        for name, qubits, arguments in self._pulses(np.zeros((1, template.num_slots))):
            values = [circuits.FreeParameter(f"x_{next(numbers)}") if np.ndim(a) else float(a) for a in arguments]
            instructions.append(circuits.Instruction(BRAKET_GATES[name](*values), qubits))
        self._source = _circuit(instructions, dialect).to_ir(IRType.OPENQASM).source
        # Braket's emulator judges each gate by its kind and place, in time that grows with the square of their number.
        self.distinct_gates = _circuit({(i.operator.name, *i.target): i for i in instructions}.values(), dialect)

    def action(self, angles: Floats) -> str:
        """The JSON of a task with one circuit per row: a program set, or for one row a plain program."""
        columns = [a.tolist() for pulse in self._pulses(angles) for a in pulse.arguments if np.ndim(a)]
        inputs = {f"x_{number}": column for number, column in enumerate(columns)}
        # The values are known to be floats, and checking each would take longer than all the rest.
        program: Any = partial(openqasm.Program.construct, source=self._source)
        if len(angles) == 1:
            action = program(inputs={name: column[0] for name, column in inputs.items()})
        else:
            programs = [program(inputs=inputs)] * (1 if inputs else len(angles))
            action = openqasm.ProgramSet.construct(programs=programs)
        if len(text := str(action.json())) > _MAX_ACTION_BYTES:
            raise TooLargeError(f"the task takes {len(text):,} bytes, and Braket accepts {_MAX_ACTION_BYTES:,}")
        return text


def _circuit(instructions: Iterable[Any], dialect: Dialect | None) -> Any:
    gates = circuits.Circuit(instructions)
    circuit = circuits.Circuit().add_verbatim_box(gates) if dialect else gates
    # Some devices must measure every qubit in use, and some report them in ascending order whatever was asked.
    return circuit.measure(sorted(gates.qubits))


def _plain_pulses(template: Template, measured: tuple[int, ...], angles: Floats) -> list[Pulse]:
    pulses = [
        Pulse(NAMES[gate.label], gate.qubits, () if gate.angle is None else (gate.value(angles.T),))
        for gate in template.gates()
    ]
    # Idle qubits would vanish, and managed simulators want no gaps between labels.
    idle = set(range(template.num_qubits)).difference(*(pulse.qubits for pulse in pulses))
    return pulses + [Pulse("rz", (qubit,), (0.0,)) for qubit in sorted(idle)]
