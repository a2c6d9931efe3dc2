"""How each light cone of a job is evaluated: as a tensor network in a batch of its shape, or as a state vector."""

import math
import threading
from collections import Counter, defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from qkern.ir import AngleTable, Pauli, Template, lower
from qkern.ir.arrays import Ints
from qkern.ir.cones import Cone, Wires
from qkern.numerics.masks import mask_of
from qkern_local.lightcone.contraction import Contraction, plan
from qkern_local.lightcone.network import Entries, Network, Shape

ENTRY_BYTES = 128
"""The memory for one entry of a tensor, which is held for eight rows."""

# Networks are not tried for cones with more active segments than this, or with a wider gate.
_LARGEST_NETWORK = 2000
_WIDEST_GATE = 12
# The cost of a job is judged from this many of its cones.
_SAMPLED_CONES = 4
# If those take more seconds than this each, one of the others may not fit, so all are planned.
_NEAR_LIMIT = 3e-5
# Seconds on one core.
_PER_MULTIPLICATION = 1.5e-10
_PER_SEGMENT = 5e-8
_PER_AMPLITUDE_AND_SEGMENT = 2.5e-10
_NETWORK_PER_SEGMENT = 4e-6
_PLAN_PER_SEGMENT = 2e-4


class Batch(NamedTuple):
    """Cones that share a contraction.

    Attributes:
        sources: For each cone, the value that fills each entry of the inputs. ``~k`` is the conjugate of value ``k``.
        targets: For each cone, the sum that each entry of the outputs is added to.
    """

    contraction: Contraction
    sources: Ints
    targets: Ints


class DenseCone(NamedTuple):
    """A cone as a job for the state-vector engine, which gives the observables ``columns``."""

    template: Template
    angles: AngleTable
    paulis: tuple[Pauli, ...]
    columns: list[int]


class Room(NamedTuple):
    """The memory for one network, and the most qubits in a state vector."""

    network_bytes: int
    dense_qubits: int


class _Choice(NamedTuple):
    seconds: float
    """For one row. It is infinite if the cone fits neither way."""
    network: Network | None = None
    contraction: Contraction | None = None


