"""Quantum preprocessing: transformers that turn each sample into a position, for ``IntervalKernel``."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from qkern.algorithms import ShorLogarithm, from_bits, grover_search, string_matching, to_bits
from qkern.algorithms.bits import index_width, registers
from qkern.algorithms.grover import search_template
from qkern.backend import BackendError
from qkern.feature_maps.indicators import Indicator, read_indicators
from qkern.feature_maps.texts import Pattern
from qkern.ir import Circuit
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.interval import NOT_FOUND
from qkern.learn.verified import Problem, SearchResult, VerifiedSearch

# A shot of Shor's circuit succeeds at least one time in five.
_LOGARITHM_SHOTS = 128


@dataclass(eq=False, repr=False, kw_only=True)
class GroverSearch(VerifiedSearch):
    """Finds the element that each sample marks, by Grover's search.

    A sample is a truth table (a dense or sparse row), a predicate, or a circuit that flips the sign of marked
    elements. A circuit may come from any library, and is run as given. The result is -1 if nothing is marked, and any
    one element if several are.

    Args:
        size: The number of elements. Only predicates and circuits with work qubits need it.
        exact: ``False`` uses plain Grover, which needs a second shot now and then.
        max_attempts: The most shots of one circuit for one sample. By default it is 16 without noise, which
            is enough to trust a -1, and 256 with it.

    It also takes the ``RunOptions``, except ``shots`` and ``mitigation``.

    >>> GroverSearch().fit_transform([[0, 0, 1, 0], [0, 0, 0, 0]]).ravel()
    array([ 2, -1])
    """

    size: int | None = None
    exact: bool = True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the samples and note their number of elements. Nothing is searched."""
        self.n_features_in_ = read_indicators(X, self.size)[0].size
        self._note_columns(X)
        return self

    def _problems(self, X: Any) -> tuple[list[Problem], SearchResult]:
        self._check_columns(X)
        indicators = read_indicators(X, self.size or getattr(self, "n_features_in_", None))
        groups = _grouped(each.circuit or len(each.marked) for each in indicators)
        result = SearchResult.blank(len(indicators))
        result.reads[:] = [each.reads for each in indicators]
        return [self._problem(indicators, rows) for rows in groups], result

    def _problem(self, indicators: list[Indicator], rows: list[int]) -> Problem:
        first = indicators[rows[0]]
        width = index_width(first.size)

        def circuit(guess: int) -> Circuit:
            if first.circuit is None:
                return search_template(width, num_elements=len(first.marked), num_marked=guess, exact=self.exact)
            return grover_search(first.circuit, first.size, num_marked=guess, exact=self.exact)

        bits = to_bits([[] if first.circuit else indicators[row].marked for row in rows], width)
        return Problem(
            rows,
            bits.reshape(len(rows), -1),
            tuple(range(width)),
            circuit,
            lambda outcome: [(int(from_bits(outcome)),)],
            lambda row, position: position[0] in indicators[row].marked,
            1 << width,
            lambda row: len(indicators[row].marked),
        )


