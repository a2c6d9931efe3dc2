"""Measuring each of many rows in each of a list of one-qubit bases."""

from functools import cached_property, lru_cache

import numpy as np

from qkern import numerics
from qkern.backend import Counts, Simulator
from qkern.ir import Circuit, Feature, Template, gate
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation.parities import Bases, ParityReader
from qkern.primitives.sending import PlainCircuit, Sender, in_native_gates
from qkern.runtime import Executor, Layout, Plan, Request, row_hashes
from qkern.runtime.hashing import digest
from qkern.runtime.request import Draws

# Up to this width, shots on a simulator are drawn from batches of dense states.
_DENSE_QUBITS = 12


class InBases:
    """Distinct rows of a template's angles, and ``axes[basis, azimuth or polar angle, qubit]`` to read them along.

    Noise references are read as the parities of ``qubits``, in the bases where ``measured[basis, parity]`` is set.
    """

    def __init__(
        self,
        executor: Executor,
        template: Template,
        angles: Floats,
        axes: Floats,
        qubits: list[tuple[int, ...]],
        measured: Bools,
        preserve: bool = False,
    ) -> None:
        turned, items = _with_basis_change(template), np.divmod(np.arange(len(angles) * len(axes)), len(axes))
        self.executor, self._qubits, self._measured = executor, qubits, measured
        self.bases = Bases(turned, angles, -axes.reshape(len(axes), -1), *items)
        everything = tuple(range(template.num_qubits))
        self.sender = Sender(executor, PlainCircuit(turned.circuit, everything, turned.num_slots, preserve))

    def requests(self, row_shots: int | Ints) -> list[Request]:
        """The requests for ``row_shots`` in each basis, which is one number or one for each row."""
        bases = self.bases
        shots, items = row_shots if isinstance(row_shots, int) else row_shots[bases.rows], np.arange(len(bases.rows))
        if not isinstance(self.executor.backend, Simulator):
            return self.sender.requests(self._inputs, len(items), lambda: items[:, None], shots, self.reader)
        source = Draws(self._draw, bases.template.num_qubits, self.executor.backend.target.limits)
        subject = digest("drawn in bases", bases.template.digest)
        return [Request(subject, self._inputs, len(items), lambda: items[:, None], shots, lambda: source)]

    def plan(self, row_shots: int | Ints) -> Plan:
        plan = self.sender.plan(self.requests(row_shots))
        return plan.on(self.layout()) if isinstance(self.executor.backend, Simulator) else plan

    def layout(self) -> Layout:
        return self.sender.layout(len(self.bases.rows))

    def to_qasm(self) -> list[str]:
        """OpenQASM 3 for the first row in each basis, as compiled, with its measurements."""
        return list(map(self.layout().to_qasm, self._inputs[self.bases.rows == 0]))

    def reader(self, is_wanted: bool = False) -> ParityReader:
        return ParityReader(self.bases, self._qubits, self._measured, is_wanted)

    def reader_of(self, request: Request) -> ParityReader:
        """The reader that has judged a request's references, and so holds their fits."""
        return request.references if isinstance(request.references, ParityReader) else self.reader()

    @cached_property
    def _inputs(self) -> Floats:
        bases = self.bases
        numerics.require_memory(
            32 * len(bases.rows) * bases.template.num_slots,
            f"listing {len(bases.rows):,} circuits",
            "use fewer rows at a time",
        )
        return np.hstack([bases.angles[bases.rows], bases.changes[bases.bases]])

    def _draw(self, items: Ints, shots: int, held: Ints) -> Counts:
        """Each circuit has a random stream of its own, so that no other row affects its counts."""
        turned, inputs, seed = self.bases.template, self._inputs[items[:, 0]], self.executor.seed
        simulator, native, (angles,) = in_native_gates(self.executor, turned.without_directives(), inputs)
        measured, names = tuple(range(turned.num_qubits)), zip(row_hashes(inputs).tolist(), held.tolist(), strict=True)
        streams = (np.random.default_rng([seed, *name]) for name in names)
        if len(measured) > _DENSE_QUBITS:
            program, seeds = simulator.compile(native, measured), (int(stream.integers(2**60)) for stream in streams)
            return Counts.stack([simulator.sample(program, row, shots, next(seeds)) for row in angles[:, None]])
        parts = []
        for batch in numerics.batches(angles, len(measured)):
            # Round-off differs between batches, and must not change a draw.
            weights = np.rint(np.ldexp(numerics.probabilities(simulator.states(native, batch), measured), 32))
            parts.append(
                Counts.from_table(np.array([next(streams).multinomial(shots, row / row.sum()) for row in weights]))
            )
        return Counts.stack(parts)


@lru_cache(maxsize=32)
def _with_basis_change(template: Template) -> Template:
    """The template followed by RZ and RY on each qubit, with their angles in further slots."""
    width, slots = template.num_qubits, template.num_slots
    change = [
        gate(name, q, angle=Feature(slots + k * width + q)) for k, name in enumerate(("rz", "ry")) for q in range(width)
    ]
    return Template(Circuit(width, [*template.circuit.operations, *change]), slots + 2 * width)
