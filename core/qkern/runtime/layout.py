"""One compiled circuit that measures several items side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from qkern.backend import Backend, Limits, Placed, QubitCalibration, Target, TooLargeError
from qkern.ir import Circuit, Feature, lower
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.runtime.hashing import digest

# Unrolling a longer circuit to find its depth would take longer than simulating it.
_MAX_SCHEDULED_GATES = 500_000


@dataclass(frozen=True)
class Region:
    """The place where an item was measured, with the calibration of that time."""

    name: str
    readout: tuple[tuple[float, float], ...]
    """For each bit, the chances of reading 1 from a 0 and 0 from a 1."""
    error: float
    """The chance, estimated from the calibration, that a shot suffers a fault."""
    qubits: tuple[int, ...] = ()
    """The physical qubit that holds each bit."""


class Layout:
    """Copies of a circuit on disjoint qubits. Copy ``r`` reads the ``r``-th group of ``num_inputs`` columns."""

    def __init__(self, placements: Sequence[Placed], num_inputs: int, target: Target) -> None:
        from qkern.compile import estimated_error

        self.placements, self.target = tuple(placements), target
        self.measured = tuple(qubit for placed in placements for qubit in placed.measured)
        circuit = placements[0].circuit
        if len(placements) > 1:
            circuits = [
                placed.circuit.bind([Feature(copy * num_inputs + column) for column in range(num_inputs)])
                for copy, placed in enumerate(placements)
            ]
            circuit = Circuit(max(c.num_qubits for c in circuits), [op for c in circuits for op in c.operations])
        self.template, self.table = lower(circuit)
        target.check(self.template.circuit)
        calibration = target.qubit_calibration
        figures = [
            (
                tuple(calibration.get(qubit, QubitCalibration()).readout for qubit in placed.measured),
                estimated_error(placed, target) if target.noisy else 0.0,
            )
            for placed in placements
        ]
        self.name = digest(self.template.digest, self.measured, figures)
        self.regions = tuple(
            Region(f"{self.name}/{copy}", *region, tuple(map(int, placed.measured)))
            for copy, (region, placed) in enumerate(zip(figures, placements, strict=True))
        )

    def angles(self, inputs: Floats, keys: Ints, rounds: Ints, calibrating: Ints) -> tuple[Floats, Bools | None]:
        """The angle matrix for one row of ``inputs`` per circuit, and which of its bits will be read inverted.

        The other arguments matter to a twirled layout, which describes them.
        """
        return self.table.evaluate(inputs), None

    def to_qasm(self, inputs: Floats) -> str:
        """OpenQASM 3 for the first copy with one row of inputs, on physical qubits where the device is wired."""
        placed = self.placements[0]
        return placed.circuit.bind(inputs.tolist()).to_qasm(placed.measured, physical=self.target.edges is not None)

    def calibration(self) -> list[dict[str, object]]:
        """The target's figures for the qubits in use, their edges, and the gates that have figures of their own."""
        target, used = self.target, set(self.qubits)
        figures: list[tuple[str | None, tuple[int, ...], object]] = [
            *((None, (qubit,), each) for qubit, each in target.qubit_calibration.items()),
            *((None, edge, each) for edge, each in target.edge_calibration.items()),
            *((*place, each) for place, each in target.gate_calibration.items()),
        ]
        return [
            {"qubits": " ".join(map(str, qubits)), "gate": gate, **vars(each)}
            for gate, qubits, each in figures
            if used.issuperset(qubits)
        ]

    @property
    def two_qubit_gates(self) -> int:
        """How many of the device's two-qubit gates the first copy takes."""
        return self.placements[0].circuit.count_entangling() * self.target.native_gates_per_entangler

    @cached_property
    def depth(self) -> int:
        """The layers of two-qubit gates. For a huge circuit it is their number, which is an upper bound."""
        from qkern.compile import two_qubit_depth

        if self._is_huge:
            return self.two_qubit_gates
        return two_qubit_depth(self.template.circuit) * self.target.native_gates_per_entangler

    @cached_property
    def duration(self) -> float:
        """The seconds from the first gate to the measurement; 0 where the back end states no gate times."""
        from qkern.compile import schedule

        untimed = not (self.target.qubit_calibration or self.target.edge_calibration)
        return 0.0 if untimed or self._is_huge else schedule(self.template.circuit, self.target).duration

    @cached_property
    def qubits(self) -> tuple[int, ...]:
        """The physical qubits in use."""
        used = {qubit for operation in self.template.circuit.operations for qubit in operation.qubits}
        return tuple(sorted(map(int, used.union(self.measured))))

    @property
    def _is_huge(self) -> bool:
        return self.template.circuit.gate_counts().total() > _MAX_SCHEDULED_GATES


@lru_cache(maxsize=32)
def job_limits(backend: Backend, layout: Layout) -> Limits:
    """The back end's limits for a layout's template, with those on a whole job restated as limits on shots."""
    limits, gates = backend.limits_for(layout.template, layout.measured), layout.template.circuit.gate_counts().total()
    shots = min(limits.shots_per_job, limits.gate_shots_per_job // max(gates, 1))
    if shots < max(limits.min_shots, limits.min_shots_per_job):
        raise TooLargeError(
            f"a circuit of {gates:,} gates is too long for one job on {backend.name}; use a shorter one"
        )
    least = max(limits.min_shots, -(-limits.min_shots_per_job // limits.circuits_per_job))
    return replace(limits, shots_per_job=shots, min_shots=least)
