"""Observables as users write them, and the measurement bases that they share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from qkern.backend import format_of
from qkern.ir import Circuit, Observable, Pauli, one_qubit_paulis
from qkern.ir.arrays import Bools, Floats, Ints

NAMED = ("local", "pairs", "neighbours")
_LETTERS = "ZXY"
_AXES = np.array([[0, 0], [0, np.pi / 2], [np.pi / 2, np.pi / 2]])
"""The azimuth and the polar angle of each letter."""
_ORTHOGONAL_ARRAY = np.array([[a, b, (a + b) % 3, (a + 2 * b) % 3] for a, b in product(range(3), repeat=2)])
"""Any two of its four columns hold all nine pairs of letters."""


@dataclass(frozen=True)
class Observables:
    """Weighted sums of Pauli strings, each as ``(string, weight)`` pairs."""

    sums: tuple[tuple[tuple[Pauli, float], ...], ...]

    @classmethod
    def of(
        cls, given: Any, circuit: Circuit, layout: Sequence[int] = (), wires: Sequence[Hashable] = ()
    ) -> Observables:
        """From ``"local"``, ``"pairs"``, one observable or a list of them, for the qubits of a circuit.

        ``layout`` and ``wires`` are those of an ``ImportedCircuit``.
        """
        if isinstance(given, str) and given in NAMED:
            return _named(given, circuit)
        found = cls(tuple(_placed(one, circuit.num_qubits, layout) for one in _listed(given, wires)))
        if not found.sums:
            raise ValueError("there are no observables to measure")
        for pauli in found.paulis:
            if pauli.qubits[-1] >= circuit.num_qubits:
                raise ValueError(f"the observable {pauli} is outside a circuit of {circuit.num_qubits} qubit(s)")
        return found

    @property
    def names(self) -> list[str]:
        return [
            " + ".join(str(p) if w == 1 else f"{w:g} {p}" for p, w in terms).replace("+ -", "- ") for terms in self.sums
        ]

    @cached_property
    def paulis(self) -> tuple[Pauli, ...]:
        """The distinct strings, but for the identity."""
        return tuple(dict.fromkeys(pauli for terms in self.sums for pauli, _ in terms if pauli.qubits))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the observables are just their ``paulis``."""
        return self.sums == tuple(((pauli, 1.0),) for pauli in self.paulis)

    @cached_property
    def weights(self) -> Any:
        """``[pauli, observable]``, as a sparse matrix."""
        from scipy import sparse

        row = {pauli: index for index, pauli in enumerate(self.paulis)}
        columns = [sorted((row[pauli], weight) for pauli, weight in terms if pauli.qubits) for terms in self.sums]
        cells = np.array([cell for column in columns for cell in column], dtype=float).reshape(-1, 2)
        starts = np.cumsum([0, *map(len, columns)])
        return sparse.csc_array((cells[:, 1], cells[:, 0].astype(np.intp), starts), (len(row), len(columns)))

    def combine(self, values: Floats) -> Floats:
        """The observables' values from those of the ``paulis``."""
        if self.is_plain:
            return values
        if values.shape[:-1] == (1,):  # making the sparse matrix would take longer than simulating a small circuit
            found = dict(zip(self.paulis, values[0].tolist(), strict=True))
            return np.array([[sum(w * found.get(p, 1.0) for p, w in terms) for terms in self.sums]], dtype=float)
        return np.asarray(values @ self.weights + [sum(w for p, w in terms if not p.qubits) for terms in self.sums])

    def on(self, qubits: Mapping[int, int]) -> Observables:
        """The same observables with their qubits renumbered, in the same order."""
        return Observables(
            tuple(
                tuple((Pauli(tuple(qubits[q] for q in p.qubits), p.letters), w) for p, w in terms)
                for terms in self.sums
            )
        )


def coupled_pairs(circuit: Circuit) -> list[tuple[int, int]]:
    """The pairs of qubits that share a gate."""
    groups = {gate.qubits for gate in circuit.without_directives().gates()}
    return sorted({pair for qubits in groups for pair in combinations(sorted(qubits), 2)})


