"""From an angle matrix to the numbers that a fused circuit reads, and from their gradients back."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qkern.ir import Angle, AngleTable, Expr, Feature, GateKind
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.trigonometry import cos_sin, turns

Chain: TypeAlias = "tuple[tuple[GateKind, Angle | None], ...]"
"""One-qubit gates in the order that they act."""
Sum: TypeAlias = "tuple[tuple[Angle, float], ...]"
"""A phase, as angles and their factors."""

# A sparse matrix has fixed costs, for importing SciPy and for each product, that a small dense one does not.
_MOST_DENSE_ENTRIES = 400
_IDENTITY = np.eye(2, dtype=complex)


class Coefficients(NamedTuple):
    """A fused circuit's numbers for a batch of rows."""

    matrices: Complexes
    """Of shape ``(rows, chains, 2, 2)``."""
    phases: Floats
    """Of shape ``(rows, terms)``."""

    def inverse(self) -> "Coefficients":
        return Coefficients(self.matrices.conj().swapaxes(2, 3), -self.phases)


class _Link(NamedTuple):
    """A rotation with the fixed gates around it: ``exp(i drift t) (cos(rate t) even + sin(rate t) odd)``.

    Fields hold one link, or a stack of them. ``slope`` is the derivative in ``t`` times the inverse.
    """

    chain: Any
    column: Any
    rate: Any
    drift: Any
    even: Any
    odd: Any
    slope: Any

    def matrices(self, columns: Floats) -> Complexes:
        """For a stack of links, of shape ``(links, 2, 2, rows)``."""
        angles = columns[self.column][:, None, None]
        cosines, sines = cos_sin(self.rate / 2 * angles)
        matrices: Complexes = cosines * self.even
        matrices += sines * self.odd
        return matrices * turns(self.drift / 2 * angles) if self.drift.any() else matrices


