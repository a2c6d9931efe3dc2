"""A quantum function becomes a symbolic circuit: it is called on symbols, and the result is checked on numbers."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pennylane as qml

from qkern.ir import Circuit, Feature, Weight, gate, lower
from qkern.ir.arrays import Floats
from qkern.ir.expr import FUNCTIONS
from qkern.ir.importing import ImportedCircuit
from qkern_pennylane.noise import note_rewritten, transform_chain
from qkern_pennylane.operations import quantum_function
from qkern_pennylane.reading import read_tape, tape_circuit
from qkern_pennylane.symbols import symbols

_MAX_SIMULATED_QUBITS = 16
_ADVICE = (
    "Its gates must be the same for every sample, with angles made by arithmetic and NumPy's "
    f"{', '.join(name for name, function in FUNCTIONS.items() if function.values.nin == 1)}."
)


def trace(function: Any, *, n_features: int | None = None, weights: Any = None) -> ImportedCircuit:
    """The circuit of ``function(x)`` or ``function(x, weights)``, on its wires in ascending order, or of a tape."""
    if n_features is None:
        if not isinstance(function, qml.tape.QuantumScript):
            raise TypeError(
                f"expected a PennyLane tape, not a {type(function).__name__}; "
                "from_pennylane(function, n_features) reads a quantum function or a QNode"
            )
        return replace(read_tape(function), shots=tuple(function.shots))
    if not callable(function):
        raise TypeError(f"expected a quantum function or a QNode, not a {type(function).__name__}")
    if not isinstance(n_features, Integral) or n_features < 1:
        raise ValueError(f"n_features must be a whole number, 1 or more, not {n_features!r}")
    device_wires: Sequence[Hashable] = ()
    if isinstance(function, qml.QNode):
        if len(function.compile_pipeline) or transform_chain(function.device):
            raise ValueError("the QNode or its device has transforms, such as noise; pass its .func to leave them out")
        function, device_wires = function.func, function.device.wires or ()
    values = [] if weights is None else [np.asarray(weights, dtype=np.float64)]
    record = qml.tape.make_qscript(function)
    try:
        tape = record(symbols(Feature, (n_features,)), *(symbols(Weight, value.shape) for value in values))
        wires = [wire for wire in device_wires if wire in tape.wires] or list(tape.wires)
        if not device_wires and all(isinstance(wire, Integral) for wire in wires):
            wires.sort(key=int)
        circuit = tape_circuit(tape, wires).without_directives()
    except Exception as error:
        raise ValueError(f"the quantum function cannot be traced: {error}. {_ADVICE}") from error
    _verify(circuit, record, wires, n_features, values)
    # A map is as wide as the last column it reads, so an unused last column gets a rotation by 0 times it.
    unread = [Feature(n_features - 1)] if 0 < circuit.num_features < n_features else []
    unread_weights = [Weight(value.size - 1) for value in values if circuit.num_weights < value.size]
    return ImportedCircuit(circuit.then(*(gate("rz", 0, angle=0 * leaf) for leaf in (*unread, *unread_weights))))


def _probes(n_features: int) -> Iterator[Floats]:
    """Rows of several scales and signs, and the special values that code tends to treat apart."""
    rng = np.random.default_rng(0)
    for low, high in (0, 1), (-1, 1), (1, 10), (-10, 10):
        yield rng.uniform(low, high, n_features)
    yield from (np.zeros(n_features), np.ones(n_features))


def _verify(
    circuit: Circuit, record: Callable[..., Any], wires: Sequence[Hashable], n_features: int, weights: list[Floats]
) -> None:
    """Refuse a function that does on numbers something other than what it did on symbols."""
    template, table = lower(circuit)
    flat = weights[0].ravel() if weights else np.empty(0)
    for row in _probes(n_features):
        try:
            expected = template.circuit.bind(table.evaluate(row[None], flat)[0].tolist())
        except ValueError:  # outside the map's domain
            continue
        tape = record(row.copy(), *(value.copy() for value in weights))
        note_rewritten(tape.operations)
        if not set(tape.wires) <= set(wires) or not _agree(expected, tape, wires):
            raise ValueError(f"the quantum function makes another circuit for x={row.round(3).tolist()}. {_ADVICE}")


def _agree(expected: Circuit, tape: Any, wires: Sequence[Hashable]) -> bool:
    ours, theirs = (
        [g for g in circuit.gates() if g.angle is None or abs(float(g.angle)) > 1e-12]
        for circuit in (expected, tape_circuit(tape, wires).without_directives())
    )
    if [(g.name, g.qubits, g.condition) for g in ours] == [(g.name, g.qubits, g.condition) for g in theirs]:
        return all(math.isclose(a.angle or 0, b.angle or 0, abs_tol=1e-9) for a, b in zip(ours, theirs, strict=True))
    if len(wires) > _MAX_SIMULATED_QUBITS or expected.is_dynamic:
        return False
    # PennyLane decomposes some operations differently at special angles.
    traced = qml.tape.make_qscript(quantum_function(expected))()
    first, second = (
        qml.execute([qml.tape.QuantumScript(each.operations, [qml.state()])], qml.device("default.qubit", wires=on))[0]
        for each, on in ((traced, len(wires)), (tape, wires))
    )
    return bool(abs(np.vdot(first, second)) > 1 - 1e-10)
