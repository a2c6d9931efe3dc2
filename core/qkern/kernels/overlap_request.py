"""The requests that measure a matrix of overlaps: by compiled circuits, or by draws from exact values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from qkern.backend import Backend, Counts
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.mitigation import screen_references
from qkern.kernels.pairs import Pairs
from qkern.runtime import Layout, Request, row_hashes
from qkern.runtime.layout import digest

if TYPE_CHECKING:
    from qkern.compile import Packing

NUM_REFERENCES = 2


@lru_cache(maxsize=32)
def overlap_layout(template: Template, backend: Backend, packing: Packing, keep_outcomes: bool) -> Layout:
    """``U(x)`` then the inverse of ``U(y)``, compiled. Its inputs are the angles of ``x``, then those of ``y``."""
    from qkern.compile import compile_overlap

    placements = compile_overlap(template, backend, packing, keep_outcomes=keep_outcomes)
    return Layout(placements, 2 * template.num_slots, backend.target)


def circuit_request(
    subject: str, layout: Layout, pairs: Pairs, shots: int | Ints, references: int, bit_flips: int
) -> Request:
    """Run a circuit for each pair, after ``references`` self-overlaps of fixed rows that belong to no sample."""
    slots = pairs.rows.shape[1]
    # Multiples of the golden angle are spread evenly and do not depend on a random number generator's version.
    fixed = (np.arange(1, references * slots + 1) * np.pi * (3 - np.sqrt(5)) % (2 * np.pi)).reshape(references, slots)
    fixed_items = np.repeat(len(pairs.rows) + np.arange(references), 2).reshape(references, 2)
    if not isinstance(shots, int):
        shots = np.concatenate([np.full(references, shots.max(initial=1)), shots])
    return Request(
        subject,
        np.concatenate([pairs.rows, fixed]),
        references + pairs.size,
        lambda: np.concatenate([fixed_items, pairs.items()]),
        shots,
        layout,
        references=references,
        screen=partial(screen_references, num_references=references, bit_flips=bit_flips) if references else None,
        among=lambda candidates: np.concatenate([fixed_items, pairs.among(candidates)]),
    )


def drawn_request(
    template: Template, pairs: Pairs, shots: int | Ints, exact: Callable[[], Floats], seed: int
) -> Request:
    """Draw each pair's counts from the matrix ``exact()``: on a noiseless simulator, the circuit's own statistics."""

    @cache
    def probabilities() -> tuple[Floats, Ints]:
        values = np.empty(pairs.size + 1)
        values[pairs.cells] = exact()
        return values, row_hashes(pairs.rows)

    def draw(items: Ints, more: int, held: Ints) -> Counts:
        from qkern.kernels.draws import draw_pairs

        values, hashes = probabilities()
        hits = draw_pairs(values[pairs.locate(items[:, 0], items[:, 1])], hashes[items], more, held, seed)
        return Counts.from_table(np.stack([hits, more - hits], axis=1))

    subject = digest("drawn overlap", template.digest)
    return Request(subject, pairs.rows, pairs.size, pairs.items, shots, None, draw, among=pairs.among)
