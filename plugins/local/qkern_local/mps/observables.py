"""Expectations of Pauli strings on matrix product states, and their gradients in the site tensors.

One sweep from the left carries an environment for each distinct prefix of the strings, so strings that start alike
share work. This is a matrix product operator written as a finite automaton. Environments have the axes
``(rows, prefixes, ket bond, bra bond)``, and prefix 0 is the identity.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qkern.ir import Pauli
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.ir.pauli import PAULI_MATRICES
from qkern_local.mps.chain import Chain, from_left, from_right

_LETTERS = "IXYZ"
_MATRICES = np.array([PAULI_MATRICES[letter] for letter in _LETTERS])
_LEAST_WORKSPACE = 1 << 22


class _Site(NamedTuple):
    """Prefix ``k`` after a site is prefix ``parents[k]`` before it, then the letter ``letters[k]``.

    The string ``columns[k]`` ends at the site: it is prefix ``ending[k]``, then the letter ``last[k]``.
    """

    parents: Ints
    letters: Ints
    columns: Ints
    ending: Ints
    last: Ints


class Observables:
    """Pauli strings on a chain in which qubit ``q`` is at site ``sites[q]``.

    Attributes:
        prefixes: How many environments enter each site.
    """

    def __init__(self, paulis: tuple[Pauli, ...], sites: tuple[int, ...]) -> None:
        self._count = len(paulis)
        strings = [{sites[q]: _LETTERS.index(a) for q, a in zip(p.qubits, p.letters, strict=True)} for p in paulis]
        starting: list[list[int]] = [[] for _ in sites]
        for column, string in enumerate(strings):
            starting[min(string)].append(column)
        self._sites: list[_Site] = []
        ends, begun = [max(string) for string in strings], dict[int, int]()  # the prefix of each unfinished string
        for site, columns in enumerate(starting):
            entering, begun, steps, ended = begun | dict.fromkeys(columns, 0), {}, {(0, 0): 0}, []
            for column, prefix in entering.items():
                step = prefix, strings[column].get(site, 0)
                if ends[column] == site:
                    ended.append((column, *step))
                else:
                    begun[column] = steps.setdefault(step, len(steps))
            self._sites.append(_Site(*np.array(list(steps)).T, *np.array(ended, dtype=np.intp).reshape(-1, 3).T))
        self.prefixes = [1] + [len(site.parents) for site in self._sites[:-1]]

    def measure(self, chain: Chain) -> Floats:
        """The expectations, of shape ``(rows, paulis)``. The work takes at most a few times the states' memory."""
        step = max(chain.nbytes, _LEAST_WORKSPACE) // (32 * max(self.prefixes) * chain.bond**2)
        return np.concatenate([self._sweep(part) for part in chain.split(step)])

    def _sweep(self, chain: Chain) -> Floats:
        rows, result = len(chain), np.empty((self._count, len(chain)))
        for site, closed, bras in zip(self._sites, _closed(chain), self._bras(chain), strict=True):
            if len(site.columns):
                # The reduced density matrix of the site under each prefix, indexed by the bra and then the ket.
                kets = closed.swapaxes(1, 2).reshape(rows, 2, -1)
                reduced = bras.swapaxes(2, 3).reshape(rows, -1, kets.shape[2]) @ kets.mT
                by_letter = _MATRICES.reshape(4, 4) @ reduced.reshape(-1, 4).T
                result[site.columns] = by_letter.real.reshape(4, rows, -1)[site.last, :, site.ending]
        return result.T

    def gradient(self, chain: Chain, weights: Floats) -> list[Complexes]:
        """For each site, ``G`` such that ``sum(weights * measure(chain))`` changes by ``2 Re sum(G * d tensor)``."""
        rows, all_bras, gradients = len(chain), list(self._bras(chain)), []
        # From the left, the strings that end at or before each site.
        ended = np.zeros((rows, 1, 1), dtype=complex)
        endings = []
        for site, tensor, bras in zip(self._sites, chain.tensors, all_bras, strict=True):
            operators = np.zeros((rows, bras.shape[1], 2, 2), dtype=complex)
            terms = weights[:, site.columns, None, None] * _MATRICES[site.last]
            np.add.at(operators.swapaxes(0, 1), site.ending, terms.swapaxes(0, 1))
            half = from_left(ended, tensor.conj()) + np.einsum("rpst,rpasb->ratb", operators, bras)
            ended = tensor.reshape(rows, -1, tensor.shape[3]).mT @ half.reshape(rows, -1, tensor.shape[3])
            endings.append((operators, half))
        # From the right, the strings that go on past each site: for each prefix, the sum of all that can follow it.
        following, identity = np.zeros((rows, 1, 1, 1), dtype=complex), np.ones((rows, 1, 1), dtype=complex)
        for site, tensor in zip(self._sites[::-1], chain.tensors[::-1], strict=True):
            bras, (operators, half), flat = all_bras.pop(), endings.pop(), tensor.reshape(rows, 1, tensor.shape[1], -1)
            joint = np.zeros((*bras.shape[:2], flat.shape[3], flat.shape[3]), dtype=complex)
            continued = _outer(_MATRICES[None, site.letters], following)
            np.add.at(joint.swapaxes(0, 1), site.parents, continued.swapaxes(0, 1))
            passing = (bras.reshape(*bras.shape[:3], -1) @ joint.mT).sum(axis=1)
            gradients.append(from_right(half, identity.mT) + passing.reshape(tensor.shape))
            following = flat @ (joint + _outer(operators, identity[:, None])) @ flat.conj().mT
            identity = (from_right(tensor, identity).reshape(flat.shape) @ flat.conj().mT)[:, 0]
        return gradients[::-1]

    def _bras(self, chain: Chain) -> Iterator[Complexes]:
        """At each site, the environments with the bra's tensor: ``(rows, prefixes, ket bond, value, bra bond)``."""
        rows, environments = len(chain), np.ones((len(chain), 1, 1, 1), dtype=complex)
        for site, tensor in zip(self._sites, chain.tensors, strict=True):
            _, left, _, right = tensor.shape
            bras = environments.reshape(rows, -1, left) @ tensor.conj().reshape(rows, left, -1)
            yield (bras := bras.reshape(rows, -1, left, 2, right))
            if len(site.parents) > 1 or bras.shape[1] > 1:
                bras = bras.take(site.parents, axis=1)
                for letter, prefixes in ((n, np.flatnonzero(site.letters == n)) for n in (1, 2, 3)):
                    if len(prefixes):
                        moved = bras[:, prefixes, :, :: 1 if letter == 3 else -1]
                        bras[:, prefixes] = moved * _MATRICES[letter].sum(axis=0)[:, None]
            environments = tensor.reshape(rows, 1, -1, right).mT @ bras.reshape(rows, -1, 2 * left, right)


observables = lru_cache(maxsize=32)(Observables)


def _closed(chain: Chain) -> list[Complexes]:
    """Each site's tensor with the environment of the identity on its right."""
    closed, environment = [], np.ones((len(chain), 1, 1), dtype=complex)
    for tensor in reversed(chain.tensors):
        closed.append(from_right(tensor, environment))
        flat = len(chain), tensor.shape[1], -1
        environment = closed[-1].reshape(flat) @ tensor.reshape(flat).conj().mT
    return closed[::-1]


def _outer(operators: Complexes, environments: Complexes) -> Complexes:
    """One matrix for each prefix, from the ket's value and bond to the bra's."""
    product = operators.mT[:, :, :, None, :, None] * environments[:, :, None, :, None, :]
    return product.reshape(*product.shape[:2], 2 * environments.shape[2], -1)
