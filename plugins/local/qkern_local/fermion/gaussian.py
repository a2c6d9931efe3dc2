"""The all-zero state as a Gaussian state of Majorana modes, and observables as Pfaffians.

The state pairs some modes, whose product then has a definite value, and leaves the others maximally mixed. The circuit
rotates the modes by an orthogonal matrix. An observable is a product of modes, times an operator that the circuit
leaves alone and that may stand for some unpaired modes. Wick's theorem gives its expectation as a Pfaffian.

All signs come from one Gaussian elimination. Each axis is placed beside the complex conjugate of its product of modes,
written on extra qubits by the Jordan-Wigner transformation, so that all these strings commute. A product of them that
flips none of the circuit's qubits has as its phase the expectation of the modes that it holds.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from qkern.ir.arrays import Bools, Floats, Ints
from qkern_local.clifford.tableau import Packed, unpack
from qkern_local.fermion.modes import Modes, find_modes

# The search holds a byte for each pair of a mode and a string.
_SEARCH_BYTES = 1 << 29
_kernel = njit(cache=True, nogil=True, no_cfunc_wrapper=True, error_model="numpy", fastmath={"contract"})


class Gaussian(NamedTuple):
    """What the rows have in common whose axes and observables are the same strings, up to signs."""

    edges: Ints
    """The two modes of each rotation."""
    axis_phases: Ints
    """The phase at which each rotation's axis is ``i`` times the product of its modes."""
    initial: Floats
    """Columns of an identity matrix: each pair's first mode times its sign, their second modes, then the unpaired."""
    num_pairs: int
    minors: Bools
    """``[observable, index]``: the part of the bordered covariance matrix whose Pfaffian is the expectation."""
    observable_phases: Ints
    """The phase at which each observable has its Pfaffian as its expectation."""
    vanishing: Bools

    @property
    def seconds(self) -> float:
        """The time that one row takes."""
        modes, sizes = len(self.initial), self.minors.sum(axis=1, dtype=float)
        rotating = len(self.edges) * (3e-8 + 3e-10 * modes) + 2e-9 * modes**2 + 3e-11 * modes**3
        return float(1e-4 + rotating + 1e-9 * self.minors.size + (3e-9 * sizes**2 + 4e-11 * sizes**3).sum())

    def expectations(self, axes: Packed, angles: Floats, observables: Packed) -> Floats:
        """The values for one row, from its own signed strings and the angles of its rotations."""
        rotated = self.initial.copy()
        rotate(rotated, self.edges, angles * _signs(axes.phases - self.axis_phases))
        values = pfaffians(_bordered(rotated, self.num_pairs), self.minors)
        return np.where(self.vanishing, 0.0, values * _signs(observables.phases - self.observable_phases))