@dataclass(eq=False, repr=False)
class PatternSearch(VerifiedSearch):
    """Finds where each text or image holds ``pattern``, by Niroula and Nam's string matching.

    Samples are as for ``PatternMap``. The result has one column per axis. It is -1 if the pattern is not a substring,
    and any one match if there are several.

    Args:
        pattern: A string or a sequence of symbols; for images, a two-dimensional array or a list of lines.
        wrap: Whether a match may run over the end of a text and go on at its start.

    The other parameters are those of ``GroverSearch``.

    >>> PatternSearch(pattern="TAC").fit_transform(["GATTACA", "TACT", "CAT"]).ravel()
    array([ 3,  0, -1])
    """

    pattern: Any = None
    _: KW_ONLY
    wrap: bool = False
    exact: bool = True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the pattern and the samples. Nothing is searched."""
        self.n_axes_ = Pattern(self.pattern).read(X)[0].ndim
        self._note_columns(X)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """``position`` for texts, and ``position_0``, ``position_1``, ... for images."""
        axes = Pattern(self.pattern).symbols.ndim
        return np.array(["position"] if axes == 1 else [f"position_{axis}" for axis in range(axes)], dtype=object)

    def _problems(self, X: Any) -> tuple[list[Problem], SearchResult]:
        self._check_columns(X)
        pattern = Pattern(self.pattern)
        texts = pattern.read(X)
        groups = [rows for rows in _grouped(text.shape for text in texts) if pattern.fits(texts[rows[0]])]
        return [self._problem(pattern, texts, rows) for rows in groups], SearchResult.blank(len(texts), texts[0].ndim)

    def _problem(self, pattern: Pattern, texts: list[Floats], rows: list[int]) -> Problem:
        shape = texts[rows[0]].shape
        symbols, codes, symbol_width = pattern.coded([texts[row] for row in rows])
        indices = registers(*map(index_width, shape))
        return Problem(
            rows,
            to_bits(codes, symbol_width).reshape(len(rows), -1),
            sum(indices, ()),
            lambda guess: string_matching(
                symbols,
                shape,
                symbol_width=symbol_width,
                wrap=bool(self.wrap),
                num_marked=guess,
                exact=bool(self.exact),
            ),
            lambda outcome: [tuple(int(from_bits(outcome[list(index)])) for index in indices)],
            lambda row, position: pattern.matches(texts[row], position, self.wrap),
            1 << sum(map(len, indices)),
            lambda row: len(pattern.occurrences(texts[row], self.wrap)),
        )


@dataclass(eq=False, repr=False)
class DiscreteLog(VerifiedSearch):
    """Takes the discrete logarithm of each sample by Shor's circuit, for the problem of Liu, Arunachalam and Temme.

    A sample is one whole number from 1 to ``prime - 1``. Its logarithm is from 0 to ``prime - 2``, so follow this
    with ``IntervalKernel(interval, size=prime - 1)``.

    Args:
        prime: The modulus.
        generator: The base; by default the smallest that generates the group.
        max_attempts: The most shots for one sample, 128 by default and 256 under noise. If none checks out,
            ``transform`` raises an error.

    It also takes the ``RunOptions``, except ``shots`` and ``mitigation``.

    >>> DiscreteLog(prime=11, generator=2).fit_transform([[8], [5]]).ravel()
    array([3, 4])
    """

    prime: int = 251
    generator: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the group and the samples, and keep the base as ``generator_``. No circuit runs."""
        self.generator_ = self._read(X)[0].generator
        self.n_features_in_ = 1
        return self

    def transform(self, X: Any) -> Ints:
        """The verified logarithm of each sample, of shape ``(samples, 1)``."""
        logarithms = np.asarray(super().transform(X))  # set_output may have made it a data frame
        if logarithms.min() == NOT_FOUND:
            row, shots = logarithms.argmin(), self._stages(0)[-1][1]
            raise BackendError(f"no logarithm for row {row} checked out in {shots} shot(s); raise max_attempts")
        return logarithms

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of the one output column."""
        return np.array(["logarithm"], dtype=object)

    def _problems(self, X: Any) -> tuple[list[Problem], SearchResult]:
        shor, elements = self._read(X)
        distinct, number = np.unique(elements, return_inverse=True)
        problem = Problem(
            range(len(elements)),
            shor.features(distinct).astype(np.int8)[number],
            shor.measured,
            lambda _: shor.circuit(),
            lambda outcome: [(logarithm,) for logarithm in shor.candidates(outcome)],
            lambda row, position: pow(shor.generator, position[0], shor.prime) == int(elements[row]),
            shor.prime - 1,
            lambda _: 1,
        )
        return [problem], SearchResult.blank(len(elements))

    def _stages(self, width: int) -> list[tuple[int, int]]:
        return [(1, shots) for shots in self._totals(_LOGARITHM_SHOTS)]

    def _read(self, X: Any) -> tuple[ShorLogarithm, Ints]:
        shor = ShorLogarithm.of(self.prime, self.generator)
        values = check_array(X, dtype=np.float64, ensure_2d=False, input_name="X")
        if values.size != len(values):
            raise ValueError(f"X must have one column of group elements, not {values.shape[1]}")
        values = values.ravel()
        if len(faults := np.flatnonzero((values < 1) | (values >= shor.prime) | (values % 1 != 0))):
            row = faults[0]
            raise ValueError(f"row {row} is {values[row]:g}, not a whole number from 1 to {shor.prime - 1}")
        return shor, values.astype(np.int64)


def _grouped(keys: Iterable[Hashable]) -> Iterable[list[int]]:
    """The rows that have each distinct key."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows.values()
