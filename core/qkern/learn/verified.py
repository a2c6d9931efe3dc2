"""The base of the transformers that run a quantum algorithm until a classical check confirms its answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import bdtrc
from sklearn.base import TransformerMixin

from qkern.algorithms import count_queries
from qkern.errors import BackendError
from qkern.ir import Circuit
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.interval import NOT_FOUND
from qkern.learn.base import changed_columns
from qkern.primitives.sampling import Sampling
from qkern.primitives.submission import in_rounds
from qkern.runtime import BackendClient, Plan
from qkern.validation import whole_number

Position = tuple[int, ...]

# With this many shots for each guess at the number of answers, a noiseless search misses less than once in 10^9.
_CERTAIN_SHOTS = 16
_FIRST_NOISY_SHOTS, _MOST_NOISY_SHOTS = 16, 256
_SIGNIFICANCE = 0.01
"""Under noise, a position is checked if random outcomes would suggest it as often with at most this probability."""


@dataclass
class SearchResult:
    """What was found for each sample, and what that took. Equal samples share their shots.

    Attributes:
        positions: One row per sample and one column per axis; -1 where nothing was found.
        shots: The runs of a circuit, including any that were held from an earlier call.
        checks: The candidates that were checked.
        queries: The oracle calls in those runs, plus one for each check.
        reads: The calls of a predicate, or simulated inputs of an oracle circuit, that were made before the search.
        success_per_shot: The share of shots that gave a right answer, for the circuit that found it or else the first.
        guessing: The share that random outcomes would give. It is 0 where there is no answer.
        oracle_calls: In all the shots that this call ran.
    """

    positions: Ints
    shots: Ints
    checks: Ints
    queries: Ints
    reads: Ints
    success_per_shot: Floats
    guessing: Floats
    oracle_calls: int = 0

    @classmethod
    def blank(cls, samples: int, axes: int = 1) -> Self:
        """The result before anything has run."""
        counts: Any = np.zeros((4, samples), dtype=np.int64)
        return cls(np.full((samples, axes), NOT_FOUND), *counts, *np.zeros((2, samples)))

    @property
    def found(self) -> np.ndarray:
        """Whether each sample has a verified position."""
        return np.asarray(self.positions[:, 0] != NOT_FOUND)

    def __str__(self) -> str:
        text = (
            f"found {self.found.sum():,} of {len(self.found):,} in {self.shots.sum():,} shots and "
            f"{self.queries.sum():,} queries, after {self.reads.sum():,} reads"
        )
        if not (answered := self.guessing > 0).any():
            return text
        success, guessing = self.success_per_shot[answered].mean(), self.guessing[answered].mean()
        return f"{text}; success per shot {success:.3g}, against {guessing:.3g} by guessing"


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
    size: int
    """How many positions an outcome may suggest."""
    answers: Callable[[int], int]
    """How many positions are right for a row. It is only used to report on the search."""


@dataclass(eq=False, repr=False, kw_only=True)
class VerifiedSearch(TransformerMixin, BackendClient):
    """Runs a few shots per sample, checks the answer, and runs more only for the samples that failed."""

    max_attempts: int | None = None
    # A search chooses its own shots, and checks its answers instead of mitigating them.
    shots: None = field(default=None, init=False)
    mitigation: None = field(default=None, init=False)

    def search(self, X: Any) -> SearchResult:
        """The positions with their costs. Shots that this object already holds are counted but not run again."""
        problems, result = self._problems(X)
        for problem in problems:
            self._solve(problem, result)
        return result

    def transform(self, X: Any) -> Ints:
        """The verified position for each sample, of shape ``(samples, axes)``.

        Raises:
            BackendError: Noise hid an answer that exists, so -1 would be wrong. ``search`` gives what was found.
        """
        result = self.search(X)
        if self.opened_backend().noisy and len(missed := np.flatnonzero(~result.found & (result.guessing > 0))):
            row = missed[0]
            raise BackendError(
                f"noise hid the answer for {len(missed):,} sample(s): row {row} had a success per shot of "
                f"{result.success_per_shot[row]:.3g} in {result.shots[row]:,} shots, against "
                f"{result.guessing[row]:.3g} by guessing; raise max_attempts, search fewer elements, or call search() "
                "to see what was found"
            )
        return result.positions

    def plan(self, X: Any) -> Plan:
        """The first round of ``search``. Later rounds run only for the samples whose answer failed its check."""
        plans = []
        for problem in self._problems(X)[0]:
            guess, shots = self._stages(len(problem.measured))[0]
            rows = problem.features.astype(float)
            plans.append(Sampling(self.executor, problem.circuit(guess), problem.measured, rows).plan(shots))
        return sum(plans, Plan())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of the one output column."""
        return np.array(["position"], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _problems(self, X: Any) -> tuple[list[Problem], SearchResult]:
        """The samples in groups that share their circuits, and the result to fill in."""
        raise NotImplementedError

    def _stages(self, width: int) -> list[tuple[int, int]]:
        """In order, each guess at the number of answers with the total shots of its circuit.

        Every round assumes one answer. Two of the rounds also try 2, 4, 8, ... answers.
        """
        totals = self._totals(_CERTAIN_SHOTS)
        widened = {min(total, totals[-1]) for total in ((16, 64) if self.opened_backend().noisy else (4, 16))}
        return [(1 << k, shots) for shots in totals for k in range(width if shots in widened else 1)]

    def _totals(self, noiseless_limit: int) -> list[int]:
        """The total shots of one circuit after each round, which grow geometrically."""
        noisy = self.opened_backend().noisy
        first, growth, last = (_FIRST_NOISY_SHOTS, 4, _MOST_NOISY_SHOTS) if noisy else (1, 2, noiseless_limit)
        if self.max_attempts is not None:
            last = whole_number("max_attempts", self.max_attempts)
        return [*(total for k in range(last.bit_length()) if (total := first * growth**k) < last), last]

    def _note_columns(self, X: Any) -> None:
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.asarray(X.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _check_columns(self, X: Any) -> None:
        """A position is a column's index, so a table with reordered columns would give a wrong one."""
        if change := changed_columns(self, X):
            raise ValueError(change)

    @in_rounds("a search runs more shots for the samples whose answer fails its check")
    def _solve(self, problem: Problem, result: SearchResult) -> None:
        rows, executor = np.asarray(problem.rows), self.executor
        refuted: list[set[Position]] = [set() for _ in rows]
        circuits: dict[int, tuple[Circuit, Ints]] = {}
        for guess, shots in self._stages(len(problem.measured)):
            if not len(pending := np.flatnonzero(~result.found[rows])):
                return
            if guess not in circuits:
                circuits[guess] = problem.circuit(guess), np.zeros(len(rows), dtype=np.int64)
            circuit, counted = circuits[guess]
            sampling = Sampling(executor, circuit, problem.measured, problem.features[pending].astype(float))
            copies = 1 if executor.packing == "one" else sampling.plan(shots).entries_per_circuit
            spent, calls = self.usage.shots, count_queries(circuit)
            counts, item = sampling.counts(shots), sampling.position
            result.oracle_calls += (self.usage.shots - spent) * copies * calls
            fresh = counts.shots[item] - counted[pending]
            counted[pending] += fresh
            result.shots[rows[pending]] += fresh
            result.queries[rows[pending]] += fresh * calls
            votes: list[Counter[Position]] = [Counter() for _ in range(len(counts))]
            for its_item, bits, tally in zip(counts.circuit.tolist(), counts.bits, counts.tally.tolist(), strict=True):
                for position in set(problem.candidates(bits)):
                    votes[its_item][position] += tally
            for sample, its_item in zip(pending.tolist(), item.tolist(), strict=True):
                row, taken = problem.rows[sample], int(counted[sample])
                chance = min(1.0, votes[its_item].total() / taken / problem.size)
                ranked = votes[its_item].most_common()
                if executor.backend.noisy:
                    ranked = _above_chance(ranked, taken, chance, one_guess=not refuted[sample])
                is_found = _verify(problem, row, ranked, refuted[sample], result)
                if is_found or guess == 1:
                    unrefuted = votes[its_item].keys() - refuted[sample]
                    hits = sum(votes[its_item][position] for position in unrefuted if problem.holds(row, position))
                    result.success_per_shot[row] = hits / taken
                    result.guessing[row] = min(1.0, problem.answers(row) * (chance or 1 / problem.size))


def _above_chance(
    ranked: list[tuple[Position, int]], shots: int, chance: float, *, one_guess: bool
) -> list[tuple[Position, int]]:
    """The positions with significantly more votes than chance. Checking all would amount to a classical search.

    With ``one_guess``, the position with the most votes is always included.
    """
    significant = sum(bdtrc(votes - 1, shots, chance) <= _SIGNIFICANCE for _, votes in ranked)
    return ranked[: max(significant, one_guess)]


def _verify(
    problem: Problem, row: int, ranked: list[tuple[Position, int]], refuted: set[Position], result: SearchResult
) -> bool:
    for position, _ in ranked:
        if position not in refuted:
            result.checks[row] += 1
            result.queries[row] += 1
            if problem.holds(row, position):
                result.positions[row] = position
                return True
            refuted.add(position)
    return False
