"""Circuits from Qiskit, Braket, PennyLane and OpenQASM, wherever qkern takes a circuit."""

from collections.abc import Sequence
from typing import Any

from qkern.backend import get_format
from qkern.ir import Angle, Circuit, Feature, Weight
from qkern.ir.importing import ImportedCircuit
from qkern.ir.naming import Roles, in_number_order
from qkern.ir.qasm.reader import read_qasm

_LIBRARIES = ("qiskit", "braket", "pennylane")


def as_circuit(source: Any) -> tuple[Circuit, tuple[int, ...] | None]:
    """The IR of a ``Circuit``, a Qiskit or Braket circuit, a PennyLane tape or OpenQASM text, and what it measures.

    Free parameters become features, numbered names in numeric order. Qubit numbers, barriers and delays are kept. The
    measured qubits are in the order of their classical bits, or ``None`` if the source measures nothing.
    """
    read = read_any(source)
    if read.untimed_delay:
        raise ValueError(
            "the circuit has a delay whose length is in a device's time steps (dt), or is not a number; "
            "give it in s, ms, us or ns"
        )
    circuit = (
        with_roles(read.circuit, read.names, Roles(in_number_order(read.names), [], ())) if read.names else read.circuit
    )
    return circuit, read.measured or None


def is_circuit(source: Any) -> bool:
    """Whether it is text, a ``Circuit``, or an object of a quantum library other than an array."""
    return isinstance(source, Circuit | str) or (_library_of(source) is not None and not hasattr(source, "ndim"))


def read_any(source: Any) -> ImportedCircuit:
    """A circuit of any kind that ``as_circuit`` takes, with all that its reader found."""
    if isinstance(source, Circuit):
        return ImportedCircuit(source)
    if isinstance(source, str):
        return read_qasm(source)
    if (library := _library_of(source)) is None:
        raise TypeError(
            "a circuit must be a qkern Circuit, a feature map, a Qiskit or Braket circuit, a PennyLane tape or "
            f"OpenQASM text, not a {type(source).__name__}"
        )
    return read_format(library, source)


def read_format(library: str, source: Any, **options: Any) -> ImportedCircuit:
    """A circuit of one library, read by its plugin."""
    read: Any = get_format(library).load(source, **options)
    assert isinstance(read, ImportedCircuit)
    return read


def with_roles(circuit: Circuit, names: Sequence[str], roles: Roles) -> Circuit:
    """The circuit with each parameter in its role."""
    leaves: dict[str, Angle] = {name: Feature(index) for index, name in enumerate(roles.features)}
    leaves |= {name: Weight(index) for index, name in enumerate(roles.weights)}
    if list(names) != roles.features:
        circuit = circuit.bind([leaves[name] for name in names])
    # A parameter that no gate reads still takes its place among the columns or the weights.
    qubit = min((q for gate in circuit.gates() for q in gate.qubits), default=0)
    for leaf, wanted, found in (
        (Feature, roles.features, circuit.num_features),
        (Weight, roles.weights, circuit.num_weights),
    ):
        if found < len(wanted):
            circuit = circuit.add("p", qubit, angle=0 * leaf(len(wanted) - 1))
    return circuit


def _library_of(source: Any) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
    return next((package for package in packages if package in _LIBRARIES), None)
