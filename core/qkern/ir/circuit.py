"""Circuits and named, controlled, repeated sub-circuits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat, tee
from typing import Any, NamedTuple, TypeAlias

from qkern.errors import TooLargeError
from qkern.ir.conditions import Condition
from qkern.ir.drawing import draw
from qkern.ir.expr import Angle, Expr, Feature, Weight, leaves, substitute
from qkern.ir.gates import COLLAPSING, DIRECTIVES, GATES, Gate, controlled_label, gate, undo
from qkern.ir.to_qasm import write_qasm, write_qasm_2

ORACLE = "oracle"
"""The name of a sub-circuit that counts as a query, and that the compiler does not simplify across."""
_INVERSE_SUFFIX = "_inv"
MAX_QUBITS = 2_000_000


@dataclass(frozen=True, slots=True)
class Block:
    """``circuit`` on ``targets``, ``repeat`` times, applied where every qubit in ``controls`` is 1."""

    circuit: Circuit
    targets: tuple[int, ...]
    controls: tuple[int, ...] = ()
    repeat: int = 1

    def __post_init__(self) -> None:
        if len(self.targets) != self.circuit.num_qubits:
            raise ValueError(f"{self.circuit.name} acts on {self.circuit.num_qubits} qubit(s), not on {self.targets}")
        if len(set(self.qubits)) != len(self.qubits):
            raise ValueError(f"{self.circuit.name} names a qubit twice: {self.qubits}")
        if not isinstance(self.repeat, int) or self.repeat < 0:
            raise ValueError(f"repeat must be a whole number, 0 or more, not {self.repeat!r}")

    @property
    def qubits(self) -> tuple[int, ...]:
        """The controls, then the targets."""
        return self.controls + self.targets

    def inverse(self) -> Block:
        return replace(self, circuit=self.circuit.inverse())

    def controlled(self, controls: tuple[int, ...]) -> Block:
        """This block under further controls."""
        return replace(self, controls=controls + self.controls)

    @property
    def caption(self) -> str:
        """The short text that stands for it in a drawing."""
        return f"[{self.circuit.name}]" + (f"^{self.repeat}" if self.repeat != 1 else "")


Operation: TypeAlias = Gate | Block


class _Tally(NamedTuple):
    """How often a circuit runs each kind of operation, at any depth."""

    gates: Counter[tuple[str, int]]
    """By name and number of controls."""
    blocks: Counter[str]
    dynamic: frozenset[str]


@dataclass(frozen=True, init=False, repr=False)
class Circuit:
    """An immutable sequence of gates and sub-circuits.

    >>> bell = Circuit(2).add("h", 0).add("cx", 0, 1).add("rz", 1, angle=2 * Feature(0))
    >>> print(bell.draw())
    q0: -h--*--------------
            |
    q1: ----x--rz(2 * x_0)-
    >>> bell.repeat(3).inverse().gate_counts()
    Counter({'rz': 3, 'cx': 3, 'h': 3})
    """

    num_qubits: int
    operations: tuple[Operation, ...]
    name: str
    used_qubits: frozenset[int] = field(compare=False, init=False)
    """The qubits that some operation is on. A directive counts, as does every qubit of a sub-circuit."""

    def __init__(self, num_qubits: int, operations: Iterable[Operation] = (), name: str = "circuit") -> None:
        operations = tuple(operations)
        used = frozenset({qubit for operation in operations for qubit in operation.qubits})
        vars(self).update(num_qubits=num_qubits, operations=operations, name=name, used_qubits=used)
        if num_qubits < 1:
            raise ValueError(f"a circuit needs at least one qubit, not {num_qubits}")
        if num_qubits > MAX_QUBITS:
            raise TooLargeError(f"a circuit may have up to {MAX_QUBITS:,} qubits, not {num_qubits:,}")
        if outside := [qubit for qubit in used if not 0 <= qubit < num_qubits or qubit % 1]:
            raise ValueError(f"qubit {min(outside)} is outside a circuit of {num_qubits} qubit(s)")

    def add(
        self,
        label: str,
        *qubits: int,
        angle: Angle | None = None,
        bit: int | None = None,
        condition: Condition | Mapping[int, int] | None = None,
    ) -> Circuit:
        """A copy with one more operation, as ``gate`` makes it. For many, pass a list of them to the constructor."""
        return self.then(gate(label, *qubits, angle=angle, bit=bit, condition=condition))

    def then(self, *parts: Operation | Circuit) -> Circuit:
        """A copy followed by gates, blocks, or whole circuits on the first qubits."""
        added = [part.on(range(part.num_qubits)) if isinstance(part, Circuit) else part for part in parts]
        return Circuit(self.num_qubits, (*self.operations, *added), self.name)

    def on(self, qubits: Iterable[int], controls: Iterable[int] = (), repeat: int = 1) -> Block:
        """This circuit as one operation of a larger one."""
        return Block(self, tuple(qubits), tuple(controls), repeat)

    def repeat(self, times: int) -> Circuit:
        return Circuit(self.num_qubits, [self.on(range(self.num_qubits), repeat=times)], f"{self.name}_x{times}")

    def controlled(self, num_controls: int = 1) -> Circuit:
        """This circuit under ``num_controls`` new qubits, which come first."""
        width = num_controls + self.num_qubits
        return Circuit(width, [self.on(range(num_controls, width), range(num_controls))], f"c_{self.name}")

    def inverse(self) -> Circuit:
        return self._inverse

    @property
    def is_oracle(self) -> bool:
        """Whether this is an oracle or the inverse of one."""
        return self.name.removesuffix(_INVERSE_SUFFIX) == ORACLE

    def gates(self) -> Iterator[Gate]:
        """Every gate in order, with sub-circuits and repetitions unrolled."""
        for operation in self.operations:
            if isinstance(operation, Gate):
                yield operation
                continue
            inner = (g.on(operation.targets, operation.controls) for g in operation.circuit.gates())
            if operation.repeat:
                first, kept = tee(inner) if operation.repeat > 1 else (inner, iter(()))
                yield from first
                yield from chain.from_iterable(repeat(list(kept), operation.repeat - 1))

    def gate_counts(self) -> Counter[str]:
        """How often each gate label occurs, found without unrolling."""
        counts: Counter[str] = Counter()
        for (name, controls), times in self._tally.gates.items():
            counts[name if name in DIRECTIVES else controlled_label(name, controls)] += times
        return counts

    def count_entangling(self) -> int:
        """How many gates act on two or more qubits."""
        gates = self._tally.gates.items()
        return sum(times for (name, controls), times in gates if name in GATES and controls + GATES[name].arity > 1)

    def block_counts(self) -> Counter[str]:
        """How often each named sub-circuit runs, at any depth; inverses count under ``<name>_inv``."""
        return self._tally.blocks.copy()

    @property
    def dynamic_operations(self) -> frozenset[str]:
        """Which of ``measure``, ``reset`` and ``if`` (for a condition) it has."""
        return self._tally.dynamic

    @property
    def is_dynamic(self) -> bool:
        """Whether it measures, resets or conditions. Classical bits start as 0, and sub-circuits share them."""
        return bool(self._tally.dynamic)

    @property
    def pins(self) -> dict[int, int]:
        """The physical qubit that each qubit must be. It is empty unless the circuit was written for a device."""
        has_pins = ("pin", 0) in self._tally.gates
        return {g.targets[0]: int(g.value(())) for g in self.gates() if g.name == "pin"} if has_pins else {}

    def with_measurements(self, measured: Sequence[int]) -> list[Gate]:
        """Every operation, and then ``measured[b]`` measured into each bit ``b`` that the circuit does not write."""
        gates = list(self.gates())
        written = {op.bit for op in gates}
        return gates + [Gate("measure", (q,), bit=bit) for bit, q in enumerate(measured) if bit not in written]

    @cached_property
    def parameters(self) -> frozenset[Feature | Weight]:
        """The features and weights that the angles read."""
        own = leaves([op.angle for op in self.operations if isinstance(op, Gate) and isinstance(op.angle, Expr)])
        if negative := [leaf for leaf in own if leaf.index < 0]:
            raise ValueError(f"features and weights are numbered from 0, but the circuit reads {negative[0]}")
        return own.union(*(op.circuit.parameters for op in self.operations if isinstance(op, Block)))

    @cached_property
    def num_features(self) -> int:
        return 1 + max((leaf.index for leaf in self.parameters if isinstance(leaf, Feature)), default=-1)

    @cached_property
    def num_weights(self) -> int:
        return 1 + max((leaf.index for leaf in self.parameters if isinstance(leaf, Weight)), default=-1)

    def map_gates(self, change: Callable[[Gate], Iterable[Gate]]) -> Circuit:
        """A copy with the gates ``change(g)`` in place of each gate ``g``. Shared sub-circuits stay shared."""
        done: dict[Circuit, Circuit] = {}

        def changed(circuit: Circuit) -> Circuit:
            operations: list[Operation] = []
            for op in circuit.operations:
                if isinstance(op, Block) and op.circuit not in done:
                    done[op.circuit] = changed(op.circuit)
                operations += change(op) if isinstance(op, Gate) else [replace(op, circuit=done[op.circuit])]
            return Circuit(circuit.num_qubits, operations, circuit.name)

        return changed(self)

    def map_angles(self, change: Callable[[Expr], Angle]) -> Circuit:
        """A copy in which every symbolic angle ``a`` is ``change(a)``."""

        def changed(op: Gate) -> list[Gate]:
            if not isinstance(op.angle, Expr):
                return [op]
            return [Gate(op.name, op.targets, change(op.angle), op.controls, None, op.condition)]

        return self.map_gates(changed) if self.parameters else self

    def without_directives(self) -> Circuit:
        """The circuit with no barriers or delays, which makes the same state."""
        has_directives = any(name in DIRECTIVES for name, _ in self._tally.gates)
        return self.map_gates(lambda op: [] if op.is_directive else [op]) if has_directives else self

    def bind(self, features: Sequence[Angle] | None = None, weights: Sequence[Angle] | None = None) -> Circuit:
        """A copy with numbers, or other expressions, in place of the features, the weights or both."""
        for kind, given, needed in ("features", features, self.num_features), ("weights", weights, self.num_weights):
            if given is not None and len(given) < needed:
                raise ValueError(f"the circuit reads {needed} {kind}, but {len(given)} were given")

        def value(leaf: Feature | Weight) -> Angle:
            values = features if isinstance(leaf, Feature) else weights
            return leaf if values is None else values[leaf.index]

        return self.map_angles(lambda angle: substitute(angle, value))

    def draw(self) -> str:
        """A text drawing, with each sub-circuit shown by name."""
        return draw(self.operations, self.num_qubits)

    def to_qasm(self, measured: Sequence[int] = (), *, physical: bool = False, version: int = 3) -> str:
        """OpenQASM 3, in which features and weights become inputs, or OpenQASM 2, which has none.

        ``measured`` is as in ``with_measurements``, and ``physical`` writes qubits as ``$0``, ``$1``, ...
        """
        inputs = [*map(Feature, range(self.num_features)), *map(Weight, range(self.num_weights))]
        if version == 3:
            return write_qasm(self.with_measurements(measured), self.num_qubits, inputs, physical)
        if version != 2 or inputs or physical:
            raise ValueError("version must be 3 or, for a circuit with no parameters and no physical qubits, 2")
        return write_qasm_2(self.with_measurements(measured), self.num_qubits)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Circuit, (self.num_qubits, self.operations, self.name)

    def __deepcopy__(self, memo: object) -> Circuit:
        return self

    def __repr__(self) -> str:
        return f"<Circuit {self.name!r}: {self.num_qubits} qubits, {self._tally.gates.total()} gates>"

    @cached_property
    def _hash(self) -> int:
        return hash((self.num_qubits, self.operations, self.name))

    @cached_property
    def _inverse(self) -> Circuit:
        inverted = self.name.endswith(_INVERSE_SUFFIX)
        name = self.name.removesuffix(_INVERSE_SUFFIX) if inverted else self.name + _INVERSE_SUFFIX
        inverse = Circuit(self.num_qubits, undo(self.operations), name)
        vars(inverse)["_inverse"] = self
        return inverse

    @cached_property
    def _tally(self) -> _Tally:
        own = [op for op in self.operations if isinstance(op, Gate)]
        gates, blocks = Counter([(op.name, len(op.controls)) for op in own]), Counter[str]()
        dynamic = {name for name, _ in gates if name in COLLAPSING} | {"if" for op in own if op.condition}
        for block in (op for op in self.operations if isinstance(op, Block) and op.repeat):
            inner = block.circuit._tally
            for (name, controls), times in inner.gates.items():
                gates[name, controls + len(block.controls)] += times * block.repeat
            blocks[block.circuit.name] += block.repeat
            blocks.update({name: times * block.repeat for name, times in inner.blocks.items()})
            dynamic |= inner.dynamic
        return _Tally(gates, blocks, frozenset(dynamic))
