"""Building blocks that the feature maps share."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, TypeAlias

from qkern.backend import Backend, Target
from qkern.feature_maps.wiring import device_pairs, listed_groups, with_device_read
from qkern.ir import Angle, Feature, Gate, gate, undo
from qkern.validation import one_of, whole_number

SIZE_LIMIT = 100_000
"""The most qubits or repetitions that a map may be asked for."""

Entanglement: TypeAlias = (
    str | Sequence[Sequence[int]] | Mapping[Any, Sequence[Any]] | Callable[[int], Any] | Backend | Target
)
PATTERNS = ("linear", "reverse_linear", "pairwise", "circular", "sca", "full")
FIXED_ENTANGLERS = ("cx", "cy", "cz", "ecr")
ROTATING_ENTANGLERS = ("rzz", "rxx", "ryy", "cp", "crx", "cry", "crz")
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
"""Its multiples are spread evenly round the circle and never repeat."""

_TO_Z_BASIS = {"X": "h", "Y": "sx"}


def qubit_groups(entanglement: Entanglement, num_qubits: int, size: int = 2, rep: int = 0) -> list[tuple[int, ...]]:
    """The groups of ``size`` qubits that interact in repetition ``rep``, in the order that Qiskit gives them."""
    given: Any = with_device_read(entanglement(rep) if callable(entanglement) else entanglement)
    if isinstance(given, str):
        return _pattern(given, num_qubits, size, rep)
    if isinstance(given, Mapping) and "device_qubits" in given:
        listed = device_pairs(given, num_qubits)
    elif isinstance(given, Mapping):
        for length, groups in given.items():
            if any(len(group) != length for group in _checked(groups, num_qubits)):
                raise ValueError(f"entanglement[{length!r}] must list groups of {length!r} qubits, not {groups!r}")
        return _checked(given.get(size, ()), num_qubits)
    else:
        listed = _checked(given, num_qubits)
    if size > 1 and listed and all(len(group) != size for group in listed):
        raise ValueError(f"entanglement lists no group of {size} qubits")
    return [group for group in listed if len(group) == size] if size > 1 else [(q,) for q in range(num_qubits)]


def _pattern(name: str, num_qubits: int, size: int, rep: int) -> list[tuple[int, ...]]:
    chain = [tuple(range(first, first + size)) for first in range(num_qubits - size + 1)]
    if name in ("linear", "reverse_linear"):
        return chain if name == "linear" else chain[::-1]
    if name == "pairwise":
        return chain[::2] + chain[1::2]
    if name in ("circular", "sca"):
        starts = range(num_qubits - size + 1, num_qubits) if num_qubits > size else ()
        ring = [tuple((first + step) % num_qubits for step in range(size)) for first in starts] + chain
        shift = rep if name == "sca" else 0
        return [ring[(place - shift) % len(ring)][:: (-1) ** shift] for place in range(len(ring))]
    if name == "full":
        return list(combinations(range(num_qubits), size))
    raise ValueError(
        f"entanglement must be {', '.join(map(repr, PATTERNS))}, a list of pairs, or a device such as 'ibm:fake_fez', "
        f"not {name!r}"
    )


def _checked(groups: Any, num_qubits: int) -> list[tuple[int, ...]]:
    listed = listed_groups(groups)
    for group in listed:
        if len(set(group)) != len(group) or not all(0 <= qubit < num_qubits for qubit in group):
            raise ValueError(
                f"entanglement lists {group}, which is not distinct qubits below {num_qubits}; "
                "for a part of a larger graph, pass device_graph(edges)"
            )
    return listed


def rotation_layer(name: str, angles: Iterable[Angle]) -> list[Gate]:
    """The rotation ``name`` by ``angles[q]`` on each qubit ``q``."""
    return [gate(name, qubit, angle=angle) for qubit, angle in enumerate(angles)]


def hadamard_layer(num_qubits: int) -> list[Gate]:
    """H on each qubit."""
    return [gate("h", qubit) for qubit in range(num_qubits)]


def entangling_layer(
    name: str, pairs: Iterable[Sequence[int]], angle_of: Callable[[Sequence[int]], Angle] | None = None
) -> list[Gate]:
    """The two-qubit gate ``name`` on each pair. A rotation turns by ``angle_of(pair)``; a fixed gate never asks."""
    one_of("entangling_gate", name, FIXED_ENTANGLERS + (ROTATING_ENTANGLERS if angle_of else ()))
    is_rotation = name in ROTATING_ENTANGLERS
    return [gate(name, *pair, angle=angle_of(pair) if angle_of and is_rotation else None) for pair in pairs]


def feature_blocks(n_features: int, n_qubits: int | None, spare_qubits: int = 0) -> list[list[Feature]]:
    """The features in consecutive blocks with one for each qubit, ``spare_qubits`` aside. The last may be short.

    With more qubits than features, there is one block in which the features repeat in turn.

    >>> [[feature.index for feature in block] for block in feature_blocks(5, 2)]
    [[0, 1], [2, 3], [4]]
    """
    width = n_features + spare_qubits
    if n_qubits is not None:
        width = whole_number("n_qubits", n_qubits, 1 + spare_qubits, SIZE_LIMIT)
    freedom = (2 << width) - 2
    if n_features > freedom:
        warnings.warn(
            f"a state of {width} qubit(s) has {freedom} degrees of freedom, so it cannot keep {n_features} features "
            f"apart; n_qubits={(n_features + 1).bit_length() - 1} is the least that can",
            stacklevel=2,
        )
    size = width - spare_qubits
    features = [Feature(index % n_features) for index in range(max(n_features, size))]
    return [features[start : start + size] for start in range(0, len(features), size)]


def block_layers(
    blocks: Sequence[Sequence[Feature]], num_qubits: int, layer: Callable[[Sequence[Feature]], list[Gate]]
) -> list[Gate]:
    """``layer(block)`` for each block, with fixed mixing gates in between.

    Without them, two features that turn one qubit about one axis would count only by their sum. The mixing angles are
    no multiples of a right angle, which keeps the features apart even where they are all near zero.
    """
    gates = layer(blocks[0])
    for number, block in enumerate(blocks[1:]):
        angles = [(1 + number * num_qubits + qubit) * GOLDEN_ANGLE % 0.8 + 0.6 for qubit in range(num_qubits)]
        gates += rotation_layer("ry", angles) + rotation_layer("rz", angles[::-1])
        gates += entangling_layer("cz", qubit_groups("pairwise", num_qubits))
        gates += rotation_layer("rx", angles) + layer(block)
    return gates


def pauli_rotation(paulis: str, qubits: Sequence[int], angle: Angle) -> list[Gate]:
    """``exp(-i angle P / 2)``, where ``P`` has ``paulis[k]`` on ``qubits[k]``."""
    active = [(pauli, qubit) for pauli, qubit in zip(paulis, qubits, strict=True) if pauli != "I"]
    if not active:
        return []
    letters, wires = zip(*active, strict=True)
    if len(wires) <= 2 and len(set(letters)) == 1:
        return [gate("r" + "".join(letters).lower(), *wires, angle=angle)]
    into = [gate(_TO_Z_BASIS[pauli], qubit) for pauli, qubit in active if pauli != "Z"]
    into += [gate("cx", *pair) for pair in pairwise(wires[:-1])]
    return [*into, gate("rzz", *wires[-2:], angle=angle), *undo(into)]
