"""Beam search for short parity networks on a few wires.

A state lists, for each parity that is still wanted, the wires whose sum it now is. A parity is visited when that is
one wire, and the search ends when none is left and each output is on a wire of its own.
"""

from functools import cache, lru_cache

import numpy as np

from qkern.ir.arrays import Ints

MAX_WIRES = 12
_BEAM = 64


@lru_cache(maxsize=4096)
def search(
    width: int,
    moves: tuple[tuple[int, int], ...],
    parities: tuple[int, ...],
    outputs: tuple[int, ...],
    limit: int,
    slack: int,
) -> list[list[tuple[int, int]]]:
    """Networks of at most ``limit`` CX gates from ``moves``, and at most ``slack`` more than the shortest found."""
    following, scores, unfinished = _tables(width, moves)
    states: np.ndarray = np.array([[*parities, *(output + 2**width for output in outputs)]], dtype=np.intp)
    weights = _hash_weights(states.shape[1])
    seen = set((states @ weights).tolist())
    history: list[Ints] = []
    found: list[list[tuple[int, int]]] = []
    while len(history) < limit and len(states):
        ranked = scores.take(states.T, axis=0).sum(axis=0).argsort(axis=None, kind="stable")[: 4 * _BEAM]
        parents, chosen = np.divmod(ranked, len(moves))
        states = following.take(states.take(parents, axis=0) * len(moves) + chosen[:, None])
        kept = []
        for index, key in enumerate((states @ weights).tolist()):
            if key not in seen:
                seen.add(key)
                kept.append(index)
                if len(kept) == _BEAM:
                    break
        places = np.array(kept, dtype=np.intp)
        states = states.take(places, axis=0)
        history.append(ranked[places])
        for index in (~unfinished.take(states).any(axis=1)).nonzero()[0].tolist():
            found.append(_traced(history, index, moves))
            limit = min(limit, len(history) + slack)
    return found


@cache
def _hash_weights(size: int) -> Ints:
    """Random weights whose product with a state is its hash."""
    return np.random.default_rng(0).integers(2**40, size=size)


def _traced(history: list[Ints], index: int, moves: tuple[tuple[int, int], ...]) -> list[tuple[int, int]]:
    gates = []
    for choices in reversed(history):
        index, move = divmod(int(choices[index]), len(moves))
        gates.append(moves[move])
    return gates[::-1]


@lru_cache(maxsize=16)
def _tables(width: int, moves: tuple[tuple[int, int], ...]) -> tuple[Ints, np.ndarray, np.ndarray]:
    """For each set of wires: the set after each move, the score after each move, and whether it has several wires.

    The first ``2**width`` rows treat the set as a wanted parity, and the others as an output.
    """
    masks = np.arange(2**width, dtype=np.int32)
    sizes = np.bitwise_count(masks).astype(np.int32)
    controls, targets = np.array(moves, dtype=np.int32).T
    moved = masks[:, None] ^ (masks[:, None] >> targets & 1) << controls
    following = np.concatenate([np.where(moved & moved - 1, moved, 0), moved + 2**width])
    # Alone, a parity takes one CX for each edge of the smallest tree that joins its wires, and one for each gap.
    cost = np.maximum(2 * _tree_sizes(width, moves) - sizes - 1, 0)
    # The score favours finishing parities over nearing them, and leaves the outputs mostly for last.
    worth = np.concatenate([np.where(cost, 1 + cost**0.6, 0), 0.15 * cost**0.6])
    return following, (100 * worth).round().astype(np.int32)[following], np.tile(cost > 0, 2)


def _tree_sizes(width: int, moves: tuple[tuple[int, int], ...]) -> Ints:
    """For each set of wires, the size of the smallest connected set that holds it."""
    masks = np.arange(2**width)
    around = masks.copy()
    for a, b in moves:
        around |= (masks >> a & 1) << b
    reached = masks & -masks
    for _ in range(width):
        reached = around[reached] & masks
    sizes: Ints = np.where(reached == masks, np.bitwise_count(masks), width).astype(np.int64)
    for wire in range(width):
        sizes = np.minimum(sizes, sizes[masks | 1 << wire])
    return sizes