@lru_cache(maxsize=16)
def shared_bases(paulis: tuple[Pauli, ...], num_qubits: int) -> tuple[Floats, Bools]:
    """Few bases that between them measure all the strings. Strings share one if they commute on every qubit.

    Returns ``[basis, azimuth or polar angle, qubit]``, and ``[basis, string]``: whether the basis measures the string.
    """
    strings = [(list(p.qubits), np.array([_LETTERS.index(letter) for letter in p.letters])) for p in paulis]
    letters = _first_fit(strings, num_qubits)
    if len(letters) > len(_ORTHOGONAL_ARRAY) and (colours := _four_colours(paulis, num_qubits)) is not None:
        letters = _ORTHOGONAL_ARRAY[:, colours]
    measured = np.transpose([(letters[:, qubits] == own).all(axis=1) for qubits, own in strings])
    used = measured.any(axis=1)
    return _AXES[letters[used]].transpose(0, 2, 1), measured[used]


def _first_fit(strings: Sequence[tuple[list[int], Ints]], num_qubits: int) -> Ints:
    """``[basis, qubit]``: each string, longest first, joins the first basis that it fits. Free qubits are read in Z."""
    letters = np.empty((0, num_qubits), dtype=np.intp)
    for qubits, own in sorted(strings, key=lambda string: -len(string[0])):
        fits = ((letters[:, qubits] == own) | (letters[:, qubits] < 0)).all(axis=1)
        if not fits.any():
            letters, fits = np.vstack([letters, np.full(num_qubits, -1)]), np.append(fits, True)
        letters[fits.argmax(), qubits] = own
    return np.maximum(letters, 0)


def _four_colours(paulis: Sequence[Pauli], num_qubits: int) -> list[int] | None:
    """A colour for each qubit that differs within each string, if no string has over two qubits and four are enough."""
    import rustworkx as rx

    if any(len(pauli.qubits) > 2 for pauli in paulis):
        return None
    graph: rx.PyGraph[None, None] = rx.PyGraph(multigraph=False)
    graph.add_nodes_from([None] * num_qubits)
    graph.add_edges_from_no_data([(p.qubits[0], p.qubits[1]) for p in paulis if len(p.qubits) == 2])
    colours = rx.graph_greedy_color(graph, strategy=rx.ColoringStrategy.Saturation)
    return [colours[qubit] for qubit in range(num_qubits)] if max(colours.values()) < 4 else None


@lru_cache(maxsize=16)
def _named(name: str, circuit: Circuit) -> Observables:
    pairs = [] if name == "local" else coupled_pairs(circuit)
    if name == "neighbours" and not pairs:
        pairs = list(pairwise(range(circuit.num_qubits)))
    joint = [Pauli(pair, "".join(letters)) for pair in pairs for letters in product("XYZ", repeat=2)]
    return Observables(tuple(((pauli, 1.0),) for pauli in (*one_qubit_paulis(circuit.num_qubits), *joint)))


def _listed(given: Any, wires: Sequence[Hashable]) -> list[Observable]:
    """The observables that one object stands for: a collection stands for those of its members."""
    if isinstance(given, str | Pauli):
        return [Observable(((Pauli.parse(str(given)), 1.0),))]
    if isinstance(given, Observable):
        return [given]
    if type(given) not in (dict, list, tuple) and (form := format_of(given)) and form.load_observable:
        found = form.load_observable(given, wires)
        return found if isinstance(found, list) else [found]
    if isinstance(given, Mapping) and all(isinstance(string, str | Pauli) for string in given):
        paulis = [Pauli.parse(str(string)) for string in given]
        return [Observable.from_terms((p.letters, p.qubits, w) for p, w in zip(paulis, given.values(), strict=True))]
    if isinstance(given, Iterable) and not isinstance(given, Mapping) and not format_of(given):
        return [one for member in given for one in _listed(member, wires)]
    raise TypeError(
        "observables must be 'local', 'pairs' or a list. An observable is a string such as 'X0 Z1', a dict from those "
        f"to weights, a qkern.ir.Observable or an operator of Qiskit, Braket or PennyLane, not {given!r}"
    )


def _placed(observable: Observable, width: int, layout: Sequence[int]) -> tuple[tuple[Pauli, float], ...]:
    """The terms on a circuit's qubits. An observable as wide as the circuit was before transpiling follows them."""
    terms = observable.real_terms()
    if observable.num_qubits in (None, width):
        return terms
    if observable.num_qubits != len(layout):
        before = f", and had {len(layout)} before it was laid out" if layout else ""
        raise ValueError(f"the observable has {observable.num_qubits} qubit(s), but the circuit has {width}{before}")
    return tuple((Pauli.on([layout[q] for q in pauli.qubits], pauli.letters), weight) for pauli, weight in terms)
