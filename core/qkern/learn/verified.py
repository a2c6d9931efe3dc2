"""The base of the transformers that run a quantum algorithm until its answer checks out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin

from qkern.algorithms import count_queries
from qkern.ir import Circuit
from qkern.ir.arrays import Ints
from qkern.kernels.interval import NOT_FOUND
from qkern.primitives.sampling import Sampling
from qkern.runtime import BackendClient
from qkern.validation import whole_number

Position = tuple[int, ...]


@dataclass(frozen=True)
class SearchResult:
    """What was found for each sample, and what that took.

    Attributes:
        positions: One row per sample and one column per axis; -1 where nothing was found.
        shots: The runs of a circuit.
        checks: The candidates that were checked.
        queries: The oracle calls in those runs, plus one for each check.
    """

    positions: Ints
    shots: Ints
    checks: Ints
    queries: Ints

    @classmethod
    def blank(cls, samples: int, axes: int = 1) -> Self:
        """The result before anything has run."""
        return cls(np.full((samples, axes), NOT_FOUND), *np.zeros((3, samples), dtype=np.int64))

    @property
    def found(self) -> np.ndarray:
        """Whether each sample has a verified position."""
        return np.asarray(self.positions[:, 0] != NOT_FOUND)


class Problem(NamedTuple):
    """Samples that share their circuits."""

    rows: Sequence[int]
    features: Ints
    measured: tuple[int, ...]
    circuit: Callable[[int], Circuit]
    """The circuit for a guess at the number of answers."""
    candidates: Callable[[Ints], Iterable[Position]]
    """The positions that one outcome suggests."""
    holds: Callable[[int, Position], bool]
    """Whether a position is right for a row."""


class VerifiedSearch(TransformerMixin, BackendClient):
    """Runs one shot per sample, checks the answer, and runs more only for the samples that failed."""

    max_attempts: int | None

    def search(self, X: Any) -> SearchResult:
        """The positions with their costs. Shots that this object already holds are counted but not run again."""
        raise NotImplementedError

    def transform(self, X: Any) -> Ints:
        """The verified position for each sample, of shape ``(samples, axes)``."""
        return self.search(X).positions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _note_columns(self, X: Any) -> None:
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.asarray(X.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_columns(self, X: Any) -> None:
        """A position counts columns, so a reordered table would give a wrong one."""
        fitted = list(getattr(self, "feature_names_in_", ()))
        if fitted and list(getattr(X, "columns", fitted)) != fitted:
            raise ValueError(f"the columns were {fitted} at fit, but are {list(X.columns)}")

    def _attempts(self, default: int) -> int:
        return default if self.max_attempts is None else whole_number("max_attempts", self.max_attempts)

    def _solve(self, problem: Problem, stages: Iterable[tuple[int, int]], result: SearchResult) -> None:
        """Fill in ``result`` for the problem's rows. A stage is a guess, and the total shots of its circuit."""
        rows = np.asarray(problem.rows)
        refuted: list[set[Position]] = [set() for _ in rows]
        circuits: dict[int, tuple[Circuit, Ints]] = {}
        for guess, shots in stages:
            if not len(pending := np.flatnonzero(~result.found[rows])):
                return
            if guess not in circuits:
                circuits[guess] = problem.circuit(guess), np.zeros(len(rows), dtype=np.int64)
            circuit, counted = circuits[guess]
            sampling = Sampling(self.executor, circuit, problem.measured, problem.features[pending].astype(float))
            counts, item = sampling.counts(shots), sampling.position
            fresh = counts.shots[item] - counted[pending]
            counted[pending] += fresh
            result.shots[rows[pending]] += fresh
            result.queries[rows[pending]] += fresh * count_queries(circuit)
            commonest_first = np.lexsort((-counts.tally, counts.circuit))
            outcomes = np.split(counts.bits[commonest_first], np.bincount(counts.circuit).cumsum())
            for sample, its_item in zip(pending.tolist(), item.tolist(), strict=True):
                _verify(problem, problem.rows[sample], outcomes[its_item], refuted[sample], result)


def growing_shots(first: int, last: int) -> list[int]:
    """Totals that double from ``first`` and end on ``last``."""
    return [*(first << k for k in range(((last - 1) // first).bit_length())), last]


def _verify(problem: Problem, row: int, outcomes: Ints, refuted: set[Position], result: SearchResult) -> None:
    for position in (position for bits in outcomes for position in problem.candidates(bits)):
        if position not in refuted:
            result.checks[row] += 1
            result.queries[row] += 1
            if problem.holds(row, position):
                result.positions[row] = position
                return
            refuted.add(position)
