"""What the kernels share that measure each sample by itself, so that circuits grow with rows rather than pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from qkern import numerics
from qkern.backend import Counts, Simulator
from qkern.feature_maps.layers import rotation_layer
from qkern.ir import Circuit, Feature, Template
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.mitigation import readout_inverses
from qkern.kernels.quantum import QuantumKernel, checked_cell_shots
from qkern.runtime import Measurements, Plan, Request, distinct_rows, row_hashes
from qkern.runtime.layout import digest

# Up to this width, shots on a simulator are drawn from batches of dense states.
_DENSE_QUBITS = 12


@dataclass(frozen=True, eq=False)
class Samples:
    """The distinct angle rows of a call, and the position among them of each row of ``X`` and of ``Y``."""

    template: Template
    angles: Floats
    left: Ints
    right: Ints

    @property
    def symmetric(self) -> bool:
        return self.left is self.right

    def entry_shots(self, row_shots: Ints) -> Ints:
        """For each cell, the shots per circuit of whichever of its rows had fewer."""
        return np.asarray(np.minimum.outer(row_shots[self.left], row_shots[self.right]))


@dataclass(frozen=True, eq=False)
class Readings:
    """Counts in which circuit ``c`` measured the distinct row ``rows[c]`` in basis ``bases[c]``."""

    rows: Ints
    bases: Ints
    counts: Counts
    votes: Floats
    """``[bit, read, true]``, as from ``readout_inverses``; identities where nothing is corrected."""


class PerSampleKernel(QuantumKernel):
    """A kernel computed from measurements of each sample's state in a fixed list of one-qubit bases."""

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run, with nothing run. In exact mode a circuit is the simulation of one row."""
        samples = self._samples(X, Y)
        if self.is_exact:
            plan = Plan(len(samples.angles), len(samples.angles), jobs=1)
        else:
            plan = self._runner(planning=True).plan(self._in_bases(samples, None)[0])
        if isinstance(self.opened_backend(), Simulator):
            return replace(plan, two_qubit_gates=self._simulated(samples.template)[1].circuit.count_entangling())
        return plan

    def _axes(self, num_qubits: int) -> Floats:
        """``[basis, 0 or 1, qubit]``: the azimuth and the polar angle of the axis along which each qubit is read."""
        raise NotImplementedError

    def _samples(self, X: Any, Y: Any = None) -> Samples:
        template, left, right = self._lower(X, Y)
        angles, position = distinct_rows(left if right is None else np.concatenate([left, right]))
        if right is None:
            return Samples(template, angles, position, position)
        return Samples(template, angles, position[: len(left)], position[len(left) :])

    def _simulation(self, samples: Samples) -> tuple[Simulator, Template, Floats]:
        """What is needed to simulate each distinct row once, which is counted as used."""
        simulator, native, (angles,) = self._simulated(samples.template, samples.angles)
        self.count_simulations(len(angles))
        return simulator, native, angles

    def _readings(self, samples: Samples, cell_shots: Ints | None) -> Iterator[Readings]:
        """Run what is not yet held, and give all counts. A row gets the most shots that any of its cells asks for."""
        request, rows, bases = self._in_bases(samples, cell_shots)
        uncorrected = np.tile(np.eye(2), (samples.template.num_qubits, 1, 1))

        def read(part: Measurements) -> Readings:
            votes = readout_inverses(part.region) if self._mitigated() else uncorrected
            return Readings(rows[part.items], bases[part.items], part.counts, votes)

        return map(read, self._runner().run(request))

    def _in_bases(self, samples: Samples, cell_shots: Ints | None) -> tuple[Request, Ints, Ints]:
        """The request for every row in every basis, and the row and the basis of each of its items."""
        axes = self._axes(samples.template.num_qubits)
        rows, bases = np.divmod(np.arange(len(samples.angles) * len(axes)), len(axes))
        inputs = np.hstack([samples.angles[rows], -axes.reshape(len(axes), -1)[bases]])
        shots = self._shots() if cell_shots is None else _row_shots(samples, cell_shots)[rows]
        template = _with_basis_change(samples.template)
        if isinstance(self.opened_backend(), Simulator):
            request, item = self._drawn_request(template, inputs, shots)
        else:
            request, item = self._request(template.circuit, inputs, shots)
        order = np.argsort(item)
        return request, rows[order], bases[order]

    def _drawn_request(self, template: Template, inputs: Floats, shots: int | Ints) -> tuple[Request, Ints]:
        """As ``_request``, but each circuit has its own random stream, so no other row affects its counts."""
        seed, hashes, measured = self._seed(), row_hashes(inputs), tuple(range(template.num_qubits))

        def draw(items: Ints, more: int, held: Ints) -> Counts:
            simulator, native, (angles,) = self._simulated(template, inputs[items[:, 0]])
            names = zip(hashes[items[:, 0]].tolist(), held.tolist(), strict=True)
            streams = (np.random.default_rng([seed, *name]) for name in names)
            if len(measured) > _DENSE_QUBITS:
                program = simulator.compile(native, measured)
                seeds = (int(stream.integers(2**60)) for stream in streams)
                return Counts.stack([simulator.sample(program, row, more, next(seeds)) for row in angles[:, None]])
            parts = []
            for batch in numerics.batches(angles, len(measured)):
                # Round-off differs between batches, and must not change a draw.
                weights = np.rint(np.ldexp(numerics.probabilities(simulator.states(native, batch), measured), 32))
                table = [next(streams).multinomial(more, row / row.sum()) for row in weights]
                parts.append(Counts.from_table(np.array(table)))
            return Counts.stack(parts)

        items = np.arange(len(inputs))
        subject = digest("drawn in bases", template.digest)
        request = Request(subject, inputs, len(items), lambda: items[:, None], shots, None, draw, len(measured))
        return request, items


@lru_cache(maxsize=32)
def _with_basis_change(template: Template) -> Template:
    """The template followed by RZ and RY on each qubit, with their angles in further slots."""
    width, slots = template.num_qubits, template.num_slots
    angles = [Feature(slots + index) for index in range(2 * width)]
    change = rotation_layer("rz", angles[:width]) + rotation_layer("ry", angles[width:])
    return Template(Circuit(width, [*template.circuit.operations, *change]), slots + 2 * width)


def _row_shots(samples: Samples, cell_shots: Ints) -> Ints:
    cells = checked_cell_shots(cell_shots, (len(samples.left), len(samples.right)))
    shots = np.zeros(len(samples.angles), dtype=np.int64)
    np.maximum.at(shots, samples.left, cells.max(axis=1))
    np.maximum.at(shots, samples.right, cells.max(axis=0))
    return shots
