"""Plans for contracting a tensor network whose indices take two values and may join any number of tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heapify, heappop, heappush
from random import Random
from typing import TypeAlias

Axes: TypeAlias = tuple[int, ...]
"""The indices of a tensor. The first is the highest bit of an entry's position."""

# What starting a step costs, in multiplications.
_STEP_OVERHEAD = 8
# Another order is tried for each this many multiplications per index, up to a number of trials.
_WORK_PER_TRIAL = 1000
_MOST_TRIALS = 12


@dataclass(frozen=True, eq=False)
class Contraction:
    """Steps that each multiply two tensors and sum over the indices that their result lacks.

    Attributes:
        axes: The indices of the inputs, then of each step's result.
        steps: The two operands of each step.
        outputs: The tensors that are wanted.
    """

    axes: list[Axes]
    steps: list[tuple[int, int]]
    outputs: list[int]

    @property
    def num_inputs(self) -> int:
        return len(self.axes) - len(self.steps)

    @cached_property
    def sizes(self) -> list[int]:
        """The multiplications of each step."""
        return [1 << len({*self.axes[left], *self.axes[right]}) for left, right in self.steps]

    @property
    def work(self) -> int:
        """The cost in multiplications."""
        return sum(self.sizes) + _STEP_OVERHEAD * len(self.steps)

    @cached_property
    def layout(self) -> tuple[list[int], int]:
        """Where each tensor starts in a buffer, inputs first and in order, and the length of the buffer."""
        last_use = {operand: step for step, pair in enumerate(self.steps) for operand in pair}
        last_use.update(dict.fromkeys(self.outputs, -1))
        free: dict[int, list[int]] = {}
        starts, length = [], 0
        for step, axes in enumerate(self.axes, -self.num_inputs):
            if free.get(len(axes)):
                starts.append(free[len(axes)].pop())
            else:
                starts.append(length)
                length += 1 << len(axes)
            for operand in self.steps[step] if step >= 0 else ():
                if last_use[operand] == step:
                    free.setdefault(len(self.axes[operand]), []).append(starts[operand])
        return starts, length

    def adjoint(self, wanted: Sequence[int]) -> "Contraction":
        """The derivatives in the ``wanted`` inputs of the result, weighted by one more input (reverse mode)."""
        count = self.num_inputs
        axes = [*self.axes[:count], self.axes[-1], *self.axes[count:-1]]
        forward = [(left + (left >= count), right + (right >= count)) for left, right in self.steps]
        needed = set(wanted)
        for result, pair in enumerate(forward, count + 1):
            if not needed.isdisjoint(pair):
                needed.add(result)
        steps, slopes = forward[:-1], {len(axes): count}
        for result, pair in reversed(list(enumerate(forward, count + 1))):
            for operand, other in pair, pair[::-1]:
                if operand in needed:
                    steps.append((slopes[result], other))
                    slopes[operand] = len(axes)
                    axes.append(axes[operand])
        return Contraction(axes, steps, [slopes[tensor] for tensor in wanted])


def plan(tensors: Sequence[Axes], result: Axes, widest: int) -> Contraction | None:
    """A cheap way to sum the product of the tensors over all but ``result``, with at most ``widest`` indices at once.

    Costlier networks get more trials. These are seeded, so a network always has the same plan.
    """
    masks, kept, rng = [sum(1 << index for index in axes) for axes in tensors], _mask(result), Random(0)
    neighbours: dict[int, int] = {}
    for axes, mask in zip(tensors, masks, strict=True):
        for index in axes:
            neighbours[index] = neighbours.get(index, 0) | mask
    best: tuple[int, list[int]] | None = None
    for trial in range(_MOST_TRIALS):
        found = _elimination_order(dict(neighbours), kept, widest + 2, rng, 0.6 if trial else 0.0)
        best = min(filter(None, [best, found]), default=None)
        if best is None or best[0] < (trial + 1) * _WORK_PER_TRIAL * len(neighbours):
            break
    if best is None:
        return None
    contraction = _pairwise(tensors, masks, result, best[1])
    return contraction if max(map(len, contraction.axes)) <= widest else None


def _elimination_order(
    neighbours: dict[int, int], kept: int, widest: int, rng: Random, noise: float
) -> tuple[int, list[int]] | None:
    """The work and the order of summing the indices one by one, by the min-fill heuristic with random noise."""
    weights = {index: 1 + noise * rng.random() for index in neighbours if not kept >> index & 1}

    def score(index: int) -> tuple[float, int, int]:
        around = neighbours[index]
        degree = around.bit_count()
        if degree > widest + 1:
            return float("inf"), degree, -index
        return (
            weights[index] * sum([(around & ~neighbours[other]).bit_count() for other in _bits(around)]),
            degree,
            -index,
        )

    scores = {index: score(index) for index in weights}
    queue, order, work = list(scores.values()), [], 0
    heapify(queue)
    while scores:
        entry = heappop(queue)
        if scores.get(index := -entry[2]) != entry:
            continue
        if entry[1] > widest + 1:
            return None
        del scores[index]
        order.append(index)
        work += 1 << entry[1]
        around = neighbours.pop(index) ^ 1 << index
        others = list(_bits(around))
        for other in others:
            neighbours[other] = (neighbours[other] | around) ^ 1 << index
        for other in others:
            if other in scores:
                scores[other] = score(other)
                heappush(queue, scores[other])
    return work, order


def _pairwise(tensors: Sequence[Axes], masks: list[int], result: Axes, order: list[int]) -> Contraction:
    """For each index in turn, multiply its tensors: the smallest with the one that it widens least."""
    axes, masks, steps = list(tensors), list(masks), []
    holders: dict[int, set[int]] = {}
    for number, indices in enumerate(tensors):
        for index in indices:
            holders.setdefault(index, set()).add(number)
    live = set(range(len(tensors)))

    def multiply(group: list[int]) -> None:
        while len(group) > 1:
            group.remove(left := min(group, key=lambda tensor: len(axes[tensor])))
            group.remove(right := min(group, key=lambda tensor: (masks[tensor] | masks[left]).bit_count()))
            product, remaining = len(axes), []
            for index in sorted({*axes[left], *axes[right]}):
                holders[index] -= {left, right}
                if holders[index] or index in result:
                    holders[index].add(product)
                    remaining.append(index)
            axes.append(tuple(remaining))
            masks.append(_mask(remaining))
            steps.append((left, right))
            group.append(product)
            live.symmetric_difference_update((left, right, product))

    for index in order:
        multiply(sorted(holders[index]))
    multiply(sorted(live))
    axes[-1] = result
    return Contraction(axes, steps, [len(axes) - 1])


def _mask(indices: Sequence[int]) -> int:
    return sum([1 << index for index in indices])


def _bits(mask: int) -> Iterator[int]:
    while mask:
        index = mask.bit_length() - 1
        mask ^= 1 << index
        yield index
