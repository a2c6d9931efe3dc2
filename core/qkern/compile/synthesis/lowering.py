"""Turning a circuit into the steps that the optimiser works on, with fences where it must stop."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby

from qkern.compile.angles import Linear
from qkern.compile.matrices import IDENTITY, adjoint, eigenbasis, matrix_of
from qkern.compile.steps import Cx, Local, Opaque, Phase, Step
from qkern.compile.synthesis.decomposition import decompose
from qkern.ir import GATES, Circuit, Expr, Gate
from qkern.ir.gates import DIRECTIVES

# A controlled gate can be written as a rotation on each parity of its qubits. It always is on up to 5 qubits, and never
# on 9 or more.
_ALWAYS_PARITIES = 5
NEVER_PARITIES = 9
_SIMPLE = frozenset(name for name, kind in GATES.items() if kind.arity == 1) | {"cx"}


def unrolled(circuit: Circuit, measured: Iterable[int]) -> list[Gate | Opaque]:
    """The gates, with other operations as opaque steps, and fences around each oracle to keep every query whole.

    A barrier is narrowed to the qubits that are used, as the others need no place on the device.
    """
    operations = _with_fences(circuit)
    if circuit.gate_counts().keys().isdisjoint(DIRECTIVES) and not circuit.is_dynamic:
        return operations
    used = {q for op in operations if isinstance(op, Gate) and op.uses_qubits for q in op.qubits}.union(measured)
    return [
        Opaque(tuple(q for q in op.qubits if q in used), op) if isinstance(op, Gate) and not op.is_unitary else op
        for op in operations
        if not used.isdisjoint(op.qubits)
    ]


def fenced(operations: list[Gate | Opaque], others: Iterable[int] = ()) -> list[Gate | Opaque]:
    """The operations with a fence before and after them on each of their qubits, and on some ``others``."""
    fences = [Opaque((qubit,)) for qubit in sorted({qubit for op in operations for qubit in op.qubits}.union(others))]
    return [*fences, *operations, *fences]


def _with_fences(circuit: Circuit) -> list[Gate | Opaque]:
    operations: list[Gate | Opaque] = []
    for op in circuit.operations:
        if isinstance(op, Gate):
            operations.append(op)
        elif op.repeat:
            inner = [
                part.on(op.targets, op.controls) if isinstance(part, Gate) else Opaque((op.targets[part.qubits[0]],))
                for part in _with_fences(op.circuit)
            ]
            operations += (fenced(inner) if op.circuit.is_oracle else inner) * op.repeat
    return operations


class Lowering:
    """Turns gates into steps. A SWAP can become a relabelling: ``places[q]`` is where qubit ``q`` is now."""

    def __init__(self, width: int, rename_swaps: bool = True) -> None:
        self._rename_swaps = rename_swaps
        self.places = list(range(width))
        self._seen: Counter[tuple[int, ...]] = Counter()

    def steps(self, gates: Sequence[Gate | Opaque]) -> Iterator[Step]:
        wide = (frozenset(gate.qubits) for gate in gates if len(gate.qubits) > 1)
        streaks = iter([length for _, group in groupby(wide) for length in [len([*group])] for _ in range(length)])
        for whole in gates:
            yield from self._lowered(whole, next(streaks) if len(whole.qubits) > 1 else 1)

    def separate_steps(self, gates: Sequence[Gate | Opaque]) -> Iterator[Step]:
        """Steps with fences that keep each entangling gate apart from the others.

        Diagonal gates on different pairs cannot cancel, so they stay together and are routed as one layer.
        """
        partners: defaultdict[int, set[int]] = defaultdict(set)  # since each qubit's last fence
        for op in gates:
            for whole in op.expanded() if isinstance(op, Gate) and op.label == "swap" else [op]:
                qubits = whole.qubits
                repeats = len(qubits) == 2 and qubits[0] in partners[qubits[1]] and qubits[1] in partners[qubits[0]]
                if isinstance(whole, Opaque) or not whole.kind.is_diagonal or len(qubits) > 2 or repeats:
                    yield from (Opaque((qubit,)) for qubit in qubits if partners.pop(qubit, None))
                yield from self._lowered(whole, 1)
                for qubit in qubits if len(qubits) > 1 and isinstance(whole, Gate) else ():
                    partners[qubit].update(qubits)

    def _lowered(self, whole: Gate | Opaque, streak: int) -> Iterator[Step]:
        """``streak`` counts the gates in a row on these same qubits, which can share one parity network."""
        qubits = tuple([self.places[qubit] for qubit in whole.qubits])
        if isinstance(whole, Opaque):
            yield Opaque(qubits, whole.gate)
            return
        width, label = len(qubits), whole.label
        if width == 1 and not isinstance(whole.angle, Expr):
            yield Local(qubits, matrix_of(whole.name, whole.angle))
        elif label == "cx":
            yield Cx(qubits)
        elif label == "rzz" and whole.angle is not None:
            yield Phase(tuple(sorted(qubits)), Linear.of(whole.angle))
        elif label == "swap" and self._rename_swaps:
            self.places[whole.targets[1]], self.places[whole.targets[0]] = qubits
        elif len(whole.targets) > 1:
            for part in whole.expanded():
                yield from self._lowered(part, streak)
        elif width <= _ALWAYS_PARITIES or (width < NEVER_PARITIES and 2**width <= 8 * width * streak):
            yield from self._parities(whole, qubits)
        else:
            for part in decompose(Circuit(len(self.places), [whole]), _SIMPLE).gates():
                yield from self._lowered(part, 1)

    def _parities(self, whole: Gate, qubits: tuple[int, ...]) -> Iterator[Step]:
        """A gate with one target as a rotation on each parity of its qubits, in the target's eigenbasis."""
        basis, low, high = eigenbasis(whole.name)
        scale = Linear.of(1.0 if whole.angle is None else whole.angle)
        support = tuple(sorted(qubits))
        if len(qubits) > 2 and whole.kind.inverse == whole.name:
            # Rotations by pi and -pi are equal here. Alternating them cancels the controls' terms on uncomputation.
            self._seen[support] += 1
            scale = scale.times((-1) ** self._seen[support])
        if basis is not IDENTITY:
            yield Local(qubits[-1:], adjoint(basis))
        for subset in (subset for size in range(len(support), 0, -1) for subset in combinations(support, size)):
            if weight := high - low if qubits[-1] in subset else high + low:
                yield Phase(subset, scale.times(-((-1) ** len(subset)) * weight / 2 ** (len(qubits) - 1)))
        if basis is not IDENTITY:
            yield Local(qubits[-1:], basis)
