"""What the readers of other libraries' circuits share: gate modifiers, measurements, and the result."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from qkern.errors import TooLargeError
from qkern.ir.circuit import Circuit
from qkern.ir.conditions import FALSE, TRUE, Condition
from qkern.ir.dynamic import with_bits_renumbered, without_final_measurements
from qkern.ir.expr import Angle, Expr
from qkern.ir.gates import Gate, Qubits, global_phase, open_controls, undo
from qkern.ir.marks import destination, marked_names
from qkern.ir.unitary import matrix_of, matrix_power_gates

MAX_UNROLLED = 2_000_000
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "ps": 1e-12}

_ALWAYS_ONE = -1
"""A placeholder for a qubit that is always 1, so that a phase gate on it is a global phase."""

GateSource: TypeAlias = Callable[[Qubits, Qubits], list[Gate]]
"""An operation, as a function from its qubits and its controls to its gates."""


@dataclass(frozen=True)
class ImportedCircuit:
    """A circuit from another library, on the author's qubits and with its barriers and delays."""

    circuit: Circuit
    names: tuple[str, ...] = ()
    """The free parameters in the source's own order. ``Feature(i)`` stands for ``names[i]``."""
    measured: tuple[int | None, ...] = ()
    """For each classical bit, the qubit that is measured into it at the end, which ``circuit`` leaves out.

    ``None`` stands for a bit that keeps what ``circuit`` writes into it, or 0. Any further bits are not results.
    """
    physical: bool = False
    """Whether the qubit numbers are those of a device, on which the circuit must run exactly there."""
    layout: Qubits = ()
    """Where each of the author's qubits ends up, if the circuit is wider, as a transpiled one is."""
    wires: tuple[Hashable, ...] = ()
    """The source's label for each qubit, if its observables name qubits by labels other than their numbers."""
    untimed_delay: bool = False
    """Whether a delay or a timed box was left out because its length in seconds is unknown."""
    phase: float = 0.0
    """The constant part of the global phase, which decides the signs of an oracle."""
    basis: tuple[Gate, ...] = ()
    """The gates that turn the basis in which the source measures into Z. Only counts need them, not the state."""
    uncountable: str = ""
    """Why the results that the source asks for cannot be given as counts, if they cannot."""
    shots: tuple[int, ...] = ()
    """The shots of each run that the source asks for."""


class Control(NamedTuple):
    """The modifier that adds ``size`` control qubits, of which the ``k``-th must equal bit ``k`` of ``state``."""

    size: int
    state: int


Modifier: TypeAlias = Control | float | Expr
"""Controls, or an exponent."""


def modified(base: GateSource, modifiers: Sequence[Modifier], qubits: Qubits, controls: Qubits) -> list[Gate]:
    """An operation under modifiers, the outermost first."""
    if not modifiers:
        return base(qubits, controls)
    outer, *inner = modifiers
    if isinstance(outer, Control):
        if len(qubits) < outer.size:
            raise ValueError(f"a gate with {outer.size} controls is given {len(qubits)} qubit(s)")
        own, rest = qubits[: outer.size], qubits[outer.size :]
        return open_controls(own, outer.state, modified(base, inner, rest, controls + own))
    if not isinstance(outer, Expr) and outer == int(outer):
        gates = modified(base, inner, qubits, controls)
        require_unrolled(len(gates) * abs(outer))
        return (gates if outer > 0 else undo(gates)) * abs(int(outer)) if gates else []
    # Under a control, the operation keeps its global phase, which a fractional power depends on.
    spare = max(qubits, default=0) + 1
    gates = modified(base, inner, qubits, (spare,))
    if not qubits or any(isinstance(gate.angle, Expr) for gate in gates):
        raise ValueError(
            f"a phase, or a gate with a free parameter, is raised to the power {outer}; write it as a rotation instead"
        )
    half = 1 << len(qubits)
    return matrix_power_gates(matrix_of(gates, (spare, *qubits))[half:, half:], outer, qubits, controls)


def recorded_phase(angle: Angle, controls: Qubits) -> list[Gate]:
    """The factor ``exp(i angle)`` under controls. Without any, only a ``Recorder`` takes the result."""
    return global_phase(angle, controls or (_ALWAYS_ONE,))


def seconds_per(unit: str) -> float | None:
    """The length of a unit of time, if it is known."""
    return destination.get().time_step() if unit == "dt" else SECONDS.get(unit)


