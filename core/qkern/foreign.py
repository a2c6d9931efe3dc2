"""Other libraries' circuits and OpenQASM text, wherever qkern takes a circuit. Plugins supply the readers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from qkern.backend import format_of, get_format
from qkern.errors import TooLargeError
from qkern.ir import Angle, Circuit, Feature, Weight
from qkern.ir.importing import ImportedCircuit, Recorder, require_unrolled
from qkern.ir.naming import Roles, in_number_order
from qkern.ir.qasm.reader import read_qasm

MAX_GATES = 10**10


def as_circuit(source: Any) -> tuple[Circuit, tuple[int | None, ...] | None]:
    """The circuit of ``read_runnable``, and the qubit that each classical bit reads (``None`` if none does)."""
    read = read_runnable(source)
    return read.circuit, read.measured or None


def read_runnable(source: Any) -> ImportedCircuit:
    """As ``read_any``, with every delay timed and the free parameters as features, numbered names in numeric order."""
    read = read_any(source)
    if read.untimed_delay:
        raise ValueError(
            "the circuit has a delay whose length is in a device's time steps (dt) or is not a number, or a box of "
            "fixed length, which only a device's own scheduler can time; write delays in s, ms, us or ns"
        )
    if (length := read.circuit.gate_counts().total()) > MAX_GATES:
        raise TooLargeError(f"a circuit may run up to {MAX_GATES:,} gates, not {length:,}; repeat its parts less often")
    if not read.names:
        return read
    names = in_number_order(read.names)
    return replace(read, circuit=with_roles(read.circuit, read.names, Roles(names, [], ())), names=tuple(names))


def is_circuit(source: Any) -> bool:
    """Whether it is text, a ``Circuit``, or an object of a quantum library other than an array."""
    return isinstance(source, Circuit | str) or (not hasattr(source, "ndim") and format_of(source) is not None)


def read_any(source: Any) -> ImportedCircuit:
    """A ``Circuit``, OpenQASM text or a circuit that a plugin recognises, with all that its reader found."""
    if isinstance(source, ImportedCircuit):
        return source
    if isinstance(source, Circuit) and source.is_dynamic:
        require_unrolled(source.gate_counts().total())
        (recorder := Recorder()).add(source.gates())
        return recorder.result(source.num_qubits, source.name)
    if isinstance(source, Circuit):
        return ImportedCircuit(source)
    if isinstance(source, str):
        return read_qasm(source)
    if (form := format_of(source)) is None:
        raise TypeError(
            "a circuit must be a qkern Circuit, a feature map, OpenQASM text, or a circuit of a library that a plugin "
            f"reads, such as Qiskit, Braket or PennyLane, not a {type(source).__name__}"
        )
    return read_any(form.load(source))


def read_format(library: str, source: Any, **options: Any) -> ImportedCircuit:
    """A circuit of one library, read by its plugin."""
    return read_any(get_format(library).load(source, **options))


def with_roles(circuit: Circuit, names: Sequence[str], roles: Roles) -> Circuit:
    """The circuit with each parameter in its role."""
    leaves: dict[str, Angle] = {name: Feature(index) for index, name in enumerate(roles.features)}
    leaves |= {name: Weight(index) for index, name in enumerate(roles.weights)}
    if list(names) != roles.features:
        circuit = circuit.bind([leaves[name] for name in names])
    # A parameter that no gate reads still takes its place among the columns or the weights.
    for leaf, wanted, found in (
        (Feature, roles.features, circuit.num_features),
        (Weight, roles.weights, circuit.num_weights),
    ):
        if found < len(wanted):
            circuit = circuit.add("p", min(circuit.used_qubits, default=0), angle=0 * leaf(len(wanted) - 1))
    return circuit