class CoefficientTable:
    """Multiplies out chains of one-qubit gates and adds up phases, for all rows at once.

    Rows are the last axis inside this class, so that NumPy's loops are long.
    """

    def __init__(self, chains: Sequence[Chain], sums: Sequence[Sum], num_slots: int) -> None:
        self._num_slots = num_slots
        self._upload: Callable[[Any], Any] = np.asarray
        self._derived: dict[Expr, int] = {}
        self._fixed = np.empty((len(chains), 2, 2), dtype=complex)
        by_depth: dict[int, list[_Link]] = {}
        for index, chain in enumerate(chains):
            for depth, link in enumerate(self._link_up(index, chain)):
                by_depth.setdefault(depth, []).append(link)
        self._links = [_stacked(links) for links in by_depth.values()]
        self.varying_matrices = np.array([any(isinstance(a, Expr) for _, a in chain) for chain in chains], dtype=bool)
        self.real_matrices = ~np.asarray(self._fixed.imag.any(axis=(1, 2)))
        for links in self._links:
            self.real_matrices[links.chain] &= ~(links.even.imag.any((1, 2, 3)) | links.odd.imag.any((1, 2, 3)))
            self.real_matrices[links.chain] &= links.drift.ravel() == 0

        self._offsets = np.array([[sum(a * f for a, f in parts if not isinstance(a, Expr))] for parts in sums])
        cells = [(f, t, self._column(a)) for t, parts in enumerate(sums) for a, f in parts if isinstance(a, Expr)]
        shape = len(sums), num_slots + len(self._derived)
        self._sums = sparse_matrix(cells, shape)
        self.varying_phases = np.array([any(isinstance(a, Expr) for a, _ in parts) for parts in sums], dtype=bool)
        self._derive = AngleTable(list(self._derived))
        self.row_bytes = 256 * len(chains) + 48 * len(sums) + 16 * shape[1]
        """The memory that one row needs while its coefficients are worked out."""

    def moved(self, upload: Callable[[Any], Any]) -> "CoefficientTable":
        """A copy whose ``evaluate`` works on the device that ``upload`` sends arrays to."""
        table = copy.copy(self)
        table._upload, table._links = upload, [_Link(*map(upload, links)) for links in self._links]
        table._fixed, table._offsets, table._sums = map(upload, (self._fixed, self._offsets, self._sums))
        return table

    def evaluate(self, angles: Floats) -> Coefficients:
        columns = self._columns(angles)
        matrices = np.empty((len(angles), *self._fixed.shape), dtype=complex, like=columns)
        matrices[:] = self._fixed
        if self._links:
            first, *later = self._links
            products = first.matrices(columns)
            for links in later:
                places = np.searchsorted(first.chain, links.chain)
                products[places] = _times(links.matrices(columns), products[places])
            matrices[:, first.chain] = products.transpose(3, 0, 1, 2)
        phases = self._sums @ columns + self._offsets if len(self._offsets) else columns[:0]
        return Coefficients(matrices, phases.T)

    def pull_back(self, angles: Floats, couplings: Complexes, phase_gradient: Floats) -> Floats:
        """The gradient in the angles of ``2 Re <bra|state>``.

        ``couplings[row, chain, a, b]`` is ``<bra| |a><b| |state>`` on the chain's qubit, just after the chain.
        """
        columns = self._columns(angles)
        gradient = self._sums.T @ phase_gradient.T
        moving = couplings.transpose(1, 2, 3, 0).copy()
        for links in reversed(self._links):
            after, matrices = moving[links.chain], links.matrices(columns)
            np.add.at(gradient, links.column, 2 * (after * links.slope).real.sum(axis=(1, 2)))
            moving[links.chain] = _times(_times(matrices.swapaxes(1, 2), after), matrices.conj())
        direct, derived = np.split(gradient.T, [self._num_slots], axis=1)
        return np.asarray(direct + self._derive.pull_back(angles, np.empty(0), derived)[0] if self._derived else direct)

    def _columns(self, angles: Floats) -> Floats:
        columns: Floats = self._upload(np.hstack([angles, self._derive.evaluate(angles)]) if self._derived else angles)
        return columns.T.copy()

    def _column(self, angle: Expr) -> int:
        """A slot's own column, or a new one for an expression that a gate's definition made."""
        if isinstance(angle, Feature):
            return angle.index
        return self._derived.setdefault(angle, self._num_slots + len(self._derived))

    def _link_up(self, index: int, chain: Chain) -> list[_Link]:
        """Split a chain at its variable rotations, and note the product of what comes before the first."""
        fixed, rotations = [_IDENTITY], []
        for kind, angle in chain:
            if isinstance(angle, Expr):
                rotations.append((kind.operator, self._column(angle)))
                fixed.append(_IDENTITY)
            else:
                fixed[-1] = kind.matrix(angle) @ fixed[-1]
        self._fixed[index] = before = fixed[0]
        links = []
        for (generator, column), after in zip(rotations, fixed[1:], strict=True):
            mean = generator.trace().real / 2
            traceless = generator - mean * _IDENTITY
            spread = np.linalg.norm(traceless[0]) or 1.0
            odd, slope = -1j / spread * after @ traceless @ before, -0.5j * after @ generator @ after.conj().T
            links.append(_Link(index, column, spread / 2, -mean / 2, after @ before, odd, slope))
            before = _IDENTITY
        return links


def sparse_matrix(cells: Sequence[tuple[float, int, int]], shape: tuple[int, int]) -> Any:
    """The matrix that adds up some values, each at a row and a column. It is dense if it is small."""
    values, places = [value for value, *_ in cells], np.array([place for _, *place in cells], np.intp).reshape(-1, 2).T
    if shape[0] * shape[1] > _MOST_DENSE_ENTRIES:
        from scipy.sparse import csr_array

        return csr_array((values, places), shape=shape, dtype=float)
    dense = np.zeros(shape)
    np.add.at(dense, tuple(places), values)
    return dense


def _stacked(links: list[_Link]) -> _Link:
    chain, column, rate, drift, *matrices = map(np.array, zip(*links, strict=True))
    return _Link(chain, column, *(x.reshape(-1, 1, 1, 1) for x in (rate, drift)), *(x[..., None] for x in matrices))


def _times(left: Complexes, right: Complexes) -> Complexes:
    """Products of the 2 x 2 matrices on axes 1 and 2; ``matmul`` is slow at this size."""
    product = left[:, :, :1] * right[:, None, 0]
    product += left[:, :, 1:] * right[:, None, 1]
    return product
