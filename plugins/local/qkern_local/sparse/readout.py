"""Overlaps, samples and Bloch vectors of factored states."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qkern.backend import Counts
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics import bloch_vectors as dense_bloch_vectors
from qkern_local.sparse.factors import Factor, State, distinct, product

# A dense product is quicker than a sparse one from about this share of filled cells.
_DENSE_FROM = 1 / 16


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
        inner: Any = vectors[rows] @ vectors[columns].conj().T
        result *= abs(inner.toarray() if sparse.issparse(inner) else inner) ** 2
    return result


def vector(state: State) -> Complexes:
    """All the amplitudes."""
    qubits = np.arange(len(state.loose))
    whole = product([*state.factors, *state.loose_factors(qubits)], 1 << len(qubits))
    amplitudes = np.zeros(1 << len(qubits), dtype=complex)
    amplitudes[np.einsum("tq,q->t", whole.bits, 1 << whole.qubits)] = whole.amplitudes
    return amplitudes


def bloch_vectors(state: State) -> Floats:
    """The expectations of X, Y and Z on each qubit."""
    result = dense_bloch_vectors(state.loose)[:, 0]
    for factor in state.factors:
        result[factor.qubits] = factor.bloch_vectors()
    return result


def draw(state: State, measured: Ints, shots: int, rng: np.random.Generator) -> Counts:
    """The counts of one circuit. Each factor in turn divides the shots of every outcome so far."""
    place = np.full(len(state.loose), -1)
    place[measured] = np.arange(len(measured))
    tally, choices = np.array([shots]), []
    for factor in (*state.loose_factors(measured), *state.factors):
        if not (seen := place[factor.qubits] >= 0).any():
            continue
        if len(tally) * len(factor) <= shots:
            table = rng.multinomial(tally, factor.probabilities)
            parent, term = np.nonzero(table)
            tally = table[parent, term]
        else:
            parent, term = (
                np.repeat(np.arange(len(tally)), tally),
                rng.choice(len(factor), shots, p=factor.probabilities),
            )
            tally = np.ones(shots, dtype=np.int64)
        choices.append((parent, place[factor.qubits[seen]], factor.bits[term][:, seen]))
    bits, outcome = np.empty((len(tally), len(measured)), dtype=np.uint8), np.arange(len(tally))
    for parent, places, values in reversed(choices):
        bits[:, places], outcome = values[outcome], parent[outcome]
    return Counts(1, np.zeros(len(tally), dtype=np.int64), bits, tally)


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
