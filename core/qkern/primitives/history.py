"""Simulated shots of a matrix of overlaps, remembered without storing a count.

A draw follows from the seed, the two rows and the shots that came before it. So it is enough to remember which rows
each earlier call had and how many shots it asked for, and to draw those again. That takes memory for rows, not entries,
and gives the same counts as a journal would hold.
"""

from collections import defaultdict
from itertools import permutations
from typing import NamedTuple

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.runtime import Plan
from qkern.runtime.journal.index import Positions


class _Call(NamedTuple):
    left: Ints
    right: Ints
    shots: int | Ints

    def asked(self, left: Ints, right: Ints) -> Ints:
        """The shots that this call asked for in each cell of a matrix of other rows; 0 where it lacked the pair."""
        shots = np.broadcast_to(self.shots, (len(self.left), len(self.right)))
        rows, columns, found = Positions(self.left), Positions(self.right), []
        for first, second in (left, right), (right, left):
            i, j = rows.find(first), columns.find(second)
            found.append(
                np.outer(i >= 0, j >= 0) * (self.shots if isinstance(self.shots, int) else shots[np.ix_(i, j)])
            )
        return np.asarray(np.maximum(found[0], found[1].T))


class DrawHistory:
    """The calls that drew shots for one template under one seed. Rows are given by their hashes."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._calls: list[_Call] = []
        self._calls_with: defaultdict[int, list[int]] = defaultdict(list)

    def plan(self, left: Ints, right: Ints, shots: int | Ints, num_pairs: int) -> Plan:
        """What a call adds to the earlier ones, counting each of its ``num_pairs`` distinct pairs once."""
        earlier = self._earlier(left, right)
        if not earlier and isinstance(shots, int):
            return Plan(num_pairs, num_pairs, num_pairs * shots, int(num_pairs > 0))
        (left, rows), (right, columns) = np.unique(left, return_index=True), np.unique(right, return_index=True)
        more = np.zeros((len(left), len(right)), np.int64) + (
            shots if isinstance(shots, int) else shots[np.ix_(rows, columns)]
        )
        wanted = more.copy()
        for call in earlier:
            np.minimum(more, wanted - call.asked(left, right), out=more)
        mirrored = np.outer(np.isin(left, right), np.isin(right, left)) & (left[:, None] >= right)
        fresh = more[(more > 0) & ~mirrored]
        return Plan(num_pairs, len(fresh), int(fresh.sum()), int(len(fresh) > 0), reused_entries=num_pairs - len(fresh))

    def draw(
        self, exact: Floats, left: Ints, right: Ints, shots: int | Ints, symmetric: bool
    ) -> tuple[Floats, int | Ints]:
        """The frequency of each entry and the shots behind it. ``exact`` may be overwritten."""
        from qkern.primitives.draws import draw_matrix, draw_pairs

        calls = [*self._earlier(left, right), _Call(left, right, shots)]
        if not any(all(map(np.array_equal, call, calls[-1])) for call in calls[:-1]):
            for row in {*left.tolist(), *right.tolist()}:
                self._calls_with[row].append(len(self._calls))
            self._calls.append(calls[-1])
        if isinstance(shots, int) and all(np.array_equal(call.shots, shots) for call in calls):
            draw_matrix(exact, left, right, symmetric, shots, self._seed)
            return exact, shots
        hits, held = np.zeros((2, *exact.shape), dtype=np.int64)
        for call in calls:
            more = call.asked(left, right) - held
            i, j = cells = np.nonzero(more > 0)
            hits[cells] += draw_pairs(
                exact[cells], np.stack([left[i], right[j]], 1), more[cells], held[cells], self._seed
            )
            held[cells] += more[cells]
        return np.where(left[:, None] == right, 1, hits / np.maximum(held, 1)), held

    def _earlier(self, left: Ints, right: Ints) -> list[_Call]:
        """The calls that had a row of each side, oldest first."""
        if not self._calls:
            return []
        # Training rows are in every earlier prediction, so the search starts from the side that is in fewer calls.
        sides = [
            ([self._calls_with.get(row, ()) for row in one.tolist()], other)
            for one, other in permutations((left, right))
        ]
        numbers, other = min(sides, key=lambda side: sum(map(len, side[0])))
        calls = (self._calls[number] for number in sorted(set().union(*numbers)))
        return [call for call in calls if np.isin(other, np.concatenate([call.left, call.right])).any()]
