"""Plans for contracting a tensor network whose indices take two values and may join any number of tensors."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heapify, heappop, heappush
from typing import TypeAlias

import numpy as np

from qkern.ir.arrays import Ints
from qkern.numerics.masks import mask_of, members

Axes: TypeAlias = tuple[int, ...]
"""The indices of a tensor. The first is the highest bit of an entry's position."""

# What starting a step costs, in multiplications.
_STEP_OVERHEAD = 8
# One more elimination order is tried for every this many multiplications per index.
_WORK_PER_TRIAL = 1000
# No other order is tried if one gets too wide with this many times the widest tensor's indices still to sum.
_HOPELESS = 30
# Variants of the min-fill heuristic: the power of an index's degree that divides its fill, and the weight of its rank.
_HEURISTICS = ((1, 0.25), (0, 0.0), (1, 0.75), (1, 0.0), (1, 0.5), (0, 4.0))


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
    def work(self) -> int:
        """The cost in multiplications."""
        return sum(_STEP_OVERHEAD + (1 << len({*self.axes[left], *self.axes[right]})) for left, right in self.steps)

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

    @property
    def program(self) -> tuple[Ints, Ints, Ints]:
        """The steps as tables for compiled code, with all places counted in entries of the ``layout``.

        Returns:
            For each step: where its result and its two operands start, how many indices it keeps and how many it sums,
            and its first row of the strides. Then the strides of both operands along each step's kept and summed
            indices, from the lowest bit. Last, the places of the outputs' entries.
        """
        axes, (starts, _) = self.axes, self.layout
        steps: list[tuple[int, ...]] = []
        strides: list[list[int]] = []
        for result, (left, right) in enumerate(self.steps, self.num_inputs):
            kept, operands = axes[result][::-1], (axes[left][::-1], axes[right][::-1])
            summed = [index for index in operands[0] if index not in kept]
            steps.append((starts[result], starts[left], starts[right], len(kept), len(summed), len(strides)))
            strides += [
                [1 << own.index(index) if index in own else 0 for own in operands] for index in (*kept, *summed)
            ]
        outputs = [starts[tensor] + entry for tensor in self.outputs for entry in range(1 << len(axes[tensor]))]
        return np.array(steps), np.array(strides), np.array(outputs)

    def regrouped(self, entry_cost: float) -> "Contraction":
        """The same result in fewer passes over large tensors, where moving an entry costs that many multiplications.

        It turns ``(large * a) * b`` into ``large * (a * b)`` wherever that is cheaper.
        """
        axes, made = list(self.axes), dict[int, tuple[int, int]]()
        uses = Counter([*self.outputs, *(operand for pair in self.steps for operand in pair)])

        def cost(left: Axes, right: Axes, result: Axes) -> float:
            return (1 << len({*left, *right})) + entry_cost * sum(1 << len(each) for each in (left, right, result))

        for result, pair in enumerate(self.steps, self.num_inputs):
            b, middle = sorted(pair, key=lambda tensor: len(axes[tensor]))
            if middle in made and uses[middle] == 1:
                a, large = sorted(made[middle], key=lambda tensor: len(axes[tensor]))
                joined = tuple(sorted({*axes[a], *axes[b]} & {*axes[large], *axes[result]}))
                before = cost(axes[a], axes[large], axes[middle]) + cost(axes[b], axes[middle], axes[result])
                if cost(axes[a], axes[b], joined) + cost(joined, axes[large], axes[result]) < before:
                    del made[middle]
                    axes[middle], made[middle], pair = joined, (a, b), (middle, large)
            made[result] = pair
        order = [*range(self.num_inputs), *made]
        number = {tensor: place for place, tensor in enumerate(order)}
        steps = [(number[left], number[right]) for left, right in made.values()]
        return Contraction([axes[tensor] for tensor in order], steps, [number[k] for k in self.outputs])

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


def plan(tensors: Sequence[Axes], result: Axes, ranks: Sequence[int], widest: int, rival: float) -> Contraction | None:
    """A cheap way to sum the product of the tensors over all but ``result``, with at most ``widest`` indices at once.

    Args:
        ranks: For each index, a hint of how late it should be summed.
        rival: The work of another way to the result. More orders are tried only while both ways are costly.
    """
    masks, neighbours = list(map(mask_of, tensors)), defaultdict[int, int](int)
    for axes, mask in zip(tensors, masks, strict=True):
        for index in axes:
            neighbours[index] |= mask
    least, best = math.inf, None
    for trial, (power, pull) in enumerate(_HEURISTICS, 1):
        biases = {index: pull * ranks[index] for index in neighbours if index not in result}
        work, order = _elimination_order(dict(neighbours), biases, power, widest + 1)
        if work < least:
            least, best = work, order
        hopeless = best is None and len(biases) - len(order) > _HOPELESS * widest
        if hopeless or min(least, rival) < trial * _WORK_PER_TRIAL * len(neighbours):
            break
    contraction = None if best is None else _pairwise(tensors, masks, result, best)
    return contraction if contraction and max(map(len, contraction.axes)) <= widest else None


def _elimination_order(
    neighbours: dict[int, int], biases: dict[int, float], power: int, widest: int
) -> tuple[float, list[int]]:
    """The work and the order of summing the indices of ``biases`` one by one, by the min-fill heuristic."""

    def score(index: int) -> tuple[float, int, int]:
        around = neighbours[index]
        if (degree := around.bit_count()) > widest + 1:
            return math.inf, degree, -index
        fill = sum([(around & ~neighbours[other]).bit_count() for other in members(around)])
        return fill / degree**power + biases[index], degree, -index

    scores = {index: score(index) for index in biases}
    order: list[int] = []
    queue, work = list(scores.values()), 0
    heapify(queue)
    while scores:
        entry = heappop(queue)
        if scores.get(index := -entry[2]) != entry:
            continue
        if entry[1] > widest + 1:
            return math.inf, order
        del scores[index]
        order.append(index)
        work += 1 << entry[1]
        around = neighbours.pop(index) ^ 1 << index
        others = list(members(around))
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
            masks.append(mask_of(remaining))
            steps.append((left, right))
            group.append(product)
            live.symmetric_difference_update((left, right, product))

    for index in order:
        multiply(sorted(holders[index]))
    multiply(sorted(live))
    axes[-1] = result
    return Contraction(axes, steps, [len(axes) - 1])