def find_gaussian(axes: Packed, observables: Packed, width: int) -> Gaussian | None:
    """The free-fermion form of rotations and observables that act on the all-zero state, if they have one."""
    as_bytes = axes.words.view(f"V{8 * axes.words.shape[1]}").ravel()
    _, first, number = np.unique(as_bytes, return_index=True, return_inverse=True)
    strings = Packed(*(np.concatenate([own[first], rest]) for own, rest in zip(axes, observables, strict=True)))
    # A component of three modes takes one qubit, and larger ones take more for each mode.
    most_modes = min(3 * width, _SEARCH_BYTES // (1 + len(strings.words)))
    if (modes := find_modes(strings, len(first), most_modes)) is None:
        return None
    reduced, held, pivots = _reduced(strings, modes, modes.monomials)
    definite = np.flatnonzero(pivots >= 0)
    if (pairs := _pairs(held[definite])) is None:
        return None
    monomials, joining = _with_whole_pairs(modes, pairs, held[len(first) :])
    # The state is Gaussian if all products of pairs are definite, apart from those that are odd in some component.
    if len(definite) != len(pairs) - joining:
        return None
    unpaired = np.setdiff1d(range(len(modes.components)), pairs)
    initial = np.eye(len(modes.components))[:, [*pairs.T.ravel(), *unpaired]].copy()
    covariance = _bordered(initial, len(pairs))
    # No later product holds the pivot of an earlier one, so the sign of that pair can mend the earlier one alone.
    for row in definite[::-1]:
        if _wick_phases(covariance, held[row : row + 1], unpaired)[0] != reduced.phases[row]:
            pair = np.flatnonzero((pairs == pivots[row]).any(axis=1))[0]
            initial[:, pair] *= -1
            covariance[pairs[pair], pairs[pair, ::-1]] *= -1
    reduced, held, _ = _reduced(strings, modes, monomials)
    held, rest = held[len(first) :], Packed(*(part[len(first) :] for part in reduced))
    vanishing = modes.vanishing | rest.x[:, : axes.x.shape[1]].any(axis=1)
    minors = np.hstack([monomials, held[:, unpaired]]) & ~vanishing[:, None]
    missing = rest.phases - _wick_phases(covariance, held & ~vanishing[:, None], unpaired) - minors.sum(axis=1) // 2
    # An edge outside the tree is reduced to the value of its cycle.
    axis_phases = axes.phases[first] - np.where(modes.in_tree, 0, reduced.phases[: len(first)])
    return Gaussian(
        modes.edges[number], axis_phases[number], initial, len(pairs), minors, observables.phases - missing, vanishing
    )


def _reduced(strings: Packed, modes: Modes, monomials: Bools) -> tuple[Packed, Bools, Ints]:
    """The axes and observables beside their modes, after elimination, with the modes that each then holds.

    The last result has, for each axis, the mode that is its pivot, or a negative number if it has none among the modes.
    """
    count, physical = len(modes.edges), strings.x.shape[1]
    held = np.vstack([np.zeros((count, monomials.shape[1]), dtype=bool), monomials])
    held[np.arange(count)[:, None], modes.edges] = True
    # Each mode flips its own extra qubit, and changes the sign of all lower ones.
    joined = strings.beside(Packed.of(held, np.logical_xor.accumulate(held[:, ::-1], axis=1)[:, ::-1] ^ held))
    joined.phases[:count] += 3
    order = np.concatenate([np.argsort(~modes.in_tree, kind="stable"), np.arange(count, len(held))])
    ordered, back = Packed(joined.words[order], joined.phases[order] & 3), np.argsort(order)
    pivots = ordered.eliminate(count)[back[:count]] - 64 * physical
    reduced = Packed(ordered.words[back], ordered.phases[back])
    return reduced, unpack(reduced.x[:, physical:], held.shape[1]), pivots


def _pairs(definite: Bools) -> Ints | None:
    """Pairs of modes that are together in every product with a definite value, or ``None`` if a mode is left over."""
    together: dict[bytes, list[int]] = {}
    for mode in np.flatnonzero(definite.any(axis=0)).tolist():
        together.setdefault(definite[:, mode].tobytes(), []).append(mode)
    if any(len(group) % 2 for group in together.values()):
        return None
    return np.vstack([np.empty((0, 2), int), *(np.reshape(group, (2, -1)).T for group in together.values())])


def _with_whole_pairs(modes: Modes, pairs: Ints, held: Bools) -> tuple[Bools, int]:
    """The shortest monomials that reduce to whole pairs, and how many pairs it takes to join up the components.

    A monomial may be replaced by its complement in any component, which does the same to the modes that it reduces to.
    """
    monomials, held, clusters = modes.monomials.copy(), held.copy(), modes.components.copy()
    for first, second in pairs.tolist():
        if clusters[first] != clusters[second]:
            members = clusters == clusters[second]
            flipped = (held[:, first] ^ held[:, second])[:, None] & members
            monomials, held, clusters[members] = monomials ^ flipped, held ^ flipped, clusters[first]
    for cluster in (remaining := np.unique(clusters)):
        members = clusters == cluster
        monomials[:, members] ^= 2 * monomials[:, members].sum(axis=1, keepdims=True) > members.sum()
    return monomials, len(np.unique(modes.components)) - len(remaining)


def _bordered(rotated: Floats, num_pairs: int) -> Floats:
    """The covariance matrix of the modes, bordered by their parts along the initially unpaired modes."""
    size, border = len(rotated), rotated[:, 2 * num_pairs :]
    half = np.zeros((size + border.shape[1],) * 2)
    half[:size, :size], half[:size, size:] = rotated[:, :num_pairs] @ rotated[:, num_pairs : 2 * num_pairs].T, border
    return half - half.T


def _wick_phases(covariance: Floats, held: Bools, unpaired: Ints) -> Ints:
    """The power of ``i`` that Wick's theorem gives to products of whole pairs and unpaired modes, at the start."""
    minors = np.hstack([held, held[:, unpaired]])
    return np.asarray((2 * (pfaffians(covariance, minors) < 0) - minors.sum(axis=1) // 2) & 3)


def _signs(phases: Ints) -> Ints:
    return 1 - (phases & 2)


@_kernel
def rotate(matrix: Any, edges: Any, angles: Any) -> None:
    """Turn the two rows of each edge into each other by its angle."""
    for step in range(len(angles)):
        first, second = matrix[edges[step, 0]], matrix[edges[step, 1]]
        cosine, sine = np.cos(angles[step]), np.sin(angles[step])
        for column in range(len(first)):
            one, other = first[column], second[column]
            first[column], second[column] = cosine * one + sine * other, cosine * other - sine * one


@_kernel
def pfaffians(matrix: Any, minors: Any) -> Any:
    """The Pfaffians of principal minors of an antisymmetric matrix, by Parlett-Reid elimination with pivoting.

    Only the lower triangle is kept, and its last two rows are eliminated at each step.
    """
    values, chosen, work = np.ones(len(minors)), np.empty(len(matrix), np.uint64), np.empty_like(matrix)
    for minor in range(len(minors)):
        size = 0
        for index in range(len(matrix)):
            chosen[size] = index
            size += minors[minor, index]
        for row in range(np.uint64(size)):
            for column in range(row):
                work[row, column] = matrix[chosen[row], chosen[column]]
        for last in range(size - 1, 0, -2):
            partner, best = last - 1, 0
            for column in range(last):
                best = column if abs(work[last, column]) > abs(work[last, best]) else best
            values[minor] *= -work[last, best] if best == partner else work[last, best]
            if values[minor] == 0:
                break
            if best != partner:
                work[last, best], work[last, partner] = work[last, partner], work[last, best]
                for other in range(best):
                    work[best, other], work[partner, other] = work[partner, other], work[best, other]
                for other in range(best + 1, partner):
                    work[other, best], work[partner, other] = -work[partner, other], -work[other, best]
                work[partner, best] *= -1
            top, bottom, scale = np.uint64(partner), np.uint64(last), 1 / work[last, partner]
            for row in range(top):
                of_top, of_bottom = scale * work[top, row], scale * work[bottom, row]
                for column in range(row if of_top or of_bottom else np.uint64(0)):
                    work[row, column] += of_top * work[bottom, column] - of_bottom * work[top, column]
    return values
