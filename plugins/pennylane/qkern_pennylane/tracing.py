"""A quantum function becomes a symbolic circuit: it is called on symbols, and the result is checked on numbers."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import autoray
import numpy as np
import pennylane as qml

from qkern.ir import Angle, Circuit, Feature, Gate, Weight, call, gate, lower, undo
from qkern.ir.arrays import Floats
from qkern.ir.expr import FUNCTIONS
from qkern_pennylane.operations import OPERATIONS, quantum_function

_NAMES = {kind: name for name, kind in OPERATIONS.items()}
_WITHOUT_EFFECT = (qml.Identity, qml.Barrier, qml.Snapshot, qml.WireCut)
_MAX_SIMULATED_QUBITS = 16
_ADVICE = (
    "Its gates must be the same for every sample, with angles made by arithmetic and NumPy's "
    f"{', '.join(name for name, function in FUNCTIONS.items() if function.values.nin == 1)}."
)


class _Symbol:
    """Stands for a number while the function runs, and refuses every question about its value."""

    shape, ndim = (), 0

    def __init__(self, angle: Angle) -> None:
        self.angle = angle

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(f"it needs the value of {self.angle}")

    __bool__ = __float__ = __int__ = __index__ = __complex__ = __round__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__

    def __pos__(self) -> "_Symbol":
        return self


def _method(function: str, order: int = 1) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if any(np.ndim(operand) for operand in operands):
            return NotImplemented
        return _Symbol(call(function, *map(_angle, operands[::order])))

    return apply


_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
for _short, _name in _BINARY.items():
    setattr(_Symbol, f"__{_short}__", _method(_name))
    setattr(_Symbol, f"__r{_short}__", _method(_name, -1))
# NumPy applies a function to an object by calling the method of that name.
for _short, _name in {"__neg__": "negative", "__abs__": "absolute", **{name: name for name in FUNCTIONS}}.items():
    setattr(_Symbol, _short, _method(_name))
autoray.register_backend(_Symbol, "numpy")


def _angle(value: Any) -> Angle:
    if np.ndim(value):
        raise TypeError("it gives a gate a batch of angles")
    if isinstance(value, np.ndarray):
        value = value.item()
    if isinstance(value, _Symbol):
        return value.angle
    if not isinstance(value, Real) and np.imag(value):
        raise TypeError("it computes with complex numbers")
    return float(np.real(value))


def trace(function: Any, *, n_features: int, weights: Any = None) -> Circuit:
    """The circuit of ``function(x)`` or ``function(x, weights)``. Wires become qubits in ascending order."""
    if not callable(function):
        raise TypeError(f"expected a quantum function or a QNode, not a {type(function).__name__}")
    if not isinstance(n_features, Integral) or n_features < 1:
        raise ValueError(f"n_features must be a whole number, 1 or more, not {n_features!r}")
    device_wires: Sequence[Hashable] = ()
    if isinstance(function, qml.QNode):
        if len(function.compile_pipeline):
            raise ValueError("the QNode has transforms, which may change its circuit; pass its .func to leave them out")
        function, device_wires = function.func, function.device.wires or ()
    values = [] if weights is None else [np.asarray(weights, dtype=np.float64)]
    record = qml.tape.make_qscript(function)
    try:
        tape = record(_symbols(Feature, (n_features,)), *(_symbols(Weight, value.shape) for value in values))
        wires = [wire for wire in device_wires if wire in tape.wires] or list(tape.wires)
        if not device_wires and all(isinstance(wire, Integral) for wire in wires):
            wires.sort(key=int)
        circuit = _circuit(tape, wires)
    except Exception as error:
        raise ValueError(f"the quantum function cannot be traced: {error}. {_ADVICE}") from error
    _verify(circuit, record, wires, n_features, values)
    # A map is as wide as the last column it reads, so one that ignores its last columns reads them to no effect.
    unread = [Feature(n_features - 1)] if 0 < circuit.num_features < n_features else []
    unread_weights = [Weight(value.size - 1) for value in values if circuit.num_weights < value.size]
    return circuit.then(*(gate("rz", 0, angle=0 * leaf) for leaf in (*unread, *unread_weights)))


def _symbols(leaf: type[Feature | Weight], shape: tuple[int, ...]) -> Any:
    return np.array([_Symbol(leaf(index)) for index in range(math.prod(shape))], dtype=object).reshape(shape)


def _circuit(tape: Any, wires: Sequence[Hashable]) -> Circuit:
    if not wires:
        raise TypeError("it applies no gates")
    qubits = {wire: qubit for qubit, wire in enumerate(wires)}
    with qml.QueuingManager.stop_recording():
        return Circuit(len(wires), [g for op in tape.operations for g in _gates(op, qubits, ())], "pennylane")


def _gates(op: Any, qubits: dict[Hashable, int], controls: tuple[int, ...]) -> Iterator[Gate]:
    """``op`` under ``controls``. Its global phase is kept wherever a control makes it matter."""
    if name := _NAMES.get(type(op)):
        yield Gate(name, tuple(qubits[w] for w in op.wires), _angle(op.data[0]) if op.data else None, controls)
    elif isinstance(op, qml.GlobalPhase):
        if controls:
            yield Gate("p", controls[-1:], -_angle(op.data[0]), controls[:-1])
    elif isinstance(op, qml.ops.Adjoint):
        yield from undo(list(_gates(op.base, qubits, controls)))
    elif isinstance(op, qml.ops.Controlled):
        more = tuple(qubits[wire] for wire in op.control_wires)
        flips = [gate("x", qubit) for qubit, value in zip(more, op.control_values, strict=True) if not value]
        yield from (*flips, *_gates(op.base, qubits, controls + more), *flips)
    elif not isinstance(op, _WITHOUT_EFFECT):
        if not op.has_decomposition or isinstance(op, qml.ops.Conditional):
            raise TypeError(f"{op.name} is not made of unitary gates")
        for inner in op.decomposition():
            yield from _gates(inner, qubits, controls)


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
        if not set(tape.wires) <= set(wires) or not _agree(expected, tape, wires):
            raise ValueError(f"the quantum function makes another circuit for x={row.round(3).tolist()}. {_ADVICE}")


def _agree(expected: Circuit, tape: Any, wires: Sequence[Hashable]) -> bool:
    ours, theirs = (
        [g for g in circuit.gates() if g.angle is None or abs(float(g.angle)) > 1e-12]
        for circuit in (expected, _circuit(tape, wires))
    )
    if [(g.name, g.qubits) for g in ours] == [(g.name, g.qubits) for g in theirs]:
        return all(math.isclose(a.angle or 0, b.angle or 0, abs_tol=1e-9) for a, b in zip(ours, theirs, strict=True))
    if len(wires) > _MAX_SIMULATED_QUBITS:
        return False
    # PennyLane decomposes some operations differently at special angles.
    traced = qml.tape.make_qscript(quantum_function(expected))()
    first, second = (
        qml.execute([qml.tape.QuantumScript(each.operations, [qml.state()])], qml.device("default.qubit", wires=on))[0]
        for each, on in ((traced, len(wires)), (tape, wires))
    )
    return bool(abs(np.vdot(first, second)) > 1 - 1e-10)
