"""States as products of factors, each a list of terms, and their overlaps, samples and expectations.

The compiled loop has its own packed form of the factors.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qkern.backend import Counts, TooLargeError
from qkern.ir import Pauli
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics import require_memory
from qkern.numerics.threads import one_blas_thread
from qkern_local.sparse.schedule import NEGLIGIBLE

# A dense product is quicker than a sparse one from about this share of filled cells.
_DENSE_FROM = 1 / 16
# BLAS threads spin for a tenth of a second after a product and slow what follows, so fewer overlaps do without.
_WORTH_BLAS_THREADS = 1 << 14
# Amplitudes below this are left by angles that were rounded, as in a text file.
_ROUND_OFF = 1e-7


def check_terms(terms: int, limit: int) -> None:
    """Refuse a state that has grown past the limit."""
    if terms > limit:
        raise TooLargeError(
            f"the state needs {terms:,} terms, but local:sparse is limited to {limit:,}; raise max_terms or "
            "memory_limit, or use local:statevector or local:mps for a circuit that is not mostly reversible"
        )


def distinct(bits: Ints) -> tuple[Ints, Ints]:
    """One position for each distinct row of ``bits``, and the number of each row among those."""
    padded = np.zeros((len(bits), -(-max(1, bits.shape[1]) // 64) * 64), dtype=np.uint8)
    padded[:, : bits.shape[1]] = bits
    width = padded.shape[1] // 8
    keys = np.packbits(padded, bitorder="little").view(np.uint64 if width == 8 else f"V{width}")
    ordered, number = np.unique(keys, return_inverse=True)
    position = np.empty(len(ordered), dtype=np.intp)
    position[number] = np.arange(len(bits))
    return position, number


@dataclass(frozen=True, eq=False)
class Factor:
    """A normalised state of some qubits, in which term ``t`` gives ``qubits[k]`` the value ``bits[t, k]``."""

    qubits: Ints
    bits: Ints
    amplitudes: Complexes

    def __len__(self) -> int:
        return len(self.amplitudes)

    def __mul__(self, other: Factor) -> Factor:
        bits = np.empty((len(other), len(self), len(self.qubits) + len(other.qubits)), dtype=np.uint8)
        bits[:, :, : len(self.qubits)], bits[:, :, len(self.qubits) :] = self.bits, other.bits[:, None]
        amplitudes = np.outer(other.amplitudes, self.amplitudes).ravel()
        return Factor(np.concatenate([self.qubits, other.qubits]), bits.reshape(len(amplitudes), -1), amplitudes)

    @property
    def probabilities(self) -> Floats:
        weights = self.amplitudes.real**2 + self.amplitudes.imag**2
        return np.asarray(weights / weights.sum())

    def places(self, qubits: Ints) -> Ints:
        """The column of each of these qubits."""
        order = np.argsort(self.qubits)
        return order[np.searchsorted(self.qubits, qubits, sorter=order)]

    def apply(self, matrix: Complexes | None, controls: Ints, targets: Ints) -> Factor:
        """The factor after a one-qubit matrix, or with none a swap, where all controls are 1."""
        places = self.places(targets)
        if matrix is None:
            bits, acted = self.bits.copy(), np.flatnonzero(self.bits[:, self.places(controls)].all(axis=1))
            bits[np.ix_(acted, places)] = self.bits[np.ix_(acted, places[::-1])]
            return Factor(self.qubits, bits, self.amplitudes)
        rest, pairs = self._paired(places[0])
        pairs = np.where(rest[:, self.places(controls)].all(axis=1), matrix @ pairs, pairs)
        value, term = np.nonzero(abs(pairs) > NEGLIGIBLE)
        bits = rest.take(term, axis=0)
        bits[:, places[0]] = value
        return Factor(self.qubits, bits, pairs[value, term])

    def expectations(self, strings: Sequence[tuple[Ints, Ints]]) -> Floats:
        """Of each Pauli string, given as its columns and their letters: 0 for X, 1 for Y and 2 for Z."""
        sharing: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for number, (columns, letters) in enumerate(strings):
            sharing[tuple(columns[letters < 2].tolist())].append(number)
        values = np.empty(len(strings))
        for flipped, numbers in sharing.items():
            products = self.amplitudes * (self._partners(flipped) if flipped else self.amplitudes).conj()
            for number in numbers:
                columns, letters = strings[number]
                signs = 1.0 - 2 * (self.bits[:, columns[letters > 0]].sum(axis=1) & 1)
                values[number] = (1j ** int((letters == 1).sum()) * (signs @ products)).real
        return values / float(np.vdot(self.amplitudes, self.amplitudes).real)

    def observe(self, qubits: Ints, rng: np.random.Generator) -> Factor:
        """The factor after those of ``qubits`` that it holds are measured."""
        outcomes = self.bits[:, np.isin(self.qubits, qubits)]
        kept = (outcomes == outcomes[rng.choice(len(self), p=self.probabilities)]).all(axis=1)
        return self if kept.all() else _normalised(self.qubits, self.bits[kept], self.amplitudes[kept])

    def split(self) -> Iterator[Factor]:
        """The finest factors whose product is this state."""
        live = abs(self.amplitudes) > NEGLIGIBLE
        bits = self.bits[live]
        constant = (bits == bits[0]).all(axis=0)
        if constant.any():
            yield Factor(self.qubits[constant], bits[:1, constant], np.ones(1, dtype=complex))
        rest = Factor(self.qubits[~constant], bits[:, ~constant], self.amplitudes[live])
        while len(rest.qubits) > 1 and (parts := rest._halves()):
            yield parts[0]
            rest = parts[1]
        if len(rest.qubits):
            yield rest

    def _halves(self) -> tuple[Factor, Factor] | None:
        """The qubits entangled with the first one, and the others, if there are any.

        Read as a polynomial with one variable per qubit, a state factors where the mixed second derivatives of its
        logarithm vanish. They are evaluated at one generic point, and the split that they suggest is then verified.
        """
        point = np.random.default_rng(0).uniform(-1, 1, len(self.qubits))
        weights = self.amplitudes * np.exp(1j * np.einsum("tq,q->t", self.bits, point))
        with_first = weights * self.bits[:, 0]
        sums = np.stack([weights.real, weights.imag, with_first.real, with_first.imag]) @ self.bits
        mixed = weights.sum() * (sums[2] + 1j * sums[3]) - with_first.sum() * (sums[0] + 1j * sums[1])
        linked = abs(mixed) > 1e-14 * abs(weights).sum() ** 2
        linked[0] = True
        if linked.all():
            return None
        (first, row), (second, column) = distinct(self.bits[:, linked]), distinct(self.bits[:, ~linked])
        if len(first) * len(second) != len(self):
            return None
        table = np.empty((len(first), len(second)), dtype=complex)
        table[row, column] = self.amplitudes
        i, j = np.unravel_index(abs(table).argmax(), table.shape)
        if np.linalg.norm(table - np.outer(table[:, j], table[i] / table[i, j])) > NEGLIGIBLE:
            return None
        return (
            _normalised(self.qubits[linked], self.bits[first][:, linked], table[:, j]),
            _normalised(self.qubits[~linked], self.bits[second][:, ~linked], table[i]),
        )

    def _partners(self, flipped: tuple[int, ...]) -> Complexes:
        """For each term, the amplitude of the one that differs from it in these columns, or 0."""
        images = self.bits.copy()
        images[:, flipped] ^= 1
        position, number = distinct(np.concatenate([self.bits, images]))
        table = np.zeros(len(position), dtype=complex)
        table[number[: len(self)]] = self.amplitudes
        return table[number[len(self) :]]

    def _paired(self, place: int) -> tuple[Ints, Complexes]:
        """The distinct values of the other qubits, and for each the amplitudes with this qubit 0 and 1."""
        rest = self.bits.copy()
        rest[:, place] = 0
        position, number = distinct(rest)
        pairs = np.zeros((2, len(position)), dtype=complex)
        pairs[self.bits[:, place], number] = self.amplitudes
        return rest.take(position, axis=0), pairs


@dataclass(frozen=True, eq=False)
class State:
    """A product of factors and of the unentangled qubits marked ``is_loose``, whose amplitudes are in ``loose``."""

    loose: Complexes
    is_loose: np.ndarray
    factors: list[Factor]

    @property
    def nbytes(self) -> int:
        return self.loose.nbytes + sum(factor.bits.nbytes + factor.amplitudes.nbytes for factor in self.factors)

    def loose_factors(self, qubits: Ints) -> list[Factor]:
        """Those of ``qubits`` that are loose, as factors."""
        return loose_factors(self.loose, qubits[self.is_loose[qubits]])

    def vector(self) -> Complexes:
        """All the amplitudes."""
        whole, amplitudes = product(self._all_factors(), 1 << len(self.loose)), np.zeros(1 << len(self.loose), complex)
        amplitudes[np.einsum("tq,q->t", whole.bits, 1 << whole.qubits)] = whole.amplitudes
        return amplitudes

    def support(self, max_terms: int) -> Ints:
        """The bits of each term, by qubit."""
        live = ((factor, abs(factor.amplitudes) > _ROUND_OFF) for factor in self._all_factors())
        whole = product([Factor(own.qubits, own.bits[kept], own.amplitudes[kept]) for own, kept in live], max_terms)
        return whole.bits[:, np.argsort(whole.qubits)]

    def expectations(self, table: Ints, count: int) -> Floats:
        """Of each string in a ``letter_table``: the product of the expectations of its parts on the factors."""
        string, qubit, letter = table.T
        values, loose = np.ones(count), self.is_loose[qubit]
        coherence = 2 * self.loose[:, 0].conj() * self.loose[:, 1]
        bloch = np.stack([coherence.real, coherence.imag, abs(self.loose) ** 2 @ [1, -1]], axis=1)
        np.multiply.at(values, string[loose], bloch[qubit[loose], letter[loose]])
        for factor in self.factors:
            if len(inside := np.flatnonzero(np.isin(qubit, factor.qubits))):
                strings, starts = np.unique(string[inside], return_index=True)
                columns = np.split(factor.places(qubit[inside]), starts[1:])
                letters = np.split(letter[inside], starts[1:])
                values[strings] *= factor.expectations(list(zip(columns, letters, strict=True)))
        return values

    def draw(self, measured: Ints, shots: int, rng: np.random.Generator) -> Counts:
        """The counts of one circuit. Each factor in turn divides the shots of every outcome so far."""
        place = np.full(len(self.loose), -1)
        place[measured] = np.arange(len(measured))
        tally, choices = np.array([shots]), []
        factors = [f for f in (*self.loose_factors(measured), *self.factors) if (place[f.qubits] >= 0).any()]
        require_memory(
            (16 + 2 * len(measured)) * min(math.prod(map(len, factors)), shots),
            f"drawing {shots:,} shots of {len(measured)} qubits",
            "take fewer shots, or measure fewer qubits",
        )
        for factor in factors:
            seen = place[factor.qubits] >= 0
            if len(tally) * len(factor) <= shots:
                table = rng.multinomial(tally, factor.probabilities)
                parent, term = np.nonzero(table)
                tally = table[parent, term]
            else:
                parent = np.repeat(np.arange(len(tally)), tally)
                term = rng.choice(len(factor), shots, p=factor.probabilities)
                tally = np.ones(shots, dtype=np.int64)
            choices.append((parent, place[factor.qubits[seen]], factor.bits[term][:, seen]))
        bits, outcome = np.empty((len(tally), len(measured)), dtype=np.uint8), np.arange(len(tally))
        for parent, places, values in reversed(choices):
            bits[:, places], outcome = values[outcome], parent[outcome]
        return Counts(1, np.zeros(len(tally), dtype=np.int64), bits, tally)

    def _all_factors(self) -> list[Factor]:
        return [*self.factors, *loose_factors(self.loose, np.flatnonzero(self.is_loose))]


def loose_factors(loose: Complexes, qubits: Ints) -> list[Factor]:
    """One factor for all the qubits that have a definite value, and one for each of the others."""
    superposed = loose[qubits].all(axis=1)
    definite = qubits[~superposed]
    values = Factor(definite, (loose[None, definite, 0] == 0).view(np.uint8), np.ones(1, dtype=complex))
    both = np.array([[0], [1]], dtype=np.uint8)
    return [values, *(Factor(qubit, both, loose[qubit[0]].copy()) for qubit in qubits[superposed, None])]


def product(factors: Sequence[Factor], limit: int) -> Factor:
    """All the factors as one, unless that has more than ``limit`` terms."""
    check_terms(math.prod(map(len, factors)), limit)
    return reduce(Factor.__mul__, factors)


def _normalised(qubits: Ints, bits: Ints, amplitudes: Complexes) -> Factor:
    return Factor(qubits, bits, amplitudes / np.linalg.norm(amplitudes))


def overlaps(left: Sequence[State], right: Sequence[State], max_terms: int) -> Floats:
    """Squared overlaps, as a product over groups of qubits that no state entangles with any other qubit."""
    states = left if right is left else [*left, *right]
    rows, columns = slice(len(left)), slice(len(states) - len(right), None)
    always_loose = np.all([state.is_loose for state in states], axis=0)
    single = np.array([state.loose[always_loose] for state in states])
    superposed = single.all(axis=2).any(axis=0)
    values = distinct(single[:, ~superposed, 0] == 0)[1]
    result: Floats = (values[rows, None] == values[columns]).astype(np.float64)
    for vectors in single.transpose(1, 0, 2)[superposed]:
        result *= abs(vectors[rows] @ vectors[columns].conj().T) ** 2

    group = _groups(states)
    by_group: list[defaultdict[int, list[Factor]]] = [defaultdict(list) for _ in states]
    for factors, state in zip(by_group, states, strict=True):
        for factor in state.factors:
            factors[group[factor.qubits[0]]].append(factor)
    with one_blas_thread() if result.size < _WORTH_BLAS_THREADS else nullcontext():
        for label in np.unique(group[~always_loose]):
            qubits = np.flatnonzero(group == label)
            parts = [[*each[label], *state.loose_factors(qubits)] for each, state in zip(by_group, states, strict=True)]
            vectors = _as_rows([product(each, max_terms) for each in parts], qubits)
            inner: Any = vectors[rows] @ vectors[columns].conj().T
            result *= abs(inner.toarray() if sparse.issparse(inner) else inner) ** 2
    return result


def letter_table(paulis: Sequence[Pauli]) -> Ints:
    """A row ``(string, qubit, letter)`` for each letter of the strings, with 0 for X, 1 for Y and 2 for Z."""
    rows = [
        (number, qubit, "XYZ".index(letter))
        for number, pauli in enumerate(paulis)
        for qubit, letter in zip(pauli.qubits, pauli.letters, strict=True)
    ]
    return np.array(rows, dtype=np.intp).reshape(-1, 3)


def _groups(states: Sequence[State]) -> Ints:
    """A label for each qubit, shared by qubits that some state holds in one factor."""
    chains = [np.empty(0, dtype=np.intp), *(factor.qubits for state in states for factor in state.factors)]
    ends = np.concatenate([chain[:-1] for chain in chains]), np.concatenate([chain[1:] for chain in chains])
    links = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(len(states[0].loose),) * 2)
    return np.asarray(connected_components(links, directed=False)[1])


def _as_rows(factors: Sequence[Factor], qubits: Ints) -> Complexes | sparse.csr_array:
    """Factors on the same qubits as the rows of a matrix, with a column for each basis state that occurs."""
    basis, column = distinct(np.concatenate([factor.bits[:, factor.places(qubits)] for factor in factors]))
    starts = np.cumsum([0, *map(len, factors)])
    amplitudes = np.concatenate([factor.amplitudes for factor in factors])
    matrix = sparse.csr_array((amplitudes, column, starts), shape=(len(factors), len(basis)))
    return matrix.toarray() if len(column) > _DENSE_FROM * len(factors) * len(basis) else matrix
