"""Steps as flat integer instructions for the compiled interpreter, in sweeps that fit the first-level cache.

An instruction is a row of ``code``; ranges in it point into ``data``.

- ``SWEEP, end, block``: run the instructions before ``end`` on each block, which is a tile of the qubits in that mask.
- ``LOOP, start, times``: go back to ``start`` until it has run that often.

Within a sweep:

- ``PRODUCT``, a range: each qubit's matrix.
- ``PHASES``, three ranges: seeds; terms as ``seed, lanes, mask, phase``; doublings as ``seed, size, seeded``.
- ``GATE, controls, lanes, matrix, target bit``, where ``lanes`` holds the controls within a vector.
- ``CONTROLLED_PHASE, controls, lanes, phase``.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from qkern.ir.arrays import Ints
from qkern_local.statevector.passes import Pass, passes
from qkern_local.statevector.steps import Phases, Product, Repeat, Step

SWEEP, LOOP, PRODUCT, PHASES, GATE, CONTROLLED_PHASE = range(6)

_FIELDS = 5
# A block of 2**8 vectors takes 32 KiB, which fits the first-level cache.
_VECTOR_QUBITS_IN_BLOCK = 8
# The masks of lanes are made for the 16 of single precision. Double precision reads the first 8.
_MOST_LANES = 16
ALL_LANES = (1 << _MOST_LANES) - 1
_ODD_LANES = [sum(((k & mask).bit_count() & 1) << k for k in range(_MOST_LANES)) for mask in range(_MOST_LANES)]
_SELECTED_LANES = [sum(1 << k for k in range(_MOST_LANES) if k & mask == mask) for mask in range(_MOST_LANES)]


def split_controls(controls: int, lane_qubits: int) -> tuple[int, int]:
    """The controls that select vectors, and one bit for each lane that the others select."""
    within = controls % (1 << lane_qubits)
    return controls - within, _SELECTED_LANES[within]


def pauli_instructions(masks: Ints) -> Ints:
    """Rows of ``flips, signs, lanes``, where ``lanes`` has a bit for each lane that the signs negate."""
    return np.column_stack([masks, np.take(_ODD_LANES, masks[:, 1] % _MOST_LANES)])


class Instructions:
    """The ``code`` and ``data`` that run ``steps`` whose targets are among the first ``width`` qubits.

    A vector holds the amplitudes of ``lane_qubits`` qubits, and a block those of ``bits`` qubits. Phase terms
    from ``first_controlled`` on apply where all the bits of their mask are set, and not by its parity.
    """

    def __init__(self, width: int, steps: Sequence[Step], lane_qubits: int, first_controlled: int) -> None:
        self.bits, self._low = min(width, lane_qubits + _VECTOR_QUBITS_IN_BLOCK), lane_qubits
        self._first_controlled = first_controlled
        self._code: list[list[int]] = []
        self._data: list[int] = []
        self._tables: dict[Phases, list[int]] = {}
        self._add(passes(steps, width, self.bits, lane_qubits))
        self.code = np.array([row + [0] * (_FIELDS - len(row)) for row in self._code], dtype=np.int64)
        self.data = np.array(self._data, dtype=np.int64)

    def _add(self, sweeps: Iterable[Pass | Repeat[Pass]]) -> None:
        for sweep in sweeps:
            first = len(self._code)
            if isinstance(sweep, Repeat):
                self._add(sweep.steps)
                self._code.append([LOOP, first, sweep.times])
                continue
            body = []
            for step in sweep.steps:
                if isinstance(step, Product):
                    unused = [0] * (self._low - len(step.matrices))
                    body.append([PRODUCT, *self._ranges([*map(_place, step.matrices), *unused])])
                elif isinstance(step, Phases):
                    body += self._phases(step)
                else:
                    controls = split_controls(step.controls, self._low)
                    gates = zip(step.qubits, step.matrices, strict=True)
                    body += ([GATE, *controls, _place(matrix), 1 << qubit] for qubit, matrix in gates)
            self._code += [[SWEEP, first + 1 + len(body), sweep.tile], *body]

    def _phases(self, step: Phases) -> Iterator[list[int]]:
        on_parities = []
        for mask, term in zip(step.masks, step.terms, strict=True):
            if term < self._first_controlled:
                on_parities.append((mask, term))
            else:
                yield [CONTROLLED_PHASE, *split_controls(mask, self._low), term]
        if on_parities:
            if step not in self._tables:
                self._tables[step] = self._ranges(*self._doubling(on_parities))
            yield [PHASES, *self._tables[step]]

    def _doubling(self, phases: list[tuple[int, int]]) -> tuple[list[int], list[int], list[int]]:
        """The tables for ``kernels._phase_table``, a fast Walsh-Hadamard transform with products in place of sums.

        A seed is a place in the block's table of factors that holds something before the transform. Each term is
        multiplied into the seed whose index is the term's mask, restricted to the block. A doubling is one butterfly
        stage over the ``size`` entries after a seed; where its upper half holds no seed, it is a plain copy.
        """
        seeds, terms, doublings = {0}, [], []
        for mask, term in phases:
            seed = mask % (1 << self.bits) & -(1 << self._low)
            terms += [seed, _ODD_LANES[mask % _MOST_LANES], mask, term]
            while seed:
                seeds.add(seed)
                seed &= seed - 1
        ordered = sorted(seeds)
        for size in (1 << qubit for qubit in range(self._low, self.bits)):
            doublings += [n for seed in ordered if not seed % (2 * size) for n in (seed, size, seed + size in seeds)]
        return ordered, terms, doublings

    def _ranges(self, *parts: Iterable[int]) -> list[int]:
        bounds = [len(self._data)]
        for part in parts:
            self._data.extend(part)
            bounds.append(len(self._data))
        return bounds


def _place(matrix: int) -> int:
    """Where a matrix starts in a row of flattened matrices that opens with the identity."""
    return 4 * (matrix + 1)