class Schedule:
    """The cones of some observables. Each part of the analysis is done when it is first needed."""

    def __init__(self, template: Template, paulis: tuple[Pauli, ...], room: Room, gradient: bool) -> None:
        self._paulis, self._room, self._gradient = paulis, room, gradient
        wires = Wires(template.num_qubits, template.gates())
        self.entries = Entries(wires, template.num_slots)
        sizes = {cone: cone.active.bit_count() + cone.qubits.bit_count() for cone in wires.cones(paulis)}
        self._cones = sorted(sizes, key=lambda cone: -sizes[cone])
        self.analysis_seconds = _NETWORK_PER_SEGMENT * sum(sizes.values()) + _PLAN_PER_SEGMENT * sum({*sizes.values()})
        """About how long it takes to make every network, and to plan one of each size."""
        wide = (own for own in wires.segments if any(len(gate.segments) > _WIDEST_GATE for gate in own.couplings))
        self._in_wide_gates = mask_of(segment.number for segment in wide)
        self._sharing = Counter(cone.qubits for cone in self._cones)
        self._num_segments = len(wires.segments)
        self._choices: dict[Cone, _Choice] = {}
        self._lock = threading.Lock()

    @cached_property
    def row_seconds(self) -> float:
        """About how long a row takes on one core, judged from the largest cone and a few others."""
        seconds, step = _PER_SEGMENT * self._num_segments, -(-len(self._cones) // _SAMPLED_CONES)
        for start in range(0, len(self._cones), step):
            if seconds < math.inf:
                seconds += self._choice(self._cones[start]).seconds * min(step, len(self._cones) - start)
        near_limit = _NEAR_LIMIT < seconds / len(self._cones) < math.inf
        return math.inf if near_limit and self.too_large else seconds

    @cached_property
    def too_large(self) -> Cone | None:
        """A cone that fits neither way, if there is one."""
        wide = (cone for cone in self._cones if cone.qubits.bit_count() > self._room.dense_qubits)
        return next((cone for cone in wide if self._choice(cone).seconds == math.inf), None)

    @cached_property
    def dense(self) -> list[DenseCone]:
        """The cones that run as state vectors. One that lies on the qubits of another shares its state."""
        hosts: list[Cone] = []
        for cone in self._cones:
            if self._choice(cone).network:
                continue
            host = next((h for h in hosts if not cone.qubits & ~h.qubits), None)
            if host is None:
                hosts.append(host := Cone([], [], cone.active, cone.qubits))
            host.active |= cone.active
            host.columns += cone.columns
            host.ends += [end for end in cone.ends if end not in host.ends]
        # Equal templates run one after another, while the engine still has their program.
        return sorted(map(self._dense_cone, hosts), key=lambda cone: hash(cone.template))

    @cached_property
    def batches(self) -> list[Batch]:
        """The networks, which compute reduced density matrices from ``entries``. ``readout`` gives the observables."""
        batches, first = [], 0
        for contraction, networks in self._networks.items():
            kets = np.array([network.kets for _, network in networks])
            paulis = np.array([network.paulis for _, network in networks], dtype=kets.dtype)
            size = len(networks) << len(contraction.axes[-1])
            targets = np.arange(first, first + size).reshape(len(networks), -1)
            batches.append(Batch(contraction, np.hstack([kets, ~kets, paulis]), targets))
            first += size
        return batches

    @cached_property
    def adjoint_batches(self) -> list[Batch]:
        """The networks that compute the derivatives in ``entries``, from ``entries`` and the weights of the results."""
        batches = []
        for (contraction, sources, results), networks in zip(self.batches, self._networks.values(), strict=True):
            sizes = [1 << len(axes) for axes in networks[0][1].shape.kets]
            kets, starts = sources[:, : sum(sizes)], np.cumsum([0, *sizes[:-1]])
            varying = np.logical_or.reduceat(self.entries.varies(kets).any(axis=0), starts)
            if varying.any():
                adjoint = contraction.adjoint(np.flatnonzero(varying).tolist())
                targets = np.ascontiguousarray(kets[:, varying.repeat(sizes)])
                batches.append(Batch(adjoint, np.hstack([sources, len(self.entries) + results]), targets))
        return batches

    @cached_property
    def readout(self) -> csr_array:
        """The weights of the results' entries in each observable."""
        columns, starts, weights, first = [], [], [], 0
        for networks in self._networks.values():
            for cone, network in networks:
                columns += cone.columns
                starts += [first] * len(cone.columns)
                weights += network.readout
                first += len(network.readout[0])
        sizes = np.array([len(row) for row in weights])
        places = np.arange(sizes.sum()) + np.repeat(starts + sizes - sizes.cumsum(), sizes)
        matrix = csr_array((np.concatenate(weights), (np.repeat(columns, sizes), places)), (len(self._paulis), first))
        matrix.eliminate_zeros()
        return matrix

    @property
    def _networks(self) -> dict[Contraction, list[tuple[Cone, Network]]]:
        groups = defaultdict(list)
        for cone in self._cones:
            _, network, contraction = self._choice(cone)
            if network and contraction:
                groups[contraction].append((cone, network))
        return groups

    def _choice(self, cone: Cone) -> _Choice:
        with self._lock:  # threads share a schedule, and making a network numbers new entries
            if cone not in self._choices:
                self._choices[cone] = self._choose(cone)
            return self._choices[cone]

    def _choose(self, cone: Cone) -> _Choice:
        width, segments = cone.qubits.bit_count(), cone.active.bit_count()
        dense = _Choice(math.inf)
        if width <= self._room.dense_qubits:
            whole = 1e-6 + _PER_AMPLITUDE_AND_SEGMENT * (segments + width) * 2**width
            dense = _Choice(whole / self._sharing[cone.qubits])
        if segments > _LARGEST_NETWORK or cone.active & self._in_wide_gates:
            return dense
        network = self.entries.network(cone, self._paulis)
        contraction = _planned(network.shape, self._room.network_bytes, self._gradient, dense.seconds)
        if contraction is None or (seconds := _PER_MULTIPLICATION * contraction.work) > dense.seconds:
            return dense
        return _Choice(seconds, network, contraction)

    def _dense_cone(self, cone: Cone) -> DenseCone:
        circuit, places = cone.circuit()
        members = [self._paulis[column] for column in cone.columns]
        paulis = tuple(Pauli(tuple(places[qubit] for qubit in pauli.qubits), pauli.letters) for pauli in members)
        return DenseCone(*lower(circuit), paulis, cone.columns)


@lru_cache(maxsize=512)
def _planned(shape: Shape, network_bytes: int, gradient: bool, dense_seconds: float) -> Contraction | None:
    widest = (network_bytes // ENTRY_BYTES).bit_length() - 2
    contraction = plan(shape.tensors, shape.result, shape.ranks, widest, dense_seconds / _PER_MULTIPLICATION)
    largest = contraction and (contraction.adjoint(range(len(shape.kets))) if gradient else contraction)
    return contraction if largest and ENTRY_BYTES * largest.layout[1] <= network_bytes else None