def require_unrolled(steps: float) -> None:
    """Loops, powers and nested definitions let a few lines stand for more gates than fit in memory."""
    if steps > MAX_UNROLLED:
        raise TooLargeError(
            f"the circuit takes more than {MAX_UNROLLED:,} steps to unroll; import the part that repeats, "
            "and use Circuit.repeat"
        )


class Recorder:
    """Collects the operations of a circuit as a reader meets them, and tells the final measurements from the rest.

    A circuit that resets qubits only before it uses them, and measures them only after, comes out unitary.
    """

    def __init__(self) -> None:
        self.gates: list[Gate] = []
        self.measured: dict[int, int] = {}
        """The qubit that each classical bit was last measured from."""
        self.untimed_delay, self._phase = False, 0.0
        self._used: set[int] = set()
        self._written_at: dict[int, int] = {}
        self._tests: list[tuple[Condition, int]] = []

    def add(self, gates: Iterable[Gate]) -> None:
        """Record operations, under the conditions of the ``when`` blocks that are open."""
        for gate in gates:
            condition = self._open_condition(gate) if self._tests or gate.condition else TRUE
            if condition is not TRUE and condition == FALSE:
                continue
            if gate.targets[0] == _ALWAYS_ONE:
                self._phase += gate.angle if isinstance(gate.angle, float) and condition == TRUE else 0.0
            elif gate.is_directive:
                if gate.duration and condition != TRUE:
                    raise ValueError("qkern cannot make a delay depend on classical bits")
                self.gates.append(gate)
            # A reset changes nothing before the qubit is used, unless a noise model has an error on it.
            elif gate.name != "reset" or gate.targets[0] in self._used or "reset" in marked_names():
                if gate.bit is not None:
                    self.measured[gate.bit], self._written_at[gate.bit] = gate.targets[0], len(self.gates)
                if self._tests or gate.condition:
                    gate = replace(gate, condition=None if condition == TRUE else condition)
                self._used.update(gate.qubits)
                self.gates.append(gate)

    def measure(self, qubit: int, bit: int) -> None:
        self.add([Gate("measure", (qubit,), bit=bit)])

    def reset(self, qubits: Iterable[int]) -> None:
        self.add(Gate("reset", (qubit,)) for qubit in qubits)

    @contextmanager
    def when(self, condition: Condition, tested_at: int | None = None) -> Iterator[None]:
        """Make what is recorded in this block depend on a condition.

        ``tested_at`` is ``len(gates)`` at the time of the test, if that was earlier, as it is for an ``else`` branch.
        """
        self._tests.append((condition, len(self.gates) if tested_at is None else tested_at))
        try:
            yield
        finally:
            self._tests.pop()

    def require_unchanged(self, bits: Iterable[int], since: int) -> None:
        """Refuse to use the value that bits had when ``len(gates)`` was ``since``, if they were measured into later."""
        if any(self._written_at.get(bit, -1) >= since for bit in bits):
            raise ValueError(
                "an operation depends on the earlier value of a classical bit that has been measured into again; "
                "measure into another bit"
            )

    def delays(self, qubits: Iterable[int], seconds: float | None) -> list[Gate]:
        """A delay on each qubit, or none if its length is unknown."""
        self.untimed_delay |= seconds is None
        return [] if seconds is None else [Gate("delay", (qubit,), seconds) for qubit in qubits]

    def result(
        self, num_qubits: int, name: str, names: Iterable[str] = (), num_bits: int | Sequence[int] = 0, **facts: Any
    ) -> ImportedCircuit:
        """``num_bits`` counts the declared bits, or lists those that are results. ``facts`` are further fields."""
        gates, final = without_final_measurements(self.gates) if self.measured else (self.gates, {})
        size = max(self.measured, default=-1) + 1
        results = range(max(num_bits, size)) if isinstance(num_bits, int) else num_bits
        if list(results[:size]) != list(range(size)):
            number = {bit: place for place, bit in enumerate(dict.fromkeys([*results, *range(size)]))}
            gates = [with_bits_renumbered(gate, number.__getitem__) for gate in gates]
        measured = tuple(map(final.get, results)) if self.measured else ()
        facts |= {"untimed_delay": self.untimed_delay, "phase": self._phase}
        return ImportedCircuit(Circuit(num_qubits, gates, name), tuple(names), measured, **facts)

    def _open_condition(self, gate: Gate) -> Condition:
        """An operation's own condition with those of the open blocks. A bit that nothing has written is 0."""
        own = gate.condition or TRUE
        for condition, tested_at in self._tests:
            self.require_unchanged(condition.bits, tested_at)
            own = condition & own
        return own.substituted(lambda bit: Condition.bit(bit) if bit in self.measured else FALSE)
