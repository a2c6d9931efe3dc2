"""Overlaps, samples and expectations of factored states."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qkern.backend import Counts
from qkern.ir import Pauli
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics import require_memory
from qkern.numerics.threads import one_blas_thread
from qkern_local.sparse.factors import Factor, State, distinct, loose_factors, product

# A dense product is quicker than a sparse one from about this share of filled cells.
_DENSE_FROM = 1 / 16
# BLAS threads spin for a tenth of a second after a product, which would slow the simulation of the next states.
_WORTH_BLAS_THREADS = 1 << 27
# Amplitudes below this are left by angles that were rounded, as in a text file.
_ROUND_OFF = 1e-7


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
    for label in np.unique(group[~always_loose]):
        qubits = np.flatnonzero(group == label)
        parts = [[*each[label], *state.loose_factors(qubits)] for each, state in zip(by_group, states, strict=True)]
        vectors = _as_rows([product(each, max_terms) for each in parts], qubits)
        with one_blas_thread() if len(left) * vectors.size < _WORTH_BLAS_THREADS else nullcontext():
            inner: Any = vectors[rows] @ vectors[columns].conj().T
        result *= abs(inner.toarray() if sparse.issparse(inner) else inner) ** 2
    return result


def vector(state: State) -> Complexes:
    """All the amplitudes."""
    whole, amplitudes = product(_all_factors(state), 1 << len(state.loose)), np.zeros(1 << len(state.loose), complex)
    amplitudes[np.einsum("tq,q->t", whole.bits, 1 << whole.qubits)] = whole.amplitudes
    return amplitudes


def support(state: State, max_terms: int) -> Ints:
    """The bits of each term, by qubit."""
    live = ((factor, abs(factor.amplitudes) > _ROUND_OFF) for factor in _all_factors(state))
    whole = product([Factor(own.qubits, own.bits[kept], own.amplitudes[kept]) for own, kept in live], max_terms)
    return whole.bits[:, np.argsort(whole.qubits)]


def letter_table(paulis: Sequence[Pauli]) -> Ints:
    """A row ``(string, qubit, letter)`` for each letter of the strings, with 0 for X, 1 for Y and 2 for Z."""
    rows = [
        (number, qubit, "XYZ".index(letter))
        for number, pauli in enumerate(paulis)
        for qubit, letter in zip(pauli.qubits, pauli.letters, strict=True)
    ]
    return np.array(rows, dtype=np.intp).reshape(-1, 3)


def expectations(state: State, table: Ints, count: int) -> Floats:
    """The expectation of each string in a ``letter_table``: the product of those of its parts on each factor."""
    string, qubit, letter = table.T
    values, loose = np.ones(count), state.is_loose[qubit]
    coherence = 2 * state.loose[:, 0].conj() * state.loose[:, 1]
    bloch = np.stack([coherence.real, coherence.imag, abs(state.loose) ** 2 @ [1, -1]], axis=1)
    np.multiply.at(values, string[loose], bloch[qubit[loose], letter[loose]])
    for factor in state.factors:
        if len(inside := np.flatnonzero(np.isin(qubit, factor.qubits))):
            strings, starts = np.unique(string[inside], return_index=True)
            columns, letters = (np.split(each, starts[1:]) for each in (factor.places(qubit[inside]), letter[inside]))
            values[strings] *= factor.expectations(list(zip(columns, letters, strict=True)))
    return values


def draw(state: State, measured: Ints, shots: int, rng: np.random.Generator) -> Counts:
    """The counts of one circuit. Each factor in turn divides the shots of every outcome so far."""
    place = np.full(len(state.loose), -1)
    place[measured] = np.arange(len(measured))
    tally, choices = np.array([shots]), []
    factors = [f for f in (*state.loose_factors(measured), *state.factors) if (place[f.qubits] >= 0).any()]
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


def _all_factors(state: State) -> list[Factor]:
    return [*state.factors, *loose_factors(state.loose, np.flatnonzero(state.is_loose))]


def _groups(states: Sequence[State]) -> Ints:
    """A label for each qubit, shared by qubits that some state holds in one factor."""
    chains = [np.empty(0, dtype=np.intp), *(factor.qubits for state in states for factor in state.factors)]
    ends = np.concatenate([chain[:-1] for chain in chains]), np.concatenate([chain[1:] for chain in chains])
    links = sparse.coo_array((np.ones(len(ends[0])), ends), shape=(len(states[0].loose),) * 2)
    return np.asarray(connected_components(links, directed=False)[1])


def _as_rows(factors: Sequence[Factor], qubits: Ints) -> "Complexes | sparse.csr_array":
    """Factors on the same qubits as the rows of a matrix, with a column for each basis state that occurs."""
    basis, column = distinct(np.concatenate([factor.bits[:, factor.places(qubits)] for factor in factors]))
    starts = np.cumsum([0, *map(len, factors)])
    amplitudes = np.concatenate([factor.amplitudes for factor in factors])
    matrix = sparse.csr_array((amplitudes, column, starts), shape=(len(factors), len(basis)))
    return matrix.toarray() if len(column) > _DENSE_FROM * len(factors) * len(basis) else matrix
