"""Rewrites a circuit so that every gate on several qubits is diagonal, which shows the gates that commute."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

import numpy as np

from qkern.ir.algebra import GateKind
from qkern.ir.gates import Gate, expand, undo

# CX gates are merged into a diagonal gate while it stays this narrow.
_WIDEST_MERGED = 6


@dataclass(eq=False, slots=True)
class Diagonal:
    """The CX gates ``flips``, the diagonal gate ``core``, and the CX gates again in reverse.

    ``sources`` are the positions, in the circuit that was rewritten, of the gates that it comes from.
    """

    core: Gate
    qubits: tuple[int, ...]
    flips: tuple[Gate, ...] = ()
    sources: tuple[int, ...] = ()

    def gates(self) -> list[Gate]:
        return [*self.flips, self.core, *self.flips[::-1]]

    def phases(self, qubits: tuple[int, ...]) -> tuple[float, ...]:
        """The phase of each basis state per unit of the core's angle. The first of ``qubits`` is the highest bit."""
        place = qubits.index
        flips = tuple([(place(flip.controls[0]), place(flip.targets[0])) for flip in self.flips])
        return _phases(self.core.kind, tuple(map(place, self.core.qubits)), flips, len(qubits))


def diagonalised(gates: Iterable[Gate]) -> Iterator[Gate | Diagonal]:
    """The same circuit, up to a global phase, as one-qubit gates and diagonal gates on several qubits."""
    for source, item in _with_cx_pairs_merged(gates):
        if isinstance(item, Diagonal):
            yield item if len(item.qubits) > 1 else item.core
        elif item.controls:
            yield from _in_eigenbasis(item, (source,))
        else:
            yield item


def _with_cx_pairs_merged(gates: Iterable[Gate]) -> Iterable[tuple[int, Gate | Diagonal]]:
    """Two equal CX gates with only diagonal gates between them become part of those, so ``cx, p, cx`` is one gate.

    Each item comes with the position of its source in ``gates``.
    """
    items: dict[int, tuple[int, Gate | Diagonal]] = {}
    unpaired: dict[int, Gate] = {}  # the CX gates among the items that stand in the circuit as such
    # For each qubit: the position of each gate that is not diagonal, with the diagonal gates that follow it.
    runs: defaultdict[int, list[tuple[int, list[Diagonal]]]] = defaultdict(lambda: [(-1, [])])

    def closes_pair(flip: Gate, source: int) -> bool:
        (control, target), (opening, inside) = flip.qubits, runs[flip.targets[0]][-1]
        if runs[control][-1][0] != opening or unpaired.get(opening) != flip:
            return False
        if any(len(diagonal.qubits) >= _WIDEST_MERGED for diagonal in inside):
            return False
        for diagonal in inside:
            diagonal.flips = (flip, *diagonal.flips)
            diagonal.sources += (items[opening][0], source)
            if control not in diagonal.qubits:
                diagonal.qubits += (control,)
                runs[control][-1][1].append(diagonal)
        for qubit in control, target:
            _, following = runs[qubit].pop()
            runs[qubit][-1][1].extend(following)
        del items[opening]
        return True

    keep = attrgetter("kind.is_diagonal")
    parts = ((source, whole, part) for source, whole in enumerate(gates) for part in expand([whole], keep))
    for position, (source, whole, gate) in enumerate(parts):
        qubits = gate.qubits
        is_cx = gate is whole and gate.name == "x" and len(qubits) == 2
        if gate.kind.is_diagonal:
            diagonal = Diagonal(gate, qubits, (), (source,))
            items[position] = source, diagonal
            for qubit in qubits:
                runs[qubit][-1][1].append(diagonal)
        elif not (is_cx and closes_pair(gate, source)):
            items[position] = source, gate
            if is_cx:
                unpaired[position] = gate
            for qubit in qubits:
                runs[qubit].append((position, []))
    return items.values()


def _in_eigenbasis(gate: Gate, sources: tuple[int, ...]) -> Iterator[Gate | Diagonal]:
    """A controlled gate with one target as phase gates between two basis changes on its target."""
    phases, vectors, _ = gate.kind.spectrum
    first = int(np.argmin(abs(phases)))
    common, relative = float(phases[first]), float(phases[1 - first] - phases[first])
    zero, one = vectors[:, first].tolist()
    rotations = {"ry": 2 * math.atan2(abs(one), abs(zero)), "rz": cmath.phase(one / zero)}  # from |0> to that vector
    angle, controls = 1.0 if gate.angle is None else gate.angle, gate.controls
    from_eigenbasis = [Gate(name, gate.targets, turn) for name, turn in rotations.items() if turn]
    yield from undo(from_eigenbasis)
    yield Diagonal(Gate("p", gate.targets, relative * angle, controls), gate.qubits, (), sources)
    if common:
        phase = Gate("p", controls[-1:], common * angle, controls[:-1])
        yield Diagonal(phase, controls, (), sources) if len(controls) > 1 else phase
    yield from from_eigenbasis


@lru_cache(maxsize=256)
def _phases(kind: GateKind, core: tuple[int, ...], flips: tuple[tuple[int, int], ...], width: int) -> tuple[float, ...]:
    bits = np.indices((2,) * width).reshape(width, -1)
    for control, target in flips:
        bits[target] ^= bits[control]
    table = np.zeros(1 << len(core))
    table[-(1 << kind.arity) :] = kind.spectrum.phases
    return tuple(table.reshape((2,) * len(core))[tuple(bits[list(core)])].tolist())
